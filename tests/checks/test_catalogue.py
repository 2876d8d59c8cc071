from importlib import import_module
from pathlib import Path

import pytest

from kafka_audit.reports.check_catalogue import render_checks_page
from kafka_audit_spark.checks.catalogue import CHECKS, get_tagged_checks
from kafka_audit_spark.contract.enums import Tag
from tests.support.paths import PROJECT_ROOT


def get_case_kinds(check):
    paths = Path(__file__).with_name("cases").glob("test_*.py")
    modules = [import_module(f"tests.checks.cases.{path.stem}") for path in paths]
    tests = (test for module in modules for test in vars(module).values())
    cases = (case for test in tests for case in getattr(test, "cases", ()))
    return {case.kind for case in cases if check.id in case.checks}


@pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)
def test_check_has_failing_passing_and_missing_data_cases(check):
    kinds = get_case_kinds(check)
    assert "fails" in kinds
    assert "passes" in kinds
    assert kinds & {"cannot_tell", "explained"}


def test_every_check_documents_summary_look_alikes_harm_and_remedy():
    for check in CHECKS.values():
        for text in (check.summary, check.look_alikes, check.harm, check.remedy):
            assert text.endswith("."), check.id
        assert ". " not in check.summary, f"{check.id}: the summary is an alert's title, so one sentence"


def test_check_yields_only_to_checks_on_same_table():
    for check in CHECKS.values():
        assert all(CHECKS[other].table is check.table for other in check.yields_to), check.id


def test_checks_page_matches_declarations():
    page = PROJECT_ROOT / "docs" / "checks.md"
    assert page.read_text() == f"{render_checks_page()}\n", "run `make docs`"


def test_every_offline_check_also_refuses_writes():
    offline = get_tagged_checks(Tag.OFFLINE)
    assert offline == {"partition-offline", "leader-not-elected", "leader-not-live"}
    assert offline < get_tagged_checks(Tag.REFUSES_WRITES)
