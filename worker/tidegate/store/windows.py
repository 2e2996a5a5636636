"""`_tidegate.windows`: what each window settled, under which contract."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate import __version__
from tidegate.model import Cursor, Verdict, Window
from tidegate.model.aside import shared
from tidegate.store.heads import Head
from tidegate.store.sql import Db

_JSON_COLUMNS = (
    "writer_schemas",
    "held_by_rule",
    "skipped_by_reason",
    "schema_changes",
    "drift",
    "column_statistics",
)
_MAX_TEXT = 100


def summarise(window: Window, verdict: Verdict) -> dict[str, Any]:
    """The columns of a window's row that follow from its verdict."""
    rules = pc.value_counts(verdict.held["rule"]).to_pylist()
    skipped = {reason: len(indexes) for reason, indexes in verdict.skipped.items() if len(indexes)}
    partitions = np.bincount(window.messages.numbers("partition"))
    counts = {partition: int(count) for partition, count in enumerate(partitions)}
    statistics = shared(_statistics, verdict.rows.columns, len(verdict.rows))
    return {
        "messages": len(window.messages),
        "landed": len(verdict.landed),
        "held": verdict.held.num_rows,
        "skipped": sum(skipped.values()),
        "offsets": offset_ranges(window.start, window.end, counts),
        "writer_schemas": dict(verdict.schemas),
        "held_by_rule": {each["values"]: each["counts"] for each in rules},
        "skipped_by_reason": skipped,
        "schema_changes": [asdict(change) for change in verdict.changes],
        "drift": [asdict(finding) for finding in verdict.findings],
        "column_statistics": dict(zip(verdict.rows.column_names, statistics, strict=True)),
    }


def offset_ranges(
    start: Mapping[int, Cursor], end: Mapping[int, Cursor], counts: Mapping[int, int]
) -> list[dict[str, int]]:
    """From cursor to cursor. A partition with no start in that generation has an empty range."""
    ranges = []
    for partition, cursor in sorted(end.items()):
        before = start.get(partition, cursor)
        first = before if before.generation == cursor.generation else cursor
        ranges.append(
            {
                "partition": partition,
                "generation": cursor.generation,
                "first_offset": first.next_offset,
                "next_offset": cursor.next_offset,
                "messages": counts.get(partition, 0),
            }
        )
    return ranges


def write_window(db: Db, head: Head, kind: str, batch: int, summary: Mapping[str, Any]) -> None:
    row = {"messages": 0, "landed": 0, "held": 0, "skipped": 0, **summary}
    for name in row.keys() & _JSON_COLUMNS:
        row[name] = json.dumps(_plain(row[name]), default=str)
    db.insert(
        "_tidegate.windows",
        dataset=head.dataset,
        window=head.window,
        batch=batch,
        kind=kind,
        committed_at=head.committed_at,
        contract_version=head.version,
        tidegate_version=__version__,
        **row,
    )


def read_windows(
    db: Db, dataset: str, *, up_to: int | None = None, limit: int = 200
) -> list[dict[str, Any]]:
    """The last windows, or the last up to a number, oldest first, with their JSON parsed."""
    rows = db.rows(
        'SELECT * FROM _tidegate.windows WHERE dataset = ? AND "window" <= coalesce(?, "window")'
        ' ORDER BY "window" DESC LIMIT ?',
        dataset,
        up_to,
        limit,
    )
    for row in rows:
        row.update({name: json.loads(row[name] or "null") for name in _JSON_COLUMNS})
    return rows[::-1]


def _statistics(column: pa.ChunkedArray) -> dict[str, Any]:
    statistics: dict[str, Any] = {"nulls": column.null_count}
    if not (pa.types.is_nested(column.type) or pa.types.is_binary(column.type)):
        for name, value in pc.min_max(column).as_py().items():
            if not isinstance(value, str) or len(value) <= _MAX_TEXT:
                statistics[name] = value
    return statistics


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as text."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
