"""Captures a few clusters in threads, and more in processes, where they do not contend for the GIL."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import suppress

from kafka_audit.model.logs import configure_logging
from kafka_audit.model.run import RunRef
from kafka_audit.pipeline.pipeline import Pipeline

# One cluster's connection timeout must not delay the others.
MAX_CONCURRENT_CAPTURES = 4

StatusCallback = Callable[[str], None]

_WORKER_KILLED_MESSAGE = (
    "The process that read this cluster was killed; see whether this machine ran out of memory."
)


def take_snapshots(
    pipeline: Pipeline, names: Sequence[str], status: StatusCallback, *, tracked: bool
) -> list[RunRef]:
    if len(names) > MAX_CONCURRENT_CAPTURES:
        return _take_snapshots_in_processes(pipeline, names, status, tracked=tracked)

    def capture_cluster(name: str) -> RunRef:
        status(f"Reading {name}")
        return pipeline.take_snapshot(
            name, tracked=tracked, progress=lambda n: status(f"Reading {name}: {n:,} znodes")
        )

    with ThreadPoolExecutor(MAX_CONCURRENT_CAPTURES) as pool:
        return list(pool.map(capture_cluster, names))


def _take_snapshots_in_processes(
    pipeline: Pipeline, names: Sequence[str], status: StatusCallback, *, tracked: bool
) -> list[RunRef]:
    def capture_clusters(cluster_names: Sequence[str], process_count: int) -> None:
        pool = ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"), _initialise_process)
        try:
            for capture in as_completed(
                [pool.submit(pipeline.take_snapshot, n, tracked=tracked) for n in cluster_names]
            ):
                with suppress(BrokenExecutor):
                    run = capture.result()
                    runs[run.cluster] = run
                    status(f"Read {len(runs)} of {len(names)} clusters")
        finally:
            pool.shutdown(cancel_futures=True)

    runs: dict[str, RunRef] = {}
    status(f"Reading {len(names)} clusters")
    with suppress(BrokenExecutor):
        capture_clusters(names, MAX_CONCURRENT_CAPTURES)
    # One killed process breaks the whole pool. Retry each remaining cluster in a pool of its own.
    for name in [name for name in names if name not in runs]:
        capture_clusters([name], 1)
    return [
        runs.get(name) or RunRef.new(name, tracked=tracked).mark_failed(_WORKER_KILLED_MESSAGE)
        for name in names
    ]


def _initialise_process() -> None:
    configure_logging()
    _exit_with_parent()


def _exit_with_parent() -> None:
    """Make this pool process exit when its parent dies, and on SIGINT without a traceback."""

    def wait_for_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=wait_for_parent, daemon=True).start()
