"""Runs `Pipeline.run_final_stages` for the command line, in a second process.

Importing Great Expectations takes seconds. The second process does that while the first captures
and waits for Spark. A thread could not, as the two would import the same packages at once.
"""

import atexit
import gc
import multiprocessing
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection

from kafka_audit.model.logs import configure_logging
from kafka_audit.model.run import CompletedAudit, RunRef
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.runtime.child_process import start_child_process


def run_final_stages_in_worker(pipeline: Pipeline, runs: Sequence[RunRef]) -> list[CompletedAudit]:
    """Run the final stages in the worker or, if it has died, here. They are safe to repeat."""
    if worker := start_worker():
        with suppress(EOFError, OSError):
            worker.send((pipeline, runs))
            return list(worker.recv())
    return pipeline.run_final_stages(runs)


@cache
def start_worker() -> Connection | None:
    """Start the worker process, or return None if Great Expectations is already imported here."""
    if "great_expectations" in sys.modules:
        return None
    connection, worker_connection = multiprocessing.Pipe()
    stack, descriptor = ExitStack(), worker_connection.fileno()
    atexit.register(stack.close)
    with worker_connection:
        command = [sys.executable, "-P", "-m", __name__, str(descriptor)]
        stack.enter_context(start_child_process(command, None, pass_fds=[descriptor]))
    return connection


def _serve_requests(parent: Connection) -> None:
    configure_logging()
    # Yield the CPU to the capture and to Spark.
    os.nice(5)
    # Great Expectations' progress bar makes a semaphore, which other start methods report as leaked.
    multiprocessing.set_start_method("fork")
    gc.disable()
    for module in ("config_failure", "stages.alert"):
        import_module(f"kafka_audit.pipeline.{module}")
    for stage in ("gate", "report"):
        import_module(f"kafka_audit.pipeline.stages.{stage}").warm_up()
    gc.freeze()
    gc.enable()
    with suppress(EOFError, ConnectionError):
        while True:
            parent.send(Pipeline.run_final_stages(*parent.recv()))


if __name__ == "__main__":
    _serve_requests(Connection(int(sys.argv[1])))
