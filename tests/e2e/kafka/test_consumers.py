"""Consumer groups and transactions on real brokers, and the commands that are printed for them."""

import json
import re
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition

from kafka_audit.config.settings import load_settings
from kafka_audit.remedies.builder import build_remedy
from kafka_audit.storage.context import ClusterContext
from tests.e2e.kafka.printed import audit_cluster, run_remedy_commands, uncomment_commands
from tests.support.lab import consumers
from tests.support.lab.clients import call_with_retry
from tests.support.lab.cluster import Cluster
from tests.support.lab.kraft import KAFKA_4, KRaftCluster
from tests.support.lab.releases import KAFKA_2_8, KAFKA_3_9
from tests.support.lab.security import (
    PASSWORD,
    build_acl,
    build_admin_variables,
    build_secured_settings,
    read_documented_command,
)
from tests.support.lab.tools import run_tool

pytestmark = pytest.mark.chaos

GROUP_CHECKS = {"group-offset-beyond-end", "group-offset-before-start", "group-records-expiring"}
TRANSACTION_CHECKS = {"transaction-hanging", "stable-offset-stuck"}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return tmp_path_factory.mktemp("keys")


@pytest.fixture(scope="module", params=[KAFKA_4, KAFKA_3_9, KAFKA_2_8], ids=str)
def kafka(request, keys):
    if request.param is KAFKA_4:
        cluster = KRaftCluster(settings=consumers.TRANSACTION_SETTINGS, secured=build_secured_settings(keys))
    else:
        cluster = Cluster(request.param, settings=consumers.TRANSACTION_SETTINGS)
    with cluster:
        yield cluster


@pytest.fixture
def write_config(kafka, cli, tmp_path):
    def write(**entry):
        checks = {check: {"grace": 0} for check in GROUP_CHECKS | TRANSACTION_CHECKS}
        source = {"bootstrap_server": kafka.bootstrap, "checks": checks}
        if kafka.release is not KAFKA_4:
            source["zookeeper"] = kafka.zookeeper
        path = tmp_path / "audit.yaml"
        path.write_text(json.dumps({"store": str(tmp_path / "store"), "clusters": {"prod": source | entry}}))
        return path

    return write


def get_messages(result, checks):
    assert result.problem is None
    return {(each.check, each.subject): each.message for each in result.findings if each.check in checks}


def get_unchecked(result, checks):
    return {gap.check: gap.reason for gap in result.not_checked if gap.check in checks}


def test_group_findings_and_their_look_alikes(kafka, cli, write_config):
    for topic in ("aging", "trimmed", "orders"):
        kafka.admin.create_topic(topic, [[1, 2, 3]], {"retention.ms": 10 * 3_600_000})
        consumers.produce_records(kafka, topic, 50, age_hours=9.5 if topic == "aging" else 1)
        consumers.produce_records(kafka, topic, 50)
    trimmed = TopicPartition("trimmed", 0, 60)
    call_with_retry(
        kafka.bootstrap.split(","),
        lambda client: [f.result() for f in client.delete_records([trimmed]).values()],
    )
    groups = [
        ("stalled", {"aging": 10}, "aging"),
        ("abandoned", {"aging": 10}, None),
        ("lagging", {"aging": 50}, "aging"),
        ("resubscribed", {"aging": 10, "orders": 100}, "orders"),
        ("ahead", {"orders": 500}, None),
        ("late", {"trimmed": 20}, None),
    ]
    expiring = "offsets 10 to 49 expire soon, and the group is at offset 10 of 100"
    expected = {
        ("group-records-expiring", "group stalled, aging-0"): expiring,
        (
            "group-offset-beyond-end",
            "group ahead, orders-0",
        ): "the committed offset is 500, but the log ends at 100",
        (
            "group-offset-before-start",
            "group late, trimmed-0",
        ): "offsets 20 to 59 were deleted before the group committed them",
    }
    if kafka.release is KAFKA_4:
        groups += [
            ("new-stalled", {"aging": 10}, "aging", "consumer"),
            ("new-resubscribed", {"aging": 10}, "orders", "consumer"),
        ]
        expected["group-records-expiring", "group new-stalled, aging-0"] = expiring
    config = write_config()
    with ExitStack() as stack:
        for group in groups:
            stack.enter_context(consumers.open_group(kafka, *group))
        result = audit_cluster(cli, config)
    assert (get_messages(result, GROUP_CHECKS), get_unchecked(result, GROUP_CHECKS)) == (expected, {})
    report = " ".join(re.sub(r"<[^>]*>", " ", Path(result.report).read_text()).split())
    assert "stalled classic Stable 1 90 1 aging" in report
    assert "late classic Empty 0 40 1 trimmed" in report
    if kafka.release is KAFKA_4:
        assert "new-stalled consumer Stable 1 90 1 aging" in report
        run_remedy_commands(kafka, config, result, "group-offset-beyond-end")
        assert audit_cluster(cli, config).counts.keys() & GROUP_CHECKS == {"group-offset-before-start"}


def test_hanging_transaction_is_told_from_coordinated_one(kafka, cli, write_config):
    for topic in ("hung", "open"):
        kafka.admin.create_topic(topic, [[2, 3, 1]])
        consumers.produce_records(kafka, topic, 5)
    consumers.write_hanging_transaction(kafka, "hung")
    config = write_config(describe_producers=True)
    with consumers.open_transaction(kafka, "open"):
        first = audit_cluster(cli, config)
        time.sleep(1.1 * consumers.TRANSACTION_TIMEOUT_MS / 1000)
        second = audit_cluster(cli, config)
    hanging, stuck = ("transaction-hanging", "hung-0"), ("stable-offset-stuck", "open-0")
    if not kafka.release.is_at_least(3, 0):
        assert get_messages(first, TRANSACTION_CHECKS) == {}
        assert get_messages(second, TRANSACTION_CHECKS).keys() == {stuck, ("stable-offset-stuck", "hung-0")}
        assert "does not serve" in get_unchecked(second, TRANSACTION_CHECKS)["transaction-hanging"]
        return
    message = f"producer {consumers.HANGING_PRODUCER_ID} has left a transaction open from offset 5"
    assert get_messages(first, TRANSACTION_CHECKS) == {hanging: message}
    assert get_messages(second, TRANSACTION_CHECKS).keys() == {hanging, stuck}
    remedy = build_remedy(ClusterContext.build(load_settings(config), "prod"), second, "transaction-hanging")
    output = run_tool(kafka, uncomment_commands(remedy.commands[1:]), {"START_OFFSET": "5"})
    assert str(consumers.HANGING_PRODUCER_ID) in output
    repaired = audit_cluster(cli, config)
    assert (get_messages(repaired, TRANSACTION_CHECKS), get_unchecked(repaired, TRANSACTION_CHECKS)) == (
        {},
        {},
    )


@pytest.mark.parametrize("kafka", [KAFKA_4], ids=str, indirect=True)
def test_denied_requests_are_not_checked_until_documented_grants(kafka, cli, write_config, keys):
    def grant(*acls):
        call_with_retry(
            kafka.bootstrap.split(","), lambda c: [f.result() for f in c.create_acls([*acls]).values()]
        )

    kafka.admin.create_topic("guarded", [[3, 1, 2]])
    grant(
        *(
            build_acl("audit", name, topic)
            for name in ("DESCRIBE", "DESCRIBE_CONFIGS")
            for topic in ("*", None)
        )
    )
    login = {"auth": "plain", "username": "audit", "password": PASSWORD, "tls_ca": str(keys / "ca.pem")}
    config = write_config(bootstrap_server=kafka.secure[1], broker_security=login, describe_producers=True)
    checks = {*GROUP_CHECKS, "transaction-hanging"}
    with (
        consumers.open_group(kafka, "guard", {"guarded": 0}, None),
        consumers.open_transaction(kafka, "guarded"),
    ):
        denied = audit_cluster(cli, config)
        grant(build_acl("audit", "READ", "guarded"))
        hidden = audit_cluster(cli, config)
        grants = [read_documented_command(text) for text in ("--group '*'", "--transactional-id '*'")]
        run_tool(kafka, "\n".join(grants), build_admin_variables(kafka))
        granted = audit_cluster(cli, config)
    assert denied.problem is None
    assert get_unchecked(denied, checks).keys() == checks
    assert "grant Describe on the groups" in get_unchecked(denied, checks)["group-records-expiring"]
    # A coordinator omits the transactions that the user may not describe, and they must not look hanging.
    assert "transactional id `*`" in get_unchecked(hidden, checks)["transaction-hanging"]
    assert get_unchecked(granted, checks) == {}
    assert all("transaction-hanging" not in result.counts for result in (denied, hidden, granted))
