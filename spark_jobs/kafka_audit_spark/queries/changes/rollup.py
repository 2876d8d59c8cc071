"""The job behind `kafka-audit changes`: one action, which returns only what is printed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as f

from kafka_audit_spark.engine.executor import configure_session
from kafka_audit_spark.expressions.columns import coalesce_false
from kafka_audit_spark.expressions.site_settings import build_glob_regex
from kafka_audit_spark.queries.changes.events import build_events
from kafka_audit_spark.queries.changes.versions import StoredAudit, find_differences


@dataclass(frozen=True)
class ChangeFilter:
    """Which changes to return. An empty list matches anything."""

    since_ms: int
    until_ms: int
    topics: list[str] = field(default_factory=list)
    brokers: list[int] = field(default_factory=list)
    # How many changes of each kind to list for a cause; None for all. Counts are exact either way.
    examples: int | None = None


def aggregate_changes(
    spark: SparkSession, audits: Sequence[StoredAudit], change_filter: ChangeFilter, rows: int
) -> list[dict[str, Any]]:
    """Return an unordered row for each step, cause and kind. `rows` is the size of the largest audit."""
    configure_session(spark, rows)
    events = build_events(find_differences(spark, audits)).where(_is_selected(change_filter, len(audits) - 1))
    return [row.asDict(recursive=True) for row in _group_events(events, change_filter.examples).collect()]


def _is_selected(change_filter: ChangeFilter, last_step: int) -> Column:
    # Only the first and last steps extend beyond the period, so clock skew cannot drop other changes.
    too_early = (f.col("step") == 1) & (f.col("time") < change_filter.since_ms)
    too_late = (f.col("step") == last_step) & (f.col("time") > change_filter.until_ms) & ~f.col("hides")
    keep = ~coalesce_false(too_early | too_late)
    if topics := build_glob_regex(change_filter.topics):
        keep &= f.col("topic").rlike(topics)
    if change_filter.brokers:
        keep &= f.arrays_overlap("brokers", f.lit(change_filter.brokers))
    return keep


def _group_events(events: DataFrame, examples: int | None) -> DataFrame:
    keys = ("step", "cause", "kind")
    rank = f.row_number().over(Window.partitionBy(*keys).orderBy("zxid", "topic", "partition", "subject"))
    change = f.struct("kind", "subject", "topic", "partition", "zxid", "time", "message")
    listed = change if examples is None else f.when(f.col("rank") <= examples, change)
    return (
        events.withColumn("rank", rank)
        .groupBy(*keys)
        .agg(
            f.count("*").alias("count"),
            f.min("zxid").alias("zxid"),
            f.min("time").alias("first"),
            f.max("time").alias("last"),
            f.collect_list(listed).alias("changes"),
        )
    )
