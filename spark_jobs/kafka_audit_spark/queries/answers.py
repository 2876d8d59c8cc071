"""The shape of every query result: facts about a cluster, and groups of rows with examples."""

from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f

Answer = dict[str, Any]


def collect_lowest(example: Column, limit: int | None) -> Column:
    """Aggregate the lowest non-null values: at most `limit`, or all if it is None."""
    ordered = f.sort_array(f.collect_list(example))
    return ordered if limit is None else f.slice(ordered, 1, limit)


def collect_distinct_brokers(brokers: Column | str) -> Column:
    """Aggregate the sorted union of the broker arrays."""
    return f.sort_array(f.array_distinct(f.flatten(f.collect_set(brokers))))


def collect_answers(facts: DataFrame, groups: DataFrame) -> dict[str, Answer]:
    """Return each audit's row of `facts`, with its rows of `groups` under the key `groups`."""
    groups_by_audit = groups.groupBy("audit").agg(f.collect_list(f.struct("*")).alias("groups"))
    rows = (row.asDict(recursive=True) for row in facts.join(groups_by_audit, "audit", "left").collect())
    return {row["audit"]: row | {"groups": row["groups"] or []} for row in rows}
