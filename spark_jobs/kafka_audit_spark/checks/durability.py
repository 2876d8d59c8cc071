"""Topics that are configured to tolerate too few failures."""

from kafka_audit_spark.checks.assignment import build_topic_path, is_in_use
from kafka_audit_spark.checks.declaration import Variant, Violation, check
from kafka_audit_spark.checks.remedy_steps import MOVE_COST, NEEDS_LEADER
from kafka_audit_spark.checks.replication import CONFIG_ACCESS, MIN_ISR
from kafka_audit_spark.checks.topic_config import has_delete_policy, is_internal_topic
from kafka_audit_spark.contract.enums import Action, Kind
from kafka_audit_spark.contract.tables import TOPICS
from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import coalesce_false, format_message
from kafka_audit_spark.expressions.functions import Column, col, when

# The default replication factor of the internal topics. A smaller cluster is taken for a development one.
_SAFE_REPLICA_COUNT = 3
_ADD_REPLICAS = f"reassign the topic's partitions to three brokers each. {NEEDS_LEADER} {MOVE_COST}"


def _is_judged() -> Column:
    """Return whether the topic is settled, in a cluster that is large enough to hold more replicas."""
    return is_in_use() & ~col("reassigning") & (col("broker_count") >= _SAFE_REPLICA_COUNT)


@check(
    "internal-topic-fragile",
    TOPICS,
    Kind.HEALTH,
    harm="One failure, or retention, can stop commits or lose the offsets and transactions of every client.",
    remedy=f"Set cleanup.policy to compact if it is not. If replicas are missing, {_ADD_REPLICAS} The "
    "brokers' replication factor settings apply only when the topic is created.",
    actions=(Action.DESCRIBE_TOPIC, Action.DESCRIBE_TOPIC_CONFIG),
    needs="permission to read the topic's config, and the cleanup.policy override that Kafka creates it with",
)
def internal_topic_fragile() -> Violation:
    """The topic of committed offsets or of transaction states has under three replicas, or is not compacted.

    A cluster of one or two brokers is left alone, and so is a topic that is being reassigned.
    """
    has_few_replicas = col("replication_factor") < _SAFE_REPLICA_COUNT
    return Violation(
        when=is_internal_topic() & _is_judged() & (has_few_replicas | has_delete_policy()),
        message=f.concat_ws(
            ", and ",
            when(has_few_replicas, format_message("the replication factor is %s", "replication_factor")),
            when(
                has_delete_policy(), format_message("cleanup.policy is '%s'", col("config")["cleanup.policy"])
            ),
        ),
        path=build_topic_path(),
    )


@check(
    "single-replica",
    TOPICS,
    Kind.HYGIENE,
    harm="The partition is offline whenever its broker restarts, and is lost with that broker's disk.",
    remedy=f"Unless its records can be lost, {_ADD_REPLICAS}",
    actions=(Action.DESCRIBE_TOPIC,),
    yields_to=("internal-topic-fragile", "replication-factor-uneven"),
)
def single_replica() -> Violation:
    """A topic has a partition with only one replica.

    Scratch topics have one on purpose. A cluster of one or two brokers is left alone.
    """
    return Violation(
        when=_is_judged() & (col("replication_factor") == 1),
        message=f.lit("the replication factor is 1"),
    )


@check(
    "min-isr-equals-replicas",
    TOPICS,
    Kind.HYGIENE,
    harm="Writes with acks=all fail whenever one broker restarts.",
    remedy="Add a replica to each partition, which copies it. Lowering min.insync.replicas instead "
    "acknowledges writes with fewer copies; do that only while every partition has a leader.",
    actions=(Action.DESCRIBE_TOPIC, Action.DESCRIBE_TOPIC_CONFIG),
    kraft=Variant(needs=CONFIG_ACCESS),
    needs=MIN_ISR,
    yields_to=("internal-topic-fragile",),
)
def min_isr_equals_replicas() -> Violation:
    """A topic's min.insync.replicas equals its replication factor.

    Some sites prefer refused writes to fewer copies. A topic with one replica is `single-replica` instead.
    """
    is_replicated = is_in_use() & ~col("reassigning") & coalesce_false(col("replication_factor") > 1)
    return Violation(
        when=is_replicated & (col("min_insync_replicas") == col("replication_factor")),
        message=format_message(
            "min.insync.replicas and the replication factor are both %s", "replication_factor"
        ),
    )
