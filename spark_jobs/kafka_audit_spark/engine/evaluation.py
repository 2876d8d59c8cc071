"""Runs all the checks of one table in a single pass over its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f

from kafka_audit_spark.checks.catalogue import CHECKS
from kafka_audit_spark.checks.declaration import Check, Violation
from kafka_audit_spark.contract.enums import Tag
from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.contract.tables import TOPICS, Table
from kafka_audit_spark.expressions.columns import build_empty_broker_array, coalesce_false
from kafka_audit_spark.expressions.site_settings import is_shown

# A finding's location, with the type of each column for the tables that lack it.
LOCATION_COLUMNS = {
    "topic": "string",
    "partition": "int",
    "group": "string",
    "subject": "string",
    "path": "string",
    "incarnation": "bigint",
    "reassigning": "boolean",
    "excluded": "boolean",
}


def run_checks(
    table: Table, rows: DataFrame, audits: Sequence[Audit], registry: Mapping[str, Check] = CHECKS
) -> DataFrame:
    """Add `violations`, `unchecked` (the ids of the checks that returned null) and `marks` to each row."""
    checks = [check for check in registry.values() if check.table is table]
    checks_with_marks = [check for check in checks if check.remembers]
    column_names = set(rows.columns)
    with_locations = rows.select(
        "*",
        *(
            f.lit(None).cast(spark_type).alias(name)
            for name, spark_type in LOCATION_COLUMNS.items()
            if name not in column_names
        ),
    )
    with_marks = with_locations.select(
        "*", *(_get_last_good_value(check).alias(f"mark_{check.field}") for check in checks_with_marks)
    )
    outcomes = {check.id: _evaluate_check(check, audits) for check in checks}
    evaluated = with_marks.select("*", *(outcomes[check.id].when.alias(check.id) for check in checks))
    reported = {check.id: _is_reported(check, outcomes) for check in checks}
    violations = [
        f.when(reported[check.id], _build_violation_struct(check, outcomes[check.id])) for check in checks
    ]
    is_included = ~coalesce_false(f.col("excluded"))
    has_violation = reduce(or_, (f.col(check.id) for check in checks))
    unchecked_ids = (f.when(f.isnull(check.id), check.id) for check in checks)
    result_columns = [
        f.when(is_included & has_violation, f.array_compact(f.array(*violations))).alias("violations"),
        f.when(is_included, f.concat_ws(",", *unchecked_ids)).alias("unchecked"),
    ]
    if checks_with_marks:
        result_columns.append(
            f.struct(*(_build_next_mark(check, outcomes[check.id]) for check in checks_with_marks)).alias(
                "marks"
            )
        )
    return evaluated.select("*", *result_columns)


def _evaluate_check(check: Check, audits: Sequence[Audit]) -> Violation:
    """Return the check's result, restricted to the audits that have the capabilities it requires."""
    missing = {audit.id: check.requires.difference(audit.capabilities) for audit in audits}
    # A lagging cache holds older values, which must be neither reported as a regression nor stored.
    unchecked = [audit_id for audit_id in missing if missing[audit_id] == {Capability.CURRENT_METADATA}]
    inapplicable = [audit_id for audit_id in missing if missing[audit_id] - {Capability.CURRENT_METADATA}]
    if len(inapplicable) == len(audits):
        return Violation(when=f.lit(False), message=f.lit(""), remember=f.lit(None))
    violation = check.evaluate(f.col(f"mark_{check.field}")) if check.remembers else check.evaluate()
    for audit_ids, result in ((unchecked, None), (inapplicable, False)):
        if audit_ids:
            is_exempt = f.col("audit").isin(audit_ids)
            violation = replace(
                violation,
                when=f.when(is_exempt, result).otherwise(violation.when),
                remember=None if violation.remember is None else f.when(~is_exempt, violation.remember),
            )
    if without_znodes := [audit.id for audit in audits if Capability.ZNODES not in audit.capabilities]:
        path = f.col("path") if violation.path is None else violation.path
        violation = replace(violation, path=f.when(~f.col("audit").isin(without_znodes), path))
    return violation


def _is_reported(check: Check, outcomes: dict[str, Violation]) -> Column:
    is_reported = f.col(check.id)
    for other in check.yields_to:
        is_reported &= ~(
            coalesce_false(f.col(other)) & is_shown(other, f.col("topic"), outcomes[other].brokers)
        )
    return is_reported


def _get_stored_mark(check: Check) -> Column:
    stored = f.col(f"before.marks.{check.field}")
    if check.latches and check.table is TOPICS:
        # A new topic with the same name does not undo the loss of the former one.
        return f.coalesce(stored, f.col(f"predecessor_marks.{check.field}"))
    return stored if check.latches or Tag.RESETS_HISTORY in check.tags else f.when(~f.col("replaced"), stored)


def _get_last_good_value(check: Check) -> Column:
    """Return the last good value or, if an operator has accepted the finding, the last value."""
    is_accepted = f.exists(
        "audit_settings.acceptances",
        lambda accepted: (
            (f.coalesce(accepted["check"], f.lit(check.id)) == check.id)
            & (accepted["topic"].isNull() | (accepted["topic"] == f.col("topic")))
        ),
    )
    stored = _get_stored_mark(check)
    accepted_value = f.lit(None) if check.latches else stored["last"]
    return f.when(is_accepted, accepted_value).otherwise(stored["good"])


def _build_next_mark(check: Check, violation: Violation) -> Column:
    """Return the mark to store. A null value keeps the stored mark."""
    assert violation.remember is not None and check.remembers
    mark, value = f.col(f"mark_{check.field}"), violation.remember.cast(check.remembers)
    good = f.when(f.col(check.id), f.coalesce(mark, value)).otherwise(f.coalesce(value, mark))
    last = f.coalesce(value, _get_stored_mark(check)["last"])
    next_mark = f.struct(good.alias("good"), last.alias("last"))
    return (
        next_mark if violation.forget is None else f.when(~coalesce_false(violation.forget), next_mark)
    ).alias(check.field)


def _build_violation_struct(check: Check, violation: Violation) -> Column:
    def get_or_default(value: Column | None, default: Column) -> Column:
        return default if value is None else value

    return f.struct(
        f.lit(check.id).alias("check"),
        violation.message.alias("message"),
        get_or_default(violation.path, f.col("path")).alias("path"),
        get_or_default(violation.brokers, build_empty_broker_array()).alias("brokers"),
        get_or_default(violation.since, f.lit(None)).cast("bigint").alias("proven_since"),
        get_or_default(violation.episode, f.lit(None)).cast("bigint").alias("episode"),
        get_or_default(violation.transient, f.lit(False)).alias("transient"),
        get_or_default(violation.ignores_broker_silences, f.lit(False)).alias("ignores_broker_silences"),
    )
