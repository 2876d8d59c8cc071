import json
import re
import socket

import pytest

from benchmarks.trees import generate_kafka_tree
from kafka_audit.config.cluster_settings import ClusterSettings
from kafka_audit.model.errors import AuditError
from kafka_audit.sources.zookeeper import session
from kafka_audit.sources.zookeeper.files import capture_files
from kafka_audit.sources.zookeeper.tree import capture_tree
from kafka_audit_spark.contract.snapshot import Role
from tests.integration.zookeeper_source.chroot import Chroot, call_once_after_reads, get_payloads, open_client
from tests.support.lab.ports import HOST, find_free_port
from tests.support.lab.waiting import wait_until
from tests.support.servers.zookeeper import ConfiguredZooKeeper, run_ensemble

# A fault must not leave kazoo's thread to print a traceback.
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


def test_refused_connection_is_reported():
    address = f"{HOST}:{find_free_port()}"
    with pytest.raises(AuditError, match=f"^ZooKeeper at {address} refused the connection; check"):
        capture_tree(ClusterSettings(zookeeper=address))


def test_unresponsive_server_is_distinguished_from_refused_connection():
    with socket.create_server((HOST, 0)) as listener:
        silent, down = f"{HOST}:{listener.getsockname()[1]}", f"{HOST}:{find_free_port()}"
        with pytest.raises(AuditError, match=f"{silent} did not answer.* the one at {down} refused"):
            capture_tree(ClusterSettings(zookeeper=f"{silent},{down}", deadline=1))


def test_unresponsive_host_fails_over_within_deadline(kafka, monkeypatch):
    monkeypatch.setattr(session.random, "sample", lambda hosts, _: hosts)
    with socket.create_server((HOST, 0)) as listener:
        found = kafka.capture(zookeeper=f"{HOST}:{listener.getsockname()[1]},{kafka.connect}", deadline=4)
    assert get_payloads(found, Role.STATE) == kafka.states


def test_unresponsive_ensemble_affects_only_its_cluster(cli, kafka, tmp_path):
    with socket.create_server((HOST, 0)) as listener:
        silent = {"zookeeper": f"{HOST}:{listener.getsockname()[1]}", "deadline": 1}
        clusters = {"silent": silent, "healthy": {"zookeeper": kafka.connect}}
        (tmp_path / "audit.yaml").write_text(json.dumps({"clusters": clusters}))
        done = cli("check", "--config", tmp_path / "audit.yaml", "--format", "json")
    assert (done.clusters["silent"]["verdict"], done.clusters["healthy"]["partitions"]) == ("unknown", 6)
    assert re.fullmatch(r"ZooKeeper at \S+ did not answer; [^.]+\.", done.clusters["silent"]["problem"])
    assert done.clusters["healthy"]["problem"] is None


def test_server_paused_during_capture_fails_at_deadline(tmp_path):
    with ConfiguredZooKeeper(tmp_path) as server, Chroot(server.address) as kafka:
        with pytest.raises(AuditError, match="was not read within the deadline of 2 s"):
            kafka.capture(call_once_after_reads(5, server.pause), deadline=2)
        server.resume()


def test_server_crash_during_capture_gives_no_snapshot(tmp_path):
    with (
        ConfiguredZooKeeper(tmp_path) as server,
        Chroot(server.address) as kafka,
        pytest.raises(AuditError, match=r"lost in mid-capture, and now ZooKeeper at \S+ refused"),
    ):
        kafka.capture(call_once_after_reads(30, server.kill))


@pytest.fixture
def expire(kafka, monkeypatch):
    """Ends capture's newest session from another connection."""
    clients, real = [], session.KazooClient
    monkeypatch.setattr(session, "KazooClient", lambda *a, **k: clients.append(real(*a, **k)) or clients[-1])

    def expire():
        if identity := clients[-1].client_id:
            with open_client(kafka.address, client_id=identity):
                pass

    expire.clients = clients
    return expire


def test_expired_session_restarts_capture(kafka, expire):
    assert get_payloads(kafka.capture(call_once_after_reads(30, expire)), Role.STATE) == kafka.states
    assert len(expire.clients) == 2


def test_repeated_session_expiry_gives_no_snapshot(kafka, expire):
    with pytest.raises(AuditError, match="kept dropping the connection or expiring the session"):
        kafka.capture(lambda _: expire())


def test_wrong_chroot_error_suggests_correct_chroot(tmp_path):
    with ConfiguredZooKeeper(tmp_path) as server:
        with pytest.raises(AuditError, match=r"no Kafka tree at / .* use the brokers' zookeeper\.connect"):
            capture_tree(ClusterSettings(zookeeper=server.address))
        with Chroot(server.address, chroot="/kafka") as kafka:
            for wrong in ("", "/kafak", "/kafka/brokers"):
                with pytest.raises(AuditError, match=r"no Kafka tree at .*; try the chroot /kafka\.$"):
                    kafka.capture(zookeeper=server.address + wrong)


@pytest.mark.slow
def test_capture_survives_leader_loss_and_fails_without_quorum(tmp_path):
    with run_ensemble(tmp_path) as servers:
        leader, first, last = sorted(servers, key=lambda server: server.mode(), reverse=True)
        with Chroot(first.address, generate_kafka_tree(50, 20)) as kafka:
            everyone = ",".join(server.address for server in servers) + kafka.path
        kill_leader = call_once_after_reads(600, leader.kill)
        # The limit stretches the capture, so that the election falls inside it.
        found = kafka.capture(kill_leader, zookeeper=everyone, reads_per_second=1000)
        assert kill_leader.fired
        assert get_payloads(found, Role.STATE) == kafka.states
        assert found.zxid >> 32 > 1

        first.kill()
        copied = capture_files(first.data)
        assert (get_payloads(copied, Role.STATE), copied.zxid >> 32 > 1) == (kafka.states, True)
        assert not any("fuzzy" in note for note in copied.notes)

        wait_until(lambda: last.mode() == "read-only", "the last server to turn read-only")
        with pytest.raises(AuditError, match=f"{last.address} hung up .* read-only or has no quorum"):
            kafka.capture(zookeeper=everyone, deadline=3)
