"""Formats sizes and durations for the messages of findings."""

from collections.abc import Sequence

from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.functions import Column


def format_bytes(size: Column) -> Column:
    return _format_in_largest_unit(size, [("kB", 10**3), ("MB", 10**6), ("GB", 10**9), ("TB", 10**12)])


def format_milliseconds(duration: Column) -> Column:
    return _format_in_largest_unit(
        duration, [("minutes", 60_000), ("hours", 3_600_000), ("days", 86_400_000)]
    )


def _format_in_largest_unit(value: Column, ascending_units: Sequence[tuple[str, int]]) -> Column:
    def format_in_unit(name: str, size: int) -> Column:
        return f.format_string(f"%.1f {name}", value.cast("double") / size)

    text = format_in_unit(*ascending_units[0])
    for name, size in ascending_units[1:]:
        text = f.when(value >= size, format_in_unit(name, size)).otherwise(text)
    return text
