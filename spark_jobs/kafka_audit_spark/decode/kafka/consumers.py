"""The tables of what consumers can read: COMMITS and TRANSACTIONS."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from kafka_audit_spark.contract.snapshot import Response
from kafka_audit_spark.decode.kafka.offsets import select_offsets
from kafka_audit_spark.decode.kafka.responses import DecoderInput, select_responses
from kafka_audit_spark.expressions.columns import format_message

_PARTITION_KEYS = ["audit", "topic", "partition"]


def build_commits_table(source: DecoderInput) -> DataFrame:
    """Return a row for each committed offset, and one without a topic for a group that has none."""
    groups = select_responses(source.responses, Response.CONSUMER_GROUP)
    commits = groups.select(
        *("audit", "group", "state", "type", "member_count", "problem", "assigned_topics"),
        f.inline_outer("commits"),
    )
    starts = select_offsets(source.responses).select(
        *_PARTITION_KEYS, "start_offset", f.lit(True).alias("exists")
    )
    consumed = select_responses(source.responses, Response.CONSUMED)
    return (
        commits.withColumn("is_assigned", f.array_contains("assigned_topics", f.col("topic")))
        .drop("assigned_topics")
        .join(starts, _PARTITION_KEYS, "left")
        .join(consumed, _PARTITION_KEYS, "left")
        .withColumn("subject", format_message("group %s, %s-%s", "group", "topic", "partition"))
    )


def build_transactions_table(source: DecoderInput) -> DataFrame:
    blocked = select_responses(source.responses, Response.STABLE_OFFSET)
    incarnations = source.topics.select("audit", "topic", "incarnation")
    return (
        blocked.join(select_responses(source.responses, Response.PRODUCERS), _PARTITION_KEYS, "left")
        .join(incarnations, ["audit", "topic"], "left")
        .withColumn("subject", format_message("%s-%s", "topic", "partition"))
    )
