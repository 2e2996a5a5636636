import json
import shlex

import pytest

from tests.support import kafka_jars
from tests.support.cli import eventually
from tests.support.inline import doctor, inline
from tests.support.orders import CONTRACT_FIELDS, order, schema
from tests.support.registry import Registry
from tests.support.site import Site, wait_until

TOOLS = {"kafka-acls": "AclCommand", "kafka-topics": "TopicCommand"}


@pytest.fixture
def secured(tidegate, secure_broker, registry, file_settings):
    """A site whose commands sign in as the restricted user, with the password in a file."""
    properties = secure_broker.config("restricted")
    (tidegate.folder / "password").write_text(properties.pop("sasl.password") + "\n")
    properties["sasl.password.file"] = "password"
    lines = "".join(f"{key}={value}\n" for key, value in properties.items())
    (tidegate.folder / "kafka.properties").write_text(lines)
    tidegate.env["TIDEGATE_KAFKA_CONFIG"] = "kafka.properties"
    return Site(tidegate, secure_broker, registry, file_settings).create()


def failed(diagnosis):
    return [check["name"] for check in diagnosis["checks"] if check["status"] == "fail"]


def grant(site, acls):
    for acl in acls:
        prefixed = acl["pattern"] == "prefixed"
        site.broker.allow(acl["resource"], acl["name"], *acl["operations"], prefixed=prefixed)


def as_admin(site, command):
    """Run a printed command with Kafka's own tool."""
    tool, *words = (word for word in shlex.split(command) if word != "--command-config")
    words = [word for word in words if word != "admin.properties"]
    sign_in = "--command-config", site.broker.folder / "admin.properties"
    kafka_jars.run(kafka_jars.java(f"org.apache.kafka.tools.{TOOLS[tool]}", *sign_in, *words))


def test_the_whole_job_runs_with_only_the_acls_that_doctor_prints(secured):
    site = secured
    good = site.send([order(1), order(2)])
    dropped = site.send([order(3), order(4)], schema(method=None), 0)
    denied = doctor(site, expect=3)
    assert denied["principal"] == "User:restricted"
    assert failed(denied) == ["topic", "quarantine", "group", "replay group", "transactions"]
    *others, last = [acl for acl in denied["acls"] if not acl["optional"]]
    grant(site, others)
    as_admin(site, last["command"])

    refused = site.drain(expect=2)

    creation = refused.stderr.splitlines()[-1].strip()
    assert f"--create --topic {site.quarantine_topic} --partitions 1" in creation
    assert creation.partition("--create")[2] == denied["topics"][0]["command"].split("--create")[1]
    as_admin(site, creation)
    eventually(lambda: site.broker.partitions(site.quarantine_topic))
    assert {check["status"] for check in doctor(site)["checks"]} == {"ok"}
    assert json.loads(inline(site, "inspect", "orders", "--json", expect=3))["held"] == 2

    worker = site.start()
    wait_until(worker, lambda: site.published() == dropped)
    assert site.landed() == sorted(good)
    site.write_contract(revision=2, fields=CONTRACT_FIELDS | {"method": {"type": "string"}})
    inline(site, "contract", "apply", "orders")
    # An offset after the start makes the worker read the quarantine topic.
    replay_group = f"{site.group}.replay"
    site.broker.reset_offsets(replay_group, site.quarantine_topic, "--to-offset", "1")
    wait_until(worker, lambda: site.held() == dropped[:1])
    site.broker.reset_offsets(replay_group, site.quarantine_topic)
    wait_until(worker, lambda: not site.held())

    assert worker.stop() == 0
    assert site.landed() == sorted(good + dropped)
    assert site.published() == dropped
    assert {json.loads(line)["level"] for line in worker.stderr.splitlines()} == {"info"}
    assert "restricted-secret" not in worker.output + refused.output + json.dumps(denied)


def test_doctor_tells_describing_from_reading_and_the_optional_acl_lets_a_worker_create(secured):
    site = secured
    acls = doctor(site, expect=3)["acls"]
    grant(site, [acl | {"operations": ["Describe"]} for acl in acls])
    assert failed(doctor(site, expect=3)) == ["topic", "group", "replay group", "transactions"]

    grant(site, acls)
    held = site.send([order(1, quantity=-1)])
    site.drain()

    assert site.published() == held


def test_wrong_credentials_are_a_clear_error_without_the_secret(secured):
    (secured.folder / "password").write_text("wrong-hunter2")

    for output in secured.drain(expect=2).output, inline(secured, "doctor", expect=3):
        assert "Kafka refused the credentials" in output
        assert "hunter2" not in output
    untrusting = inline(secured, "doctor", "-X", "ssl.ca.location=probe", expect=3)
    assert "certificate verify failed" in untrusting


@pytest.mark.parametrize("kind", ["password", "token"])
def test_a_registry_behind_tls_and_credentials_works_through_the_flags(
    tidegate, broker, file_settings, certificates, kind
):
    guard = {"basic_auth": "gate:open-sesame"} if kind == "password" else {"token": "open-sesame"}
    secret = tidegate.folder / "secret"
    flags = [f"--schema-registry-{kind}-file", secret, "--schema-registry-ca", certificates.ca]
    if kind == "password":
        flags += ["--schema-registry-user", "gate"]
    else:
        flags += ["--schema-registry-cert", certificates.certificate]
        flags += ["--schema-registry-key", certificates.key]
    with Registry(tls=certificates, mutual=kind == "token", **guard) as registry:
        site = Site(tidegate, broker, registry, file_settings).create()
        sent = site.send([order(1)])

        secret.write_text("wrong-sesame\n")
        refused = doctor(site, *flags, expect=3)
        assert failed(refused) == failed(doctor(site, expect=3)) == ["schemas"]
        assert "sesame" not in json.dumps(refused)

        secret.write_text("open-sesame\n")
        assert failed(doctor(site, *flags)) == []
        assert "sesame" not in site.drain(*flags).output
        assert site.landed() == sent
