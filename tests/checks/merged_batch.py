"""A batch whose audits share their Parquet files, because Spark's cost for each file dominates a tiny audit.

The job's plans are unchanged. test_job.py and the integration tests cover the files of each audit.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql.connect.readwriter import DataFrameReader, DataFrameWriter

from kafka_audit.model.run import SNAPSHOT
from kafka_audit.sources.zookeeper.rows import pause_garbage_collection
from kafka_audit.storage.check_output import CheckOutputManifest, CheckOutputReader
from kafka_audit_spark.engine.executor import Executor
from kafka_audit_spark.engine.job import run_job
from kafka_audit_spark.engine.session import open_connect_session
from tests.support.builder.batch import Batch

_read_parquet = DataFrameReader.parquet


def _read_distinct_paths(reader, *paths):
    return _read_parquet(reader, *dict.fromkeys(paths))


def _split_by_audit(path):
    """Return the rows of the file at `path` by audit id."""
    rows = pq.ParquetFile(path).read().sort_by("audit")
    slices, offset = {}, 0
    for entry in rows["audit"].value_counts().to_pylist():
        slices[entry["values"]] = rows.slice(offset, entry["counts"]).drop_columns("audit")
        offset += entry["counts"]
    return slices


class _SharedOutputReader(CheckOutputReader):
    """Reads one audit's rows from `files`, which maps each key to the result of `_split_by_audit`."""

    def __init__(self, audit_id, files):
        self._files, self._cluster = files, {}
        keys = {part: [key for key in files if f"/{part}/" in key] for part in ("tables", "findings")}
        self.receipt = CheckOutputManifest(snapshot_id=audit_id, **keys)

    def _read_files(self, keys, columns=None):
        for key in keys:
            if (rows := self._files[key].get(self.receipt.snapshot_id)) is not None:
                yield rows.select([name for name in rows.column_names if not columns or name in columns])


class MergedBatch(Batch):
    def __init__(self, directory):
        super().__init__(directory)
        self._thread_state = threading.local()

    def run_plans(self, spark_url, codegen_min_rows):
        """Audit the steps once for each threshold in `codegen_min_rows`, in parallel, as a job uses one core.

        Return a list of steps for each threshold. The first is `self.steps`, and the others are copies.
        """
        step_lists = [self.steps, *(deepcopy(self.steps) for _ in codegen_min_rows[1:])]

        def run_plan(steps, min_rows):
            batch, self._thread_state.min_rows = copy(self), min_rows
            batch.steps = steps
            with open_connect_session(spark_url) as spark:
                batch.run(spark)
            return steps

        with (
            patch.object(Executor, "is_large", lambda _, row_count: row_count >= self._thread_state.min_rows),
            patch.object(DataFrameReader, "parquet", _read_distinct_paths),
            patch.object(DataFrameWriter, "partitionBy", lambda writer, *_: writer),
            # Otherwise the first session to end would enable the collector during the other's calls.
            pause_garbage_collection(),
            ThreadPoolExecutor() as pool,
        ):
            return list(pool.map(run_plan, step_lists, codegen_min_rows))

    def _run_job(self, spark, steps, audits):
        job, snapshot_url = f"checked/{uuid4().hex}", self._merge_snapshots(steps)
        run_job(
            spark, [replace(audit, snapshot=snapshot_url) for audit in audits], self.store.get_spark_url(job)
        )
        paths = Path(self.store.get_path(job)).glob("*/*.parquet")
        files = {f"{job}/{path.parent.name}/{path.name}": _split_by_audit(path) for path in paths}
        return [_SharedOutputReader(audit.id, files) for audit in audits]

    def _merge_snapshots(self, steps):
        key = f"{uuid4().hex}.parquet"
        parts = [pq.ParquetFile(self.store.get_path(step.run.build_key(SNAPSHOT))).read() for step in steps]
        pq.write_table(pa.concat_tables(parts, promote_options="default"), self.store.get_path(key))
        return self.store.get_spark_url(key)
