"""Transactions that don't end. A broker that loses their markers leaves them so (KAFKA-20734)."""

from contextlib import closing, contextmanager

from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support import kafka_jars
from tests.support.inline import doctor
from tests.support.kafka_client import unique_name
from tests.support.orders import order
from tests.support.site import get, metric, wait_ready, wait_until

TOOL = "org.apache.kafka.tools.TransactionsCommand"


@contextmanager
def transaction(site):
    """Open until the block ends, since its timeout is longer than any test."""
    own = {"transactional.id": unique_name(), "transaction.timeout.ms": 600_000}
    producer = Producer(site.broker.config() | own)
    producer.init_transactions(30)
    producer.begin_transaction()
    try:
        yield producer
    finally:
        producer.abort_transaction(30)


def leave_offsets_pending(site, producer, committed, pending):
    """As if the group had got to `committed`, and the step to `pending` never got its marker."""
    tag = site.broker.committed(site.group, site.topic)[0].metadata
    with closing(Consumer(site.broker.config() | {"group.id": site.group})) as consumer:
        consumer.commit(offsets=[TopicPartition(site.topic, 0, committed, tag)], asynchronous=False)
        offsets = [TopicPartition(site.topic, 0, pending, tag)]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), 30)


def bad(*numbers):
    return [order(n, quantity=-1) for n in numbers]


def test_publishing_goes_on_past_offsets_that_never_become_stable(file_site):
    site = file_site.create(partitions=1)
    sent = site.send(bad(1, 2, 3))
    site.drain()
    sent += site.send(bad(4))

    with transaction(site) as producer:
        leave_offsets_pending(site, producer, committed=1, pending=3)
        run = site.drain("--give-up-seconds", 15)

    assert site.published() == sent
    assert site.broker.group_offsets(site.group, site.topic) == {0: 4}
    assert "the group's offsets are not stable" in run.stderr


def test_a_transaction_that_hangs_on_the_quarantine_topic_is_named_and_can_be_aborted(file_site):
    site = file_site.create(partitions=1)
    sent = site.send(bad(1))
    site.drain()
    start = site.broker.end_offsets(site.quarantine_topic)[0]
    sent += site.send([*bad(2), order(3)])

    with transaction(site) as producer:
        producer.produce(site.quarantine_topic, b"neither committed nor aborted")
        producer.flush()
        leave_offsets_pending(site, producer, committed=0, pending=1)
        worker = site.start()
        said = f"{site.quarantine_topic} has a transaction open at offset {start}"
        wait_until(worker, lambda: said in get(worker, "/readyz")[1])
        wait_until(worker, lambda: metric(worker, "messages_total", outcome="landed") == 1)
        assert site.published() == sent[:1]

        where = "--topic", site.quarantine_topic, "--partition", 0, "--start-offset", start
        kafka_jars.run(
            kafka_jars.java(TOOL, "--bootstrap-server", site.broker.bootstrap, "abort", *where)
        )
        wait_until(worker, lambda: len(site.published()) > 1)
        wait_ready(worker)

    assert site.published() == sent[:2]


def test_doctor_says_where_an_open_transaction_holds_readers_up(file_site):
    site = file_site.create(partitions=2)
    site.send(bad(1), partition=1)
    site.drain()
    start = site.broker.end_offsets(site.quarantine_topic)[0]

    with transaction(site) as producer:
        producer.produce(site.topic, b"open", partition=1)
        producer.produce(site.quarantine_topic, b"open")
        producer.flush()
        checks = doctor(site)["checks"]

    source, quarantine = (check for check in checks if check["status"] == "warn")
    assert (source["name"], quarantine["name"]) == ("topic", "quarantine")
    assert "partition 1 at offset 1" in source["detail"]
    assert f"partition 0 at offset {start}" in quarantine["detail"]
    assert f"find-hanging --topic {site.topic}" in source["fix"]
