"""Pairs each broker, topic and partition with its state in the previous audit, where the two differ."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as f

from kafka_audit_spark.checks.catalogue import CHECKS
from kafka_audit_spark.contract.enums import Tag
from kafka_audit_spark.contract.tables import PARTITIONS
from kafka_audit_spark.expressions.columns import coalesce_false, is_non_empty
from kafka_audit_spark.expressions.site_settings import lookup_by_key

_ZNODE = "struct<czxid:bigint,mzxid:bigint,version:int,ctime:bigint,mtime:bigint>"
_BROKERS = "array<int>"
_STORED_SCHEMA = f"""
    snapshot string, `table` string, violations array<struct<`check`:string,message:string>>,
    cluster struct<zxid:bigint,cluster_id:string,controller:int,epoch:int,epoch_znode:{_ZNODE}>,
    brokers struct<broker:int,registered:boolean,rack:string,endpoints:array<string>,znode:{_ZNODE}>,
    topics struct<
        topic:string,partitions:int,replication_factor:int,deleting:boolean,config:map<string,string>,
        exists:boolean,incarnation:bigint,znode:{_ZNODE},config_znode:{_ZNODE}
    >,
    absent_topics struct<topic:string,is_vanished:boolean>,
    partitions struct<
        topic:string,partition:int,incarnation:bigint,leader:int,leader_epoch:int,isr:{_BROKERS},
        replicas:{_BROKERS},adding:{_BROKERS},removing:{_BROKERS},reassigning:boolean,znode:{_ZNODE},
        eligible:{_BROKERS}
    >
"""
# A bigint holds a bit for each of this many audits, and one more for the audit after them.
_AUDITS_PER_MASK = 62


@dataclass(frozen=True)
class StoredAudit:
    """The tables that one audit wrote."""

    snapshot_id: str
    tables: list[str]
    # Topics that are absent from the tables only because the brokers refused to describe them.
    hidden_topics: list[str] = field(default_factory=list)


def find_differences(spark: SparkSession, audits: Sequence[StoredAudit]) -> DataFrame:
    """`step` n leads from audit n - 1 to audit n. `old` or `new` is null if the thing did not exist.

    It is also null if its topic `was_hidden` or `is_hidden`.
    """
    edges = _find_state_edges(_read_states(spark, audits), len(audits))
    pairs = edges.groupBy("step", "table", "broker", "topic", "partition").agg(
        f.first(f.when(~f.col("begins"), f.col("state")), ignorenulls=True).alias("old"),
        f.first(f.when(f.col("begins"), f.col("state")), ignorenulls=True).alias("new"),
    )
    return pairs.where(~f.col("old").eqNullSafe(f.col("new"))).withColumns(_build_hidden_columns(audits))


def _build_hidden_columns(audits: Sequence[StoredAudit]) -> dict[str, Column]:
    """A topic can be hidden in thousands of audits, so Spark gets ranges of audit numbers."""
    ranges: dict[str, list[list[int]]] = {}
    for number, audit in enumerate(audits):
        for topic in audit.hidden_topics:
            if (topic_ranges := ranges.setdefault(topic, [])) and topic_ranges[-1][1] == number - 1:
                topic_ranges[-1][1] = number
            else:
                topic_ranges.append([number, number])

    def is_hidden_in(number: Column) -> Column:
        topic_ranges = lookup_by_key(ranges, "array<array<int>>", f.col("topic"))
        return coalesce_false(f.exists(topic_ranges, lambda bounds: number.between(bounds[0], bounds[1])))

    return {"was_hidden": is_hidden_in(f.col("step") - 1), "is_hidden": is_hidden_in(f.col("step"))}


def _read_states(spark: SparkSession, audits: Sequence[StoredAudit]) -> DataFrame:
    reader = spark.read.schema(_STORED_SCHEMA).option("recursiveFileLookup", True)
    rows = reader.parquet(*(path for audit in audits for path in audit.tables))
    exists = f.coalesce("brokers.registered", "topics.exists", f.col("table").isin("cluster", "partitions"))
    # Spark cannot compare maps.
    topics = f.col("topics").withField("config", f.sort_array(f.map_entries("topics.config")))
    # On KRaft an endpoint has no listener name, for which format 1 stored a placeholder.
    addresses = f.transform("brokers.endpoints", lambda endpoint: f.substring_index(endpoint, "://", -1))
    endpoints = f.when(f.isnull("brokers.znode.mzxid"), addresses).otherwise(f.col("brokers.endpoints"))
    # The name of a topic whose znodes were removed without a deletion through Kafka.
    vanished = f.when(f.col("absent_topics.is_vanished"), f.col("absent_topics.topic"))
    event_ids = [each.id for each in CHECKS.values() if each.table is PARTITIONS and Tag.EVENT in each.tags]
    events = f.filter("violations", lambda violation: violation["check"].isin(event_ids))
    numbers = {audit.snapshot_id: number for number, audit in enumerate(audits)}
    return rows.where(exists | vanished.isNotNull()).select(
        lookup_by_key(numbers, "int", f.col("snapshot")).alias("number"),
        f.col("table"),
        f.struct(
            "cluster",
            f.col("brokers").withField("endpoints", endpoints).alias("brokers"),
            f.when(exists, topics).alias("topics"),
            "partitions",
            vanished.alias("vanished"),
            f.when(is_non_empty(events), events).alias("events"),
        ).alias("state"),
    )


def _find_state_edges(states: DataFrame, audits: int) -> DataFrame:
    """Return the steps at which each state begins or ends.

    Nearly every row is the same in every audit. Folding the audits that hold a state into a bit mask
    leaves few rows to shuffle. Where a state runs on into the next mask, it ends and begins in one step.
    """
    masks = states.groupBy(
        "table", "state", f.expr(f"number - number % {_AUDITS_PER_MASK}").alias("first")
    ).agg(f.bit_or(f.expr(f"shiftleft(1L, number % {_AUDITS_PER_MASK})")).alias("mask"))
    flips = f.col("mask").bitwiseXOR(f.shiftleft("mask", 1))
    bits = f.filter(
        f.sequence(f.lit(0), f.lit(min(audits, _AUDITS_PER_MASK))), lambda n: f.getbit(flips, n) == 1
    )
    edges = masks.select("*", f.explode(bits).alias("bit")).select(
        *("table", "state", "state.brokers.broker", "state.partitions.partition"),
        f.coalesce("state.topics.topic", "state.partitions.topic", "state.vanished").alias("topic"),
        (f.col("first") + f.col("bit")).cast("int").alias("step"),
        (f.getbit("mask", "bit") == 1).alias("begins"),
    )
    return edges.where(f.col("step").between(1, audits - 1))
