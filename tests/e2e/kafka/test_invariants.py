"""The five core invariants on running Kafka 3.9, through the command line."""

import pytest

from kafka_audit.demo.damage import EDITS
from tests.support.lab import operations
from tests.support.lab.cluster import Cluster

pytestmark = pytest.mark.slow


def test_healthy_cluster_passes_and_each_violation_is_detected(kafka, cli):
    def audit():
        done = cli("check", "--zookeeper", kafka.zookeeper, "--grace", 0, "--format", "json")
        (result,) = done.clusters.values()
        found = {(f["check"], f["subject"]) for f in result["findings"] if f["severity"] != "info"}
        return done.code, result, found

    # This raises the epochs, so that they can fall.
    operations.restart_broker(kafka, 1)
    kafka.reelect_controller()
    kafka.admin.elect_preferred()
    code, result, _ = audit()
    assert (code, result["verdict"], result["findings"]) == (0, "pass", [])
    assert (result["brokers"], result["topics"], result["partitions"]) == (3, 3, 12)

    for _, edit in EDITS.values():
        edit(kafka.tree.client)
    code, _, broken = audit()
    assert code == 2
    assert broken == {
        ("leader-not-in-isr", "orders-3"),
        ("isr-outside-assignment", "clicks-0"),
        ("replica-duplicate", "payments-1"),
        ("controller-not-live", "cluster"),
        ("leader-epoch-regressed", "orders-0"),
    }

    kafka.tree.client.set("/controller_epoch", b"1")
    _, _, worse = audit()
    assert worse >= broken
    assert {check for check, _ in worse - broken} == {"controller-epoch-regressed", "state-epoch-ahead"}


@pytest.fixture
def undamaged_kafka():
    """The shared cluster has no working controller once its invariants are broken."""
    with Cluster() as cluster:
        operations.create_standard_topics(cluster)
        yield cluster


def test_kafka_deletion_is_distinguished_from_manual_znode_removal(undamaged_kafka, cli):
    kafka = undamaged_kafka

    def audit():
        (result,) = cli("check", "--zookeeper", kafka.zookeeper, "--format", "json").clusters.values()
        return {(f["check"], f["subject"]) for f in result["findings"] if f["check"].startswith("topic-")}

    client = kafka.tree.client
    assert audit() == set()
    kafka.admin.delete_topic("clicks")
    assert audit() == {("topic-deleted", "clicks")}

    for path in ("/brokers/topics/orders", "/brokers/topics/payments", "/config/topics/payments"):
        client.delete(path, recursive=True)
    assert audit() == {("topic-vanished", "orders"), ("topic-vanished", "payments")}
