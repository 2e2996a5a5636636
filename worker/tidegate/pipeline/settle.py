"""Settling one window: decode it, judge it, and commit the verdict."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tidegate.decode import Decoder
from tidegate.judge import judge
from tidegate.model import Cursor, Verdict, Window
from tidegate.observe import Metrics
from tidegate.pipeline.conflicts import until_no_conflict
from tidegate.pipeline.history import StoreHistory
from tidegate.pipeline.pauses import find_pause
from tidegate.pipeline.profile import start_profile
from tidegate.store import Changes, Expected, Head, Store, StoredVersion
from tidegate.stream.windows import cut, rebase

_SCHEMA_IDS_KEPT = 8


@dataclass(frozen=True)
class Judged:
    """A verdict that is ready to commit."""

    window: Window
    verdict: Verdict
    expected: Expected
    changes: Changes


class Settler:
    def __init__(self, store: Store, decoder: Decoder, metrics: Metrics | None = None) -> None:
        self.store = store
        self.decoder = decoder
        self.metrics = metrics or Metrics()

    def settle(
        self,
        window: Window,
        published: Mapping[int, Cursor],
        before_append: Callable[[], None] | None = None,
    ) -> tuple[Head, Judged | None]:
        """Settle what is left of a live window, and return the head after it.

        Nothing is left where another worker got there first, or the dataset is paused.
        """

        def attempt() -> tuple[Head, Judged | None]:
            head, stored = self.store.current(window.dataset)
            left = rebase(window, head.cursors)
            if head.paused or not left.end:
                return head, None
            judged = self.judge(left, head, stored, live=True)
            if pause := find_pause(self.store, judged.window, judged.verdict):
                judged = self.judge(cut(left, pause.before), head, stored, pause.reason, live=True)
            changes = replace(judged.changes, published=published, before_append=before_append)
            return self.commit(judged, changes), judged

        return until_no_conflict(attempt)

    def judge(
        self,
        window: Window,
        head: Head,
        stored: StoredVersion,
        paused: str | None = None,
        *,
        live: bool = False,
    ) -> Judged:
        """Changes nothing. Only a `live` window counts in the profile."""
        history = StoreHistory(self.store, self.decoder, stored, window)
        with self.metrics.stage("decode"):
            decoded = self.decoder.decode(window.messages, stored.contract, head.schema_ids)
        profile = start_profile(decoded, stored.version) if live else None
        with self.metrics.stage("judge"):
            reserved = self.store.backend.reserved_text
            verdict = judge(window, decoded, stored.version, history, reserved)
        read = [batch.writer.id for batch in decoded.batches if batch.writer.id in verdict.schemas]
        schema_ids = tuple(dict.fromkeys([*read, *head.schema_ids]))[:_SCHEMA_IDS_KEPT]
        pausing = {"paused": paused} if paused else {}
        changes = replace(Changes.of(window, verdict), head={"schema_ids": schema_ids, **pausing})
        if profile:
            changes = replace(changes, updates={**changes.updates, **profile(verdict)})
        return Judged(window, verdict, Expected(head, history.lookups), changes)

    def commit(self, judged: Judged, changes: Changes) -> Head:
        with self.metrics.stage("commit"):
            head = self.store.commit(judged.expected, changes)
        self.metrics.committed(judged.verdict, replayed=judged.window.replayed is not None)
        return head
