"""Questions to the cluster: topics, their offsets, and groups' committed offsets."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType

from tidegate.errors import Outage, SettingError
from tidegate.stream.config import KafkaSettings, failure
from tidegate.stream.deadline import within

TIMEOUT_SECONDS = 5.0


@dataclass(frozen=True)
class TopicInfo:
    name: str
    id: str | None
    """None on a broker too old to have topic ids."""
    partitions: int


@dataclass(frozen=True)
class Committed:
    offset: int
    metadata: str | None


class Cluster:
    """Each call blocks for a few seconds at most, and raises Outage where Kafka does not answer."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._trouble: KafkaError | None = None
        self._onlookers: dict[tuple[str, bool], Consumer] = {}
        self._admin = settings.make(AdminClient, fixed={"error_cb": self._note})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for onlooker in self._onlookers.values():
            onlooker.close()
        # The client and its callback refer to each other, so it would outlive us until a full GC.
        del self._admin

    def topic(self, name: str) -> TopicInfo | None:
        with self._asking(f"describe the topic {name}"):
            request = TopicCollection([name])
            future = self._admin.describe_topics(request, request_timeout=TIMEOUT_SECONDS)[name]
            try:
                found = future.result()
            except KafkaException as error:
                if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    return None
                raise
        topic_id = found.topic_id
        known = topic_id.get_most_significant_bits() or topic_id.get_least_significant_bits()
        return TopicInfo(name, str(topic_id) if known else None, len(found.partitions))

    def first_offsets(self, topic: TopicInfo) -> dict[int, int]:
        return self._offsets(topic, OffsetSpec.earliest())

    def end_offsets(self, topic: TopicInfo, *, stable: bool = True) -> dict[int, int]:
        """With `stable`, the end of what a `read_committed` reader can reach."""
        return self._offsets(topic, OffsetSpec.latest(), stable=stable)

    def open_transactions(
        self, topic: TopicInfo, ends: Mapping[int, int], wait_seconds: float
    ) -> dict[int, int]:
        """By partition, the start of a transaction before `ends` that stayed open for the wait."""
        deadline = time.monotonic() + wait_seconds
        while True:
            starts = {p: at for p, at in self.end_offsets(topic).items() if at < ends.get(p, 0)}
            if not starts or time.monotonic() >= deadline:
                return starts
            time.sleep(0.05)

    def offsets_at(self, topic: TopicInfo, moment: datetime) -> dict[int, int]:
        """The first offset at or after a time, or the end where there is none."""
        ends = self.end_offsets(topic)
        spec = OffsetSpec.for_timestamp(max(int(moment.timestamp() * 1000), 0))
        return {p: at if at >= 0 else ends[p] for p, at in self._offsets(topic, spec).items()}

    def committed(
        self, group: str, topic: str, partitions: Iterable[int], *, stable: bool = False
    ) -> dict[int, Committed]:
        """The group's offsets. With `stable`, an open transaction on them is an Outage."""
        wanted = [TopicPartition(topic, partition) for partition in partitions]
        with self._asking(f"read the offsets of group {group}"):
            onlooker = self._onlooker(group, stable)
            try:
                answer = onlooker.committed(wanted, TIMEOUT_SECONDS)
            except KafkaException:
                # A refusal of the group only times the call out. Its cause comes as an event.
                if (event := onlooker.poll(0)) is not None and event.error():
                    raise KafkaException(event.error()) from None
                raise
            return {
                each.partition: Committed(each.offset, each.metadata)
                for each in _checked(answer)
                if each.offset >= 0
            }

    def commit(self, group: str, topic: str, partition: int, committed: Committed) -> None:
        """Set one offset of a group that has no members."""
        offset = TopicPartition(topic, partition, committed.offset, committed.metadata or "")
        with self._asking(f"commit an offset of group {group}"):
            onlooker = self._onlooker(group, False)
            try:
                answer = within(
                    2 * TIMEOUT_SECONDS,
                    lambda: onlooker.commit(offsets=[offset], asynchronous=False),
                )
            except TimeoutError:
                del self._onlookers[group, False]
                raise Outage("kafka", f"a commit for group {group} got no answer") from None
            _checked(answer)

    def topic_config(self, name: str) -> dict[str, str]:
        """Empty where the broker will not say."""
        resource = ConfigResource(ResourceType.TOPIC, name)
        try:
            answer = self._admin.describe_configs([resource], request_timeout=TIMEOUT_SECONDS)
            return {key: entry.value for key, entry in answer[resource].result().items()}
        except KafkaException:
            return {}

    def create_topic(
        self, name: str, partitions: int, config: Mapping[str, str] | None = None
    ) -> str | None:
        """Returns the broker's reason if it refuses. A topic that exists is no refusal."""
        topic = NewTopic(name, partitions, -1, config=dict(config or {}))
        with self._asking(f"create the topic {name}"):
            try:
                self._admin.create_topics([topic], request_timeout=2 * TIMEOUT_SECONDS)[
                    name
                ].result()
            except KafkaException as error:
                reason: KafkaError = error.args[0]
                if reason.code() < 0 or reason.code() == KafkaError.REQUEST_TIMED_OUT:
                    raise
                if reason.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    return str(reason.str())
        return None

    def _offsets(self, topic: TopicInfo, spec: Any, *, stable: bool = True) -> dict[int, int]:
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        wanted = {TopicPartition(topic.name, p): spec for p in range(topic.partitions)}
        with self._asking(f"list the offsets of {topic.name}"):
            answers = self._admin.list_offsets(
                wanted, isolation_level=level, request_timeout=TIMEOUT_SECONDS
            )
            return {each.partition: answer.result().offset for each, answer in answers.items()}

    def _onlooker(self, group: str, stable: bool) -> Consumer:
        """A consumer that never joins. librdkafka's admin client has the same calls, but crashes
        the process when a group's coordinator moves or is still loading."""
        if (group, stable) not in self._onlookers:
            own = {
                key: value
                for key, value in self.settings.properties.items()
                if not key.startswith(("group.", "max.poll.", "heartbeat."))
            }
            fixed = {
                "group.id": group,
                "enable.auto.commit": False,
                "isolation.level": "read_committed" if stable else "read_uncommitted",
                # Bounds how long a commit waits for a coordinator.
                "session.timeout.ms": int(TIMEOUT_SECONDS * 1000),
            }
            settings = replace(self.settings, properties=own)
            self._onlookers[group, stable] = settings.make(Consumer, fixed=fixed)
        onlooker = self._onlookers[group, stable]
        onlooker.poll(0)
        return onlooker

    @contextmanager
    def _asking(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            self._admin.poll(0)
            trouble, self._trouble = self._trouble, None
            if trouble and trouble.code() == KafkaError._AUTHENTICATION:
                raise SettingError(f"Kafka refused the credentials: {trouble.str()}") from None
            if trouble and error.args[0].code() == KafkaError._TIMED_OUT:
                raise Outage("kafka", trouble.str()) from None
            raise failure(error.args[0], doing) from None
        else:
            self._admin.poll(0)
            self._trouble = None

    def _note(self, error: KafkaError) -> None:
        """A request only times out; the cause, such as a bad certificate, comes this way."""
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error


def _checked(partitions: list[TopicPartition]) -> list[TopicPartition]:
    for each in partitions:
        if each.error:
            raise KafkaException(each.error)
    return partitions
