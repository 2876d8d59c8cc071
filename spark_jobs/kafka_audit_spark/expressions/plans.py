"""The join keys and the join hint that match the executor's partitioning. Neither changes a result."""

from pyspark.sql import DataFrame

# After `Executor.repartition_by_shard`, an aggregation or a left join on these keys needs no shuffle.
TOPIC_KEYS = ("shard", "audit", "topic")


def hint_hash_join(rows: DataFrame) -> DataFrame:
    """Mark `rows` as the build side of a hash join, which avoids sorting both sides."""
    return rows.hint("shuffle_hash")
