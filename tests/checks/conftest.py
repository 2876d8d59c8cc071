from collections import Counter

import pytest

from kafka_audit_spark.engine import executor
from tests.checks.merged_batch import MergedBatch
from tests.support.builder import Sessions

# The row count from which each plan compiles a step.
CODEGEN_MIN_ROWS = {"large_plan": 1, "small_plan": executor.CODEGEN_MIN_ROWS}


@pytest.fixture(params=CODEGEN_MIN_ROWS)
def plan(request):
    """Spark interprets the plan of a small cluster, and compiles that of a large one."""
    return request.param


def _list_results(steps):
    return [(Counter(map(repr, step.findings)), step.checked.count_unchecked_rows()) for step in steps]


@pytest.fixture(scope="session")
def verify_case(request, shared_zookeeper, spark_url, tmp_path_factory):
    """Capture the selected cases once, audit them with each selected plan, and return their verifier.

    A case's own assertions can run only once, so they see the first plan. The other must give equal results.
    """
    selected = [item.callspec.params for item in request.session.items if "verify_case" in item.fixturenames]
    plans = [plan for plan in CODEGEN_MIN_ROWS if any(params["plan"] == plan for params in selected)]
    batch, verifiers, slices, errors = MergedBatch(tmp_path_factory.mktemp("cases")), {}, {}, {}
    with Sessions(shared_zookeeper) as sessions:
        for case in dict.fromkeys(params["case"] for params in selected):
            first_index = len(batch.steps)
            try:
                verifiers[case] = case.prepare(sessions, batch)
            except Exception as error:
                # Fail only this case.
                errors[case] = error
            slices[case] = slice(first_index, len(batch.steps))
    step_lists = batch.run_plans(spark_url, [CODEGEN_MIN_ROWS[plan] for plan in plans])
    for case, verify in verifiers.items():
        try:
            verify()
        except Exception as error:
            errors[case] = error

    def verify_case(case, plan):
        if case in errors:
            raise errors[case]
        if index := plans.index(plan):
            assert _list_results(step_lists[index][slices[case]]) == _list_results(batch.steps[slices[case]])

    return verify_case
