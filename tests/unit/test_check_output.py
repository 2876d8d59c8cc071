"""A missing stored column is an error, unless a migration supplies it."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kafka_audit.storage.check_output import CheckOutputReader
from kafka_audit.storage.store import Store, StoreError
from kafka_audit_spark.contract.tables import CLUSTER, OUTPUT_FORMAT_VERSION, PARTITIONS, TABLES, TOPICS
from tests.support.paths import PROJECT_ROOT

STORES = PROJECT_ROOT / "tests" / "fixtures" / "stores"


def open_run(manifest_path):
    store, cluster, run = (manifest_path.parents[index] for index in (3, 1, 0))
    return CheckOutputReader(Store(str(store)), cluster.name, run.name)


@pytest.fixture
def manifest_path(tmp_path):
    """A copy of a format 1 run that has findings."""
    return max(shutil.copytree(STORES / "format-1", tmp_path / "store").rglob("checked.json"))


def drop_column(manifest_path, part, name):
    """Rewrite the run's first file of `part` without `name`, which is `column` or `column.field`."""
    path = manifest_path.parents[3] / json.loads(manifest_path.read_text())[part][0]
    rows, (column, _, field_name) = pq.ParquetFile(path).read(), name.partition(".")
    remaining = rows.drop_columns(column)
    if field_name:
        struct_type = pa.struct(field for field in rows[column].type if field.name != field_name)
        remaining = remaining.append_column(column, rows[column].cast(struct_type))
    pq.write_table(remaining, path)


@pytest.mark.parametrize("path", sorted(STORES.rglob("checked.json")), ids=lambda path: path.parent.name)
def test_released_run_has_every_declared_column(path):
    reader = open_run(path)
    reader.verify_files()
    stored = {table: reader.read_table(table) for table in TABLES}
    assert all(stored[table].num_rows for table in (CLUSTER, TOPICS, PARTITIONS))
    for table, rows in stored.items():
        assert not rows.num_rows or {field.name for field in table.stored_fields} <= {*rows.column_names}


def test_migration_supplies_null_or_source_column(manifest_path):
    cluster = open_run(manifest_path).read_cluster_row()
    assert (cluster["topic_removals"], cluster["kraft_holds_controller"]) == (None, False)


@pytest.mark.parametrize(
    ("part", "name"),
    [
        *(("tables", name) for name in ("partitions.leader_epoch", "partitions.marks", "topics.config")),
        *(("tables", name) for name in ("partitions", "snapshot", "unchecked")),
        ("findings", "first_seen"),
    ],
)
def test_missing_column_is_error(manifest_path, part, name):
    drop_column(manifest_path, part, name)
    with pytest.raises(StoreError, match=rf"\.parquet lacks the stored columns: {name}\.$"):
        open_run(manifest_path).verify_files()


def test_reading_table_with_missing_column_is_error(manifest_path):
    drop_column(manifest_path, "tables", "cluster.epoch")
    with pytest.raises(StoreError, match=r"cluster\.epoch"):
        open_run(manifest_path).read_cluster_row()


def test_migration_does_not_apply_to_current_format(manifest_path):
    manifest = json.loads(manifest_path.read_text()) | {"format_version": OUTPUT_FORMAT_VERSION}
    manifest_path.write_text(json.dumps(manifest))
    with pytest.raises(StoreError, match=r"partitions\.unwritable"):
        open_run(manifest_path).verify_files()
