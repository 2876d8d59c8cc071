from types import SimpleNamespace

from kafka_audit_spark.contract.tables import PARTITIONS
from tests.checks.harness import MINUTE, cannot_tell, fails, passes, scenario
from tests.support.builder.brokers import Brokers
from tests.support.builder.log_dirs import GB, report_log_dirs

OFFLINE_LABEL, FILLING_LABEL = "log-dir-offline broker 2 /failed", "log-dir-filling broker 2 /data"
MOVING_LABEL, STALLED_LABEL = "reassignment-in-progress orders-0", "reassignment-stalled orders-0"
TWO_REPLICAS = {"orders": [[1, 2]]}


@fails("log-dir-offline")
def test_failed_disk_fires_at_once_and_its_replicas_are_stored(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.set_leader(1, [1, 3])
    report_log_dirs(brokers, failed={2: ["orders"]})
    step = kafka.expect(OFFLINE_LABEL, "under-replicated orders-0 (pending)", tree=brokers, grace=None)
    yield
    (partition,) = step.checked.read_table(PARTITIONS).to_pylist()
    assert partition["failed_replicas"] == [2]
    assert dict(partition["replica_sizes"]) == {1: 100 * GB, 3: 100 * GB}


@scenario(topics={"orders": [[2]]})
def test_partition_on_failed_disk_blames_its_live_broker_on_zookeeper(kafka):
    kafka.set_leader(-1, [2])
    brokers = report_log_dirs(Brokers(kafka), failed={2: ["orders"]})
    step = kafka.expect(OFFLINE_LABEL, "leader-not-elected orders-0", tree=brokers)
    yield
    assert [finding.brokers for finding in step.findings] == [[2], [2]]


@cannot_tell("log-dir-offline", "log-dir-filling")
def test_one_broker_refuses_to_list_directories(kafka):
    kafka.expect(tree=report_log_dirs(Brokers(kafka, kraft=True), refused=[2]))


@cannot_tell("log-dir-filling")
def test_old_brokers_report_no_free_space(kafka):
    kafka.expect(tree=report_log_dirs(Brokers(kafka), total_gb=-1))


@fails("log-dir-filling")
def test_nearly_full_volume_needs_no_history(kafka):
    brokers = report_log_dirs(Brokers(kafka, kraft=True), free_gb={2: 90})
    kafka.expect(FILLING_LABEL, says="90.0 GB of 1.0 TB (9%) is free", tree=brokers)
    kafka.expect(FILLING_LABEL, says="it has not grown recently", tree=brokers, after=MINUTE)


@fails("log-dir-filling")
def test_time_left_uses_rate_of_last_hour(kafka):
    def expect_with_free_space(free_gb, *labels, **options):
        brokers = report_log_dirs(Brokers(kafka, kraft=True), free_gb={2: free_gb})
        kafka.expect(*labels, tree=brokers, **options)

    expect_with_free_space(260)
    expect_with_free_space(260, after=30 * MINUTE)
    expect_with_free_space(200, FILLING_LABEL, says="full in 5.0 hours", after=60 * MINUTE)
    expect_with_free_space(180, FILLING_LABEL, says="full in 4.5 hours", after=30 * MINUTE)


@passes("log-dir-offline", "log-dir-filling")
def test_fast_growth_with_ample_space_and_slow_growth_are_normal(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=report_log_dirs(brokers, free_gb={1: 900, 2: 201}))
    kafka.expect(tree=report_log_dirs(brokers, free_gb={1: 400, 2: 200}), after=30 * MINUTE)


@passes("log-dir-filling")
def test_short_burst_of_writes_is_not_forecast(kafka):
    brokers = Brokers(kafka, kraft=True)
    for free_gb in (250, 240):
        kafka.expect(tree=report_log_dirs(brokers, free_gb={2: free_gb}), after=MINUTE)


def start_move(kafka):
    """Return KRaft brokers on which broker 3 replaces broker 2."""
    brokers = Brokers(kafka, kraft=True)
    brokers.partition().replica_nodes = [1, 3, 2]
    move = SimpleNamespace(partition_index=0, replicas=[1, 3, 2], adding_replicas=[3], removing_replicas=[2])
    brokers.moves = {("orders", 0): move}
    return brokers


@fails("reassignment-in-progress", topics=TWO_REPLICAS)
def test_move_reports_progress_and_time_left(kafka):
    brokers = start_move(kafka)
    for size_gb, says in [
        ({3: 10}, "the move to [1, 3] has 10.0 GB of 100.0 GB (10%)"),
        ({3: 40}, "(40%); about 40.0 minutes left"),
        ({1: 120, 3: 50}, "(41%); it is not gaining on the leader"),
    ]:
        kafka.expect(
            MOVING_LABEL, says=says, tree=report_log_dirs(brokers, size_gb=size_gb), after=20 * MINUTE
        )


@fails("reassignment-stalled", topics=TWO_REPLICAS)
def test_move_that_copies_nothing_fires_after_grace(kafka):
    brokers = report_log_dirs(start_move(kafka), size_gb={3: 10})
    kafka.expect(MOVING_LABEL, tree=brokers)
    kafka.expect(f"{STALLED_LABEL} (pending)", tree=brokers, after=5 * MINUTE, grace=None)
    kafka.expect(STALLED_LABEL, says="copied nothing", tree=brokers, after=15 * MINUTE, grace=None)


@fails("reassignment-stalled", topics=TWO_REPLICAS)
def test_move_targets_failed_disk(kafka):
    brokers = report_log_dirs(start_move(kafka), failed={3: ["orders"]})
    labels = (STALLED_LABEL, "log-dir-offline broker 3 /failed")
    kafka.expect(*labels, says="an offline log directory of broker [3]", tree=brokers)


@fails("reassignment-stalled", topics=TWO_REPLICAS)
def test_move_without_leader_blames_absent_source(kafka):
    kafka.assign([1, 3, 2], adding=[3], removing=[2])
    kafka.stop(2)
    kafka.set_leader(-1, [2])
    labels = (STALLED_LABEL, "partition-offline orders-0", "replica-broker-absent orders-0")
    step = kafka.expect(*labels, says="has no leader to copy from")
    yield
    assert [finding.brokers for finding in step.findings] == [[2]] * 3


@cannot_tell("reassignment-in-progress", topics=TWO_REPLICAS)
def test_move_to_broker_without_sizes_is_not_stalled(kafka):
    brokers = report_log_dirs(start_move(kafka), refused=[3])
    for _ in range(2):
        kafka.expect(tree=brokers, after=20 * MINUTE)


@passes("reassignment-in-progress", "reassignment-stalled")
def test_lagging_replica_is_not_move(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.set_leader(1, [1, 2])
    for _ in range(2):
        kafka.expect("under-replicated orders-0", tree=report_log_dirs(brokers, size_gb={3: 10}))
