"""One dataset, as a worker serves it: each task that the loop runs for it."""

from __future__ import annotations

import logging
import time
from collections import Counter

import pyarrow.compute as pc

from tidegate.contract import Contract
from tidegate.model import Window
from tidegate.pipeline import cursors
from tidegate.pipeline.outbox import Outbox, share
from tidegate.pipeline.replay import REQUESTED, continue_requested, read_replay
from tidegate.pipeline.settings import Settings
from tidegate.pipeline.settle import Judged, Settler
from tidegate.store import Head, quarantine
from tidegate.stream import Cluster, Intake
from tidegate.stream.publisher import Publisher
from tidegate.stream.quarantine import Origin

log = logging.getLogger(__name__)

_LONGEST_BLIND_SECONDS = 60.0


class Feed:
    """Any task may raise Outage, and can then be run again."""

    def __init__(
        self,
        dataset: str,
        settings: Settings,
        settler: Settler,
        cluster: Cluster,
        intake: Intake,
        publisher: Publisher,
        refused: Contract | None = None,
    ) -> None:
        """`refused` is the dataset's contract file, if the store would not take it."""
        self.dataset = dataset
        self.replaying = False
        self._goals: dict[int, int] = {}
        self._settings, self._settler = settings, settler
        self._store, self._metrics = settler.store, settler.metrics
        self._cluster, self._intake = cluster, intake
        self._refused = refused
        self._seen: object = None
        self._logged_pause: str | None = None
        self.head, stored = self._store.current(dataset)
        self.contract = stored.contract
        self._topic = cursors.existing_topic(cluster, self.head.topic)
        self.origin = Origin(self._store.id, settings.kafka.group, dataset, self.head.topic)
        self._outbox = Outbox(self._store, cluster, intake.member, publisher, self.origin)

    @property
    def owned(self) -> list[int]:
        return self._intake.member.assignment.of(self.head.topic)

    @property
    def leads(self) -> bool:
        """The owner of partition 0 does what is done once for a dataset: replays and upkeep."""
        return 0 in self.owned

    @property
    def unpublished(self) -> bool:
        return self._outbox.is_behind(self.head)

    @property
    def has_caught_up(self) -> bool:
        """A busy topic is never drained, so settling up to where it first ended counts too."""
        topic = self.head.topic
        return self._intake.is_drained(topic) or (
            not self._intake.unstarted(topic)
            and all(p in self._goals and self._settled(p) >= self._goals[p] for p in self.owned)
        )

    def start_partitions(self) -> None:
        """Start reading the owned partitions that are not being read, from the store's cursors."""
        partitions = self._intake.unstarted(self.head.topic)
        if not partitions or self.head.paused:
            return
        starts = self._prepare(partitions).cursors
        self._intake.start(self.head.topic, {p: starts[p] for p in partitions if p in starts})
        log.info("reading", extra={"dataset": self.dataset, "partitions": partitions})

    def settle(self, window: Window) -> Judged | None:
        # Asked after the fetch: a topic that was made again gives other messages the same offsets.
        if not self._is_same_topic():
            return None
        with self._intake.giving_way() as go_on:
            head, judged = self._settler.settle(window, self._outbox.watermarks, go_on)
        out_of_step = [
            partition
            for partition, end in window.end.items()
            if (at := head.cursors.get(partition)) is None
            or at.generation != end.generation
            or at.next_offset < end.next_offset
        ]
        self._intake.forget(head.topic, out_of_step)
        self._follow(head)
        if judged:
            _log_window(head, judged)
        return judged

    def publish(self) -> None:
        # Starting comes first: the first transaction must connect, and may wait for another's.
        starting = self._intake.unstarted(self.head.topic) and not self.head.paused
        if self.unpublished and not starting:
            with self._metrics.stage("publish"):
                self._outbox.publish(self.head, self._topic, self.contract.quarantine)

    def replay(self) -> None:
        """One page, so that live windows get their turn in between."""
        if self.replaying and self.leads:
            replay = continue_requested(self._settler, self.dataset)
            self._metrics.set_replay_remaining(self.dataset, replay.remaining if replay else 0)
            self.replaying = replay is not None and not replay.finished_at
            if replay and replay.finished_at:
                outcome = {"released": replay.released, "stayed": replay.stayed}
                log.info("replay finished", extra={"dataset": self.dataset, **outcome})

    def watch_store(self) -> None:
        """Take in what others have committed. While nothing has, the store is left alone."""
        owned = self.owned
        seen = self._store.backend.stamp(), owned, time.monotonic() // _LONGEST_BLIND_SECONDS
        if seen == self._seen:
            return
        head, stored = self._store.current(self.dataset)
        with self._store.reading() as db:
            depths = quarantine.depths(db, self.dataset)
            replay = read_replay(db, self.dataset, REQUESTED)
        self._seen, self.contract = seen, stored.contract
        self._follow(head)
        self.replaying = replay is not None and not replay.finished_at
        mine = [each for each in depths if each.partition in share(head, self._topic, owned)]
        counts: Counter[tuple[str, str]] = Counter()
        for each in mine:
            counts[each.rule, each.scope] += each.messages
        oldest = min((each.oldest.timestamp() for each in mine), default=None)
        self._metrics.declare(stored.version)
        self._metrics.set_depth(self.dataset, counts, oldest)
        if not self.leads:
            self._metrics.set_audits(self.dataset, {})
        remaining = replay.remaining if replay and self.leads else 0
        self._metrics.set_replay_remaining(self.dataset, remaining)
        if self._refused and (
            self._refused == stored.version.declared
            or self._refused.revision < stored.contract.revision
        ):
            self._refused = None
        self._metrics.set_not_applied(self.dataset, self._refused is not None)

    def watch_topic(self) -> None:
        if not self._is_same_topic():
            self._prepare([])
        cursors.refuse_other_store(self._store, self._cluster, self._topic)
        ends = self._cluster.end_offsets(self._topic)
        self._goals = ends | self._goals
        lags = {p: end - self._settled(p) for p, end in ends.items() if p in self.owned}
        self._metrics.set_lag(self.dataset, lags)

    def lags_elsewhere(self) -> bool:
        """Whether others' partitions are unsettled or unpublished, up to where they first ended."""
        goals = {p: goal for p, goal in self._goals.items() if p not in self.owned and goal}
        if not goals or self.head.paused:
            return False
        committed = self._cluster.committed(self.origin.group, self.head.topic, goals)
        return any(
            self._settled(p) < goal or p not in committed or committed[p].offset < goal
            for p, goal in goals.items()
        )

    def _prepare(self, partitions: list[int]) -> Head:
        head, topic = cursors.prepare(
            self._store, self._cluster, self._settings, self.dataset, partitions
        )
        if topic.id != self._topic.id:
            self._forget_topic()
        self._topic = topic
        self._follow(head)
        return head

    def _forget_topic(self) -> None:
        self._intake.forget(self._topic.name, range(self._topic.partitions))
        self._goals = {}

    def _settled(self, partition: int) -> int:
        cursor = self.head.cursors.get(partition)
        return cursor.next_offset if cursor else 0

    def _is_same_topic(self) -> bool:
        """If it is not, stop reading it. `cursors.prepare` then refuses or accepts the new one."""
        topic = cursors.existing_topic(self._cluster, self.head.topic)
        same = topic.id == self._topic.id
        if same:
            self._topic = topic
        else:
            self._forget_topic()
        return same

    def _follow(self, head: Head) -> None:
        if head.paused:
            self._intake.forget(head.topic, self.owned)
        if head.paused and head.paused != self._logged_pause:
            log.error("paused", extra={"dataset": self.dataset, "reason": head.paused})
        self.head, self._logged_pause = head, head.paused
        self._metrics.set_paused(self.dataset, head.paused and head.paused.partition(":")[0])


def _log_window(head: Head, judged: Judged) -> None:
    verdict = judged.verdict
    about = {"dataset": head.dataset, "window": head.window}
    for version in verdict.learned:
        log.info(
            "contract evolved", extra={**about, "version": version.number, "reason": version.reason}
        )
    for finding in verdict.findings:
        if finding.outcome in ("warn", "hold"):
            drift = {"field": finding.field, "outcome": finding.outcome, "detail": finding.detail}
            log.warning("drift", extra={**about, **drift})
    rules = pc.value_counts(verdict.held["rule"]).to_pylist()[:10]
    counts = {
        "landed": len(verdict.landed),
        "held": verdict.held.num_rows,
        "skipped": sum(map(len, verdict.skipped.values())),
        "rules": {each["values"]: each["counts"] for each in rules},
    }
    level = logging.INFO if len(judged.window.messages) else logging.DEBUG
    log.log(level, "window committed", extra={**about, **counts})
