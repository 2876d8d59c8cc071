"""File permissions of a local store and a SQLite ledger. Imports nothing heavy."""

import os
import stat
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

# Spark creates this directory with its own umask, unless it exists.
_SPARK_OUTPUT = "checked"
_STORE_ENTRIES = ("clusters", _SPARK_OUTPUT, "reports", "ledger.db*", ".told-*")


def create_private_path(path: Path, *, is_directory: bool) -> None:
    """Create `path`, a direct child of a store's root, if it is missing, and deny other users access to it.

    A missing root is created with mode 0700. An existing root loses its permissions for other users only if
    it holds nothing but the store: it could be /tmp, or hold a file for node_exporter. Otherwise the store's
    entries lose theirs. A group that the root was shared with keeps its access. Raises `OSError`.
    """
    root = path.parent
    # If `root` is a file, a later call raises NotADirectoryError, which names the cause better.
    with suppress(FileExistsError):
        root.mkdir(stat.S_IRWXU, parents=True)
    status = root.stat()
    denied_bits = stat.S_IRWXO if _is_shared_with_group(status) else stat.S_IRWXO | stat.S_IRWXG
    if _is_open_to_others(root) and _is_dedicated(root, path.name):
        _remove_permissions(root, denied_bits)
    if not _is_open_to_others(root):
        # Without setgid on a shared root, its group reaches the entries through their bits for others.
        _create_path(path, 0 if denied_bits == stat.S_IRWXO else denied_bits, is_directory=is_directory)
        return
    _create_path(path, denied_bits, is_directory=is_directory)
    if path.name == "clusters":
        _create_path(root / _SPARK_OUTPUT, denied_bits, is_directory=True)
    for entry in {path, *(entry for pattern in _STORE_ENTRIES for entry in root.glob(pattern))}:
        _remove_permissions(entry, denied_bits)


def _is_open_to_others(directory: Path) -> bool:
    return bool(directory.stat().st_mode & stat.S_IRWXO)


def _is_shared_with_group(status: os.stat_result) -> bool:
    """Return whether the mode or the group differs from what `mkdir` gives under umask 022."""
    if status.st_mode & stat.S_ISVTX or not status.st_mode & stat.S_IRWXG:
        return False
    is_group_only = not status.st_mode & stat.S_IRWXO
    is_group_writable = bool(status.st_mode & (stat.S_IWGRP | stat.S_ISGID))
    return is_group_only or is_group_writable or status.st_gid != os.getegid()


def _is_dedicated(root: Path, new_name: str) -> bool:
    """Return whether `root` holds only the store's entries. A sticky directory is public by design."""
    return not root.stat().st_mode & stat.S_ISVTX and all(
        entry.name == new_name or any(fnmatchcase(entry.name, pattern) for pattern in _STORE_ENTRIES)
        for entry in root.iterdir()
    )


def _create_path(path: Path, denied_bits: int, *, is_directory: bool) -> None:
    # An existing file is not opened: closing it would release this process's SQLite locks on it.
    with suppress(FileExistsError):
        if is_directory:
            path.mkdir(0o777 & ~denied_bits)
        else:
            path.touch(0o666 & ~denied_bits, exist_ok=False)


def _remove_permissions(path: Path, denied_bits: int) -> None:
    # A read-only mount refuses chmod, and SQLite's journal can vanish at any time.
    with suppress(OSError):
        status = path.stat()
        if status.st_uid == os.geteuid() and status.st_mode & denied_bits:
            path.chmod(stat.S_IMODE(status.st_mode) & ~denied_bits)
