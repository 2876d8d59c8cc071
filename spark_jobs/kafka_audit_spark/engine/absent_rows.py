"""Checks the baseline's topics that this snapshot lacks, and keeps their history if they may return."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f

from kafka_audit_spark.checks.absences import topic_removed_manually, topic_vanished
from kafka_audit_spark.contract.tables import PARTITIONS, TOPICS
from kafka_audit_spark.decode.zookeeper.absences import build_absent_topics_table
from kafka_audit_spark.engine.context import Context
from kafka_audit_spark.engine.evaluation import run_checks
from kafka_audit_spark.expressions.columns import coalesce_false
from kafka_audit_spark.expressions.plans import TOPIC_KEYS, hint_hash_join


@dataclass(frozen=True)
class AbsentRows:
    # The keys of the absent topics, whose rows in `topics` replace any in the TOPICS table.
    keys: DataFrame
    # Checked TOPICS rows. `history` is null unless the topic is vanished or hidden.
    topics: DataFrame
    # `audit` and `history` for each partition of a vanished or hidden topic.
    partitions: DataFrame


def find_absent_rows(context: Context) -> AbsentRows | None:
    """Return the rows of the absent topics, or None if there are none, which costs one small Spark job."""
    decoded = context.decoded
    executor, history = decoded.executor, decoded.history
    earlier_topics, earlier_partitions = (history.read(table, ["topic"]) for table in (TOPICS, PARTITIONS))
    if earlier_topics is None or earlier_partitions is None:
        return None
    present = decoded.topics.where("exists").select(*TOPIC_KEYS)
    missing = executor.repartition_by_shard(earlier_topics).join(
        hint_hash_join(present), list(TOPIC_KEYS), "left_anti"
    )
    if executor.is_empty(missing, executor.head_count):
        return None
    log_rewinds = decoded.brokers.find_log_rewinds(history) if decoded.brokers else None
    rows = build_absent_topics_table(missing, decoded.topics, context.cluster, log_rewinds, decoded.audits)
    checked = run_checks(TOPICS, context.add_to_topics(executor.checkpoint_table(rows)), decoded.audits)
    is_vanished = coalesce_false(f.col(topic_vanished.id) | f.col(topic_removed_manually.id))
    topic_history = _build_history(is_vanished).withField("marks", f.col("marks"))
    topics = executor.checkpoint_table(
        checked.withColumn("history", f.when(is_vanished | f.isnull("exists"), topic_history))
    )
    retained_topics = topics.where(f.isnotnull("history")).select("audit", "topic", "history.is_vanished")
    partitions = earlier_partitions.join(f.broadcast(retained_topics), ["audit", "topic"], "inner")
    return AbsentRows(
        keys=topics.select("audit", "topic"),
        topics=topics,
        partitions=partitions.select("audit", _build_history(f.col("is_vanished")).alias("history")),
    )


def _build_history(is_vanished: Column) -> Column:
    return f.col("before").withField("is_vanished", is_vanished)
