import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from benchmarks.trees import encode_json, generate_consumer_offsets, generate_kafka_tree, load_entries
from kafka_audit.model.errors import AuditError
from kafka_audit.sources.snapshot_writer import encode_snapshot
from kafka_audit.sources.zookeeper import reader
from kafka_audit_spark.contract.snapshot import Role
from tests.integration.zookeeper_source.chroot import Chroot, get_payloads
from tests.support.servers.zookeeper import ConfiguredZooKeeper

PACKET_LIMIT = 2**20

MEMORY_LIMITED_CAPTURE_SCRIPT = """
import resource, sys
from kafka_audit.config.cluster_settings import ClusterSettings
from kafka_audit.model.errors import AuditError
from kafka_audit.sources.zookeeper.tree import capture_tree
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[2]) * 2**20,) * 2)
try:
    capture_tree(ClusterSettings(zookeeper=sys.argv[1]))
except AuditError as error:
    print(error)
"""


def capture_with_memory_limit(megabytes, kafka):
    command = [sys.executable, "-c", MEMORY_LIMITED_CAPTURE_SCRIPT, kafka.connect, str(megabytes)]
    # Importing NumPy reserves a buffer for each core, which counts against RLIMIT_DATA.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize("path_pattern", ["/brokers/topics/{}", "/brokers/topics/t/partitions/{}/state"])
def test_server_with_512_mb_heap_survives_300_nodes_of_500_kb(tmp_path, path_pattern):
    big = b"{}".ljust(500_000)
    topic = [("/brokers/topics/t", encode_json(partitions=dict.fromkeys(range(300), (1,))))]
    topic += [(f"/brokers/topics/t/partitions{n}", None) for n in ["", *(f"/{n}" for n in range(300))]]
    server = ConfiguredZooKeeper(tmp_path, heap_mb=1500)
    with server, Chroot(server.address, [*generate_kafka_tree(500, 1), *topic]) as kafka:
        load_entries(kafka.connect, ((path_pattern.format(number), big) for number in range(300)))
    # A server caches its last 500 transactions, and forgets them only after starting from a snapshot.
    with server:
        server.heap_mb = 512
    with server:
        found = kafka.capture()
        assert sum(getattr(row.reply, "data", None) == big for row in found.rows) == 300
        assert server.mode() == "standalone"


def test_listing_above_packet_limit_is_read_completely(any_address):
    topics = 4500
    assert topics * 249 > PACKET_LIMIT
    with Chroot(any_address, generate_kafka_tree(topics, 1, name_length=249)) as kafka:
        assert get_payloads(kafka.capture(), Role.STATE) == kafka.states


def test_large_topic_with_long_name_is_reread_in_batches(address):
    with Chroot(address, generate_kafka_tree(1, 5000, name_length=249)) as kafka:
        kafka.put("/admin/delete_topics/" + min(kafka.states).split("/")[3])
        assert get_payloads(kafka.capture(), Role.STATE) == kafka.states


def test_oversized_assignments_are_rejected_within_300_mb(address):
    huge = encode_json(partitions=dict.fromkeys(range(90_000), ()))
    with Chroot(address) as kafka:
        load_entries(kafka.connect, ((f"/brokers/topics/t{number}", huge) for number in range(60)))
        assert "beyond the limit of 5,000,000 reads" in capture_with_memory_limit(300, kafka)


def test_too_many_children_are_rejected_before_reading(address, monkeypatch):
    monkeypatch.setattr(reader, "MAX_READS", 1000)
    reads = []
    with (
        Chroot(address, [*generate_kafka_tree(1, 1), *generate_consumer_offsets(1, ["t"], 2000)]) as kafka,
        pytest.raises(AuditError, match="beyond the limit of 1,000 reads"),
    ):
        kafka.capture(reads.append)
    assert reads[-1] < 20


def test_snapshot_size_is_under_15_bytes_per_partition(address):
    with Chroot(address, generate_kafka_tree(500, 20)) as kafka:
        manifest, content = encode_snapshot(kafka.capture(), datetime.now(UTC))
    assert len(content) / manifest.partitions < 15
