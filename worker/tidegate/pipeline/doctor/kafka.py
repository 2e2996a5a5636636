"""Checks of the broker, the topics, the groups and transactions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from tidegate.contract import Contract
from tidegate.errors import Outage, SettingError, TidegateError
from tidegate.pipeline.doctor import needs
from tidegate.pipeline.doctor.checks import About, Check
from tidegate.pipeline.doctor.local import Stored
from tidegate.store import Head
from tidegate.stream import TopicInfo
from tidegate.stream.probes import Probe
from tidegate.stream.quarantine import DEFAULT_MAX_BYTES, PARTITION, wanted_config
from tidegate.stream.tags import Tag
from tidegate.stream.tools import alter_topic, find_hanging

_SHORT_RETENTION_MS = 24 * 3_600_000
_TRANSACTION_SECONDS = 3.0
_GRANT = "grant the ACLs that doctor lists"

Checks = Iterator[Check]


def check_broker(probe: Probe) -> Check:
    about = About("broker", probe.settings.bootstrap_servers)
    try:
        return about.ok(f"answers; it advertises {', '.join(probe.brokers())}")
    except SettingError as error:
        return about.fail(error, "check sasl.mechanism, sasl.username and sasl.password")
    except TidegateError as error:
        return about.fail(error, "check --bootstrap-servers, security.protocol and ssl.ca.location")


@dataclass
class KafkaChecks:
    """For a cluster that has answered."""

    probe: Probe
    stored: Stored
    wanted: dict[str, Mapping[str, str]] = field(default_factory=dict)
    """By quarantine topic, its settings, once `run` has read the source's."""
    _sees_group: bool = False

    def run(self, contracts: Sequence[Contract]) -> Checks:
        """It stops at the first question that gets no answer, since each would take as long."""
        kafka = self.probe.settings
        steps: list[tuple[About, Callable[[About], Checks]]] = []
        for each in contracts:
            steps.append((About("topic", each.topic), partial(self._source, each)))
            steps.append((About("quarantine", each.quarantine), partial(self._quarantine, each)))
        steps += [
            (About("group", kafka.group), partial(self._group, contracts)),
            (About("replay group", kafka.replay_group), partial(self._replay_group, contracts)),
            *((About("cursors", each.dataset), partial(self._cursors, each)) for each in contracts),
            (About("transactions", f"{kafka.transactional_prefix}*"), self._transactions),
        ]
        for about, step in steps:
            try:
                yield from step(about)
            except Outage as outage:
                fix = "this machine must reach every advertised address; later checks were left out"
                if about.name == "transactions":
                    fix = "the brokers must number transaction.state.log.replication.factor or more"
                yield about.fail(outage, fix)
                return
            except TidegateError as refusal:
                yield about.fail(str(refusal).partition("; `tidegate doctor`")[0], _GRANT)

    def _source(self, contract: Contract, about: About) -> Checks:
        if (topic := self.probe.topic(contract.topic)) is None:
            yield about.fail("does not exist", "correct the contract's `topic`, or create it")
            return
        config = self.probe.topic_config(topic.name)
        found = list(_rights(about, self.probe.topic_operations(topic.name), ["Read"], config))
        if 0 <= int(config.get("retention.ms", -1)) < _SHORT_RETENTION_MS:
            found.append(
                about.warn(
                    f"{_retention(config)}, so a longer outage or pause loses messages",
                    self._alter(topic, {"retention.ms": 7 * _SHORT_RETENTION_MS}),
                )
            )
        if "compact" in config.get("cleanup.policy", "") and contract.mode == "append":
            found.append(
                about.warn(
                    "is compacted, so Kafka may drop a key's older messages before they are read",
                    "use `mode: upsert`, or keep min.compaction.lag.ms above the longest outage",
                )
            )
        found += self._open_transactions(topic, about)
        yield from found or [about.ok(f"partitions: {topic.partitions}; {_retention(config)}")]

    def _quarantine(self, contract: Contract, about: About) -> Checks:
        wanted = self.wanted[contract.quarantine] = wanted_config(
            self.probe.topic_config(contract.topic)
        )
        if (topic := self.probe.topic(contract.quarantine)) is None:
            yield about.warn(
                "does not exist yet; a worker creates it if it may, and stops if not",
                needs.quarantine_topic(self.probe.settings, contract.quarantine, wanted).command,
            )
            return
        config = self.probe.topic_config(topic.name)
        allowed = self.probe.topic_operations(topic.name)
        found = list(_rights(about, allowed, ["Read", "Write"], config))

        def mend(*keys: str) -> str:
            return self._alter(topic, {key: wanted[key] for key in keys})

        if "compact" in config.get("cleanup.policy", ""):
            found.append(about.fail("is compacted, which drops holds", mend("cleanup.policy")))
        if any(int(config.get(key, -1)) >= 0 for key in ("retention.ms", "retention.bytes")):
            detail = f"{_retention(config)}; after that, holds are only in the store's ledger"
            found.append(about.warn(detail, mend("retention.ms", "retention.bytes")))
        room = int(config.get("max.message.bytes", DEFAULT_MAX_BYTES))
        if config and room < int(wanted["max.message.bytes"]):
            detail = f"takes {room:,} bytes, so the source's largest messages would go as stubs"
            found.append(about.warn(detail, mend("max.message.bytes")))
        if topic.partitions > 1:
            detail = f"has {topic.partitions} partitions, and only partition {PARTITION} is used"
            found.append(about.warn(detail, "name a one-partition topic as `quarantine_topic`"))
        found += self._open_transactions(topic, about)
        yield from found or [about.ok(f"takes {room:,} bytes; {_retention(config)}")]

    def _open_transactions(self, topic: TopicInfo, about: About) -> Checks:
        ends = self.probe.end_offsets(topic, stable=False)
        if starts := self.probe.open_transactions(topic, ends, _TRANSACTION_SECONDS):
            places = ", ".join(f"partition {p} at offset {at}" for p, at in sorted(starts.items()))
            yield about.warn(
                f"an open transaction holds up read_committed readers: {places}",
                "if it outlasts its producer's timeout, it hangs; look with "
                + find_hanging(self.probe.settings, topic.name),
            )

    def _group(self, contracts: Sequence[Contract], about: About) -> Checks:
        members, allowed = self.probe.group(about.subject, _any_topic(contracts))
        self._sees_group = True
        yield from list(_rights(about, allowed, ["Read"])) or [about.ok(f"members: {members}")]

    def _replay_group(self, contracts: Sequence[Contract], about: About) -> Checks:
        members, allowed = self.probe.group(about.subject, _any_topic(contracts))
        if refusals := list(_rights(about, allowed, ["Read"])):
            yield from refusals
        elif members:
            yield about.fail(
                f"members: {members}; Kafka refuses to reset the offsets of a group that has any",
                "stop the consumers that use this group id; readers need a group of their own",
            )
        else:
            waiting = any(
                not Tag.parse(each.metadata)
                for name in {contract.quarantine for contract in contracts}
                for each in self.probe.committed(about.subject, name, [PARTITION]).values()
            )
            yield about.ok("no members" + "; a replay request waits for a worker" * waiting)

    def _cursors(self, contract: Contract, about: About) -> Checks:
        try:
            topic = self.probe.topic(contract.topic)
        except Outage:
            raise
        except TidegateError:
            return  # The topic's own check has said why.
        if topic is None or not self.stored.known or not self._sees_group:
            return
        group, head = self.probe.settings.group, self.stored.heads.get(contract.dataset)
        commits = self.probe.committed(group, topic.name, range(topic.partitions)).values()
        stores = {tag.store_id for each in commits if (tag := Tag.parse(each.metadata))}
        rivals = [
            other.dataset
            for other in self.stored.heads.values()
            if other is not head and (other.group_id, other.topic) == (group, topic.name)
        ]
        if head and head.group_id not in (None, group):
            yield about.fail(f"belongs to the group {head.group_id}", f"--group {head.group_id}")
        elif others := stores - {self.stored.id}:
            yield about.fail(
                f"the group {group} loads {topic.name} into another store ({min(others)})",
                "point --store at that store, or give this one its own --group",
            )
        elif rivals:
            detail = f"in the group {group}, {topic.name} already feeds {rivals[0]}"
            yield about.fail(detail, "serve it under another --group")
        elif head and head.group_id:
            yield from self._against_log(head, topic, about)
        elif commits and not stores:
            yield about.warn(
                f"the group {group} has another consumer's offsets, which a worker would overwrite",
                "give Tidegate a --group of its own; the contract's `start` says where it begins",
            )
        else:
            yield about.ok(f"none yet; reading starts at {contract.start}")

    def _against_log(self, head: Head, topic: TopicInfo, about: About) -> Checks:
        if head.topic_id and topic.id and head.topic_id != topic.id:
            yield about.fail(
                f"{topic.name} was deleted and made again",
                f"to read it from its start: tidegate run --accept-new-topic "
                f"{head.dataset}:{topic.id}",
            )
            return
        firsts, ends = self.probe.first_offsets(topic), self.probe.end_offsets(topic, stable=False)
        at = {p: head.cursors[p].next_offset if p in head.cursors else 0 for p in sorted(ends)}
        if lost := [p for p in at if not firsts[p] <= at[p] <= ends[p]]:
            yield about.fail(
                "; ".join(
                    f"partition {p} resumes at {at[p]}, but its log runs from {firsts[p]} "
                    f"to {ends[p]}"
                    for p in lost
                ),
                "to go on without what is lost: tidegate run --accept-gap "
                + ",".join(f"{head.dataset}:{p}:{at[p]}" for p in lost),
            )
        else:
            yield about.ok(f"within the log; lag {sum(ends[p] - at[p] for p in at):,}")

    def _transactions(self, about: About) -> Checks:
        self.probe.try_transactions()
        yield about.ok("the coordinator answers")

    def _alter(self, topic: TopicInfo, config: Mapping[str, object]) -> str:
        return alter_topic(self.probe.settings, topic.name, config)


def _any_topic(contracts: Sequence[Contract]) -> str:
    return contracts[0].topic if contracts else "tidegate"


def _rights(
    about: About,
    allowed: set[str] | None,
    needed: Sequence[str],
    config: Mapping[str, str] | None = None,
) -> Checks:
    if allowed and (lacking := [each for each in needed if each.upper() not in allowed]):
        yield about.fail(f"this user lacks {' and '.join(lacking)}", _GRANT)
    if config == {}:
        yield about.warn("its settings can't be read without DescribeConfigs", _GRANT)


def _retention(config: Mapping[str, str]) -> str:
    if "delete" not in config.get("cleanup.policy", ""):
        return "keeps the latest message of each key"
    ms, size = (int(config.get(f"retention.{unit}", -1)) for unit in ("ms", "bytes"))
    limits = [f"for {ms / 3_600_000:,.4g} h"] * (ms >= 0)
    limits += [f"up to {size:,} bytes a partition"] * (size >= 0)
    return f"keeps messages {', '.join(limits) or 'for ever'}"
