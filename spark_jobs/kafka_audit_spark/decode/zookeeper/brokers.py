"""The BROKERS table: each broker that is registered or that an assignment names."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as f

from kafka_audit_spark.expressions.columns import coalesce_false, format_message


def count_placements(partitions: DataFrame) -> DataFrame:
    """Count the partitions with each distinct placement, which leaves few rows to explode."""
    counted = (~f.col("deleting") & ~f.col("excluded")).alias("counted")
    preferred = f.get("replicas", 0)
    could_lead = ((f.col("leader") >= 0) & f.array_contains("isr", preferred)).alias("could_lead")
    return partitions.groupBy("audit", "leader", "replicas", "reassigning", counted, could_lead).count()


def build_brokers_table(cluster: DataFrame, placement_counts: DataFrame) -> DataFrame:
    placements = placement_counts.select("*", f.posexplode("replicas").alias("position", "broker"))
    leads = coalesce_false(f.col("leader") == f.col("broker"))
    is_preferred = f.col("counted") & (f.col("position") == 0) & ~f.col("reassigning")
    conditions = {
        "replicas": f.lit(True),
        "leaders": leads,
        "counted_replicas": f.col("counted"),
        "counted_leaders": f.col("counted") & leads,
        "preferred": is_preferred,
        "displaced": is_preferred & ~leads & f.col("could_lead"),
    }
    loads = placements.groupBy("audit", "broker").agg(
        *(f.sum(f.when(condition, f.col("count"))).alias(name) for name, condition in conditions.items())
    )
    registrations = cluster.select("audit", f.inline("registrations"))
    brokers = registrations.join(loads, ["audit", "broker"], "full").fillna(0, list(conditions))
    is_registered = f.isnotnull("znode") | f.isnotnull("endpoints")
    peers = Window.partitionBy("audit")
    return brokers.withColumns(
        {
            "round": f.lit(0),
            "peers": f.collect_list(f.struct("broker", "endpoints")).over(peers),
            **{
                f"mean_{load}": f.avg(f.when(is_registered, f.col(f"counted_{load}"))).over(peers)
                for load in ("replicas", "leaders")
            },
            "registered": is_registered,
            "subject": format_message("broker %s", "broker"),
            "path": format_message("/brokers/ids/%s", "broker"),
            "incarnation": f.col("znode.czxid"),
        }
    )
