"""Trees that the chaos runs recorded, audited without Kafka. With no grace, passing states show too."""

from collections import Counter
from types import SimpleNamespace
from uuid import uuid4

import pytest

from kafka_audit.demo.cluster import RECORDING_PATH
from kafka_audit.demo.replay import replay_recording
from kafka_audit_spark.contract.tables import CONSUMPTION, GROUPS
from kafka_audit_spark.engine.session import open_connect_session
from tests.support.builder.batch import Batch
from tests.support.paths import PROJECT_ROOT

RECORDINGS = {
    file.stem: file for file in [RECORDING_PATH, *(PROJECT_ROOT / "tests").glob("fixtures/trees/*.jsonl")]
}
EXPECTED = {
    "kafka-3.9": {},
    "kafka-3.9-dual-write": {},
    "kafka-3.9-rolled-back": {"preferred-leader-imbalance": 1},
    # The broker that is down holds 11 replicas of other topics.
    "kafka-3.9-stuck-deletion": {"deletion-stuck": 1, "replica-broker-absent": 11, "under-replicated": 11},
    "kafka-2.8": {},
    "kafka-1.1-moving": {},
    "kafka-1.1-range-consumers": {},
}


@pytest.fixture(scope="module")
def audited(shared_zookeeper, spark_url, tmp_path_factory):
    batch, steps = Batch(tmp_path_factory.mktemp("trees")), {}
    for name, file in RECORDINGS.items():
        tree = SimpleNamespace(address=f"{shared_zookeeper}/{uuid4().hex}")
        with replay_recording(file, tree.address):
            steps[name] = batch.capture(tree, grace_seconds=0, min_insync_replicas=1)
    with open_connect_session(spark_url) as spark:
        batch.run(spark)
    return steps


@pytest.mark.parametrize("name", sorted(RECORDINGS))
def test_recorded_tree_has_expected_findings(audited, name):
    assert Counter(finding.check for finding in audited[name].findings) == EXPECTED[name]
    assert audited[name].checked.read_cluster_row()["partition_count"] >= 12


def test_real_old_consumer_group_is_decoded(audited):
    checked = audited["kafka-1.1-range-consumers"].checked
    assert checked.read_table(GROUPS).num_rows == 1
    assert checked.read_table(CONSUMPTION).num_rows == 7


def test_dual_write_is_recognised_and_liveness_is_left_unchecked(audited):
    step = audited["kafka-3.9-dual-write"]
    assert step.checked.read_cluster_row()["migrating"]
    assert {"cluster-down", "controller-not-live", "leader-not-live"} <= step.unchecked
