"""Queries how a KRaft cluster's topics differ from those in the last snapshot of its ZooKeeper."""

from enum import StrEnum

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.functions import col, when

from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.decode.zookeeper.topics import is_same_setting
from kafka_audit_spark.engine.context import build_context
from kafka_audit_spark.engine.decoded import decode_snapshots
from kafka_audit_spark.expressions.columns import format_message
from kafka_audit_spark.queries.answers import Answer, collect_answers, collect_lowest


class Difference(StrEnum):
    """Ordered by descending severity."""

    TOPIC_MISSING = "topic-missing"
    TOPIC_ID = "topic-id"
    ASSIGNMENT = "assignment"
    CONFIG = "config"
    CONFIG_UNREAD = "config-unread"
    TOPIC_ADDED = "topic-added"


def query_post_migration_diff(
    spark: SparkSession, before: Audit, after: Audit, examples: int | None
) -> Answer:
    """Return one group for each kind of difference."""
    decoded = decode_snapshots(spark, [before, after])
    old, new = (
        _select_audit_topics(decoded.topics, audit, name) for audit, name in ((before, "old"), (after, "new"))
    )
    differences = old.join(new, "topic", "full").select("topic", f.inline(_find_differences()))
    groups = differences.groupBy(f.lit(after.id).alias("audit"), "kind").agg(
        f.count("*").alias("count"),
        collect_lowest(f.struct("topic", "partition", "message"), examples).alias("examples"),
    )
    cluster = build_context(decoded).cluster
    decoded.executor.tune_for(decoded.executor.head_count)
    facts = cluster.select("audit", "cluster_id", "topic_count", "partition_count")
    answers = collect_answers(facts, groups)
    return answers[after.id] | {"earlier_cluster_id": answers[before.id]["cluster_id"]}


def _select_audit_topics(topics: DataFrame, audit: Audit, name: str) -> DataFrame:
    """Kafka does not copy a topic that is being deleted."""
    kept = topics.where((col("audit") == audit.id) & col("exists") & ~col("deleting"))
    return kept.select(
        "topic",
        f.struct(
            *("topic_id", "partitions", "config_denied"),
            col("layout").alias("replicas"),
            f.coalesce("config", f.create_map().cast("map<string,string>")).alias("config"),
        ).alias(name),
    )


def _build_difference(kind: Difference, message: Column, partition: Column | None = None) -> Column:
    partition_index = f.lit(None).cast("int") if partition is None else partition
    return f.struct(
        f.lit(kind.value).alias("kind"), partition_index.alias("partition"), message.alias("message")
    )


def _format_value(value: Column) -> Column:
    return f.coalesce(value.cast("string"), f.lit("none"))


def _find_differences() -> Column:
    old, new = col("old"), col("new")

    def compare_replicas(partition_index: Column, old_value: Column, new_value: Column) -> Column:
        message = format_message(
            "replicas were %s, and are %s", _format_value(old_value), _format_value(new_value)
        )
        return when(
            ~old_value.eqNullSafe(new_value),
            _build_difference(Difference.ASSIGNMENT, message, partition_index),
        )

    def compare_config(key: Column, old_value: Column, new_value: Column) -> Column:
        message = format_message(
            "%s was %s, and is %s", key, _format_value(old_value), _format_value(new_value)
        )
        return when(~is_same_setting(old_value, new_value), _build_difference(Difference.CONFIG, message))

    is_unread = old["config_denied"] | new["config_denied"]
    edits = when(
        is_unread, f.array(_build_difference(Difference.CONFIG_UNREAD, f.lit("its config could not be read")))
    )
    other_id = format_message("its id was %s, and is %s", _format_value(old["topic_id"]), new["topic_id"])
    topic_differences = f.concat(
        f.array(when(old["topic_id"] != new["topic_id"], _build_difference(Difference.TOPIC_ID, other_id))),
        f.coalesce(
            f.map_values(f.map_zip_with(old["replicas"], new["replicas"], compare_replicas)), f.array()
        ),
        edits.otherwise(f.map_values(f.map_zip_with(old["config"], new["config"], compare_config))),
    )
    return f.array_compact(
        when(new.isNull(), f.array(_build_difference(Difference.TOPIC_MISSING, f.lit("is not in KRaft"))))
        .when(old.isNull(), f.array(_build_difference(Difference.TOPIC_ADDED, f.lit("was not in ZooKeeper"))))
        .otherwise(topic_differences)
    )
