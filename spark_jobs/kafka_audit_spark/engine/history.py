"""Reads the tables and findings that the previous audit of each cluster stored."""

from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from kafka_audit_spark.checks.catalogue import get_checks_with_marks
from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.contract.tables import TOPICS, Table
from kafka_audit_spark.engine.executor import Executor
from kafka_audit_spark.expressions.plans import hint_hash_join
from kafka_audit_spark.expressions.site_settings import lookup_by_key


class History:
    """Spark reads a missing column as null, so the caller must verify each baseline's files first."""

    def __init__(self, spark: SparkSession, audits: Sequence[Audit], executor: Executor) -> None:
        self._spark, self._executor = spark, executor
        self._baselines = {audit.id: audit.baseline for audit in audits if audit.baseline}

    def join_previous_rows(
        self, table: Table, rows: DataFrame, shard_keys: Sequence[str] = (), other_keys: Sequence[str] = ()
    ) -> DataFrame:
        """Add the column `before`: the row with the same keys in the previous audit, or null."""
        keys = [*shard_keys, *other_keys]
        previous_rows = self.read(table, keys)
        if previous_rows is None:
            return rows.withColumn("before", f.lit(None).cast(self._get_row_type(table)))
        if not shard_keys:
            return rows.join(previous_rows, ["audit", *keys], "left")
        return rows.join(
            hint_hash_join(self._executor.repartition_by_shard(previous_rows, shard_keys)),
            ["shard", "audit", *keys],
            "left",
        )

    def read(self, table: Table, keys: Sequence[str]) -> DataFrame | None:
        """Return the baselines' rows as `before`, with `audit` and `keys`, or None without a baseline."""
        paths = [path for baseline in self._baselines.values() for path in baseline.tables]
        if not paths:
            return None
        names = [name for name in (table.absent_column, table.name) if name]
        schema = ", ".join(f"`{name}` {self._get_row_type(table)}" for name in names)
        stored = self._read_files(paths, f"`table` string, {schema}").where(f.col("table") == table.name)
        rows = stored.select("audit", f.coalesce(*names).alias("before"))
        if table is TOPICS:
            # A config or a deletion marker alone has a row too, but is no topic.
            rows = rows.where(f.isnotnull("before.incarnation"))
        return rows.select("audit", *(f.col("before")[key].alias(key) for key in keys), "before")

    def _get_row_type(self, table: Table) -> str:
        fields = [f"`{field.name}`:{field.history_type}" for field in table.history_fields]
        if table.absent_column:
            fields.append("is_vanished:boolean")
        marks = [
            f"{check.field}:struct<good:{check.remembers},last:{check.remembers}>"
            for check in get_checks_with_marks(table)
        ]
        if marks:
            fields.append(f"marks:struct<{','.join(marks)}>")
        return f"struct<{','.join(fields)}>"

    def join_first_seen(self, findings: DataFrame) -> DataFrame:
        """Add the column `seen_before`: the baseline's first-seen time of the finding, by blamed broker."""
        paths = [path for baseline in self._baselines.values() for path in baseline.findings]
        if not paths:
            return findings.withColumn("seen_before", f.lit(None).cast("map<int,bigint>"))
        stored = self._read_files(paths, "key bigint, first_seen map<int,bigint>")
        # Two identical entries in one admin request make two findings with one key.
        earlier = stored.groupBy("audit", "key").agg(f.first("first_seen").alias("seen_before"))
        return findings.join(earlier, ["audit", "key"], "left")

    def _read_files(self, paths: Sequence[str], schema: str) -> DataFrame:
        reader = self._spark.read.schema(f"snapshot string, {schema}").option("recursiveFileLookup", True)
        successors = {baseline.id: audit for audit, baseline in self._baselines.items()}
        return reader.parquet(*paths).withColumn(
            "audit", lookup_by_key(successors, "string", f.col("snapshot"))
        )
