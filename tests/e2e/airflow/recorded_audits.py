"""Writes a synthetic audit result to a store and its ledger, without Spark."""

from datetime import UTC, datetime, timedelta

from kafka_audit.model.run import RunRef
from kafka_audit.pipeline.stages.outcome import store_result
from kafka_audit.storage.context import ClusterContext
from kafka_audit.verdict.summary import select_first_findings
from tests.unit.alerts.history import build_run_result, send_alerts


def record_audit(settings, cluster, rows=(), *, minutes_ago=1, **fields):
    captured_at = datetime.now(UTC) - timedelta(minutes=minutes_ago)
    run = RunRef(cluster=cluster, id=f"{captured_at:%Y%m%dT%H%M%S}", started_at=captured_at)
    sizes = {"brokers": 3, "topics": 40, "partitions": 1200}
    result, findings = build_run_result(list(rows), run.id, captured_at, name=cluster, **sizes | fields)
    result.findings = select_first_findings(findings, 100)
    store_result(ClusterContext.build(settings, run.cluster), run, result)
    send_alerts(settings, result, findings)
    return run


def record_unknown_audit(settings, cluster, problem, **options):
    return record_audit(
        settings, cluster, verdict="unknown", problem=problem, audited=False, live=None, **options
    )
