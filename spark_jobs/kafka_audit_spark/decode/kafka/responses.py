"""The tables of the brokers' responses: REPLIES, VIEWS and QUORUM."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as f

from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.contract.snapshot import COMPARED_DEFAULTS, RESPONSE_FIELDS, FieldType, Response
from kafka_audit_spark.expressions.columns import coalesce_false, format_message, is_non_empty


class DecoderInput(NamedTuple):
    """What the table of an optional request is built from."""

    # The result of `read_responses`.
    responses: DataFrame
    # The checked CLUSTER table, and the decoded topics.
    cluster: DataFrame
    topics: DataFrame
    # `audit`, `topic`, `partition`, `incarnation`, `leader`, `isr`, `replicas`, `deleting` and `reassigning`.
    partitions: DataFrame


def read_responses(spark: SparkSession, audits: Sequence[Audit]) -> DataFrame:
    """Return the rows of the snapshots of `audits`, with a column for each `Response`."""
    columns = (f"{role} {_format_type(fields)}" for role, fields in RESPONSE_FIELDS.items())
    reader = spark.read.schema(f"snapshot string, role string, {', '.join(columns)}")
    return reader.parquet(*(audit.snapshot for audit in audits))


def _format_type(field_type: FieldType) -> str:
    if isinstance(field_type, dict):
        return f"struct<{','.join(f'{name}:{_format_type(child)}' for name, child in field_type.items())}>"
    return field_type if isinstance(field_type, str) else f"array<{_format_type(field_type[0])}>"


def select_responses(responses: DataFrame, role: Response) -> DataFrame:
    """Return `audit` and the fields of the rows that have `role`."""
    return responses.where(f.col("role") == role.value).select(f.col("snapshot").alias("audit"), f"{role}.*")


def build_replies_table(responses: DataFrame, cluster: DataFrame) -> DataFrame:
    elected = cluster.select("audit", f.col("controller").alias("elected"))
    replies = select_responses(responses, Response.REPLY).join(f.broadcast(elected), "audit", "inner")
    usual_values = (
        f.mode(f.col("topic_defaults")[key], deterministic=True).over(Window.partitionBy("audit"))
        for key in COMPARED_DEFAULTS
    )
    return replies.withColumn("topic_defaults", f.map_from_entries("topic_defaults")).withColumns(
        {
            "round": f.lit(0),
            "subject": format_message("broker %s", "broker"),
            "usual_defaults": f.map_from_arrays(f.lit([*COMPARED_DEFAULTS]), f.array(*usual_values)),
        }
    )


def build_quorum_table(responses: DataFrame) -> DataFrame:
    quorum = select_responses(responses, Response.QUORUM).withColumnRenamed("epoch", "quorum_epoch")
    return quorum.withColumns({"round": f.lit(0), "subject": f.lit("quorum")})


def build_views_table(
    responses: DataFrame, topics: DataFrame, partitions: DataFrame, is_hidden: Column
) -> DataFrame:
    """Return each partition that the cluster or a broker has, with the brokers' metadata as `views`."""
    partition_views = select_responses(responses, Response.VIEW).select(
        "audit", "topic", "topic_id", "brokers", f.inline("partitions")
    )
    view = f.struct("brokers", "topic_id", "leader", "leader_epoch", "isr")
    keys = ["audit", "topic", "partition"]
    views = partition_views.groupBy(*keys).agg(f.array_sort(f.collect_list(view)).alias("views"))
    states = partitions.where(f.isnotnull("partition")).select(
        *keys, "round", "leader", "leader_epoch", "isr", "has_state", "replicas", "reassigning"
    )
    topic_columns = topics.select(
        *("audit", "topic", "topic_id", "deleting"),
        coalesce_false(~f.col("exists") | (f.col("partitions") > 0)).alias("is_parsed"),
    )
    joined = (
        states.join(views, keys, "full")
        .join(topic_columns, ["audit", "topic"], "left")
        .join(f.broadcast(select_responses(responses, Response.VIEWERS)), "audit", "inner")
    )
    # A partition without a state, and a state without an assignment, are other checks' findings.
    is_complete = f.col("has_state") & coalesce_false(is_non_empty("replicas"))
    is_known = f.when(f.isnull("has_state"), True).when(~is_complete, False).when(f.isnotnull("leader"), True)
    is_withheld = ~coalesce_false(f.size(f.flatten("views.brokers")) >= f.size("viewers")) & is_hidden
    return joined.withColumns(
        {
            "round": f.coalesce("round", f.lit(0)),
            "views": f.coalesce("views", f.array()),
            "subject": format_message("%s-%s", "topic", "partition"),
            "exists": f.isnotnull("has_state"),
            "is_comparable": ~coalesce_false(f.col("deleting"))
            & f.when(~coalesce_false(~f.col("is_parsed")) & ~is_withheld, is_known),
        }
    )
