"""The REQUESTS table: each entry of the reassignment and election znodes."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from kafka_audit_spark.contract.snapshot import Outcome, Role
from kafka_audit_spark.decode.zookeeper.nodes import is_outcome, is_role
from kafka_audit_spark.decode.zookeeper.payloads import get_variant_string
from kafka_audit_spark.expressions.columns import coalesce_false, format_message, has_duplicates
from kafka_audit_spark.expressions.plans import TOPIC_KEYS, hint_hash_join


def decode_requests(nodes: DataFrame) -> DataFrame:
    """Return one row for each entry in each round, or one for a znode that has no usable entry."""
    present = nodes.where(is_role(Role.REASSIGNMENT, Role.ELECTION) & ~is_outcome(Outcome.ABSENT))
    entries = present.select(
        *("audit", "round", "path", "znode", "problem"),
        is_role(Role.REASSIGNMENT).alias("is_reassignment"),
        f.isnotnull("basis").alias("outlasted_capture"),
        f.posexplode_outer("request.partitions").alias("position", "entry"),
    )
    described = entries.withColumns(
        {
            "topic": get_variant_string(f.col("entry.topic")),
            "partition": f.col("entry.partition"),
            "target": f.col("entry.replicas"),
        }
    )
    return described.drop("entry")


def select_requested_moves(requests: DataFrame) -> DataFrame:
    """Return the target of each partition that a valid entry moves. The last entry wins, as in Kafka."""
    moves = requests.where(f.col("is_reassignment") & (f.size("target") > 0) & ~has_duplicates("target"))
    return moves.groupBy(*TOPIC_KEYS, "round", "partition").agg(
        f.max_by("target", "position").alias("requested_replicas")
    )


def build_requests_table(requests: DataFrame, topics: DataFrame) -> DataFrame:
    known_topics = topics.select(*TOPIC_KEYS, "exists", "partition_ids")
    first_round = hint_hash_join(requests.where(f.col("round") == 0)).join(
        known_topics, list(TOPIC_KEYS), "left"
    )
    # A topic that does not parse may well have the partition.
    has_partition = f.coalesce(f.array_contains("partition_ids", f.col("partition")), "exists")
    return first_round.withColumns(
        {
            "partition_exists": coalesce_false(has_partition),
            "subject": f.when(f.isnull("topic"), f.col("path")).otherwise(
                format_message("%s-%s", "topic", "partition")
            ),
            "incarnation": f.col("znode.czxid"),
        }
    )
