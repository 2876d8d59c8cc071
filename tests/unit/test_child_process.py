import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kafka_audit.runtime.child_process import start_child_process, wait_until_ready
from tests.support.lab.waiting import wait_until

# Like an Airflow task, the grandchild has a process group of its own.
SERVER = "import subprocess as s; print(s.Popen(['sleep', '60'], process_group=0).pid, flush=True)"
PARENT = f"""
import subprocess, sys
from kafka_audit.runtime.child_process import create_private_directory, start_child_process
command = [sys.executable, "-c", {SERVER!r}]
with create_private_directory() as directory, start_child_process(command, subprocess.PIPE) as server:
    print(int(server.stdout.readline()), directory, flush=True)
    sys.stdin.read()
"""


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("is_killed", [False, True])
def test_descendants_and_directory_end_with_parent(is_killed):
    with subprocess.Popen(
        [sys.executable, "-c", PARENT], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as parent:
        pid, directory = parent.stdout.readline().split()
        grandchild = psutil.Process(int(pid))
        assert not has_exited(grandchild)
        if is_killed:
            parent.kill()

    wait_until(lambda: has_exited(grandchild) and not Path(directory).exists(), "the cleanup", 10)


def test_wait_until_ready_returns_probe_result_or_none():
    results = iter([None, "ready"])
    with start_child_process(["sleep", "60"]) as running, start_child_process(["true"]) as exiting:
        assert wait_until_ready(lambda: next(results), running, timeout_seconds=60) == "ready"
        assert wait_until_ready(lambda: None, running, timeout_seconds=0.05) is None
        assert wait_until_ready(lambda: None, running, exiting, timeout_seconds=600) is None


def test_private_directory_exists_until_exit_handler_closes_it():
    """The Spark server is stopped by an exit handler, and its AOT training run still needs the directory."""
    code = """
import atexit, contextlib
stack = contextlib.ExitStack()
atexit.register(stack.close)
from kafka_audit.runtime.child_process import create_private_directory
directory = stack.enter_context(create_private_directory())
stack.callback(lambda: print(directory, directory.exists()))
"""
    directory, existed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (existed, Path(directory).exists()) == ("True", False)
