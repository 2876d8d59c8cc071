"""The LOG_DIRS table, and the columns of PARTITIONS that come from the brokers' log directories."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.contract.snapshot import Capability, Response
from kafka_audit_spark.decode.kafka.responses import DecoderInput, select_responses
from kafka_audit_spark.expressions.columns import coalesce_false, format_message, is_non_empty

# Retention frees whole segments at once, so a shorter period shows only the growth between deletions.
_RATE_WINDOW_MS = 3_600_000
_SAMPLE_INTERVAL_MS = 300_000


def build_log_dirs_table(source: DecoderInput) -> DataFrame:
    subject = f.concat_ws(" ", format_message("broker %s", "broker"), "directory")
    return select_responses(source.responses, Response.LOG_DIR).withColumn("subject", subject)


def add_usage_samples(rows: DataFrame) -> DataFrame:
    """Add `samples`: the previous audit's, with its own free space added and the expired ones removed."""
    before = f.col("before")
    recent = f.filter(before["samples"], lambda sample: sample["at"] > before["now"] - _RATE_WINDOW_MS)
    has_new_sample = f.exists(recent, lambda sample: sample["at"] > before["now"] - _SAMPLE_INTERVAL_MS)
    latest = f.struct(before["now"].alias("at"), before["usable_bytes"].alias("usable_bytes"))
    samples = f.when(coalesce_false(has_new_sample), recent).otherwise(
        f.coalesce(f.array_append(recent, latest), f.array(latest))
    )
    # A resized volume starts a new series.
    return rows.withColumn("samples", f.when(before["total_bytes"] == f.col("total_bytes"), samples))


def select_replica_sizes(responses: DataFrame) -> DataFrame:
    topics = select_responses(responses, Response.REPLICA_SIZES)
    return topics.select("audit", "topic", f.inline("partitions")).select(
        *("audit", "topic", "partition", "failed_replicas"),
        f.map_from_arrays("brokers", "sizes").alias("replica_sizes"),
    )


def has_log_dirs(audits: Sequence[Audit]) -> bool:
    return any(Capability.LOG_DIRS in audit.capabilities for audit in audits)


def add_copy_progress(partitions: DataFrame, audits: Sequence[Audit]) -> DataFrame:
    """Add `copy_progress`, which is null unless the leader and every lagging target reported a size."""
    sizes = f.col("replica_sizes")
    copies = f.transform(f.array_except("target", f.concat("isr", "observers")), lambda broker: sizes[broker])
    copied = f.aggregate(copies, f.lit(0).cast("bigint"), lambda total, size: total + size)
    expected = sizes[f.col("leader")] * f.size(copies)
    progress = f.struct(f.col("now").alias("at"), copied.alias("copied"), expected.alias("expected"))
    # The optimiser removes the whole expression if no snapshot has sizes.
    is_moving = f.lit(has_log_dirs(audits)) & f.col("reassigning")
    is_measured = is_moving & is_non_empty(copies) & f.isnotnull(copied + expected)
    return partitions.withColumn("copy_progress", f.when(is_measured, progress))
