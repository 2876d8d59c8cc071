"""Supervises child processes and scratch directories, so that none outlives this process.

Each child leads a session of its own. That keeps the terminal's Ctrl-C from it, and identifies all its
descendants: Airflow puts each task in a new process group, and its workers outlive a killed scheduler.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import IO, Any

import psutil

HOST = "127.0.0.1"

type Process = subprocess.Popen[bytes]


class ProcessWatchdog:
    """Kills `session` and removes `directories` when Python ends, unless it is cancelled first."""

    def __init__(self, session: int | None, *directories: Path) -> None:
        # The pipe closes however Python ends, kill -9 included, which no exit handler covers.
        # Until then only a shell waits, which costs less than a second interpreter.
        cleanup = [sys.executable, "-P", __file__, str(session or ""), *map(str, directories)]
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; exec "$@"', "watchdog", *cleanup],
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def cancel(self) -> None:
        if self._shell.returncode is None:
            self._shell.kill()
            self._shell.communicate()


@contextmanager
def start_child_process(
    command: Sequence[str | Path],
    output: IO[bytes] | int | None = subprocess.DEVNULL,
    *,
    detach: Callable[[int], bool] = lambda _pid: False,
    **options: Any,
) -> Iterator[Process]:
    """Run `command` until the block or this process ends. With `output=None`, it shares this one's streams.

    At the end of the block, `detach` gets the pid. If it returns True, it has taken the process over.
    """
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
    )
    watchdog = ProcessWatchdog(process.pid)
    try:
        yield process
    finally:
        if process.poll() is not None or not detach(process.pid):
            kill_session(process.pid)
            process.wait()
        watchdog.cancel()


def wait_until_ready[T](
    probe: Callable[[], T], *processes: Process, timeout_seconds: float, interval_seconds: float = 0.02
) -> T | None:
    """Return the first truthy result of `probe`, or None if a process exits or the timeout elapses first."""
    deadline = time.monotonic() + timeout_seconds
    while all(process.poll() is None for process in processes) and time.monotonic() < deadline:
        if result := probe():
            return result
        time.sleep(interval_seconds)
    return None


def find_free_port(preferred_port: int = 0) -> int:
    with suppress(OSError), socket.create_server((HOST, preferred_port)) as probe:
        return int(probe.getsockname()[1])
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def kill_session(session: int) -> None:
    """Kill every process in `session`. Repeat, because one can fork before the signal reaches it."""
    while members := [pid for pid in psutil.pids() if _is_alive_in_session(session, pid)]:
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)


def _is_alive_in_session(session: int, pid: int) -> bool:
    try:
        return pid > 0 and os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except OSError, psutil.Error:
        return False


@contextmanager
def create_private_directory() -> Iterator[Path]:
    """Yield a directory that only this user can enter, removed even if this process is killed."""
    # `TemporaryDirectory` removes itself in an exit handler, which can precede the end of this block.
    directory = Path(mkdtemp(prefix="kafka-audit-"))
    watchdog = ProcessWatchdog(None, directory)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        watchdog.cancel()


if __name__ == "__main__":
    if sys.argv[1]:
        kill_session(int(sys.argv[1]))
    # The other watchdogs must first kill the children, which could create files again.
    time.sleep(0.5)
    for directory in sys.argv[2:]:
        shutil.rmtree(directory, ignore_errors=True)
