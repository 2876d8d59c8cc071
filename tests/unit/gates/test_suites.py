import json

import great_expectations as gx
import pandas as pd
import pytest
from great_expectations.core.expectation_validation_result import ExpectationSuiteValidationResultSchema

from kafka_audit_gates.suite import SuiteError, SuiteFile, read_suite, read_suites
from kafka_audit_gates.validation import Validator

BETWEEN = {"type": "expect_column_values_to_be_between", "kwargs": {"column": "copies", "min_value": 3}}
SUITE = {"name": "policy", "expectations": [BETWEEN]}
FRAME = pd.DataFrame({"copies": [1, 3, None]}, index=["thin", "fine", "unseen"])


def test_outcome_counts_failed_and_missing_rows():
    (outcome,) = Validator().validate_suite(SuiteFile(**SUITE), FRAME)
    assert (outcome.passed, outcome.count, outcome.examples, outcome.missing) == (False, 1, ["thin"], 1)


def test_outcomes_keep_suite_order_with_duplicate_expectations():
    table = {"type": "expect_table_row_count_to_equal", "kwargs": {"value": 3}}
    suite = SuiteFile("policy", [BETWEEN, table, BETWEEN])
    assert [outcome.passed for outcome in Validator().validate_suite(suite, FRAME)] == [False, True, False]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_suite_parsing_is_independent_of_encoding(tmp_path, encoding):
    path = tmp_path / "policy.json"
    path.write_text(json.dumps(SUITE, indent=2, sort_keys=True), encoding, newline="\r\n")
    assert read_suite(path).expectations == [BETWEEN]


def test_suite_saved_by_great_expectations_is_accepted(tmp_path):
    expectation = gx.expectations.ExpectColumnValuesToBeBetween(
        column="copies", min_value=3, severity="warning"
    )
    path = tmp_path / "saved.json"
    saved = gx.ExpectationSuite(name="saved", expectations=[expectation])
    expectation.id = "8d1f7d0c-3f5b-4a0e-9a57-0c2f6a3f1e11"
    saved.render()
    path.write_text(json.dumps(saved.to_json_dict()))
    suite = read_suite(path)
    (outcome,) = Validator().validate_suite(suite, FRAME)
    assert (outcome.passed, suite.expectations[0]["severity"]) == (False, "warning")


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        ({"type": "expect_column_values_to_be_betwen"}, "did you mean 'expect_column_values_to_be_between'"),
        ({"kwargs": {"column": "copys", "min_value": 3}}, "did you mean 'copies'"),
        ({"kwargs": {"column": "copies", "min_valu": 3}}, "'min_valu'; did you mean 'min_value'"),
        ({"kwargs": {"column": "copies", "min_value": {"$PARAMETER": "least"}}}, "least"),
        ({"kwargs": {"column": "copies"}}, "min_value"),
        ({"kwargs": {"column": "copies", "min_value": 3, "mostly": 2}}, "mostly"),
        ({"severity": "fatal"}, "expectations.0: unknown severity 'fatal'"),
        ({"kwargs": {"column": "copies", "min_value": 3, "severity": "info"}}, "unknown argument 'severity'"),
        ({"kwargs": None}, "expectations.0 must be an object"),
        ({"description": 3}, "`description` must be a string"),
        ({"severty": "info"}, "'severty'. Did you mean 'severity'"),
    ],
)
def test_suite_error_names_file_and_field(tmp_path, change, expected_error):
    path = tmp_path / "policy.json"
    path.write_text(json.dumps({"name": "policy", "expectations": [BETWEEN | change]}))
    with pytest.raises(SuiteError, match=rf"policy\.json.*{expected_error}"):
        Validator().validate_suite(read_suite(path), FRAME)


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (json.dumps(SUITE | {"name": ""}), "with a `name`"),
        ("[]", "must be an object"),
        (json.dumps(SUITE | {"meta": {"table": "broker"}}), "did you mean 'brokers'"),
        ("[" * 100_000, "is not JSON"),
        ("", "is not JSON"),
    ],
    ids=["nameless", "list", "table", "deep", "empty"],
)
def test_invalid_suite_file_raises_suite_error(tmp_path, content, expected_error):
    (tmp_path / "policy.json").write_text(content)
    with pytest.raises(SuiteError, match=rf"policy\.json.*{expected_error}"):
        read_suite(tmp_path / "policy.json")


def test_duplicate_suite_names_are_rejected(tmp_path):
    for name in ("a.json", "b.json"):
        (tmp_path / name).write_text(json.dumps(SUITE))
    with pytest.raises(SuiteError, match="same name"):
        read_suites(tmp_path)


def test_stored_result_is_bounded_and_loads_in_great_expectations():
    validator = Validator()
    (outcome,) = validator.validate_suite(SuiteFile(**SUITE), pd.DataFrame({"copies": [1] * 5000}), table="t")
    text = json.dumps(validator.results)
    loaded = ExpectationSuiteValidationResultSchema().load(json.loads(text)[0])
    assert (len(outcome.examples), len(text) < 3000) == (5000, True)
    assert (loaded.success, loaded.suite_name, loaded.meta["table"]) == (False, "policy", "t")
    assert loaded.results[0].result["unexpected_count"] == 5000


def test_backups_hidden_copies_and_excluded_directories_are_not_read(tmp_path):
    for name in ("a.json", "a.json.bak", "README.md", "..data/a.json", "prod/a.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(SUITE))
    (tmp_path / "audit.yaml").write_text("clusters: {}")
    assert [suite.source for suite in read_suites(tmp_path, [tmp_path / "prod"])] == [
        str(tmp_path / "a.json")
    ]


def test_suite_written_as_yaml_is_error(tmp_path):
    (tmp_path / "policy.yaml").write_text(f"name: policy\nexpectations:\n- type: {BETWEEN['type']}\n")
    with pytest.raises(SuiteError, match=r"policy\.yaml is not JSON"):
        read_suites(tmp_path)
