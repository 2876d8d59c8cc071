"""The TOPICS table: each name with an assignment, a config or a deletion marker."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f

from kafka_audit_spark.contract.snapshot import Outcome, Role
from kafka_audit_spark.decode.zookeeper.nodes import collect_nodes, is_outcome, is_role
from kafka_audit_spark.decode.zookeeper.payloads import REPLICAS, get_variant_string
from kafka_audit_spark.expressions.columns import (
    build_empty_broker_array,
    coalesce_false,
    is_non_empty,
    parse_integer,
)
from kafka_audit_spark.expressions.plans import TOPIC_KEYS, hint_hash_join

ASSIGNMENT = ("written", "layout", "moves")


def get_role_value(role: Role, value: Column | str) -> Column:
    """Return an aggregate for `value` in the group's one znode of `role`."""
    return f.first(f.when(is_role(role), f.col(value) if isinstance(value, str) else value), ignorenulls=True)


def get_config_values() -> Column:
    return f.map_from_entries(
        f.transform(
            f.map_entries("config.config"), lambda e: f.struct(e["key"], get_variant_string(e["value"]))
        )
    )


def get_config_min_isr(config: Column) -> Column:
    return parse_integer(f.trim(config["min.insync.replicas"]))


def is_same_setting(old: Column, new: Column) -> Column:
    """Return whether the value `new` from a broker is equivalent to `old`.

    A broker returns a value as it parsed it, and redacts that of a setting that it does not know.
    """
    plain_old, plain_new = (f.lower(f.regexp_replace(value, r"\s", "")) for value in (old, new))
    is_fraction = plain_new.contains(".") & (plain_old.try_cast("double") == plain_new.try_cast("double"))
    is_hidden = old.isNotNull() & (new == "[redacted]")
    is_number = plain_old.try_cast("bigint") == plain_new.try_cast("bigint")
    return coalesce_false((plain_old == plain_new) | is_number | is_fraction | is_hidden)


def add_layout_columns(nodes: DataFrame) -> DataFrame:
    """Replace `assignment` by `topic_id`, `moves` and `layout`, which maps each partition to its replicas."""
    assignment = f.col("assignment")
    listed = f.coalesce(assignment["partitions"], f.create_map().cast(REPLICAS))
    # With the session's LAST_WIN policy, a repeated key resolves as it does in Kafka.
    layout = f.map_from_arrays(f.map_keys(listed).cast("array<int>"), f.map_values(listed))
    laid_out = nodes.withColumn("layout", f.when(assignment.isNotNull(), layout))
    described = {
        "written": f.struct("znode.mzxid", "znode.mtime"),
        "moves": f.when(assignment.isNotNull(), _build_moves()),
        "topic_id": get_variant_string(assignment["topic_id"]),
    }
    return laid_out.withColumns(described).drop("assignment")


def _build_moves() -> Column:
    """Return each partition's replicas, adding, removing and observers, or an empty map if none moves."""

    def parse_partition_keys(entries: Column) -> Column:
        known = f.coalesce(entries, f.create_map().cast(REPLICAS))
        return f.transform_keys(known, lambda key, _: f.coalesce(key.try_cast("int"), f.lit(-1)))

    def coalesce_empty(brokers: Column) -> Column:
        return f.coalesce(brokers, build_empty_broker_array())

    adding, removing = f.col("assignment.adding_replicas"), f.col("assignment.removing_replicas")
    observers = f.col("assignment.observers").try_cast(REPLICAS)
    moving = f.map_zip_with(
        parse_partition_keys(adding),
        parse_partition_keys(removing),
        lambda _, a, r: f.struct(a.alias("adding"), r.alias("removing")),
    )
    entries = f.map_zip_with(
        "layout",
        moving,
        lambda _, replicas, move: f.struct(
            replicas.alias("replicas"),
            coalesce_empty(move["adding"]).alias("adding"),
            coalesce_empty(move["removing"]).alias("removing"),
        ),
    )
    observed = f.map_zip_with(
        entries,
        parse_partition_keys(observers),
        lambda _, entry, partition_brokers: entry.withField("observers", coalesce_empty(partition_brokers)),
    )
    return f.when(
        is_non_empty(adding) | is_non_empty(removing) | is_non_empty(observers), observed
    ).otherwise(f.create_map())


def decode_topics(heads: DataFrame, requests: DataFrame) -> DataFrame:
    """Return one row for each topic name, with its NODES rows in `nodes`.

    The NODES rows of the parent znodes are in a row without a topic.
    """
    earlier = f.when(is_role(Role.EARLIER_TOPIC), f.struct(*ASSIGNMENT))
    aggregated = heads.groupBy(*TOPIC_KEYS).agg(
        collect_nodes().alias("nodes"),
        f.collect_list(earlier).alias("earlier"),
        f.max("round").alias("round"),
        *(get_role_value(Role.TOPIC, name).alias(name) for name in (*ASSIGNMENT, "znode", "topic_id")),
        get_role_value(Role.TOPIC_CONFIG, get_config_values()).alias("config"),
        get_role_value(Role.TOPIC_CONFIG, "znode").alias("config_znode"),
        coalesce_false(get_role_value(Role.TOPIC_CONFIG, is_outcome(Outcome.DENIED))).alias("config_denied"),
        coalesce_false(get_role_value(Role.TOPIC, ~is_outcome(Outcome.READ))).alias("unread"),
        get_role_value(Role.DELETION, "znode").alias("marker"),
    )
    requested = requests.where("is_reassignment").select(*TOPIC_KEYS).distinct()
    joined = aggregated.join(
        hint_hash_join(requested.withColumn("requested", f.lit(True))), list(TOPIC_KEYS), "left"
    )
    with_counts = joined.select(
        "*",
        f.map_keys("layout").alias("partition_ids"),
        f.array_distinct(
            f.transform(f.map_values("layout"), lambda partition_brokers: f.size(partition_brokers))
        ).alias("factors"),
    )
    is_moving = f.exists(
        f.map_values("moves"), lambda e: is_non_empty(e["adding"]) | is_non_empty(e["removing"])
    )
    return with_counts.select(
        *(*TOPIC_KEYS, *ASSIGNMENT, "round", "znode", "topic_id", "partition_ids", "factors"),
        *("config", "config_znode", "config_denied", "marker", "nodes", "earlier"),
        f.col("topic").alias("subject"),
        f.concat(f.lit("/brokers/topics/"), "topic").alias("path"),
        f.col("znode.czxid").alias("incarnation"),
        f.when(~f.col("unread"), f.isnotnull("znode")).alias("exists"),
        f.isnotnull("marker").alias("deleting"),
        coalesce_false(f.col("requested") | is_moving).alias("reassigning"),
        f.size("partition_ids").alias("partitions"),
        f.array_min("factors").alias("replication_factor"),
    )


def build_topics_table(topics: DataFrame) -> DataFrame:
    """Add the first and the last name among the topics with the row's id, if there are several."""
    owners = topics.groupBy("audit", "topic_id").agg(
        f.min("topic").alias("first_with_id"), f.max("topic").alias("last_with_id")
    )
    shared = owners.where(f.isnotnull("topic_id") & (f.col("first_with_id") != f.col("last_with_id")))
    return topics.join(f.broadcast(shared), ["audit", "topic_id"], "left")
