"""Runs the job alone: `spark-submit job.py AUDITS.json OUTPUT`. `kafka-audit spark-job` writes both files.

It exits as `kafka-audit check` does: 0 for pass, 1 for warn, 2 for fail, and 3 if it could not judge.
"""

import argparse
import json
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn, override

from pydantic import TypeAdapter, ValidationError
from pyspark.sql import SparkSession

from kafka_audit_spark.contract.enums import Severity, Status
from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.engine.job import run_job

EXIT_CODES = {"pass": 0, "warn": 1, "fail": 2, "unknown": 3}
_VERDICTS_WORST_FIRST = ("fail", "unknown", "warn", "pass")


class _Parser(argparse.ArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        """argparse exits with 2, which here means a damaged cluster."""
        self.exit(EXIT_CODES["unknown"], f"{self.format_usage()}{self.prog}: error: {message}\n")


def _read_audits(path: str) -> list[Audit]:
    try:
        audits = TypeAdapter(list[Audit]).validate_json(Path(path).read_bytes())
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise argparse.ArgumentTypeError(": ".join(map(str, [path, *first["loc"], first["msg"]]))) from None
    if not audits or len({audit.id for audit in audits}) < len(audits):
        raise argparse.ArgumentTypeError(f"{path} must list at least one snapshot, and each only once")
    return audits


def _decide_verdict(severity: str, status: str) -> str:
    if severity == Severity.INFO or status == Status.SILENCED:
        return "pass"
    return "fail" if severity == Severity.CRITICAL and status == Status.FIRING else "warn"


def _find_problems(
    spark: SparkSession, audits: list[Audit], output: str, expected_ids: dict[str, str]
) -> dict[str, str]:
    """Return, by audit id, why a snapshot does not show the current state of the expected cluster."""
    schema = "audit string, cluster struct<cluster_id:string,is_mirror_frozen:boolean>"
    clusters = spark.read.schema(schema).parquet(f"{output}/tables").where("cluster IS NOT NULL")
    has_replies = {audit.id: Capability.BROKER_REPLIES in audit.capabilities for audit in audits}
    problems = {}
    # Spark moves a partition column to the end, whatever its position in `schema`.
    for audit_id, cluster_id, is_mirror_frozen in clusters.select("audit", "cluster.*").collect():
        if (expected_id := expected_ids.get(audit_id, cluster_id)) != cluster_id:
            problems[audit_id] = f"This is cluster {cluster_id}, but the config expects {expected_id}."
        elif is_mirror_frozen and not has_replies[audit_id]:
            problems[audit_id] = "KRaft no longer updates this ZooKeeper tree; give --bootstrap-server."
    return problems


def summarize_findings(
    spark: SparkSession, audits: list[Audit], output: str, expected_ids: dict[str, str]
) -> dict[str, Any]:
    """Return the worst verdict, the findings' location, and each snapshot's counts and problem."""
    problems = _find_problems(spark, audits, output, expected_ids)
    # Where nothing was found there is no file to take the schema from.
    schema = "audit string, `check` string, severity string, status string"
    findings = spark.read.schema(schema).parquet(f"{output}/findings")
    counts: dict[str, dict[str, int]] = {audit.snapshot: {} for audit in audits}
    snapshots, verdicts = {audit.id: audit.snapshot for audit in audits}, {"unknown" if problems else "pass"}
    groups = findings.groupBy("audit", "check", "severity", "status").count().collect()
    for audit, check, severity, status, count in sorted(groups):
        by_check = counts[snapshots[audit]]
        by_check[check] = by_check.get(check, 0) + count
        verdicts.add(_decide_verdict(severity, status))
    return {
        "verdict": min(verdicts, key=_VERDICTS_WORST_FIRST.index),
        "findings": f"{output}/findings",
        "counts": counts,
        "problems": {snapshots[audit_id]: problem for audit_id, problem in problems.items()},
    }


def main() -> int:
    parser = _Parser(description="Check snapshots of Kafka's metadata.")
    parser.add_argument(
        "audits", type=_read_audits, help="the audits.json that `kafka-audit spark-job` wrote"
    )
    parser.add_argument("output", help="the URL of a directory, whose tables/ and findings/ are replaced")
    parser.add_argument(
        "--cluster-id",
        action="append",
        default=[],
        type=lambda pair: pair.partition("=")[::2],
        metavar="AUDIT_ID=CLUSTER_ID",
        help="the cluster id that an audit must find",
    )
    arguments = parser.parse_args()
    try:
        with SparkSession.builder.appName("kafka-audit").getOrCreate() as spark:
            run_job(spark, arguments.audits, arguments.output)
            summary = summarize_findings(
                spark, arguments.audits, arguments.output, dict(arguments.cluster_id)
            )
    except Exception:
        # Python exits with 1 on an uncaught exception, which here means `warn`.
        traceback.print_exc()
        return EXIT_CODES["unknown"]
    print(json.dumps(summary))
    return EXIT_CODES[summary["verdict"]]


if __name__ == "__main__":
    sys.exit(main())
