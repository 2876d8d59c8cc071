"""Validates a run's counts with the two built-in suites."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace

import pandas as pd

from kafka_audit.model.result import ClusterResult, Gate
from kafka_audit.storage.manifest import Manifest
from kafka_audit.verdict.site_rules import PENDING_SUFFIX, UNCHECKED_SUFFIX, build_zero_limit, has_zero_limit
from kafka_audit_gates.suite import SuiteFile, get_column, get_severity
from kafka_audit_gates.validation import Validator
from kafka_audit_spark.contract.enums import Severity

# The sum over the checks that have the default limit and no findings.
OTHER_CHECKS = "other_checks"


def evaluate_snapshot_gates(
    validator: Validator,
    suite: SuiteFile,
    manifest: Manifest,
    age_seconds: int,
    cluster_id: str | None,
    expected_id: str | None,
) -> list[Gate]:
    facts = {
        "denied_nodes": (manifest.denied, manifest.denied_examples),
        "unsettled_topics": (manifest.unsettled, manifest.unsettled_examples),
        "age_seconds": (age_seconds, [f"{age_seconds} s old"]),
        "wrong_cluster_id": (int(expected_id not in (None, cluster_id)), [f"found {cluster_id}"]),
    }
    frame = pd.DataFrame([{column: count for column, (count, _) in facts.items()}])
    return [
        Gate(
            suite=suite.name,
            name=outcome.column,
            passed=outcome.passed,
            severity=Severity.CRITICAL,
            count=facts[outcome.column][0],
            description=expectation.get("description") or "",
            examples=[] if outcome.passed else facts[outcome.column][1],
        )
        for expectation, outcome in zip(
            suite.expectations, validator.validate_suite(suite, frame), strict=True
        )
    ]


def evaluate_invariant_gates(
    validator: Validator,
    suite: SuiteFile,
    checks: Collection[str],
    result: ClusterResult,
    unchecked_rows: Mapping[str, int],
) -> list[Gate]:
    """Validate the firing counts of `checks`, and then the same with the pending findings added."""
    suite = replace(
        suite, expectations=[e for e in suite.expectations if get_column(e).split(".")[0] in checks]
    )
    not_checked = {gap.check for gap in result.not_checked}
    # A column expectation passes on a null, so a check without findings has a zero.
    counts = {}
    for check in sorted(checks):
        counts[check] = result.firing.get(check, 0)
        counts[check + PENDING_SUFFIX] = result.pending.get(check, 0)
        counts[check + UNCHECKED_SUFFIX] = unchecked_rows.get(check) or int(check in not_checked)
    passed = pending_passed = _validate_counts(validator, suite, counts, "firing")
    if pending := {
        check: counts[check] + count for check, count in result.pending.items() if check in checks
    }:
        pending_passed = _validate_counts(validator, suite, counts | pending, "firing and pending")
    return [
        Gate(
            suite=suite.name,
            name=(column := get_column(expectation)),
            passed=passed[column],
            pending_passed=pending_passed[column],
            severity=Severity(get_severity(expectation)),
            count=counts[column],
            pending=result.pending.get(column, 0),
            description="" if column in checks else expectation.get("description") or "",
        )
        for expectation in suite.expectations
    ]


def _validate_counts(
    validator: Validator, suite: SuiteFile, counts: dict[str, int], findings: str
) -> dict[str, bool]:
    """Return whether each column's expectation passes.

    An expectation takes 2 ms, so one for each check would add 14 s to an audit of 100 healthy clusters.
    The checks that have the default limit and a count of zero therefore share one, on their sum.
    """
    shared = [get_column(e) for e in suite.expectations if has_zero_limit(e) and not counts[get_column(e)]]
    separate = [e for e in suite.expectations if get_column(e) not in shared]
    # A row condition can name any column, and every column in the frame takes time too.
    arguments = json.dumps(separate)
    row = {column: count for column, count in counts.items() if column in arguments}
    row[OTHER_CHECKS] = sum(counts[column] for column in shared)
    expectations = [*separate, build_zero_limit(OTHER_CHECKS)]
    *outcomes, shared_outcome = validator.validate_suite(
        replace(suite, expectations=expectations), pd.DataFrame([row]), findings=findings, other_checks=shared
    )
    return dict.fromkeys(shared, shared_outcome.passed) | {each.column: each.passed for each in outcomes}
