import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime

import psutil
import pytest
from kazoo.security import make_digest_acl

from benchmarks.trees import build_registration, encode_json
from kafka_audit.config.cluster_settings import ClusterSettings
from kafka_audit.model.errors import AuditError
from kafka_audit.sources.zookeeper import files
from kafka_audit.sources.zookeeper.files import capture_files
from kafka_audit.sources.zookeeper.tree import capture_tree
from kafka_audit_spark.contract.snapshot import Role
from tests.integration.zookeeper_source.chroot import Chroot, get_payloads, round_trip_snapshot
from tests.support.lab.releases import KAFKA_1_1, KAFKA_2_8
from tests.support.lab.waiting import wait_until
from tests.support.lab.zookeeper import ZooKeeper
from tests.support.servers.zookeeper import ConfiguredZooKeeper

SECRET = "s3cr3t-Marker"


class Backup:
    """A data directory whose snapshot holds a tree, and whose log holds one more broker and epoch."""

    def __init__(self, server):
        self.data = server.data
        with server, Chroot(server.address, chroot="/eu/kafka") as kafka:
            kafka.put("/config/users/ana", encode_json(version=1, config={"SCRAM-SHA-256": SECRET}))
            kafka.client.set_acls("/brokers/topics", [make_digest_acl("kafka", "private", all=True)])
            self.states = kafka.states
            self.first_run = shutil.copytree(self.data, server.directory / "first-run")
        # A server that starts writes a snapshot.
        with server, Chroot(server.address, [], "/eu/kafka") as kafka:
            kafka.client.create("/brokers/ids/9", build_registration(9), ephemeral=True)
            self.last = kafka.client.set("/controller_epoch", b"99")
            server.kill()

    def copy(self, target, pattern):
        target.mkdir(parents=True, exist_ok=True)
        return [shutil.copy(file, target) for file in sorted(self.data.glob(f"version-2/{pattern}"))]


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    return Backup(ConfiguredZooKeeper(tmp_path_factory.mktemp("zookeeper")))


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """However a capture ends, it leaves no copy behind."""
    directory = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    yield directory
    assert list(directory.iterdir()) == []


def read_directory_contents(directory):
    return {
        file: (file.stat().st_mtime_ns, file.is_file() and file.read_bytes()) for file in directory.rglob("*")
    }


def assert_capture_complete(found, backup):
    assert get_payloads(found, Role.STATE) == backup.states
    assert get_payloads(found, Role.CONTROLLER_EPOCH) == {"/controller_epoch": b"99"}
    assert "/brokers/ids/9" in get_payloads(found, Role.BROKER)
    manifest, rows = round_trip_snapshot(found)
    assert (manifest.offline, manifest.denied, manifest.zxid) == (True, 0, backup.last.mzxid)
    assert manifest.as_of == datetime.fromtimestamp(backup.last.mtime / 1000, UTC)
    assert manifest.notes == ["Kafka's tree is under /eu/kafka."]
    assert SECRET not in repr(rows)


def test_data_directory_is_replayed_without_modification(backup):
    before = read_directory_contents(backup.data)
    assert_capture_complete(capture_files(backup.data), backup)
    assert read_directory_contents(backup.data) == before


@pytest.mark.slow
@pytest.mark.parametrize("release", [KAFKA_1_1, KAFKA_2_8], ids=["3.4", "3.5"])
def test_files_of_older_servers_are_read(release, tmp_path):
    backup = Backup(ZooKeeper(release, tmp_path))
    assert_capture_complete(capture_files(backup.data), backup)
    assert get_payloads(capture_files(backup.first_run), Role.STATE) == backup.states


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gz", "snappy"])
def test_compressed_snapshot_is_read(method, tmp_path):
    backup = Backup(ConfiguredZooKeeper(tmp_path, {"snapshot.compression.method": method}))
    assert_capture_complete(capture_files(max(backup.data.glob(f"*/snapshot.*.{method}"))), backup)


def test_logs_are_read_from_separate_directory(backup, tmp_path):
    backup.copy(tmp_path / "data", "snapshot.*")
    backup.copy(tmp_path / "logs" / "version-2", "log.*")
    assert_capture_complete(capture_files(tmp_path / "data", tmp_path / "logs"), backup)


def test_renamed_snapshot_without_logs_is_marked_fuzzy(backup, tmp_path):
    found = capture_files(shutil.move(backup.copy(tmp_path, "snapshot.*")[-1], tmp_path / "backup.bin"))
    assert get_payloads(found, Role.STATE) == backup.states
    assert get_payloads(found, Role.CONTROLLER_EPOCH) == {"/controller_epoch": b"14"}
    assert "may be fuzzy" in found.notes[0]


def test_truncated_snapshot_falls_back_to_previous_or_is_rejected(backup, tmp_path):
    with open(newest := backup.copy(tmp_path, "*")[-1], "r+b") as snapshot:  # noqa: PTH123
        snapshot.truncate(500)
    assert_capture_complete(capture_files(tmp_path), backup)
    with pytest.raises(AuditError, match="is damaged"):
        capture_files(newest)


def test_damaged_log_is_refused(backup, tmp_path):
    backup.copy(tmp_path, "*")
    for log in tmp_path.glob("log.*"):
        log.write_bytes(log.read_bytes().replace(b"kafka-9", b"kafka-8"))
    with pytest.raises(AuditError, match="is damaged"):
        capture_files(tmp_path)


def test_multiple_trees_require_chroot(tmp_path):
    with ConfiguredZooKeeper(tmp_path) as server, Chroot(server.address, chroot="/a") as kafka:
        Chroot(server.address, chroot="/b").__exit__()
    with pytest.raises(AuditError, match="several Kafka trees; name the chroot: /a, /b"):
        capture_files(server.data)
    assert get_payloads(capture_files(server.data, chroot="a"), Role.STATE) == kafka.states


def test_private_server_rejects_unauthenticated_clients(backup, monkeypatch):
    monkeypatch.setattr(
        files, "capture_tree", lambda ours, _: capture_tree(ClusterSettings(zookeeper=ours.zookeeper))
    )
    with pytest.raises(AuditError, match="requires a login"):
        capture_files(backup.data)


def test_killed_capture_leaves_neither_server_nor_copy(backup, scratch, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scratch))
    code = (
        "import sys; from kafka_audit.sources.zookeeper.files import capture_files;"
        "capture_files(sys.argv[1], progress=lambda _: input('reading\\n'))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, backup.data], **pipes) as child:
        assert child.stdout.readline() == b"reading\n"
        (server,) = [each for each in psutil.Process(child.pid).children() if each.name() == "java"]
        hosts = {each.laddr.ip.removeprefix("::ffff:") for each in server.net_connections()}
        child.kill()
    assert hosts == {"127.0.0.1"}
    wait_until(lambda: not list(scratch.iterdir()), "the copy to go")
    wait_until(lambda: has_exited(server), "the server to end")


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("path", "log_dir", "message"),
    [
        ("missing", None, "Cannot copy .*missing: No such file"),
        (".", None, "holds no snapshot"),
        ("log.30", None, "is not a ZooKeeper snapshot"),
        (".", "empty", "holds no transaction log"),
    ],
)
def test_path_without_tree_is_reported(tmp_path, path, log_dir, message):
    (tmp_path / "log.30").write_bytes(b"ZKLG")
    (tmp_path / "empty").mkdir()
    with pytest.raises(AuditError, match=message):
        capture_files(tmp_path / path, log_dir and tmp_path / log_dir)
