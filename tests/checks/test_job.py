"""Jobs that cannot share the cases' batch: they test the repeated pass, or the files that are written."""

from dataclasses import replace

import pytest

from kafka_audit_spark.contract.tables import BROKERS, CONSUMPTION, GROUPS, PARTITIONS, TOPICS
from kafka_audit_spark.engine import executor
from kafka_audit_spark.engine.session import open_connect_session
from tests.checks.harness import AuditedCluster
from tests.support.builder.batch import Batch
from tests.support.builder.cluster import get_state_path


@pytest.fixture
def batch(tmp_path):
    return Batch(tmp_path)


@pytest.fixture
def spark(spark_url):
    with open_connect_session(spark_url) as session:
        yield session


def test_large_tables_are_complete_in_their_own_files(sessions, batch, spark, monkeypatch):
    monkeypatch.setattr(executor, "CODEGEN_MIN_ROWS", 1)
    kafka = AuditedCluster(sessions, batch, topics={"orders": [[1, 2]] * 3, "tmp": [[3]]})
    kafka.set_leader(1, [1, 2], times=2)
    kafka.commit(7)
    kafka.expect()
    kafka.state(leader_epoch=1)
    kafka.state(partition=1, isr=[2])
    kafka.write(get_state_path(partition=2), "?")
    kafka.state("tmp", isr=[])
    kafka.commit(3)
    step = kafka.expect(
        *("leader-epoch-regressed orders-0", "leader-not-in-isr orders-1"),
        *(f"payload-invalid {get_state_path(partition=2)}", "offset-regressed group billing, orders-0"),
        exclude_topics=["tmp"],
    )
    batch.run(spark)
    kafka.verify()
    tables = (PARTITIONS, TOPICS, CONSUMPTION, GROUPS)
    assert [step.checked.read_table(table).num_rows for table in tables] == [4, 2, 1, 1]
    loads = {
        row["broker"]: (row["replicas"], row["leaders"])
        for row in step.checked.read_table(BROKERS).to_pylist()
    }
    assert loads == {1: (3, 2), 2: (3, 0), 3: (1, 1)}


def test_job_without_partitions_writes_other_tables(sessions, batch, spark):
    kafka = AuditedCluster(sessions, batch, topics={})
    step = kafka.expect()
    batch.run(spark)
    kafka.verify()
    assert [step.checked.read_table(table).num_rows for table in (PARTITIONS, BROKERS)] == [0, 3]


def test_state_zxid_alone_detects_zookeeper_rewind(sessions, batch, spark):
    kafka = AuditedCluster(sessions, batch)
    older = batch.capture(kafka)
    kafka.set_leader(2, [1, 2, 3])
    older.previous = newer = batch.capture(kafka)
    older.audit = replace(older.audit, zxid=newer.audit.zxid + 1, leader_imbalance_percentage=100)
    batch.run(spark)
    assert older.labels == ["zookeeper-rewound cluster"]
    assert older.findings[0].message.startswith(f"{get_state_path()} is older")
    assert older.checked.read_table(PARTITIONS).num_rows == 1


def test_states_reveal_deleted_controller_epoch(sessions, batch, spark):
    kafka = AuditedCluster(sessions, batch)
    kafka.delete("/controller_epoch")
    kafka.expect("controller-epoch-missing cluster", says="states go up to 1")
    batch.run(spark)
    kafka.verify()


def test_fleet_cluster_is_written_by_bounded_task_count(sessions, batch, spark, monkeypatch):
    kafka = AuditedCluster(sessions, batch, topics={f"topic-{n}": [[1, 2, 3]] for n in range(20)})
    steps = [batch.capture(kafka) for _ in range(6)]
    monkeypatch.setattr(executor, "ROWS_PER_TASK", steps[0].audit.nodes)
    batch.run(spark)
    assert [step.checked.read_table(PARTITIONS).num_rows for step in steps] == [20] * 6
    assert max(len(step.checked.receipt.tables) for step in steps) == 3
