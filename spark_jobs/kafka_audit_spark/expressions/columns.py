"""Small column expressions that decoding and checks share."""

from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.functions import Column

type ColumnOrName = Column | str


def resolve_column(name: ColumnOrName) -> Column:
    return f.col(name) if isinstance(name, str) else name


def coalesce_false(condition: Column) -> Column:
    """Return `condition` with null replaced by false.

    Use it for preconditions and exemptions. In a check's own condition, null must stay: it means not
    checked.
    """
    return f.coalesce(condition, f.lit(False))


def is_non_empty(array: ColumnOrName) -> Column:
    return f.size(array) > 0


def has_duplicates(array: ColumnOrName) -> Column:
    return f.size(f.array_distinct(array)) < f.size(array)


def build_empty_broker_array() -> Column:
    return f.array().cast("array<int>")


def format_message(template: str, *values: ColumnOrName) -> Column:
    """Return `template` with each `%s` replaced by a value. Arrays are formatted as `[1, 2]`."""
    return f.format_string(template, *(resolve_column(value).cast("string") for value in values))


def parse_integer(text: ColumnOrName, spark_type: str = "int") -> Column:
    """Parse `text` as Scala's `toInt` does. A plain cast would also accept surrounding whitespace."""
    return f.when(resolve_column(text).rlike(r"\A[+-]?\d+\z"), resolve_column(text).try_cast(spark_type))


def has_stat_regressed(now: ColumnOrName, before: ColumnOrName) -> Column:
    """Return whether the stat `now` cannot result from writes that followed the stat `before`."""
    new, old = resolve_column(now), resolve_column(before)
    same_node = new["czxid"] == old["czxid"]
    older_write = (new["mzxid"] < old["mzxid"]) | (new["version"] < old["version"])
    other_write = (new["mzxid"] == old["mzxid"]) & (new["digest"] != old["digest"])
    return coalesce_false((new["czxid"] < old["czxid"]) | (same_node & older_write) | other_write)
