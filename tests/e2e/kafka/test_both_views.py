"""Brokers on ZooKeeper, asked and compared with it."""

from pathlib import Path

import pytest

from kafka_audit.storage.manifest import read_manifest
from tests.support.lab import operations
from tests.support.lab.clients import call_with_retry
from tests.support.lab.cluster import Cluster
from tests.support.lab.kraft_tree import KRaftTree
from tests.support.lab.relay import Relay
from tests.support.lab.releases import KAFKA_3_9, RELEASES
from tests.support.lab.security import build_acl

EVERY_RELEASE = [
    pytest.param(
        release, marks=pytest.mark.slow if release is KAFKA_3_9 else pytest.mark.chaos, id=str(release)
    )
    for release in RELEASES
]


@pytest.mark.parametrize("release", EVERY_RELEASE)
def test_broker_unreachable_from_controller_is_detected(release, cli):
    authorizer = "authorizer.AclAuthorizer" if release.is_at_least(2, 4) else "auth.SimpleAclAuthorizer"
    settings = {
        "min.insync.replicas": 3,
        "authorizer.class.name": f"kafka.security.{authorizer}",
        "allow.everyone.if.no.acl.found": "true",
    }
    with Cluster(release, settings=settings) as cluster:
        broker, controller = cluster.get_non_controllers()[0], cluster.controller()
        node = cluster.brokers[broker]
        with Relay(node.address) as relay:
            node.settings = {**node.settings, "advertised.listeners": f"PLAINTEXT://{relay.address}"}
            operations.restart_broker(cluster, broker)
            cluster.admin.create_topic("orders", [[broker, controller]])
            own_view = KRaftTree(lambda: [node.address])
            cluster.wait(lambda: [p.leader for p in own_view.partitions()] == [broker], "the broker to lead")
            relay.block_node(controller)
            cluster.admin.reassign("orders", [[controller]])
            brokers = ("--bootstrap-server", cluster.bootstrap)
            audited = cli(
                "check", "--zookeeper", cluster.zookeeper, *brokers, "--grace", 0, "--format", "json"
            )
            alone = cli("snapshot", *brokers)
            acl = build_acl("billing", "READ", "orders")
            call_with_retry(
                [cluster.brokers[controller].address], lambda client: client.create_acls([acl])[acl].result()
            )
            both = ("--zookeeper", cluster.zookeeper, *brokers, "--format", "json")
            cluster.wait(lambda: cli("snapshot", *both).code, "the ACL to apply")
            (hidden,) = cli("check", *both, "--cluster", "hidden").json["clusters"]
            with Path(cli("snapshot", *both).json["clusters"][0]["snapshot"]).open("rb") as file:
                consultation = read_manifest(file, "snapshot").brokers
    assert consultation.brokers_before_3_7 == ([] if release.is_at_least(3, 7) else [1, 2, 3])
    assert "ACLs hide 1 topic: orders." in hidden["problem"]
    assert hidden["verdict"] in ("unknown", "fail") and "broker-metadata-stale" not in hidden["counts"]
    (result,) = audited.json["clusters"]
    # ZooKeeper shows neither: the second needs the brokers' server.properties.
    expected = {"leader-claimed-twice": 1, "min-isr-unreachable": 1, "single-replica": 1}
    # From 3.7 a broker caps min.insync.replicas at the replica count.
    assert result["counts"] == expected | ({} if release.is_at_least(3, 7) else {"min-isr-refuses-writes": 1})
    (reason,) = [gap["reason"] for gap in result["not_checked"] if gap["check"] == "records-lost"]
    assert reason.startswith("a broker does not serve ListOffsets") != release.is_at_least(2, 1)
    assert result["findings"][0]["brokers"] == [broker]
    assert (alone.code, "keep their metadata in ZooKeeper" in alone.err) == (3, True)
