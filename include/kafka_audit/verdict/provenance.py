"""Records a result's provenance, so that a period report needs only the ledger."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

import kafka_audit_spark
from kafka_audit.model.result import ClusterResult
from kafka_audit.model.run import SNAPSHOT, build_run_key
from kafka_audit.storage.check_output import CheckOutputReader, get_job_directory
from kafka_audit.storage.store import Store


@cache
def get_checks_version() -> str:
    """Return the release and a digest of the decoder and check code, which reveals local patches."""
    root, digest = Path(kafka_audit_spark.__file__).parent, hashlib.sha256()
    for path in sorted([*root.glob("checks/*.py"), *root.glob("decode/**/*.py")]):
        digest.update(path.read_bytes())
    return f"{version('kafka-audit')}+{digest.hexdigest()[:8]}"


def record_provenance(result: ClusterResult, store: Store, check_output: CheckOutputReader) -> None:
    snapshot = store.read(build_run_key(result.name, result.run_id, SNAPSHOT))
    result.snapshot_sha256 = hashlib.sha256(snapshot).hexdigest()
    result.checks_version = get_checks_version()
    result.job = get_job_directory(check_output.receipt.tables[0])
    result.controller_epoch = check_output.read_cluster_row()["epoch"]
