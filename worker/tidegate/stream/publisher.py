"""The Kafka transaction that publishes held messages together with the group's offsets."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from tidegate.errors import Outage, TidegateError
from tidegate.model import Cursor
from tidegate.stream.config import KafkaSettings, failure
from tidegate.stream.deadline import within
from tidegate.stream.quarantine import PARTITION, Record
from tidegate.stream.tags import Tag

_TIMEOUT_SECONDS = 10.0
_DEFAULTS = {
    # A worker that dies in a transaction holds up the topic's readers for this long.
    "transaction.timeout.ms": 15_000,
    # At librdkafka's 100 ms, a transaction straight after another waits that long.
    "retry.backoff.ms": 5,
    "linger.ms": 20,
    "compression.type": "lz4",
}
_REBALANCED = {
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.STALE_MEMBER_EPOCH,
}


class Rebalanced(Exception):
    """The group moved on, so the transaction was aborted. Read the watermarks again."""


class TooLarge(TidegateError):
    """The topic takes less than it was thought to. The transaction was aborted."""


@dataclass(frozen=True)
class GroupOffsets:
    topic: str
    cursors: Mapping[int, Cursor]
    group_metadata: object


class Publisher:
    """After any error a transaction may or may not have committed: only the offsets can tell."""

    def __init__(self, settings: KafkaSettings, store_id: str, name: str | None = None) -> None:
        """Of the publishers that share a `name`, only the last to connect can commit."""
        self._name = name
        self._settings = settings
        self._store_id = store_id
        self._producer: Producer | None = None
        self._errors: set[int] = set()
        self._batch_bytes = 1_000_000

    def fit_batches(self, max_bytes: int) -> None:
        """librdkafka does not split a batch that a topic finds too large."""
        if max_bytes < self._batch_bytes:
            self._batch_bytes = max_bytes
            self.close()

    def fence(self, quarantine_topic: str) -> None:
        """End every other publisher of this name, and abort the transaction that it has open."""
        with self._producing(quarantine_topic):
            pass

    def publish(
        self, quarantine_topic: str, records: Iterable[Record], offsets: GroupOffsets | None = None
    ) -> None:
        """Send the records and commit the offsets, or do neither."""
        with self._producing(quarantine_topic) as producer:
            producer.begin_transaction()
            for key, value, headers in records:
                while True:
                    try:
                        producer.produce(quarantine_topic, value, key, PARTITION, headers=headers)
                        break
                    except BufferError:
                        producer.poll(0.05)
            if offsets:
                # Whoever finds these offsets pending must find all their records on the topic.
                if producer.flush(2 * _TIMEOUT_SECONDS):
                    raise TimeoutError
                tagged = [
                    TopicPartition(
                        offsets.topic, p, at.next_offset, str(Tag(self._store_id, at.generation))
                    )
                    for p, at in offsets.cursors.items()
                ]
                _persist(producer.send_offsets_to_transaction, tagged, offsets.group_metadata)
            _persist(producer.commit_transaction)

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            # A poll raises the fatal error of a producer that was fenced.
            with suppress(KafkaException):
                producer.purge()
                producer.poll(0)

    @contextmanager
    def _producing(self, topic: str) -> Iterator[Producer]:
        try:
            yield self._connect(topic)
        except TimeoutError:
            self.close()
            raise Outage("kafka", f"a transaction on {topic} got no answer") from None
        except KafkaException as raised:
            error: KafkaError = raised.args[0]
            self._abort()
            if error.code() in _REBALANCED:
                raise Rebalanced from None
            if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
                raise TooLarge(f"{topic} refuses a message; raise its max.message.bytes") from None
            raise failure(error, f"publish to {topic}") from None

    def _connect(self, topic: str) -> Producer:
        if self._producer is not None:
            self._producer.poll(0)
        # A producer that has been cut off may never find its coordinators again.
        if KafkaError._ALL_BROKERS_DOWN in self._errors:
            self.close()
        if self._producer is None:
            errors = self._errors = set()
            name = self._name or uuid.uuid4()
            fixed = {
                "transactional.id": f"{self._settings.transactional_prefix}{name}",
                "message.max.bytes": 1_000_000_000,
                "batch.size": self._batch_bytes,
                "delivery.report.only.error": True,
                "error_cb": lambda error: errors.add(error.code()),
            }
            producer = self._settings.make(Producer, _DEFAULTS, fixed)
            # Otherwise the coordinator and the topic are found by timers, of 0.5 s and 1 s.
            # The first answer may come on the bootstrap connection, which is then dropped.
            for _ in range(2):
                producer.list_topics(topic, _TIMEOUT_SECONDS)
            _persist(producer.init_transactions)
            self._producer = producer
        return self._producer

    def _abort(self) -> None:
        """A producer that can't abort is dropped, and the broker times its transaction out."""
        if self._producer is not None:
            with suppress(KafkaException, TimeoutError):
                _persist(self._producer.abort_transaction)
                return
            self.close()


def _persist(call: Callable[..., None], *arguments: object) -> None:
    def attempt() -> None:
        within(_TIMEOUT_SECONDS + 2, lambda: call(*arguments, _TIMEOUT_SECONDS))

    try:
        attempt()
    except KafkaException as raised:
        if not raised.args[0].retriable():
            raise
        attempt()
