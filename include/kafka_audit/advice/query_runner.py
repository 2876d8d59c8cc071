"""Runs a Spark query on new snapshots, and reports a problem for each incomplete one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from kafka_audit.config.cluster_settings import ClusterSettings
from kafka_audit.model.errors import AuditError
from kafka_audit.model.run import RunRef
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.pipeline.stages.check import build_audit_request
from kafka_audit.runtime.spark import open_spark_session
from kafka_audit.storage.context import ClusterContext, Storage
from kafka_audit.storage.manifest import read_run_manifest
from kafka_audit.storage.store import Store
from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.queries.answers import Answer

if TYPE_CHECKING:
    from kafka_audit_spark.engine.session import Session

SparkQuery = Callable[["Session", list[Audit]], dict[str, Answer]]
AuditAdjuster = Callable[[RunRef, Audit], Audit]


def run_query(
    pipeline: Pipeline, runs: Sequence[RunRef], adjust: AuditAdjuster, query: SparkQuery
) -> list[Answer]:
    """Return one answer for each run: the query's result with `notes`, or only the key `problem`."""
    audits: dict[RunRef, Audit] = {}
    answers: dict[RunRef, Answer] = {}
    for run in runs:
        try:
            require_complete_snapshot(pipeline.storage.store, run)
            audits[run] = adjust(run, build_audit_request(pipeline.get_context(run.cluster), run))
        except AuditError as error:
            answers[run] = {"problem": str(error)}
    if audits:
        try:
            with open_spark_session(pipeline.spark_settings) as spark:
                query_results = query(spark, list(audits.values()))
            answers |= {
                run: _validate_answer(pipeline.get_context(run.cluster), run, query_results[audit.id])
                for run, audit in audits.items()
            }
        except AuditError as error:
            answers |= {run: {"problem": str(error)} for run in audits}
    return [answers[run] for run in runs]


@contextmanager
def delete_runs_on_exit(storage: Storage, runs: list[RunRef]) -> Iterator[list[RunRef]]:
    """Remove the runs' files after the block. A script that polls would otherwise fill the store."""
    try:
        yield runs
    finally:
        for run in runs:
            with suppress(AuditError):
                storage.store.delete(run.build_key(""))


def require_complete_snapshot(store: Store, run: RunRef) -> None:
    if problem := run.problem or read_run_manifest(store, run).describe_gaps():
        raise AuditError(problem)


def require_expected_cluster_id(cluster: ClusterSettings, cluster_id: str | None) -> None:
    if (expected_id := cluster.cluster_id) not in (None, cluster_id):
        raise AuditError(f"This is cluster {cluster_id}, but the config expects {expected_id}.")


def list_run_notes(store: Store, run: RunRef) -> list[str]:
    manifest = read_run_manifest(store, run)
    copy_notes = (
        [f"This is the copy's state at {manifest.as_of:%Y-%m-%d %H:%M %Z}."] if manifest.as_of else []
    )
    return [*copy_notes, *manifest.notes]


def _validate_answer(context: ClusterContext, run: RunRef, answer: Answer) -> Answer:
    try:
        require_expected_cluster_id(context.settings, answer["cluster_id"])
    except AuditError as error:
        return {"problem": str(error)}
    return answer | {"notes": list_run_notes(context.store, run)}
