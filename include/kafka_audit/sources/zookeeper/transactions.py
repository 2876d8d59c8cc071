"""Finds gaps in the zxids of ZooKeeper's files. ZooKeeper itself replays over a missing log silently."""

import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_LOG_HEADER_SIZE = 16
# A checksum and a length, then the transaction: its session, the client's counter and its zxid.
_ENTRY = struct.Struct("!8xi12xq")
_COUNTED_HEADER_SIZE = 20
_END_OF_ENTRY = b"B"
# Each part of a snapshot ends with a checksum and the string "/".
_SECTION_TERMINATOR = b"\0\0\0\1/"
_SECTION_TRAILER_SIZE = 13
# After the tree, 3.6 writes a zxid with a digest, and 3.9 then a zxid alone.
_TRAILER_SIZES = (8, 20)
_ZXID_COUNTER_MASK = 2**32 - 1


class Replay(NamedTuple):
    """The transaction logs to replay over a snapshot."""

    logs: list[Path]
    # The zxids on either side of the first transactions that are missing.
    gap: tuple[int, int] | None = None
    # Whether the logs reach the zxid at which the snapshot was finished.
    covers_snapshot: bool = False
    # Whether a log starts an epoch. The zxids cannot show whether the previous epoch's last log is missing.
    has_epoch_boundary: bool = False


def plan_replay(logs: Mapping[int, Path], start: int, end: int = 0) -> Replay:
    """Select the logs for a snapshot written from zxid `start` to `end`. `logs` is keyed by first zxid."""
    first = max((name for name in logs if name <= start + 1), default=0)
    names = sorted(name for name in logs if name >= first)
    replayed_zxid, logged_zxid, has_epoch_boundary = start, 0, False

    def follows_gap(zxid: int) -> bool:
        # Failed elections consume epochs, so any later epoch may come next.
        return zxid > replayed_zxid + 1 and (zxid & _ZXID_COUNTER_MASK != 1 or replayed_zxid < end < zxid)

    for name in names:
        if follows_gap(name):
            return Replay([], (replayed_zxid, name))
        has_epoch_boundary |= name > replayed_zxid + 1
        for logged_zxid in _iter_zxids(logs[name]):
            if follows_gap(logged_zxid):
                return Replay([], (replayed_zxid, logged_zxid))
            replayed_zxid = max(replayed_zxid, logged_zxid)
    return Replay([logs[name] for name in names], None, logged_zxid >= max(start, end), has_epoch_boundary)


def read_snapshot_end_zxid(snapshot: Path) -> int:
    """Return the zxid at which `snapshot` was finished; 0 before 3.6, or if it is compressed or truncated."""
    with snapshot.open("rb") as file:
        file.seek(max(0, snapshot.stat().st_size - 64))
        tail = file.read()
    for size in _TRAILER_SIZES:
        if tail.endswith(_SECTION_TERMINATOR) and tail[: -_SECTION_TRAILER_SIZE - size].endswith(
            _SECTION_TERMINATOR
        ):
            return int.from_bytes(tail[-_SECTION_TRAILER_SIZE - size :][:8])
    return 0


def _iter_zxids(log: Path) -> Iterator[int]:
    """Yield the zxid of each complete entry. A log is zero-padded, and its last entry may be truncated."""
    with log.open("rb") as file:
        file.seek(_LOG_HEADER_SIZE)
        while len(head := file.read(_ENTRY.size)) == _ENTRY.size:
            length, zxid = _ENTRY.unpack(head)
            if length < _COUNTED_HEADER_SIZE:
                return
            file.seek(length - _COUNTED_HEADER_SIZE, os.SEEK_CUR)
            if file.read(1) != _END_OF_ENTRY:
                return
            yield zxid
