"""The schemas in `contract/tables.py` match the decoders, and are all that the checks read."""

import pytest
from pyspark.sql.types import DataType

from kafka_audit_spark.contract.tables import (
    CONSUMPTION,
    GROUPS,
    NODES,
    PARTITIONS,
    QUORUM,
    REQUESTS,
    TABLES,
    VIEWS,
    format_schema,
)
from kafka_audit_spark.engine.collected_tables import TABLE_DECODERS
from kafka_audit_spark.engine.context import build_context
from kafka_audit_spark.engine.decoded import decode_snapshots
from kafka_audit_spark.engine.evaluation import run_checks
from kafka_audit_spark.engine.session import open_connect_session
from tests.support.builder import Cluster
from tests.support.builder.batch import Batch
from tests.support.builder.brokers import Brokers

SOURCE_TABLES = {
    "zookeeper": [table for table in TABLES if table is not QUORUM],
    "kraft": [table for table in TABLES if table not in (CONSUMPTION, GROUPS, NODES, REQUESTS, VIEWS)],
}


@pytest.fixture(scope="module")
def decoded_tables(sessions, spark_url, tmp_path_factory):
    """For each source, its audits and its tables."""
    batch, kafka, tables = Batch(tmp_path_factory.mktemp("schemas")), Cluster(sessions), {}
    kafka.commit(7)
    with open_connect_session(spark_url) as spark:
        for source in SOURCE_TABLES:
            brokers = Brokers(kafka, kraft=source == "kraft")
            brokers.collected = {decoder.capability: {} for decoder in TABLE_DECODERS}
            audits = [batch.capture(brokers).audit]
            context = build_context(decode_snapshots(spark, audits))
            other_tables = context.build_other_tables(context.decoded.partitions, invalid_states_in=())
            tables[source] = audits, {PARTITIONS: context.build_partitions_table()} | other_tables
        yield tables


for_each_table = pytest.mark.parametrize(
    ("source", "table"),
    [(source, table) for source, tables in SOURCE_TABLES.items() for table in tables],
    ids=lambda value: getattr(value, "name", value),
)


def get_column_types(schema):
    return {field.name: field.dataType.simpleString() for field in schema}


@for_each_table
def test_decoder_produces_declared_columns(decoded_tables, source, table):
    actual = get_column_types(decoded_tables[source][1][table].schema)
    declared = get_column_types(DataType.fromDDL(f"struct<{format_schema(table.fields)}>"))
    assert {name: actual.get(name) for name in declared} == declared


@for_each_table
def test_checks_read_only_declared_columns(decoded_tables, source, table):
    audits, tables = decoded_tables[source]
    history_columns = {"before", "predecessor_marks"} & {*tables[table].columns}
    rows = tables[table].select(*(field.name for field in table.fields), *history_columns)
    # Spark resolves every column reference to return the names.
    assert "violations" in run_checks(table, rows, audits).columns
