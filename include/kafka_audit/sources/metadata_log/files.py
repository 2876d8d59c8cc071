"""Chooses the checkpoint and the segments that rebuild a KRaft cluster's metadata."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kafka_audit.model.errors import AuditError

_LOG_DIRECTORY = "__cluster_metadata-0"
_CHECKPOINT = re.compile(r"(\d{20})-\d{10}\.checkpoint")
_SEGMENT = re.compile(r"(\d{20})\.log")
_SEGMENT_INDEX = re.compile(r"(\d{20})\.index")
# A control batch at offset 0 with magic 2, whose first record has the key of a snapshot header.
_CHECKPOINT_START = re.compile(rb"\x00{8}.{8}\x02.{4}\x00\x20.{42}\x08\x00\x00\x00\x03", re.DOTALL)


class LogFiles(NamedTuple):
    # None if the segments hold the whole history.
    checkpoint: Path | None
    # The first offset that `checkpoint` does not cover.
    start_offset: int
    segments: list[Path]
    cluster_id: str | None


def is_metadata_log(path: Path) -> bool:
    """Return whether `path` is a KRaft log directory, its metadata partition, or a file in that."""
    with suppress(OSError):
        if not path.is_dir():
            return _is_checkpoint(path) or bool(
                _SEGMENT.fullmatch(path.name) and _is_log_directory(path.parent)
            )
        return (
            _is_log_directory(path) or (path / _LOG_DIRECTORY).is_dir() or (path / "meta.properties").exists()
        )
    return False


def choose_log_files(path: Path, *, with_history: bool = False) -> LogFiles:
    """Start at the checkpoint that `path` names, else at the newest; `with_history`, as early as possible."""
    directory = path if path.is_dir() else path.parent
    if path.is_dir() and not _is_log_directory(path):
        directory = path / _LOG_DIRECTORY
        if not directory.is_dir():
            raise AuditError(f"{path} holds no {_LOG_DIRECTORY}; give a KRaft node's metadata.log.dir.")
    cluster_id = _read_cluster_id(directory.resolve().parent / "meta.properties")
    checkpoints, segments = _index_files(directory, _CHECKPOINT), _index_files(directory, _SEGMENT)
    if match := _CHECKPOINT.fullmatch(path.name):
        start = int(match[1])
        checkpoints = {start: path}
    elif path.is_file() and not _SEGMENT.fullmatch(path.name):
        # The offset of a renamed checkpoint is unknown, so no segment can follow it.
        return LogFiles(path, 0, [], cluster_id)
    elif with_history and segments:
        usable = [offset for offset in (0, *checkpoints) if offset >= min(segments)]
        start = min(usable, default=max(checkpoints, default=0))
    else:
        start = max(checkpoints, default=0)
    first = max((offset for offset in segments if offset <= start), default=start)
    # A missing last segment leaves no gap in the offsets, but may have left its index.
    if segments and (newest := max(_index_files(directory, _SEGMENT_INDEX), default=0)) > max(segments):
        raise AuditError(f"{directory} lacks the segment {newest:020}.log; copy the directory again.")
    selected = [file for offset, file in segments.items() if offset >= first]
    return LogFiles(checkpoints.get(start), start, selected, cluster_id)


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AuditError(f"Cannot read {error.filename or path}: {error.strerror}.") from error


def _is_log_directory(directory: Path) -> bool:
    """A topic's partition has segments too, and its records must not be read."""
    is_named = directory.resolve().name == _LOG_DIRECTORY
    return is_named or (directory / "quorum-state").exists() or bool(_index_files(directory, _CHECKPOINT))


def _is_checkpoint(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_CHECKPOINT.fullmatch(path.name) or _CHECKPOINT_START.match(file.read(80)))


def _index_files(directory: Path, pattern: re.Pattern[str]) -> dict[int, Path]:
    return {int(m[1]): file for file in sorted(directory.iterdir()) if (m := pattern.fullmatch(file.name))}


def _read_cluster_id(properties: Path) -> str | None:
    text = properties.read_text("latin-1") if properties.is_file() else ""
    return match[1] if (match := re.search(r"^cluster\.id=(\S+)", text, re.MULTILINE)) else None
