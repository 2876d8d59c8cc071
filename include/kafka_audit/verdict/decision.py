"""The rule that turns Great Expectations' results and the stages' errors into a verdict."""

from collections.abc import Sequence

from kafka_audit.model.result import Gate, Verdict
from kafka_audit_spark.contract.enums import Severity


def decide_verdict(gates: Sequence[Gate], problem: str | None) -> Verdict:
    """A grace period delays the alert and `fail`, but a pending finding already rules out `pass`."""
    if any(gate.severity is Severity.CRITICAL and not gate.passed for gate in gates):
        return Verdict.FAIL
    if problem:
        return Verdict.UNKNOWN
    return Verdict.WARN if any(gate.affects_verdict for gate in gates) else Verdict.PASS
