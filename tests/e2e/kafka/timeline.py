"""Snapshots of a real cluster, taken back to back while things are done to it."""

import inspect
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow.parquet as pq
from pydantic import BaseModel

from kafka_audit.config.settings import Settings
from kafka_audit.model.run import SNAPSHOT, RunRef
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit_spark.contract.snapshot import Role
from tests.support.lab.recording import record_tree

CLUSTER = "lab"
# These change several times a second in an idle cluster.
VOLATILE_ROLES = {Role.MIGRATION, Role.OFFSET}


class TimelineSnapshot(BaseModel):
    run: RunRef
    # The lab function that was running, and the stage at which it held still, if it did.
    step: str
    stage: str | None = None


class Timeline(BaseModel):
    """Of the `taken` snapshots, `shots` keeps each stage and each tree that differs from the one before."""

    taken: int = 0
    shots: list[TimelineSnapshot] = []

    def get_snapshot(self, step, stage):
        return next(shot for shot in self.shots if (shot.step, shot.stage) == (step, stage))


def build_lab_settings(directory, zookeeper="127.0.0.1:1", **more):
    """The defaults, but for the store. The address matters only to a capture."""
    return Settings(store=str(directory), clusters={CLUSTER: {"zookeeper": zookeeper}}, **more)


class SnapshotRecorder:
    """Keeps its snapshots in `directory`, and each stage's whole tree in `directory/trees`."""

    # The pause between two shots lets the other thread take its turn.
    PAUSE_SECONDS = 0.001

    def __init__(self, cluster, directory, settings=None):
        self.cluster = cluster
        self.timeline = Timeline()
        self._folder = directory
        self._settings = settings or build_lab_settings(directory, cluster.zookeeper)
        self._turn = threading.RLock()
        self._step = "start"
        self._last_tree = None

    @contextmanager
    def record_in_background(self):
        stopped = threading.Event()

        def take_snapshots():
            while not stopped.wait(self.PAUSE_SECONDS):
                self._take()

        with ThreadPoolExecutor(1) as pool:
            recording = pool.submit(take_snapshots)
            try:
                yield self
            finally:
                stopped.set()
            recording.result()

    def run_step(self, step, *arguments):
        """Call a lab function. The tree that it leaves behind is its stage `done`."""
        with self._turn:
            self._step = step.__name__
        has_stages = "observe" in inspect.signature(step).parameters
        step(self.cluster, *arguments, **({"observe": self._observe} if has_stages else {}))
        self._observe("done")

    def _observe(self, stage):
        self._take(stage)
        if not (file := self._folder / "trees" / f"{self._step}.{stage}.jsonl").exists():
            record_tree(self.cluster, file)

    def _take(self, stage=None):
        with self._turn:
            run = Pipeline(self._settings).take_snapshot(CLUSTER, tracked=False)
            self.timeline.taken += 1
            file = self._folder / run.build_key(SNAPSHOT)
            tree = run.problem or self._fingerprint(file)
            if stage or tree != self._last_tree:
                self.timeline.shots.append(TimelineSnapshot(run=run, step=self._step, stage=stage))
            elif not run.problem:
                shutil.rmtree(file.parent)
            self._last_tree = tree

    def _fingerprint(self, file):
        rows = pq.ParquetFile(file).read(["role", "path", "outcome", "mzxid", "pzxid"]).to_pylist()
        return {tuple(row.values()) for row in rows if row["role"] not in VOLATILE_ROLES}
