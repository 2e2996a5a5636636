"""The quarantine topic: making it, the form of its messages, and finding our entries on it."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate.errors import Outage, SettingError
from tidegate.model import Cursor, Messages
from tidegate.stream.cluster import Cluster, TopicInfo
from tidegate.stream.reader import read_range
from tidegate.stream.tools import create_topic

PARTITION = 0
"""Everything goes to one partition, so that an offset on it means a point in time."""

DEFAULT_MAX_BYTES = 1_048_588
HEADER_ROOM_BYTES = 64 << 10
_MAX_HEADER_CHARACTERS = 2000
# librdkafka reads none of the headers of a message that has over 100,000, so not ours either.
_MAX_OWN_HEADERS = 99_000
# A record batch's own header, and the framing of one record and of each of its headers.
_BATCH_OVERHEAD_BYTES = 128
_HEADER_OVERHEAD_BYTES = 10

Headers = list[tuple[str, bytes | str | None]]
Record = tuple[bytes | None, bytes | None, Headers]


@dataclass(frozen=True)
class Origin:
    """Whose entries these are. Datasets, groups and stores may share a quarantine topic."""

    store_id: str
    group: str
    dataset: str
    topic: str


def wanted_config(source_config: Mapping[str, str]) -> dict[str, str]:
    source_limit = int(source_config.get("max.message.bytes", DEFAULT_MAX_BYTES))
    return {
        "cleanup.policy": "delete",
        "retention.ms": "-1",
        "retention.bytes": "-1",
        "max.message.bytes": str(min(source_limit + HEADER_ROOM_BYTES, 2**31 - 1)),
    }


def ensure_topic(cluster: Cluster, name: str, source: str) -> int:
    """Create the topic if it is missing, and return the size of the largest message it takes."""
    if cluster.topic(name) is None:
        config = wanted_config(cluster.topic_config(source))
        if refusal := cluster.create_topic(name, 1, config):
            raise SettingError(
                f"the quarantine topic {name} does not exist, and Kafka will not let Tidegate "
                f"create it ({refusal}). Create it with:\n"
                f"  {create_topic(cluster.settings, name, config)}"
            )
        # Brokers learn of a new topic a moment after the controller has made it.
        deadline = time.monotonic() + 5
        while cluster.topic(name) is None and time.monotonic() < deadline:
            time.sleep(0.05)
    config = cluster.topic_config(name)
    if "compact" in config.get("cleanup.policy", ""):
        raise SettingError(
            f"the quarantine topic {name} is compacted, which would drop held messages; "
            "set its cleanup.policy to delete"
        )
    return int(config.get("max.message.bytes", DEFAULT_MAX_BYTES))


def records(
    entries: pa.Table, origin: Origin, max_bytes: int, kind: str = "live"
) -> Iterator[Record]:
    """Ledger entries as messages. One too large for the topic goes as a stub without its bytes."""
    where = [entries[name] for name in ("generation", "source_partition", "source_offset")]
    added = {
        "id": pc.binary_join_element_wise(origin.dataset, *map(_text, where), ":"),
        "rule": entries["rule"],
        "rules": pc.binary_join(entries["rules"], ","),
        "scope": entries["scope"],
        "detail": entries["detail"],
        "partition": entries["source_partition"],
        "offset": entries["source_offset"],
        "timestamp": entries["timestamp_ms"],
        "contract_version": entries["contract_version"],
        "window": entries["window"],
    }
    texts = [pc.utf8_slice_codeunits(_text(v), 0, _MAX_HEADER_CHARACTERS) for v in added.values()]
    names = [f"tidegate.{name}" for name in added]
    same: Headers = [
        ("tidegate.store", origin.store_id),
        ("tidegate.group", origin.group),
        ("tidegate.dataset", origin.dataset),
        ("tidegate.topic", origin.topic),
        ("tidegate.kind", kind),
    ]
    own_headers = np.asarray(pc.list_value_length(entries["headers"]).fill_null(0))
    sizes = (
        entries["size"].to_numpy()
        + sum(pc.binary_length(each).to_numpy() for each in texts)
        + sum(map(len, names))
        + sum(len(f"{name}{value!s}".encode()) for name, value in same)
        + _HEADER_OVERHEAD_BYTES * (own_headers + len(names) + len(same))
        + _BATCH_OVERHEAD_BYTES
    )
    payloads = [entries[name].to_pylist() for name in ("key", "value", "headers")]
    rows = zip(*(each.to_pylist() for each in texts), strict=True)
    for size, key, value, own, row in zip(sizes.tolist(), *payloads, rows, strict=True):
        ours: Headers = [*zip(names, row, strict=True), *same]
        if size > max_bytes or len(own or ()) > _MAX_OWN_HEADERS:
            short = [(name, (text or "")[:200]) for name, text in ours]
            yield None, b"", [*short, ("tidegate.stub", "true")]
        else:
            yield key, value, [(h["key"], h["value"]) for h in own] + ours if own else ours


def published(
    cluster: Cluster, topic: TopicInfo, origin: Origin, start: int = 0, wait_seconds: float = 1
) -> Iterator[pa.Table]:
    """Our entries on the topic from offset `start` on, in its order and in batches.

    The columns are `generation`, `partition`, `offset`, `window` and `reread`. It reads past the
    transactions that are open now, since their entries may yet count. One that does not end within
    the wait is an Outage.
    """
    first = {PARTITION: max(start, cluster.first_offsets(topic)[PARTITION])}
    end = cluster.end_offsets(topic, stable=False)
    if starts := cluster.open_transactions(topic, end, wait_seconds):
        raise Outage(
            "kafka",
            f"{topic.name} has a transaction open at offset {min(starts.values())}; "
            "if that lasts, run `tidegate doctor`",
        )
    for messages in read_range(cluster.settings, topic.name, first, end):
        is_ours = pc.and_(
            pc.equal(_header(messages, "tidegate.store"), origin.store_id.encode()),
            pc.equal(_header(messages, "tidegate.dataset"), origin.dataset.encode()),
        )
        ours = Messages(messages.batch.filter(is_ours))
        parts = pc.split_pattern(_header(ours, "tidegate.id").cast(pa.string()), ":")
        names = "generation", "partition", "offset"
        numbers = {name: pc.list_element(parts, place) for place, name in enumerate(names, 1)}
        numbers["window"] = _header(ours, "tidegate.window").cast(pa.string())
        columns = {name: texts.cast(pa.int64()) for name, texts in numbers.items()}
        yield pa.table({**columns, "reread": pc.equal(_header(ours, "tidegate.kind"), b"reread")})


def spans(batches: Iterable[pa.Table]) -> dict[int, tuple[Cursor, Cursor]]:
    """By source partition, the lowest of these entries, and the cursor past them all."""
    found: dict[int, list[Cursor]] = {}
    for batch in batches:
        groups = batch.group_by(["partition", "generation"])
        for row in groups.aggregate([("offset", "min"), ("offset", "max")]).to_pylist():
            ends = [
                Cursor(at, row["generation"]) for at in (row["offset_min"], row["offset_max"] + 1)
            ]
            ends = sorted(ends + found.get(row["partition"], []), key=lambda end: end.point)
            found[row["partition"]] = [ends[0], ends[-1]]
    return {partition: (low, high) for partition, (low, high) in found.items()}


def _header(messages: Messages, name: str) -> pa.Array:
    """The last value of a header: a producer's own header of that name comes before ours."""
    names, values = messages["headers"].flatten().flatten()
    matches = np.flatnonzero(np.asarray(pc.equal(names, name)))
    last = np.full(len(messages), -1)
    np.maximum.at(last, np.asarray(pc.list_parent_indices(messages["headers"]))[matches], matches)
    return values.take(pa.array(last, mask=last < 0))


def _text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string()).fill_null("")
