"""Chooses the ZooKeeper files that rebuild a tree."""

import re
from pathlib import Path
from typing import NamedTuple

from kafka_audit.model.errors import AuditError
from kafka_audit.sources.zookeeper.transactions import Replay, plan_replay, read_snapshot_end_zxid

_SNAPSHOT = re.compile(r"snapshot\.([0-9a-f]{1,16})(\.gz|\.snappy)?")
_LOG = re.compile(r"log\.([0-9a-f]{1,16})")
# The first zxid of a standalone server, and of an ensemble.
_INITIAL_ZXIDS = (1, 2**32 + 1)
_FUZZY_SNAPSHOT_NOTE = (
    "ZooKeeper writes a snapshot while the tree changes, so it may be fuzzy and mix moments"
)


class DataFiles(NamedTuple):
    # Each file, by the name that ZooKeeper must find it under.
    files: dict[str, Path]
    # The zxid at which the snapshot began. None if the logs alone hold the whole history.
    zxid: int | None
    notes: list[str]
    has_epoch_boundary: bool = False


def choose_files(path: Path, log_dir: Path | None) -> DataFiles:
    """Select the newest snapshot, or the one that `path` names, and the logs that follow it."""
    if not path.is_dir() and not _SNAPSHOT.fullmatch(path.name):
        return _select_renamed_snapshot(path, log_dir)
    directory = _find_version_directory(path) if path.is_dir() else path.parent
    snapshots = _index_files_by_zxid(directory, _SNAPSHOT)
    if not path.is_dir():
        path.stat()
        snapshots = {zxid: file for zxid, file in snapshots.items() if file.name == path.name}
    logs = _index_files_by_zxid(directory, _LOG)
    if log_dir:
        if not (separate_logs := _index_files_by_zxid(_find_version_directory(log_dir), _LOG)):
            raise AuditError(f"{log_dir} holds no transaction log; give ZooKeeper's dataLogDir.")
        logs |= separate_logs
    return _select_snapshot_and_logs(path, snapshots, logs) if snapshots else _select_logs_only(path, logs)


def _select_snapshot_and_logs(path: Path, snapshots: dict[int, Path], logs: dict[int, Path]) -> DataFiles:
    *older, newest = sorted(snapshots)
    snapshot_zxids, replay = (
        [newest],
        _require_no_gap(path, plan_replay(logs, newest, read_snapshot_end_zxid(snapshots[newest]))),
    )
    missing = "The transaction logs end before the snapshot does" if logs else "No transaction log found"
    notes = [] if logs and replay.covers_snapshot else [f"{missing}. {_FUZZY_SNAPSHOT_NOTE}."]
    # The newest is incomplete if it was copied while it was being written. A gap before it is
    # legal: a follower that has fallen far behind is sent a snapshot, and never logs what it missed.
    if (
        older
        and (older_replay := plan_replay(logs, older[-1], read_snapshot_end_zxid(snapshots[older[-1]]))).logs
    ):
        snapshot_zxids, replay = [older[-1], newest], older_replay
    files = [*(snapshots[zxid] for zxid in snapshot_zxids), *replay.logs]
    return DataFiles({file.name: file for file in files}, newest, notes, replay.has_epoch_boundary)


def _select_logs_only(path: Path, logs: dict[int, Path]) -> DataFiles:
    """Select logs that start at the first zxid. ZooKeeper 3.4 snapshots only after 50,000 transactions."""
    if min(logs, default=0) not in _INITIAL_ZXIDS:
        raise AuditError(
            f"{path} holds no snapshot; give ZooKeeper's dataDir, a snapshot file or a KRaft log directory."
        )
    replay = _require_no_gap(path, plan_replay(logs, min(logs) - 1))
    return DataFiles({file.name: file for file in replay.logs}, None, [], replay.has_epoch_boundary)


def _require_no_gap(path: Path, replay: Replay) -> Replay:
    """Raise `AuditError` if `replay` has a gap, because it would build a tree that never existed."""
    if replay.gap:
        before, after = replay.gap
        raise AuditError(
            f"{path} lacks the transactions between zxids {before:#x} and {after:#x}, so a log is missing "
            "or cut short; copy ZooKeeper's logs again."
        )
    return replay


def _select_renamed_snapshot(path: Path, log_dir: Path | None) -> DataFiles:
    with path.open("rb") as file:
        if file.read(4) != b"ZKSN":
            raise AuditError(
                f"{path} is not a ZooKeeper snapshot; give one, ZooKeeper's dataDir or a KRaft log directory."
            )
    if log_dir:
        raise AuditError(f"To replay logs over {path}, give it back its name, snapshot.<zxid>.")
    return DataFiles({"snapshot.0": path}, 0, [f"No transaction log was replayed. {_FUZZY_SNAPSHOT_NOTE}."])


def _find_version_directory(directory: Path) -> Path:
    return directory / "version-2" if (directory / "version-2").is_dir() else directory


def _index_files_by_zxid(directory: Path, pattern: re.Pattern[str]) -> dict[int, Path]:
    return {
        int(match[1], 16): file for file in directory.iterdir() if (match := pattern.fullmatch(file.name))
    }
