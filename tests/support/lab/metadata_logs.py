"""Records the metadata log of one scenario on a Kafka release, and the brokers' final view of the cluster.

`python -m tests.support.lab.metadata_logs 4.4.0` writes tests/fixtures/metadata_logs/kafka-4.4.0.zip anew.
"""

import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from confluent_kafka import admin as kafka_admin

from kafka_audit.sources.kafka.requests import format_topic_id
from tests.support.lab.clients import call_with_retry
from tests.support.lab.jars import fetch_release_jars
from tests.support.lab.kraft import KRaftCluster
from tests.support.lab.node import Node
from tests.support.lab.releases import Release
from tests.support.metadata_logs import FIXTURE_DIRECTORY, SECRET, SECRET_KEY

CONTROLLER_ID = 9


def record_metadata_log(release: Release) -> None:
    cluster, jars = KRaftCluster(release), fetch_release_jars(release)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        controller = Node(CONTROLLER_ID, jars, directory / "controller", listener="CONTROLLER")
        cluster.brokers = {broker: Node(broker, jars, directory / f"broker-{broker}") for broker in (1, 2)}
        for node in (controller, *cluster.brokers.values()):
            node.settings = {
                "process.roles": "controller" if node is controller else "broker",
                "node.id": node.id,
                "broker.rack": f"rack-{node.id}",
                "controller.listener.names": "CONTROLLER",
                "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
                "controller.quorum.voters": f"{CONTROLLER_ID}@{controller.address}",
                "metadata.log.max.record.bytes.between.snapshots": 1500,
                "metadata.log.segment.ms": 5000,
            }
            stack.callback(node.kill)
            node.format_storage(cluster.cluster_id)
        controller.launch()
        cluster.start(1, 2)
        _run_scenario(cluster)
        expected = _read_final_view(cluster)
        controller.kill()
        with ZipFile(FIXTURE_DIRECTORY / f"kafka-{release}.zip", "w", ZIP_DEFLATED) as archive:
            archive.writestr("expected.json", json.dumps(expected))
            for pattern in ("meta.properties", "*/quorum-state", "*/*.log", "*/*.checkpoint"):
                for file in controller.data.glob(pattern):
                    archive.write(file, file.relative_to(controller.data))


def _run_scenario(cluster: KRaftCluster) -> None:
    """The log ends with broker 2 killed, and so with `single-0` offline."""
    admin, tree = cluster.admin, cluster.tree

    def wait_for_orders(condition):
        cluster.wait(lambda: all(map(condition, tree.partitions("orders"))), "the partitions of orders")

    cluster.wait(lambda: tree.live_brokers() == {1, 2}, "both brokers")
    admin.create_topic("orders", [[1, 2], [2, 1]], {"retention.ms": 1000})
    admin.create_topic("single", [[2]], {"retention.ms": 5000})
    admin.delete_topic("single")
    admin.create_topic("single", [[1]])
    admin.reassign("single", [[2]])
    admin.set_topic_configs("orders", {"retention.ms": 2000})
    call_with_retry([cluster.brokers[1].address], lambda client: _store_secrets(client, cluster.release))
    cluster.stop(2)
    wait_for_orders(lambda partition: partition.isr == [1])
    cluster.stop(1)
    cluster.start(2)
    wait_for_orders(lambda partition: partition.leader == -1)
    # Kafka 3.0 has no request for an election on KRaft.
    if has_elections := cluster.release.is_at_least(3, 1):
        admin.elect_unclean("orders")
    cluster.start(1)
    wait_for_orders(lambda partition: len(partition.isr) == 2)
    if has_elections:
        admin.elect_preferred("orders")
    cluster.kill(2)
    cluster.wait_unregistered(2)


def _store_secrets(client: kafka_admin.AdminClient, release: Release) -> None:
    entries = [
        kafka_admin.ConfigEntry(key, value, incremental_operation=kafka_admin.AlterConfigOpType.SET)
        for key, value in ((SECRET_KEY, SECRET), ("min.insync.replicas", "1"), ("num.io.threads", "3"))
        # With eligible leader replicas, only the cluster has a default for min.insync.replicas.
        if key != "min.insync.replicas" or not release.is_at_least(4, 1)
    ]
    resource = kafka_admin.ConfigResource("broker", "1", incremental_configs=entries)
    client.incremental_alter_configs([resource])[resource].result()
    if release.is_at_least(3, 5):
        strength = kafka_admin.ScramCredentialInfo(kafka_admin.ScramMechanism.SCRAM_SHA_256, 4096)
        credential = kafka_admin.UserScramCredentialUpsertion("user", strength, b"x", salt=SECRET.encode())
        client.alter_user_scram_credentials([credential])["user"].result()


def _read_final_view(cluster: KRaftCluster) -> dict[str, object]:
    metadata = cluster.tree._fetch_metadata()
    partitions = {
        f"{topic.name}-{partition.partition_index}": {
            "topic_id": format_topic_id(topic.topic_id),
            "leader": partition.leader_id,
            "leader_epoch": partition.leader_epoch,
            "isr": partition.isr_nodes,
            "replicas": partition.replica_nodes,
            "offline_replicas": partition.offline_replicas,
        }
        for topic in metadata.topics
        for partition in topic.partitions
    }
    brokers = [
        {"broker": broker.node_id, "address": f"{broker.host}:{broker.port}", "rack": broker.rack}
        for broker in metadata.brokers
    ]
    return {"cluster": {"cluster_id": metadata.cluster_id, "brokers": brokers}, "partitions": partitions}


if __name__ == "__main__":
    for version in sys.argv[1:]:
        record_metadata_log(Release(version, scala="2.13"))
