import struct
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from kazoo.protocol.connection import ConnectionHandler
from kazoo.security import make_digest_acl

from benchmarks.trees import encode_json, generate_kafka_tree
from kafka_audit.model.errors import AuditError
from kafka_audit.runtime.embedded_zookeeper import fetch_metrics
from kafka_audit.sources.snapshot_writer import encode_snapshot
from kafka_audit.sources.zookeeper import reader, wire
from kafka_audit.sources.zookeeper.transport import Transport
from kafka_audit.storage.manifest import read_manifest
from kafka_audit_spark.contract.snapshot import Outcome, Role
from tests.integration.zookeeper_source.chroot import Chroot, get_payloads, open_client, round_trip_snapshot
from tests.support.lab.ports import HOST, find_free_port
from tests.support.servers.zookeeper import ConfiguredZooKeeper

QUOTA = encode_json(version=1, config={"producer_byte_rate": "1024"})
BRANCHES = {
    "/admin/reassign_partitions": (Role.REASSIGNMENT, b'{"partitions":[]}'),
    "/admin/preferred_replica_election": (Role.ELECTION, b'{"partitions":[]}'),
    "/admin/delete_topics/gone": (Role.DELETION, b""),
    "/brokers/ids/7": (Role.BROKER, b"{}"),
    "/brokers/seqid": (Role.BROKER_SEQUENCE, None),
    "/brokers/topics/zażółć": (Role.TOPIC, b"\xff not JSON"),
    "/brokers/topics/t": (Role.TOPIC, b'{"partitions":{"0":[1]}}'),
    "/brokers/topics/t/partitions/0/state": (Role.STATE, b""),
    "/brokers/topics/t/partitions/unassigned/state": (Role.STATE, b"{}"),
    "/cluster/id": (Role.CLUSTER_ID, b'{"id":"x"}'),
    "/controller": (Role.CONTROLLER, b"1"),
    "/controller_epoch": (Role.CONTROLLER_EPOCH, b"12"),
    "/config/brokers/<default>": (Role.BROKER_CONFIG, encode_json(version=1, config={"num.io.threads": "8"})),
    "/config/changes": (Role.CHANGE_LOG, None),
    "/config/clients/app": (Role.ENTITY_CONFIG, QUOTA),
    "/config/ips/192.0.2.1": (Role.ENTITY_CONFIG, QUOTA),
    "/config/topics/orphan": (Role.TOPIC_CONFIG, b'{"config":{}}'),
    "/config/users/ana/clients/app": (Role.ENTITY_CONFIG, QUOTA),
    "/consumers/g/ids/c": (Role.MEMBER, b"{}"),
    "/consumers/g/offsets/t/0": (Role.OFFSET, b"42"),
    "/consumers/g/owners/t/0": (Role.OWNER, b"c-0"),
    "/feature": (Role.FEATURE, b"{}"),
    "/isr_change_notification/isr_change_0000000001": (Role.NOTIFICATION, b"{}"),
    "/kafka-acl-extended/prefixed/Topic/t": (Role.ACL, b"{}"),
    "/kafka-acl/Topic/t": (Role.ACL, b"{}"),
    "/latest_producer_id_block": (Role.PRODUCER_BLOCK, None),
    "/log_dir_event_notification/log_dir_event_0000000001": (Role.NOTIFICATION, b"{}"),
    "/migration": (Role.MIGRATION, b"{}"),
}
PRIVATE_ACL = [make_digest_acl("kafka", "private", all=True)]


@pytest.fixture
def requests(monkeypatch):
    """The type and bytes of each request that capture's connection writes."""
    sent, submit = [], ConnectionHandler._submit

    def record(self, request, *arguments):
        if isinstance(self.handler, Transport):
            sent.append((request.type, bytes(request.serialize())))
        submit(self, request, *arguments)

    monkeypatch.setattr(ConnectionHandler, "_submit", record)
    return sent


def test_every_branch_is_stored_with_its_raw_payload_and_stat(any_kafka):
    for path, (_, data) in BRANCHES.items():
        any_kafka.put(path, data)
    _, rows = round_trip_snapshot(any_kafka.capture())
    by_path = {row["path"]: row for row in rows}
    assert len(by_path) == len(rows)
    for path, (role, data) in BRANCHES.items():
        row, stat = by_path[path], any_kafka.client.exists(path)
        assert (row["role"], row["outcome"], row["data"]) == (role, "read", data), path
        assert tuple(row.values())[-11:] == tuple(stat), path
    assert by_path["/brokers/ids"]["children"] == ["1", "2", "3", "7"]
    assert by_path["/consumers/g"]["role"] == Role.GROUP
    assert {path: by_path[path]["data"] for path in any_kafka.states} == any_kafka.states


def test_missing_node_is_stored_as_absent_with_no_stat(any_kafka):
    state = min(any_kafka.states)
    any_kafka.client.delete(state)
    any_kafka.client.delete("/controller")
    _, rows = round_trip_snapshot(any_kafka.capture())
    missing = [(r["outcome"], r["data"], r["mzxid"]) for r in rows if r["path"] in (state, "/controller")]
    assert missing == [("absent", None, None)] * 2


def test_capture_only_opens_and_closes_one_session(tmp_path):
    with ConfiguredZooKeeper(tmp_path) as server, Chroot(server.address) as kafka:
        watches = []
        before = kafka.client.set("/controller_epoch", b"15").mzxid
        kafka.capture(lambda _: watches.append(fetch_metrics(server.address)["zk_watch_count"]))
        after = kafka.client.set("/controller_epoch", b"16").mzxid
    assert after - before == 1 + len(["open the session", "close it"])
    assert set(watches) == {"0"}


def test_capture_sends_only_reads_of_kafka_paths(any_kafka, requests):
    any_kafka.put("/hbase/master", b"theirs")
    with open_client(any_kafka.address) as root:
        root.ensure_path("/solr/collections")
    any_kafka.capture()
    connect, close, get, children, sync, ping, multi_read = None, -11, 4, 8, 9, 11, 22
    assert {kind for kind, _ in requests} <= {connect, close, get, children, sync, ping, multi_read}
    everything = b"".join(body for _, body in requests)
    assert b"/brokers/ids" in everything
    assert b"hbase" not in everything and b"solr" not in everything
    chroot = any_kafka.path.encode()
    assert struct.pack("!i", len(chroot)) + chroot not in everything


def test_root_and_nested_chroot_trees_are_isolated(tmp_path):
    with (
        ConfiguredZooKeeper(tmp_path) as server,
        Chroot(server.address, chroot="") as top,
        Chroot(server.address, generate_kafka_tree(3, 2, seed=1), "/eu/prod") as deep,
    ):
        assert get_payloads(top.capture(), Role.STATE) == top.states
        assert get_payloads(deep.capture(), Role.STATE) == deep.states
        with pytest.raises(
            AuditError, match="no Kafka tree at /eu in this ZooKeeper; try the chroot / or /eu/prod"
        ):
            top.capture(zookeeper=f"{server.address}/eu")


def test_unreachable_hosts_are_skipped(kafka):
    hosts = ",".join([*(f"{HOST}:{find_free_port()}" for _ in range(5)), kafka.address])
    assert get_payloads(kafka.capture(zookeeper=hosts + kafka.path), Role.STATE) == kafka.states


def test_one_denied_state_makes_snapshot_incomplete(any_kafka):
    state = min(any_kafka.states)
    any_kafka.client.set_acls(state, PRIVATE_ACL)
    found = any_kafka.capture()
    assert get_payloads(found, Role.STATE) == any_kafka.states | {state: Outcome.DENIED}
    manifest, _ = round_trip_snapshot(found)
    assert (manifest.denied, manifest.denied_examples) == (1, [state])


def test_denied_optional_branch_is_marked_and_snapshot_is_complete(any_kafka):
    optional = ["/config/users", "/config/brokers", "/consumers"]
    for path in optional:
        any_kafka.client.set_acls(path, PRIVATE_ACL)
    manifest, rows = round_trip_snapshot(any_kafka.capture())
    assert {row["path"] for row in rows if row["outcome"] == "denied"} == set(optional)
    assert (manifest.denied, manifest.partitions) == (0, 6)


def test_denied_offsets_are_marked_at_any_depth(any_kafka):
    offsets = [f"/consumers/{group}/offsets/t/0" for group in "abcd"]
    for path in offsets:
        any_kafka.put(path, b"42")
    hidden = ["/consumers/a/offsets", "/consumers/b/offsets/t", offsets[2]]
    for path in hidden:
        any_kafka.client.set_acls(path, PRIVATE_ACL)
    expected = dict.fromkeys(hidden, Outcome.DENIED) | {offsets[3]: b"42"}
    assert get_payloads(any_kafka.capture(), Role.OFFSET) == expected


@pytest.mark.parametrize("path", ["/admin/delete_topics", "/brokers/ids/1", "/controller"])
def test_denied_required_node_is_counted(any_kafka, path):
    any_kafka.client.set_acls(path, PRIVATE_ACL)
    assert round_trip_snapshot(any_kafka.capture())[0].denied_examples == [path]


def test_denied_topic_listing_raises_error(any_kafka):
    any_kafka.client.set_acls("/brokers/topics", PRIVATE_ACL)
    with pytest.raises(AuditError, match=r"denies reading .*/brokers; give credentials"):
        any_kafka.capture()


def test_rate_limit_throttles_small_batches(kafka, monkeypatch):
    clock = [0.0]
    fake = {"monotonic": lambda: clock[0], "sleep": lambda seconds: clock.__setitem__(0, clock[0] + seconds)}
    monkeypatch.setattr(reader, "time", type("Clock", (), fake))
    reads = []
    assert get_payloads(kafka.capture(reads.append, reads_per_second=20), Role.STATE) == kafka.states
    assert clock[0] == pytest.approx(reads[-1] / 20, abs=0.5)


def test_no_more_than_four_requests_are_in_flight(address, monkeypatch):
    futures, waiting, send = [], [], wire.MultiRead.send

    def count(self):
        futures.append(send(self))
        waiting.append(sum(not future.ready() for future in futures))
        return futures[-1]

    monkeypatch.setattr(wire.MultiRead, "send", count)
    with Chroot(address, generate_kafka_tree(100, 50)) as kafka:
        kafka.capture()
    assert len(futures) > 20
    assert max(waiting) <= 4


def test_manifest_round_trips_and_truncated_snapshot_is_rejected(kafka):
    manifest, content = encode_snapshot(kafka.capture(), datetime.now(UTC))
    assert (manifest.partitions, manifest.offline, manifest.unsettled) == (6, False, 0)
    assert read_manifest(pa.BufferReader(content), "here") == manifest
    with pytest.raises(AuditError, match="here is damaged"):
        read_manifest(pa.BufferReader(content[:-20]), "here")
