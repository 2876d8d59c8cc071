"""The GROUPS and CONSUMPTION tables, for the old consumer that keeps its state in ZooKeeper."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f

from kafka_audit_spark.contract.snapshot import Outcome, Role
from kafka_audit_spark.decode.zookeeper.nodes import is_outcome, is_role
from kafka_audit_spark.decode.zookeeper.topics import get_role_value
from kafka_audit_spark.expressions.columns import coalesce_false, format_message
from kafka_audit_spark.expressions.plans import hint_hash_join

_PARTITION_KEYS = ["audit", "group", "topic", "partition"]


def _is_static() -> Column:
    """Return whether a member lists its topics. A wildcard is a regular expression, which is not run."""
    return f.isnotnull("member") & (f.coalesce("member.pattern", f.lit("static")) == "static")


def decode_groups(nodes: DataFrame) -> DataFrame:
    """Return one row for each group. `members` is null if the group could not be read consistently."""
    groups = nodes.where(is_role(Role.GROUP, Role.MEMBER)).groupBy("audit", "group")
    members = f.array_sort(f.collect_list(f.when(is_role(Role.MEMBER), f.col("name"))))
    return groups.agg(
        f.when(get_role_value(Role.GROUP, is_outcome(Outcome.READ)), members).alias("members"),
        get_role_value(Role.GROUP, "basis").alias("read_at_zxid"),
        (f.count_if(is_role(Role.MEMBER) & ~_is_static()) == 0).alias("is_static"),
    )


def _list_subscribed_partitions(nodes: DataFrame, topics: DataFrame) -> DataFrame:
    """Return each partition that a group subscribes to, with its owner under the range assignor."""
    subscriptions = nodes.where(is_role(Role.MEMBER) & _is_static()).select(
        "audit", "group", "name", f.explode("member.subscription").alias("topic", "count")
    )
    own_threads = f.transform(
        f.sequence(f.lit(0), f.col("count") - 1), lambda n: format_message("%s-%s", "name", n)
    )
    # Thread ids sort as strings, so `-10` comes before `-2`.
    threads = subscriptions.groupBy("audit", "group", "topic").agg(
        f.array_sort(f.flatten(f.collect_list(own_threads))).alias("threads")
    )
    existing = topics.where(~f.col("deleting")).select(
        "audit", "topic", "partitions", "partition_ids", f.col("znode.mzxid").alias("laid_out_at_zxid")
    )
    positioned = threads.join(existing, ["audit", "topic"], "inner").select(
        "*", f.posexplode(f.array_sort("partition_ids")).alias("position", "partition")
    )
    position = f.col("position")
    share, extra = f.floor(f.col("partitions") / f.size("threads")), f.col("partitions") % f.size("threads")
    in_larger_share = position < extra * (share + 1)
    thread = f.floor(
        f.when(in_larger_share, position / (share + 1)).otherwise(f.try_divide(position - extra, share))
    )
    return positioned.select(
        *_PARTITION_KEYS,
        "laid_out_at_zxid",
        f.get("threads", thread.cast("int")).alias("range_owner"),
        # Once for each topic is enough.
        f.when(position == 0, f.col("threads")).alias("threads"),
    )


def decode_ownership(owners: DataFrame, nodes: DataFrame, groups: DataFrame, topics: DataFrame) -> DataFrame:
    """Return each partition that a group owns or subscribes to."""
    owned = _filter_numbered_partitions(owners).select(
        *_PARTITION_KEYS, "owner", f.col("znode.czxid").alias("owned_at_zxid")
    )
    joined = owned.join(_list_subscribed_partitions(nodes, topics), _PARTITION_KEYS, "full").join(
        f.broadcast(groups.select("audit", "group", "read_at_zxid")), ["audit", "group"], "left"
    )
    # Partitions that were added after the group was read cannot have had an owner.
    is_subscribed = coalesce_false(f.col("laid_out_at_zxid") <= f.col("read_at_zxid"))
    return joined.select(
        *_PARTITION_KEYS,
        "owner",
        "owned_at_zxid",
        "range_owner",
        "threads",
        is_subscribed.alias("subscribed"),
    )


def _filter_numbered_partitions(leaves: DataFrame) -> DataFrame:
    return leaves.where(f.isnotnull("partition"))


def join_offsets(ownership: DataFrame, offsets: DataFrame, partitions: DataFrame) -> DataFrame:
    """Return each partition that a group owns, has an offset for, or subscribes to."""
    committed = _filter_numbered_partitions(offsets).select(
        *_PARTITION_KEYS,
        f.col("number").alias("offset"),
        f.col("znode.mzxid").alias("committed_at_zxid"),
        f.lit(True).alias("has_offset"),
    )
    known_partitions = partitions.select("audit", "topic", "partition", "incarnation")
    consumed_partitions = ownership.join(hint_hash_join(committed), _PARTITION_KEYS, "full")
    return consumed_partitions.join(hint_hash_join(known_partitions), ["audit", "topic", "partition"], "left")


def build_consumption_table(consumed_partitions: DataFrame, groups: DataFrame) -> DataFrame:
    partition = f.col("partition").cast("string")
    return consumed_partitions.join(f.broadcast(groups), ["audit", "group"], "left").withColumns(
        {
            "round": f.lit(0),
            # For a million rows, `format_message` would take seconds.
            "subject": f.concat(f.lit("group "), "group", f.lit(", "), "topic", f.lit("-"), partition),
            "path": f.concat_ws("/", f.lit("/consumers"), "group", f.lit("owners"), "topic", partition),
            "has_offset": coalesce_false(f.col("has_offset")),
            "subscribed": coalesce_false(f.col("subscribed")),
        }
    )


def collect_group_topics(ownership: DataFrame, offsets: DataFrame) -> DataFrame:
    owned, committed = (
        rows.select("audit", "group", "topic") for rows in (ownership, _filter_numbered_partitions(offsets))
    )
    named = owned.union(committed).distinct().groupBy("audit", "group")
    return named.agg(f.array_sort(f.collect_list("topic")).alias("topics"))


def build_groups_table(groups: DataFrame, ownership: DataFrame, topics: DataFrame) -> DataFrame:
    claim = f.struct("topic", "partition", "owner")
    claims = ownership.groupBy("audit", "group").agg(
        f.collect_list(f.when(f.col("subscribed"), claim)).alias("claims"),
        f.collect_set("threads").alias("thread_lists"),
        f.count_if(f.col("subscribed") & (f.col("owner") != f.col("range_owner"))).alias("off_range"),
        f.count_if(f.col("subscribed") & f.isnull("owner")).alias("unowned"),
    )
    joined = groups.join(claims, ["audit", "group"], "left").join(topics, ["audit", "group"], "left")
    return joined.withColumns(
        {
            "round": f.lit(0),
            "subject": format_message("group %s", "group"),
            "path": format_message("/consumers/%s", "group"),
        }
    )
