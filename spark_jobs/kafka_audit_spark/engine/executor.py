"""Decides how Spark runs a plan: settings, checkpoints, partitioning and code generation.

Only this module checkpoints, repartitions or changes a setting.
"""

from collections.abc import Sequence
from itertools import accumulate

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.expressions.site_settings import lookup_by_key

# Below this many rows, compiling a step takes longer than interpreting it.
CODEGEN_MIN_ROWS = 50_000
# A task holds its joins' hash tables in memory. With default settings it has about 100 MB.
ROWS_PER_TASK = 60_000

# The job sets these itself, so that it gives the same findings and files on any server.
_REQUIRED_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.mapKeyDedupPolicy": "LAST_WIN",
    "spark.sql.variant.allowDuplicateKeys": "true",
    # Kafka's JSON reader accepts a lone surrogate.
    "spark.sql.variant.validateUnicodeInJsonParsing": "false",
    # Kafka changes case as the JVM does.
    "spark.sql.icu.caseMappings.enabled": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.compression.codec": "zstd",
    "parquet.page.verify-checksum.enabled": "true",
    # Snapshots compress so well that Spark would underestimate a large one, and collect it on the driver.
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    # The manifest marks the output as complete, so a _SUCCESS file would only be left behind.
    "mapreduce.fileoutputcommitter.marksuccessfuljobs": "false",
}
# These change no result. Each entry can be removed on its own, to measure its gain.
SPEED_SETTINGS = {
    # Spark would otherwise read a large, well compressed snapshot in a single task.
    "file splits": {"spark.sql.files.openCostInBytes": "200k"},
    "plan validation": {"spark.sql.lightweightPlanChangeValidation": "false"},
    "adaptive execution": {"spark.sql.adaptive.enabled": "false"},
    "constraint propagation": {"spark.sql.constraintPropagation.enabled": "false"},
    "runtime filters": {
        "spark.sql.optimizer.runtime.bloomFilter.enabled": "false",
        "spark.sql.optimizer.dynamicPartitionPruning.enabled": "false",
    },
    "file listing": {"spark.sql.sources.parallelPartitionDiscovery.threshold": "100000"},
    # Otherwise a subexpression of two checks is computed for every row, even if both short-circuit.
    "short circuits": {"spark.sql.subexpressionElimination.skipForShortcutExpr": "true"},
    # Stages are compiled whole, however wide their rows, unless the JVM would then refuse to optimise them.
    "wide stages": {"spark.sql.codegen.maxFields": "1000", "spark.sql.codegen.hugeMethodLimit": "8000"},
    # Rows partitioned by topic are not shuffled again for a join by topic and partition.
    "co-partitioning": {"spark.sql.requireAllClusterKeysForCoPartition": "false"},
    # By default a task sorts its rows once it has seen 128 groups.
    "hash aggregation": {"spark.sql.objectHashAggregate.sortBased.fallbackThreshold": str(ROWS_PER_TASK)},
    # Avoids sorting the output by audit.
    "concurrent writers": {"spark.sql.maxConcurrentOutputFileWriters": "8"},
    # Hadoop runs `chmod` for each local file. Parquet's own checksums replace its .crc files.
    "raw local files": {
        "fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
        "fs.file.impl.disable.cache": "true",
    },
    # Dictionaries let a reader skip the other tables' rows, and nothing else is searched for.
    "column statistics": {
        "parquet.column.statistics.enabled": "false",
        "parquet.size.statistics.enabled": "false",
    },
    "plan strings": {"spark.sql.ui.explainMode": "simple", "spark.sql.maxPlanStringLength": "100"},
}


def _get_task_count(row_count: int) -> int:
    return 1 + row_count // ROWS_PER_TASK


def configure_session(spark: SparkSession, row_count: int) -> None:
    """Apply the job's settings, for inputs of `row_count` rows."""
    for settings in (_REQUIRED_SETTINGS, *SPEED_SETTINGS.values()):
        for key, value in settings.items():
            spark.conf.set(key, value)
    spark.conf.set("spark.sql.shuffle.partitions", _get_task_count(row_count))
    _configure_codegen(spark, row_count >= CODEGEN_MIN_ROWS)


def _configure_codegen(spark: SparkSession, is_enabled: bool) -> None:
    """Switch code generation for the next actions.

    A server caches only 100 generated classes by default. The whole job has over twice as many, so each
    would be evicted, with its JIT-compiled code, before its next use.
    """
    spark.conf.set("spark.sql.codegen.wholeStage", is_enabled)
    spark.conf.set("spark.sql.codegen.factoryMode", "FALLBACK" if is_enabled else "NO_CODEGEN")
    # The interpreter keeps shared expressions in a cache that costs more than computing them again.
    spark.conf.set("spark.sql.subexpressionElimination.enabled", is_enabled)


class Executor:
    """Runs the actions of one job, each tuned for `row_count`, the number of rows that it reads."""

    def __init__(self, spark: SparkSession, audits: Sequence[Audit]) -> None:
        self._spark = spark
        self.partition_count = sum(audit.partitions for audit in audits)
        self.head_count = sum(audit.heads for audit in audits)
        self.leaf_count = sum(audit.leaves for audit in audits)
        self.other_node_count = (
            sum(audit.nodes for audit in audits) - self.partition_count - self.head_count - self.leaf_count
        )
        # A cluster that was emptied still has its whole baseline to join.
        sizes = [max(1, audit.nodes, audit.baseline.nodes if audit.baseline else 0) for audit in audits]
        self.row_count = sum(sizes)
        self._ranges = {
            audit.id: {"start": start, "size": size}
            for audit, start, size in zip(audits, accumulate(sizes, initial=0), sizes, strict=False)
        }

    @staticmethod
    def is_large(row_count: int) -> bool:
        return row_count >= CODEGEN_MIN_ROWS

    def tune_for(self, row_count: int) -> None:
        """Tune the next actions for `row_count` input rows."""
        _configure_codegen(self._spark, self.is_large(row_count))

    def checkpoint_table(self, rows: DataFrame, row_count: int = 0) -> DataFrame:
        """Compute `rows` now and truncate its plan, which a cache would not do.

        A lazy checkpoint would run every join and sort in one task, which then runs out of memory pages.
        """
        self.tune_for(row_count)
        return rows.localCheckpoint()

    def checkpoint_if_large(self, summary: DataFrame, row_count: int) -> DataFrame:
        """Checkpoint `summary` if it aggregates many rows, so that later steps need no code generation."""
        return self.checkpoint_table(summary, row_count) if self.is_large(row_count) else summary

    def is_empty(self, rows: DataFrame, row_count: int) -> bool:
        self.tune_for(row_count)
        return rows.count() == 0

    def write_by_audit(self, rows: DataFrame, url: str, row_count: int, *, append: bool = False) -> None:
        """Write `rows` as Parquet under `url`, in a directory `audit=<id>` for each audit."""
        self.tune_for(row_count)
        rows.write.partitionBy("audit").parquet(url, mode="append" if append else "overwrite")

    @staticmethod
    def repartition_by_audit(rows: DataFrame) -> DataFrame:
        return rows.repartition("audit")

    def repartition_by_shard(self, rows: DataFrame, by: Sequence[str] = ("topic",)) -> DataFrame:
        """Co-locate the rows that are equal in the columns `by`, and set `shard` to their task's index.

        A cluster's rows go to adjacent tasks. Otherwise every task would write a file for every cluster.
        """
        audit_range = lookup_by_key(self._ranges, "struct<start:bigint,size:bigint>", f.col("audit"))
        task_count = _get_task_count(self.row_count)
        position = audit_range["start"] + f.pmod(f.xxhash64(*by), audit_range["size"])
        shard = (position * task_count / self.row_count).cast("int")
        return rows.withColumn("shard", shard).repartitionById(task_count, "shard")
