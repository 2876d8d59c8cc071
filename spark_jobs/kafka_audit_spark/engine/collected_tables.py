"""Builds the tables of the optional requests, each only if a snapshot has its capability."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.contract.tables import COMMITS, LOG_DIRS, TRANSACTIONS, Table
from kafka_audit_spark.decode.kafka.consumers import build_commits_table, build_transactions_table
from kafka_audit_spark.decode.kafka.log_dirs import add_usage_samples, build_log_dirs_table
from kafka_audit_spark.decode.kafka.responses import DecoderInput
from kafka_audit_spark.engine.history import History


class TableDecoder(NamedTuple):
    table: Table
    capability: Capability
    # Returns `audit`, `subject` and the table's own fields, without running a Spark action.
    decode: Callable[[DecoderInput], DataFrame]
    # The `history_fields` that identify a row in the previous audit.
    keys: Sequence[str] = ()
    # Adds the fields that depend on `before`.
    derive: Callable[[DataFrame], DataFrame] = lambda rows: rows


TABLE_DECODERS: list[TableDecoder] = [
    TableDecoder(COMMITS, Capability.CONSUMER_GROUPS, build_commits_table, ["group", "topic", "partition"]),
    TableDecoder(TRANSACTIONS, Capability.STABLE_OFFSETS, build_transactions_table, ["topic", "partition"]),
    TableDecoder(
        LOG_DIRS, Capability.LOG_DIRS, build_log_dirs_table, ("broker", "directory"), add_usage_samples
    ),
]


def build_collected_tables(
    source: DecoderInput, audits: Sequence[Audit], history: History
) -> dict[Table, DataFrame]:
    tables = {}
    for table, capability, decode, keys, derive in TABLE_DECODERS:
        if audit_ids := [audit.id for audit in audits if capability in audit.capabilities]:
            rows = decode(source).where(f.col("audit").isin(audit_ids)).withColumn("round", f.lit(0))
            tables[table] = derive(
                history.join_previous_rows(table, rows, (), keys) if table.history_fields else rows
            )
    return tables
