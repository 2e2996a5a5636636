"""A real, single-node Apache Kafka broker for tests and benchmarks.

with Broker() as broker:
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, [b"value", (b"key", b"value")])
"""

import base64
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from tests.support import kafka_jars
from tests.support.certificates import make_certificates
from tests.support.kafka_client import Cluster, Message, Position, results, unique_name
from tests.support.servers import Child, docker_answers, eventually, free_port, is_listening

__all__ = ["Broker", "Cluster", "Message", "Position", "SecureBroker", "any_broker", "unique_name"]

PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "CLIENT",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,CLIENT:PLAINTEXT",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "auto.create.topics.enable": "false",
    # Retention follows record timestamps, and tests send old ones.
    "log.retention.ms": -1,
    "log.cleaner.dedupe.buffer.size": 8 * 2**20,
    # Notice dead members and abandoned transactions in seconds.
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.session.timeout.ms": 1000,
    "group.consumer.session.timeout.ms": 6000,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 500,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    # A killed broker can rejoin only once its old session has expired.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
}


class Broker(Cluster):
    """Runs while its `with` block does: in Docker if an engine answers, else from Maven's jars.

    `properties` overrides the broker's settings. `restartable` insists on the jars, which `stop`,
    `kill` and a second `start` need. `benchmark` gives the JVM its usual compiler and more heap.
    Entering raises `Unavailable` on a machine that can run neither form.
    """

    def __init__(
        self,
        properties=None,
        *,
        restartable=False,
        benchmark=False,
        heap=None,
        port=None,
        version=kafka_jars.VERSION,
    ):
        self.port = port or free_port()
        super().__init__(f"127.0.0.1:{self.port}")
        self._overrides = properties or {}
        self._version = version
        self._in_docker = not restartable and docker_answers()
        self._jvm_flags = (
            f"-Xmx{heap or ('1g' if benchmark else '512m')}",
            *(() if benchmark else kafka_jars.QUICK_START),
        )
        self._controller_port = free_port()
        self._process = self._container = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tidegate-kafka-"))
        try:
            if self._in_docker:
                self._start_container()
            else:
                self._format()
                self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._disconnect()
        if self._container:
            self._container.stop()
        elif self._process:
            self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        """Start on the same data and ports, and return once the broker serves clients."""
        self._need_jars()
        assert self._process is None, "the broker is already running"
        command = kafka_jars.java(
            "kafka.Kafka",
            self.folder / "server.properties",
            flags=self._jvm_flags,
            version=self._version,
        )
        with (self.folder / "broker.log").open("ab") as log:
            self._process = Child(command, stdout=log, stderr=subprocess.STDOUT)
        self._await_ready()

    def stop(self):
        """Shut down cleanly."""
        self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def logs(self):
        if self._container:
            return b"".join(self._container.get_logs()).decode(errors="replace")
        return (self.folder / "broker.log").read_text(errors="replace")

    def consumer_groups(self, *arguments):
        if not self._container:
            return super().consumer_groups(*arguments)
        script = "/opt/kafka/bin/kafka-consumer-groups.sh"
        done = self._container.exec(
            [script, "--bootstrap-server", self.bootstrap, *map(str, arguments)]
        )
        if done.exit_code:
            raise RuntimeError(done.output.decode())
        return done.output.decode()

    def _need_jars(self):
        assert not self._in_docker, "use Broker(restartable=True), or the private_broker fixture"

    def _end(self, number):
        self._need_jars()
        self._disconnect()
        if self._process:
            self._process.end(number)
            self._process = None

    def _properties(self, host="127.0.0.1"):
        controller = f"127.0.0.1:{self._controller_port}"
        return PROPERTIES | {
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"CLIENT://{host}:{self.port},CONTROLLER://{controller}",
            "advertised.listeners": f"CLIENT://{self.bootstrap}",
        }

    def _format(self):
        file = self.folder / "server.properties"
        data = {"log.dirs": self.folder / "data"}
        _write_properties(file, self._properties() | data | self._overrides)
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        arguments = "format", f"--cluster-id={cluster}", "-c", file
        kafka_jars.run(
            kafka_jars.java("kafka.tools.StorageTool", *arguments, version=self._version)
        )

    def _start_container(self):
        from testcontainers.core.container import DockerContainer

        # The same port inside and out, so one advertised address serves the image's tools too.
        container = DockerContainer(f"apache/kafka:{self._version}")
        container.with_bind_ports(self.port, ("127.0.0.1", self.port))
        container.with_env("KAFKA_HEAP_OPTS", self._jvm_flags[0])
        for name, value in (self._properties(host="0.0.0.0") | self._overrides).items():
            container.with_env(f"KAFKA_{name.upper().replace('.', '_')}", str(value))
        self._container = container.start()
        self._await_ready()

    def _await_ready(self):
        def serves():
            if self._process and self._process.returncode is not None:
                raise RuntimeError(f"Kafka exited while starting:\n{self.logs()[-4000:]}")
            try:
                return is_listening(self.port) and self.admin.list_topics(timeout=2).brokers
            except KafkaException:
                return False

        eventually(serves, 180, interval=0.1, what="Kafka to start")


class SecureBroker(Broker):
    """A broker on SASL_SSL with ACLs. `admin` may do anything; `restricted` what `allow` grants."""

    def __init__(self, properties=None):
        super().__init__(properties, restartable=True)

    def config(self, user="admin"):
        """The librdkafka properties that sign in as `user`."""
        return super().config() | {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.certificates.ca),
            "sasl.mechanism": "PLAIN",
            "sasl.username": user,
            "sasl.password": f"{user}-secret",
        }

    def allow(self, resource, name, *operations, prefixed=False, user="restricted"):
        """Grant ACLs, as in `allow("topic", "orders", "read", "describe")`.

        Resources are `topic`, `group`, `transactional_id` and `cluster` (named `kafka-cluster`).
        Kafka's spellings, such as `DescribeConfigs` and `transactional-id`, work too.
        """
        # librdkafka calls the cluster resource BROKER.
        kind = _member(ResourceType, "broker" if resource.lower() == "cluster" else resource)
        pattern = ResourcePatternType.PREFIXED if prefixed else ResourcePatternType.LITERAL
        for operation in operations:
            who = f"User:{user}", "*", _member(AclOperation, operation), AclPermissionType.ALLOW
            results(self.admin.create_acls([AclBinding(kind, name, pattern, *who)]))
            wanted = AclBindingFilter(kind, name, pattern, *who)
            eventually(lambda acl=wanted: self.admin.describe_acls(acl).result(30), what="the ACL")

    def consumer_groups(self, *arguments):
        """Run Kafka's own `kafka-consumer-groups` as `admin`."""
        file = self.folder / "admin.properties"
        return super().consumer_groups("--command-config", file, *arguments)

    def _format(self):
        self.certificates = make_certificates(self.folder)
        client = {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN"}
        client |= {"sasl.jaas.config": f"{_ADMIN_LOGIN};"} | self._trust()
        _write_properties(self.folder / "admin.properties", client)
        super()._format()

    def _trust(self):
        return {"ssl.truststore.type": "PEM", "ssl.truststore.location": self.certificates.ca}

    def _properties(self):
        users = 'user_admin="admin-secret" user_restricted="restricted-secret"'
        security = {
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,CLIENT:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.certificates.key_and_certificate,
            "sasl.enabled.mechanisms": "PLAIN",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "listener.name.client.plain.sasl.jaas.config": f"{_ADMIN_LOGIN} {users};",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            # The broker is anonymous to its own controller; clients never are.
            "super.users": "User:admin;User:ANONYMOUS",
        }
        return super()._properties() | self._trust() | security


_ADMIN_LOGIN = (
    "org.apache.kafka.common.security.plain.PlainLoginModule required "
    'username="admin" password="admin-secret"'
)


def any_broker(**options):
    """The running broker that TIDEGATE_TEST_KAFKA names, or else a new `Broker(**options)`."""
    address = os.environ.get("TIDEGATE_TEST_KAFKA")
    return Cluster(address) if address else Broker(**options)


def _member(enum, name):
    by_letters = {member.name.replace("_", ""): member for member in enum}
    return by_letters[name.upper().replace("_", "").replace("-", "")]


def _write_properties(file, properties):
    file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
