"""Publishing the ledger to the quarantine topic, each entry once."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import pyarrow.compute as pc

from tidegate.errors import Outage
from tidegate.model import Cursor
from tidegate.pipeline.cursors import existing_topic
from tidegate.store import Head, Store
from tidegate.store.quarantine import Page, Place, Selection, count, read_page
from tidegate.stream import Cluster, TopicInfo, quarantine
from tidegate.stream.cluster import Committed
from tidegate.stream.member import Assignment, Member
from tidegate.stream.publisher import GroupOffsets, Publisher, Rebalanced, TooLarge
from tidegate.stream.quarantine import Origin
from tidegate.stream.tags import Tag

log = logging.getLogger(__name__)

_NOTHING = Cursor(0, generation=-1)
_SMALLEST_LIMIT_BYTES = 4096
_REREAD_WAIT_SECONDS = 30.0


@dataclass
class _Footing:
    """Read together and dropped together: fresh metadata on a stale watermark publishes twice."""

    assignment: Assignment
    group_metadata: object
    quarantine_topic: str
    max_bytes: int
    watermarks: dict[int, Cursor]
    untagged: set[int]
    """Partitions whose group offset does not show the watermark yet."""


class Outbox:
    """Every transaction goes from a watermark up to the cursor, so recovery is the same path."""

    def __init__(
        self, store: Store, cluster: Cluster, member: Member, publisher: Publisher, origin: Origin
    ) -> None:
        self._store = store
        self._cluster = cluster
        self._member = member
        self._publisher = publisher
        self._origin = origin
        self._footing: _Footing | None = None
        self._proven_too_large: int | None = None

    @property
    def watermarks(self) -> Mapping[int, Cursor]:
        """For the store's copy, which serves if the group's offsets are reset or expire."""
        return dict(self._footing.watermarks) if self._footing else {}

    def is_behind(self, head: Head) -> bool:
        footing = self._footing
        if footing is None or footing.assignment is not self._member.assignment:
            return bool(self._member.assignment.of(head.topic))
        return bool(footing.untagged or _behind(head, footing))

    def publish(self, head: Head, topic: TopicInfo, quarantine_topic: str) -> None:
        """One transaction, of one page at most. `head` may be older than the store's."""
        footing, self._footing = self._footing, None
        if (
            footing is None
            or footing.assignment is not self._member.assignment
            or footing.quarantine_topic != quarantine_topic
        ):
            footing = self._find_footing(head, topic, quarantine_topic)
        if footing is None:
            return
        behind = _behind(head, footing)
        with self._store.reading() as db:
            page = read_page(db, _live(head.dataset, behind, head.window))
        reached = _after(page) if page.more else {p: head.cursors[p] for p in behind}
        reached = {p: footing.watermarks[p] for p in footing.untagged - behind.keys()} | reached
        # A partition that a topic made again no longer has can't have an offset.
        offsets = {p: at for p, at in reached.items() if p < topic.partitions}
        records = quarantine.records(page.entries, self._origin, footing.max_bytes) if page else ()
        # Some offset must go along all the same, since that is what fences a stale worker.
        if page and not offsets:
            offsets = {0: footing.watermarks[0]}
        try:
            if offsets:
                group = GroupOffsets(topic.name, offsets, footing.group_metadata)
                self._publisher.publish(quarantine_topic, records, group)
        except Rebalanced:
            return
        except TooLarge:
            if footing.max_bytes < _SMALLEST_LIMIT_BYTES:
                raise
            self._proven_too_large = footing.max_bytes
            return
        footing.watermarks.update(reached)
        footing.untagged -= reached.keys()
        self._footing = footing

    def _find_footing(self, head: Head, topic: TopicInfo, quarantine_topic: str) -> _Footing | None:
        credentials = self._member.credentials()
        if credentials is None or not (owned := credentials[0].of(topic.name)):
            return None
        if not head.cursors.keys() >= set(owned):
            return None
        max_bytes = quarantine.ensure_topic(self._cluster, quarantine_topic, topic.name)
        if self._proven_too_large:
            max_bytes = min(max_bytes, self._proven_too_large // 2)
        self._publisher.fit_batches(max_bytes)
        committed, stable = self._group_offsets(topic, owned)
        watermarks, untagged = {}, set()
        for partition in share(head, topic, owned):
            watermarks[partition] = head.published.get(partition, _NOTHING)
            found = committed.get(partition)
            tag = Tag.parse(found.metadata) if found else None
            if found and tag and tag.store_id == self._origin.store_id:
                _raise_to(watermarks, partition, Cursor(found.offset, tag.generation))
            else:
                untagged.add(partition)
        if not stable:
            untagged = set(watermarks)
        self._check_tail(watermarks, untagged, quarantine_topic)
        return _Footing(*credentials, quarantine_topic, max_bytes, watermarks, untagged)

    def _group_offsets(
        self, topic: TopicInfo, owned: list[int]
    ) -> tuple[dict[int, Committed], bool]:
        """And whether they are final. A broker that loses a transaction's marker never says so."""
        group = self._origin.group
        at_least = self._cluster.committed(group, topic.name, owned)
        try:
            return self._cluster.committed(group, topic.name, owned, stable=True), True
        except Outage:
            log.warning(
                "the group's offsets are not stable; going by the quarantine topic",
                extra={"dataset": self._origin.dataset, "partitions": owned},
            )
            return at_least, False

    def _check_tail(self, watermarks: dict[int, Cursor], untagged: set[int], name: str) -> None:
        """These watermarks may lag the last transactions, so ask the topic what they published."""
        start = {partition: watermarks[partition] for partition in untagged}
        with self._store.reading() as db:
            doubtful = count(db, _live(self._origin.dataset, start))
        if doubtful and (topic := self._cluster.topic(name)):
            batches = quarantine.published(self._cluster, topic, self._origin)
            live = (each.filter(~pc.field("reread")) for each in batches)
            for partition, (_, end) in quarantine.spans(live).items():
                if partition in untagged:
                    _raise_to(watermarks, partition, end)


def _live(dataset: str, start: Mapping[int, Cursor], up_to_window: int | None = None) -> Selection:
    return Selection(dataset, state=None, start=start, up_to_window=up_to_window, reread=False)


def publish_reread(store: Store, cluster: Cluster, dataset: str, restore: int) -> None:
    """Publish what the reread after that window held. No worker would: it is behind the watermarks.

    The topic itself says how far an earlier attempt got, once that attempt has been fenced.
    """
    head, stored = store.current(dataset)
    selection = Selection(dataset, state=None, reread=True)
    after: Place = restore, 0, 0
    with store.reading() as db:
        if not read_page(db, selection, after, limit=1):
            return
    store.backend.rest()
    name, kafka = stored.contract.quarantine, replace(cluster.settings, group=str(head.group_id))
    origin = Origin(store.id, kafka.group, dataset, head.topic)
    max_bytes = quarantine.ensure_topic(cluster, name, head.topic)
    with closing(Publisher(kafka, store.id, f"reread.{dataset}")) as publisher:
        publisher.fit_batches(max_bytes)
        publisher.fence(name)
        topic = existing_topic(cluster, name)
        for batch in quarantine.published(cluster, topic, origin, 0, _REREAD_WAIT_SECONDS):
            for last in batch.filter(pc.field("reread"))[-1:].to_pylist():
                after = max(after, (last["window"], last["partition"], last["offset"]))
        while True:
            with store.reading() as db:
                page = read_page(db, selection, after)
            if not page:
                return
            publisher.publish(name, quarantine.records(page.entries, origin, max_bytes, "reread"))
            after = page.last


def share(head: Head, topic: TopicInfo, owned: list[int]) -> list[int]:
    """The partitions of the ledger that a worker answers for.

    Partition 0's owner also takes those that the topic had before it was made again.
    """
    return owned + [p for p in head.cursors if p >= topic.partitions and 0 in owned]


def _behind(head: Head, footing: _Footing) -> dict[int, Cursor]:
    return {p: at for p, at in footing.watermarks.items() if at.point < head.cursors[p].point}


def _raise_to(watermarks: dict[int, Cursor], partition: int, cursor: Cursor) -> None:
    watermarks[partition] = max(watermarks[partition], cursor, key=lambda each: each.point)


def _after(page: Page) -> dict[int, Cursor]:
    lasts = page.entries.group_by("source_partition", use_threads=False).aggregate(
        [("source_offset", "last"), ("generation", "last")]
    )
    return {
        row["source_partition"]: Cursor(row["source_offset_last"] + 1, row["generation_last"])
        for row in lasts.to_pylist()
    }
