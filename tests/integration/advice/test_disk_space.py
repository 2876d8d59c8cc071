"""`fixes` plans only what fits on the target brokers' disks."""

import pytest

from kafka_audit.advice.disk_space import compute_spare_bytes
from kafka_audit.advice.fixes import REPLACE_ABSENT, build_fix_plan
from kafka_audit.advice.placement import Placement
from kafka_audit.config.settings import Settings
from kafka_audit.pipeline.pipeline import Pipeline
from tests.support.builder import Cluster
from tests.support.builder.brokers import Brokers
from tests.support.builder.log_dirs import GB, report_log_dirs


def test_plan_avoids_full_and_failed_disks_and_reports_remainder(sessions, spark_url, tmp_path):
    kafka = Cluster(sessions, brokers=(1, 2, 3, 4), topics={"orders": [[1, 9]] * 3})
    for partition in range(3):
        kafka.set_leader(1, [1], partition=partition)
    brokers = report_log_dirs(Brokers(kafka, kraft=True), free_gb={2: 150, 3: 350}, failed={4: []})
    clusters = {"prod": {"bootstrap_server": "kafka-1.test"}}
    settings = Settings(store=str(tmp_path), spark_url=spark_url, clusters=clusters)

    plan = build_fix_plan(Pipeline(settings), brokers.snapshot(settings, "prod"), retired=[9])

    assert [entry["replicas"] for entry in plan.entries[REPLACE_ABSENT]] == [[1, 3], [1, 3]]
    assert plan.copy_bytes == {REPLACE_ABSENT: 200 * GB}
    assert [note.split(",")[0] for note in plan.notes] == ["Not planned: 1 partition"]


def build_directory(usable_bytes, is_cordoned=False):
    space = {"total_bytes": usable_bytes and 1000, "usable_bytes": usable_bytes}
    return {"broker": 1, "is_offline": False, "is_cordoned": is_cordoned, **space}


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ([build_directory(900), build_directory(300)], {1: 200}),
        ([build_directory(900), build_directory(300, is_cordoned=True)], {1: 800}),
        ([build_directory(900, is_cordoned=True)], {1: -1}),
        ([build_directory(None)], {}),
    ],
)
def test_fullest_open_directory_limits_broker(directories, expected):
    assert compute_spare_bytes(directories, [], 10) == expected


def test_open_move_reserves_bytes_left_to_copy():
    moving = {"adding": [1], "replica_sizes": [(1, 100), (2, 400)]}
    assert compute_spare_bytes([build_directory(900)], [moving], 10) == {1: 500}


def test_replica_stays_in_its_rack_if_missing_rack_is_full():
    placement = Placement({1: "a", 2: "a", 3: "a", 4: "b"}, {}, spare_bytes={4: 10})
    assert placement.spread_over_racks([1, 2], 11) is None
    assert placement.spread_over_racks([1, 2], 10) == [1, 4]
