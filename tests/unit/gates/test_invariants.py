"""The `invariants` suite gives each check its own gate, although checks without findings share a result."""

import pytest

from kafka_audit.verdict.gates import evaluate_invariant_gates
from kafka_audit.verdict.site_rules import build_zero_limit
from kafka_audit_gates.suite import SuiteError, SuiteFile
from kafka_audit_gates.validation import Validator
from tests.unit.alerts.history import build_run_result

CHECKS = ("lost", "late", "moving")
UNLESS_MOVING = {"type": "comparison", "column": {"name": "moving"}, "operator": "==", "parameter": 0}


def evaluate_gates(validator, late_expectation, **counts):
    """Return `passed` and `pending_passed` of each check. Only `late` may have a site's expectation."""
    expectations = [
        build_zero_limit(check) | (late_expectation if check == "late" else {}) for check in CHECKS
    ]
    result, _ = build_run_result([], **counts)
    gates = evaluate_invariant_gates(validator, SuiteFile("invariants", expectations), CHECKS, result, {})
    return {gate.name: (gate.passed, gate.pending_passed) for gate in gates}


@pytest.mark.parametrize(
    ("arguments", "counts", "expected"),
    [
        ({"max_value": 0}, {}, (True, True)),
        ({"max_value": 0}, {"firing": {"late": 1}}, (False, False)),
        ({"max_value": 0}, {"pending": {"late": 1}}, (True, False)),
        ({"max_value": 5}, {"firing": {"late": 3}, "pending": {"late": 2}}, (True, True)),
        ({"max_value": 5}, {"firing": {"late": 3}, "pending": {"late": 3}}, (True, False)),
        ({"min_value": 1}, {}, (False, False)),
    ],
)
def test_gate_follows_its_own_count_and_limit(arguments, counts, expected):
    gates = evaluate_gates(Validator(), {"kwargs": {"column": "late", **arguments}}, **counts)
    assert gates == {"lost": (True, True), "late": expected, "moving": (True, True)}


@pytest.mark.parametrize(("moving_count", "expected"), [(1, True), (0, False)])
def test_row_condition_reads_count_of_another_check(moving_count, expected):
    kwargs = {"column": "late", "max_value": 0, "row_condition": UNLESS_MOVING}
    expectation = {"type": "expect_column_values_to_be_between", "kwargs": kwargs}
    gates = evaluate_gates(Validator(), expectation, firing={"late": 5, "moving": moving_count})
    assert gates["late"][0] is expected


def test_misspelt_key_is_error_even_without_findings():
    with pytest.raises(SuiteError, match="severty"):
        evaluate_gates(Validator(), {"severty": "info"})


def test_results_account_for_every_check():
    validator = Validator()
    evaluate_gates(validator, {}, firing={"late": 2}, pending={"lost": 1})
    assert [each["meta"]["findings"] for each in validator.results] == ["firing", "firing and pending"]
    late, others = validator.results[0]["results"]
    assert (late["success"], late["result"]["observed_value"]) == (False, 2)
    assert (others["success"], validator.results[0]["meta"]["other_checks"]) == (True, ["lost", "moving"])
