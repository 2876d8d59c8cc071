"""Passes each audit's settings to Spark as a literal, which needs no job and no join."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from kafka_audit_spark.contract.enums import Severity
from kafka_audit_spark.contract.request import Audit, Silence
from kafka_audit_spark.contract.tables import AUDIT_SETTINGS_TYPE
from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import coalesce_false
from kafka_audit_spark.expressions.functions import Column

_ANY_CHECK = "*"


def lookup_by_key(values: Mapping[str, object], spark_type: str, key: Column) -> Column:
    return f.from_json(f.lit(json.dumps(values)), f"map<string,{spark_type}>")[key]


def build_glob_regex(patterns: Sequence[str]) -> str | None:
    """Return one regular expression that matches any of `patterns`, or None if there are none."""
    escaped = (re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".") for pattern in patterns)
    return rf"\A(?:{'|'.join(escaped)})\z" if patterns else None


def build_audit_settings(audits: Sequence[Audit]) -> Column:
    """Return the struct that checks read as the column `audit_settings`."""
    values = {
        audit.id: asdict(audit)
        | {
            "exclude_topics": build_glob_regex(audit.exclude_topics),
            "has_baseline": audit.baseline is not None,
            "is_kraft": audit.is_kraft,
            "suppressions": _build_suppressions(audit),
        }
        for audit in audits
    }
    return lookup_by_key(values, AUDIT_SETTINGS_TYPE, f.col("audit"))


def is_excluded() -> Column:
    return f.coalesce(f.regexp_like("topic", "audit_settings.exclude_topics"), f.lit(False))


def is_hidden_topic(audits: Sequence[Audit]) -> Column:
    """Return whether the brokers refuse to describe the row's topic. An ACL prefix is a glob pattern."""
    patterns = {audit.id: build_glob_regex(audit.hidden_topics) for audit in audits}
    return coalesce_false(f.regexp_like("topic", lookup_by_key(patterns, "string", f.col("audit"))))


def _build_suppressions(audit: Audit) -> dict[str, dict[str, object]]:
    """Map each check id to the scope in which it is disabled, silenced, excluded, tolerated or `info`."""
    scopes = list(audit.silences)
    for override in audit.overrides:
        if not override.enabled or override.severity == Severity.INFO or override.has_tolerance:
            scopes.append(Silence([override.check]))
        elif override.exclude_topics:
            scopes.append(Silence([override.check], override.exclude_topics))
    check_ids = {check_id for scope in scopes for check_id in scope.checks or [_ANY_CHECK]}
    return {
        check_id: _merge_scopes([scope for scope in scopes if check_id in scope.checks or not scope.checks])
        for check_id in check_ids
    }


def _merge_scopes(scopes: Sequence[Silence]) -> dict[str, object]:
    """Return the union of `scopes`. One with brokers applies to every topic, which shows more findings."""
    without_brokers = [scope for scope in scopes if not scope.brokers]
    return {
        "is_total": any(not scope.topics for scope in without_brokers),
        "topics": build_glob_regex([pattern for scope in without_brokers for pattern in scope.topics]),
        "brokers": [broker for scope in scopes for broker in scope.brokers],
    }


def is_shown(check_id: Column | str, topic: Column | None = None, brokers: Column | None = None) -> Column:
    """Return whether a finding of `check_id` in `topic` that blames `brokers` can alert.

    Only such a finding may suppress those that it explains. Requires the column `audit_settings`.
    """
    suppressions = f.col("audit_settings.suppressions")
    scope = f.coalesce(suppressions[check_id], suppressions[_ANY_CHECK])
    is_suppressed = scope["is_total"]
    if topic is not None:
        is_suppressed |= f.regexp_like(topic, scope["topics"])
    if brokers is not None:
        is_suppressed |= f.arrays_overlap(brokers, scope["brokers"])
    return ~coalesce_false(is_suppressed)
