"""Whole situations that operators have met, audited with nothing configured and no grace."""

from kafka_audit_spark.contract.enums import Severity
from tests.checks.harness import scenario
from tests.support.builder import Cluster
from tests.support.builder.cluster import KRAFT_NODE, get_state_path, get_topic_path

ALL_BROKERS = [1, 2, 3]
SIX_UNREPLICATED_PARTITIONS = {"orders": [[1], [2], [3]] * 2}


def expect_findings(kafka, *labels, **options):
    return kafka.expect(*labels, min_insync_replicas=None, leader_imbalance_percentage=None, **options)


def get_severities(step):
    return {finding.severity for finding in step.findings}


@scenario()
def test_unchanged_cluster_passes_repeatedly(kafka):
    expect_findings(kafka)
    expect_findings(kafka)


@scenario(version=4, brokers=(1, 2, 3, 4), topics={})
def test_out_of_sync_observers_are_not_reported(kafka):
    placement = {"confluent.placement.constraints": '{"version":1,"observers":[{"count":2}]}'}
    kafka.create_topic("orders", [1, 2, 3, 4], config=placement, observers={"0": [3, 4]})
    kafka.state(isr=[2, 1])
    expect_findings(kafka)


@scenario()
def test_kraft_takeover_lowers_epoch_in_states(kafka):
    kafka.elect(2, epoch=6)
    kafka.set_leader(1, ALL_BROKERS)
    expect_findings(kafka)
    kafka.migrate(kraft_epoch=2)
    kafka.set_leader(1, ALL_BROKERS, controller_epoch=2)
    expect_findings(kafka)


@scenario(version=4)
def test_brokers_with_only_tls_listeners_have_no_host(kafka):
    for broker in ALL_BROKERS:
        endpoints, protocols = [f"PEERS://kafka-{broker}.test:9093"], {"PEERS": "SSL"}
        kafka.start(broker, host=None, port=-1, endpoints=endpoints, listener_security_protocol_map=protocols)
    expect_findings(kafka)


@scenario(topics={"orders": [ALL_BROKERS, [2, 3, 1], [3, 1, 2]]})
def test_recreated_topic_has_fewer_partitions_and_lower_epochs(kafka):
    kafka.set_leader(1, ALL_BROKERS, times=8)
    expect_findings(kafka)
    kafka.delete_topic()
    kafka.create_topic("orders", [2, 1, 3])
    expect_findings(kafka)


@scenario(version=2)
def test_config_change_notification_in_0_8_format(kafka):
    kafka.write("/config/changes/config_change_0000000012", '"orders"')
    expect_findings(kafka)


@scenario(version=1, topics=SIX_UNREPLICATED_PARTITIONS)
def test_members_with_plain_text_registrations_own_partitions(kafka):
    paths = [f"/consumers/billing/ids/{member}" for member in ("ann", "bob")]
    kafka.write_all(((path, "orders") for path in paths), "consumer")
    kafka.set_partition_owners(*["ann-0"] * 3, *["bob-0"] * 3)
    step = expect_findings(kafka, *(f"payload-unusual {path}" for path in paths))
    yield
    assert get_severities(step) == {Severity.INFO}


@scenario(version=1, topics=SIX_UNREPLICATED_PARTITIONS)
def test_group_reclaims_only_some_partitions_after_network_fault(kafka):
    kafka.join("ann")
    kafka.join("bob")
    kafka.set_partition_owners(*["ann-0"] * 3, *["bob-0"] * 3)
    kafka.commit(70, partition=1)
    expect_findings(kafka)
    kafka.delete(*(f"/consumers/billing/owners/orders/{partition}" for partition in (1, 3)))
    expect_findings(kafka, *(f"partition-unowned group billing, orders-{partition}" for partition in (1, 3)))


@scenario()
def test_kraft_controller_left_after_rollback_has_unchecked_liveness(kafka):
    kafka.migrate()
    expect_findings(kafka)
    step = expect_findings(kafka, "migration-mirror-stalled cluster", after=30)
    yield
    assert "controller-not-live" in step.unchecked
    assert step.checked.read_cluster_row()["controller"] == KRAFT_NODE


@scenario()
def test_leftover_migration_znode_disables_no_checks(kafka):
    kafka.migrate()
    kafka.elect(1)
    step = expect_findings(kafka, "migration-leftover cluster")
    yield
    assert "controller-not-live" not in step.unchecked


@scenario(version=4, topics={"orders": [[1, 2], [2, 3]]})
def test_stuck_deletion_is_not_reported_as_outage(kafka):
    kafka.mark_for_deletion()
    for partition in range(2):
        kafka.set_leader(-1, [], partition=partition)
    expect_findings(kafka, "deletion-stuck orders (pending)", grace=None)
    expect_findings(kafka, "deletion-stuck orders", grace=None, after=3600)


@scenario(version=4, topics={"orders": [[2]]})
def test_old_controller_leaves_live_replica_with_empty_isr(kafka):
    kafka.set_leader(-1, [])
    expect_findings(kafka, "partition-offline orders-0")


@scenario(version=4, brokers=(1, 2, 3, 4), topics={"orders": [ALL_BROKERS, [4, 3, 2]]})
def test_extra_isr_member_affects_one_partition_and_is_not_lag(kafka):
    kafka.state(isr=[*ALL_BROKERS, 4])
    expect_findings(kafka, "isr-outside-assignment orders-0")


@scenario(version=4)
def test_manual_leader_change_without_epoch_increment(kafka):
    kafka.set_leader(-1, ALL_BROKERS)
    expect_findings(kafka, "leader-not-elected orders-0")
    kafka.state(leader=1)
    expect_findings(kafka, "leader-changed-without-epoch orders-0")


@scenario(version=4, topics={"orders": [ALL_BROKERS, [2, 3, 1]]})
def test_last_in_sync_replica_fails(kafka):
    kafka.stop(3)
    kafka.set_leader(1, [1, 2], partition=0)
    kafka.set_leader(-1, [3], partition=1)
    absent = (f"replica-broker-absent orders-{partition}" for partition in range(2))
    expect_findings(kafka, "under-replicated orders-0", "partition-offline orders-1", *absent)


@scenario(version=4)
def test_topic_is_deleted_during_reassignment(kafka):
    kafka.create_topic("clicks", ALL_BROKERS)
    kafka.state("clicks", isr=[1, 2])
    kafka.request_reassignment([2, 3], "clicks")
    expect_findings(kafka)
    kafka.delete_topic("clicks")
    expect_findings(kafka, "admin-request-stuck clicks-0", "topic-deleted clicks")


@scenario(version=4)
def test_reassignment_requests_all_replicas_on_one_broker(kafka):
    kafka.request_reassignment([2, 2, 2])
    expect_findings(kafka, "admin-request-invalid orders-0")


@scenario(version=4, topics={})
def test_controller_never_initializes_new_topic(kafka):
    kafka.create_topic("orders", [1, 2], [2, 3], states=False)
    expect_findings(kafka, "state-missing orders-0 (pending)", "state-missing orders-1 (pending)", grace=None)
    expect_findings(kafka, "state-missing orders-0", "state-missing orders-1", grace=None, after=300)


@scenario(topics=SIX_UNREPLICATED_PARTITIONS)
def test_every_broker_is_stopped(kafka):
    expect_findings(kafka)
    kafka.stop(*ALL_BROKERS)
    expect_findings(kafka, "cluster-down cluster")


@scenario()
def test_old_tool_adds_partition_and_drops_topic_id(kafka):
    expect_findings(kafka)
    kafka.write(get_topic_path(), {"version": 1, "partitions": {"0": ALL_BROKERS, "1": [3, 2, 1]}})
    kafka.write(get_state_path(partition=1), kafka.build_initial_state([3, 2, 1]))
    expect_findings(kafka, "topic-id-changed orders")


@scenario(version=2)
def test_config_of_empty_topic_znode_is_not_orphan(kafka):
    kafka.configure({}, "topics/clicks")
    kafka.write(get_topic_path("clicks"))
    expect_findings(kafka, f"payload-invalid {get_topic_path('clicks')}")


@scenario(version=4)
def test_empty_zookeeper_is_repopulated_by_broker(kafka):
    kafka.elect(2, epoch=5)
    expect_findings(kafka)
    expect_findings(kafka, "cluster-id-changed cluster", tree=Cluster(kafka.sessions, version=4, topics={}))


@scenario()
def test_election_lowers_controller_epoch(kafka):
    kafka.elect(1, epoch=8)
    expect_findings(kafka)
    kafka.elect(1, epoch=3)
    expect_findings(kafka, "controller-epoch-regressed cluster")


@scenario()
def test_old_state_is_restored_manually(kafka):
    old = kafka.nodes[get_state_path()]
    kafka.set_leader(1, ALL_BROKERS, times=2)
    expect_findings(kafka)
    kafka.write(get_state_path(), old)
    expect_findings(kafka, "leader-epoch-regressed orders-0")


@scenario(topics=dict.fromkeys(("comma", "future", "headless", "stranger", "twice"), (ALL_BROKERS,)))
def test_each_core_invariant_violation_is_reported_separately(kafka):
    kafka.write(get_state_path("comma"), '{"leader":1,"leader_epoch":0,"controller_epoch":1,"isr":[1,2,3,]}')
    kafka.state("future", controller_epoch=12)
    kafka.state("headless", isr=[3, 2])
    kafka.assign([1, 3], "stranger")
    kafka.assign([1, 1, 2, 3], "twice")
    kafka.elect(8)
    step = expect_findings(
        kafka,
        *(
            f"payload-invalid {get_state_path('comma')}",
            "state-epoch-ahead future-0",
            "leader-not-in-isr headless-0",
        ),
        *("isr-outside-assignment stranger-0", "replica-duplicate twice-0", "controller-not-live cluster"),
    )
    yield
    assert get_severities(step) == {Severity.CRITICAL}
