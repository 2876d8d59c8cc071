"""Turns violations into findings, with their first-seen time and their status."""

from collections.abc import Sequence
from dataclasses import asdict

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f

from kafka_audit_spark.checks.catalogue import CHECKS
from kafka_audit_spark.checks.declaration import DEFAULT_GRACE_PERIODS
from kafka_audit_spark.contract.enums import Kind, Mode, Status
from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.engine.history import History
from kafka_audit_spark.expressions.columns import build_empty_broker_array, coalesce_false, is_non_empty
from kafka_audit_spark.expressions.site_settings import build_glob_regex, lookup_by_key

# The key in `first_seen` of a finding that blames no broker.
_NO_BROKER = -1
_MAX_MESSAGE_LENGTH = 500
_MAX_JITTER_SECONDS = 30


def build_findings(checked: DataFrame, audits: Sequence[Audit], history: History) -> DataFrame:
    violations = checked.select("audit", "place.*", f.inline("violations")).withColumns(
        {
            "key": f.xxhash64("check", "subject", "path", "incarnation", "episode"),
            "brokers": f.array_sort(f.array_distinct(f.coalesce("brokers", build_empty_broker_array()))),
            "site": _get_site_settings(audits),
            "declared": _get_check_defaults(),
        }
    )
    override = f.col("site.overrides")[f.col("check")]
    enabled_violations = violations.where(
        ~coalesce_false(~override["enabled"] | f.regexp_like("topic", override["exclude_topics"]))
    )
    silences = f.filter("site.silences", _is_silence_match)
    blamed_brokers = f.when(is_non_empty("brokers"), f.col("brokers")).otherwise(f.array(f.lit(_NO_BROKER)))
    with_first_seen = history.join_first_seen(enabled_violations).withColumns(
        {
            "first_seen": f.map_from_arrays(blamed_brokers, f.transform(blamed_brokers, _get_first_seen)),
            "unsilenced": f.when(
                f.exists(silences, lambda s: ~is_non_empty(s["brokers"])), build_empty_broker_array()
            )
            .when(f.col("ignores_broker_silences"), blamed_brokers)
            .otherwise(f.array_except(blamed_brokers, f.flatten(silences["brokers"]))),
        }
    )
    return with_first_seen.select(
        *("audit", f.col("audit").alias("snapshot"), "check"),
        f.coalesce(override["severity"], "declared.severity").alias("severity"),
        _get_status(override).alias("status"),
        *("subject", "topic", "partition", "group", "path", "brokers"),
        coalesce_false(f.col("reassigning")).alias("reassigning"),
        f.substring("message", 1, _MAX_MESSAGE_LENGTH).alias("message"),
        f.timestamp_millis(f.array_min(f.map_values("first_seen"))).alias("since"),
        *("key", "first_seen"),
    )


def _get_first_seen(broker: Column) -> Column:
    return f.least(f.col("seen_before")[broker], "proven_since", "site.now")


def _is_silence_match(silence: Column) -> Column:
    has_check = ~is_non_empty(silence["checks"]) | f.array_contains(silence["checks"], f.col("check"))
    return has_check & (silence["topics"].isNull() | f.regexp_like("topic", silence["topics"]))


def _get_status(override: Column) -> Column:
    transient_grace = f.when(f.col("transient"), DEFAULT_GRACE_PERIODS[Kind.STUCK].total_seconds())
    kraft_grace = f.when(f.col("site.is_kraft"), f.col("declared.kraft_grace"))
    grace = f.coalesce(
        "site.grace_seconds", override["grace_seconds"], transient_grace, kraft_grace, "declared.grace"
    )
    since = f.array_min(f.transform("unsilenced", lambda broker: f.col("first_seen")[broker]))
    # Audits start on a schedule but capture a few seconds later, so N intervals often measure just under N.
    jitter = f.least(grace / 6, f.lit(_MAX_JITTER_SECONDS))
    return (
        f.when(~is_non_empty("unsilenced"), Status.SILENCED.value)
        .when(f.col("site.now") - since >= (grace - jitter) * 1000, Status.FIRING.value)
        .otherwise(Status.PENDING.value)
    )


def _get_check_defaults() -> Column:
    defaults = {
        check.id: {
            "severity": check.severity,
            "grace": check.grace.total_seconds(),
            "kraft_grace": check.adapt_to(Mode.KRAFT).grace.total_seconds(),
        }
        for check in CHECKS.values()
    }
    return lookup_by_key(defaults, "struct<severity:string,grace:double,kraft_grace:double>", f.col("check"))


def _get_site_settings(audits: Sequence[Audit]) -> Column:
    values = {
        audit.id: {
            "now": audit.captured_at_ms,
            "is_kraft": audit.is_kraft,
            "grace_seconds": audit.grace_seconds,
            "overrides": {
                override.check: asdict(override)
                | {"exclude_topics": build_glob_regex(override.exclude_topics)}
                for override in audit.overrides
            },
            "silences": [
                asdict(silence) | {"topics": build_glob_regex(silence.topics)} for silence in audit.silences
            ],
        }
        for audit in audits
    }
    spark_type = (
        "struct<now:bigint,is_kraft:boolean,grace_seconds:double,"
        "overrides:map<string,struct<severity:string,grace_seconds:double,enabled:boolean,exclude_topics:string>>,"
        "silences:array<struct<checks:array<string>,topics:string,brokers:array<int>>>>"
    )
    return lookup_by_key(values, spark_type, f.col("audit"))
