"""Writes the files that `spark-submit` needs for the standalone job."""

import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from uuid import uuid4

from pydantic import TypeAdapter

from kafka_audit.advice.query_runner import require_complete_snapshot
from kafka_audit.model.errors import AuditError
from kafka_audit.model.run import RunRef
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.pipeline.stages.check import build_audit_request
from kafka_audit.runtime import s3a
from kafka_audit_spark.contract.request import Audit


def write_submission(pipeline: Pipeline, runs: Sequence[RunRef], output_directory: Path) -> list[str]:
    """Return the arguments of `spark-submit`. Raise `AuditError` for an incomplete snapshot."""
    store = pipeline.storage.store
    for run in runs:
        try:
            require_complete_snapshot(store, run)
        except AuditError as error:
            raise AuditError(f"{run.cluster}: {error}") from error
    audits = [build_audit_request(pipeline.get_context(run.cluster), run) for run in runs]
    options = {"spark.pyspark.driver.python": sys.executable} | s3a.build_spark_options(store.location)
    contents = {
        "spark.conf": s3a.format_properties(options).encode(),
        "job.py": (files("kafka_audit_spark") / "__main__.py").read_bytes(),
        "audits.json": TypeAdapter(list[Audit]).dump_json(audits, indent=2),
    }
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            (output_directory / name).write_bytes(content)
    except OSError as error:
        raise AuditError(f"Cannot write to {output_directory}: {error.strerror}.") from error
    output = store.get_spark_url(f"checked/{uuid4().hex}")
    expected_ids = [
        f"--cluster-id={audit.id}={cluster_id}"
        for run, audit in zip(runs, audits, strict=True)
        if (cluster_id := pipeline.get_context(run.cluster).settings.cluster_id)
    ]
    paths = [str(output_directory / name) for name in contents]
    return ["--load-spark-defaults", "--properties-file", *paths, output, *expected_ids]
