"""A copy of ZooKeeper's files is replayed only if no transaction is missing."""

import shutil
import struct

import pytest

from kafka_audit.model.errors import AuditError
from kafka_audit.sources.zookeeper.data_files import choose_files
from kafka_audit.sources.zookeeper.files import capture_files
from kafka_audit.sources.zookeeper.transactions import read_snapshot_end_zxid
from kafka_audit_spark.contract.snapshot import Role
from tests.integration.zookeeper_source.chroot import Chroot, get_payloads
from tests.support.servers.zookeeper import ConfiguredZooKeeper

THIRD_EPOCH = 3 << 32


def parse_zxid(file):
    return int(file.suffix[1:], 16)


def list_files_by_zxid(directory, kind):
    return sorted(directory.glob(f"{kind}.*"), key=parse_zxid)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A real server's files: many logs of one epoch, and one log of a later epoch."""
    server = ConfiguredZooKeeper(tmp_path_factory.mktemp("zookeeper"), {"snapCount": 10, "preAllocSize": 64})
    directory = server.data / "version-2"
    with server, Chroot(server.address, chroot="") as kafka:
        for number in range(40):
            kafka.client.create(f"/config/clients/{number}")
        server.kill()
    # A server that starts writes a snapshot, and a new leader names it after its epoch.
    with server:
        server.settings["snapCount"] = 1000
    list_files_by_zxid(directory, "snapshot")[-1].rename(directory / f"snapshot.{THIRD_EPOCH:x}")
    with server, Chroot(server.address, [], "") as kafka:
        kafka.put("/controller_epoch", b"99")
    return directory


@pytest.fixture
def copy(history, tmp_path):
    """With only its first snapshot, so that every log is needed."""
    directory = shutil.copytree(history, tmp_path / "copy")
    for snapshot in list_files_by_zxid(directory, "snapshot")[1:]:
        snapshot.unlink()
    return directory


def test_logs_are_replayed_across_change_of_epoch(copy):
    found = capture_files(copy)
    assert (len(get_payloads(found, Role.ENTITY_CONFIG)), found.notes) == (40, [])
    assert get_payloads(found, Role.CONTROLLER_EPOCH) == {"/controller_epoch": b"99"}


@pytest.mark.parametrize("index", [0, 2], ids=["first", "middle"])
def test_missing_log_is_unknown_and_reports_zxid_range(cli, copy, index):
    missing, following = list_files_by_zxid(copy, "log")[index : index + 2]
    missing.unlink()
    done = cli("check", "--from", copy, "--format", "json")
    assert (done.code, done.clusters["copy"]["verdict"]) == (3, "unknown")
    assert (
        f"zxids {parse_zxid(missing) - 1:#x} and {parse_zxid(following):#x},"
        in done.clusters["copy"]["problem"]
    )


def test_truncated_log_is_rejected(copy):
    log = list_files_by_zxid(copy, "log")[2]
    log.write_bytes(log.read_bytes().rstrip(b"\0")[:-1])
    with pytest.raises(AuditError, match="a log is missing or cut short"):
        capture_files(copy)


def test_tree_digest_detects_missing_last_log_of_epoch(copy):
    list_files_by_zxid(copy, "log")[-2].unlink()
    with pytest.raises(AuditError, match="a log from before an election is probably missing"):
        capture_files(copy)


def test_logs_must_cover_snapshot_zxid_range(history, copy):
    *_, last_of_epoch, first_of_next = list_files_by_zxid(copy, "log")
    # As if it had been begun just before that log, and finished in it. Its content is not loaded here.
    shutil.copy(history / f"snapshot.{THIRD_EPOCH:x}", fuzzy := copy / "fuzzy")
    end = parse_zxid(last_of_epoch).to_bytes(8)
    fuzzy.write_bytes(fuzzy.read_bytes()[:-21] + end + fuzzy.read_bytes()[-13:])
    fuzzy.rename(copy / f"snapshot.{parse_zxid(last_of_epoch) - 1:x}")
    assert choose_files(copy, None).notes == []
    last_of_epoch.unlink()
    with pytest.raises(AuditError, match="lacks the transactions"):
        choose_files(copy, None)
    first_of_next.unlink()
    assert "logs end before the snapshot does" in choose_files(copy, None).notes[0]


def test_snapshot_end_zxid_is_parsed(history):
    finished = [
        (parse_zxid(file), read_snapshot_end_zxid(file)) for file in list_files_by_zxid(history, "snapshot")
    ]
    assert finished[-1] == (THIRD_EPOCH, THIRD_EPOCH)
    assert sum(0 < start <= end < 100 for start, end in finished) > 1


def write_zookeeper_files(directory, present):
    """`log.1-9` holds the zxids from 1 to 9, and `log.1-3+7-9` lacks some of them."""
    for entry in present.split():
        kind, _, spans = entry.partition(".")
        ends = [[int(end, 16) for end in span.split("-")] for span in spans.split("+") if "-" in span]
        zxids = [zxid for first, last in ends for zxid in range(first, last + 1)]
        content = b"".join(struct.pack("!8xi12xq12xc", 32, zxid, b"B") for zxid in zxids)
        (directory / f"{kind}.{spans.partition('-')[0]}").write_bytes(bytes(16) + content + bytes(100))


@pytest.mark.parametrize(
    ("present", "chosen", "is_fuzzy"),
    [
        (
            "snapshot.9 snapshot.10 snapshot.20 log.1-b log.c-20 log.21-22",
            "snapshot.10 snapshot.20 log.c log.21",
            False,
        ),
        ("snapshot.10 snapshot.20 log.21-22", "snapshot.20 log.21", False),
        ("snapshot.10 snapshot.20 log.c-12+21-22", "snapshot.20 log.c", False),
        ("snapshot.100000020 log.400000001-400000002", "snapshot.100000020 log.400000001", False),
        ("snapshot.20 log.1-22+200000001-200000002 log.200000003", "snapshot.20 log.1 log.200000003", False),
        ("snapshot.20 log.1-10", "snapshot.20 log.1", True),
        ("snapshot.20", "snapshot.20", True),
        ("log.1-2f log.30-31", "log.1 log.30", False),
    ],
)
def test_epoch_jumps_and_gaps_before_snapshot_are_accepted(tmp_path, present, chosen, is_fuzzy):
    write_zookeeper_files(tmp_path, present)
    choice = choose_files(tmp_path, None)
    assert (list(choice.files), bool(choice.notes)) == (chosen.split(), is_fuzzy)


@pytest.mark.parametrize(
    ("present", "gap"),
    [
        ("snapshot.20 log.1-10 log.30-31", "0x20 and 0x30"),
        ("snapshot.20 log.1-22+25-26", "0x22 and 0x25"),
        ("snapshot.20 log.1-22 log.30", "0x22 and 0x30"),
        ("snapshot.20 log.1-22 log.100000005-100000006", "0x22 and 0x100000005"),
        ("log.1-10 log.30-31", "0x10 and 0x30"),
    ],
)
def test_other_zxid_gaps_are_rejected(tmp_path, present, gap):
    write_zookeeper_files(tmp_path, present)
    with pytest.raises(AuditError, match=f"between zxids {gap},"):
        choose_files(tmp_path, None)
