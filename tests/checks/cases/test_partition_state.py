from tests.checks.harness import cannot_tell, fails, passes
from tests.support.builder.cluster import get_state_path, get_topic_path

STATE_CHECKS = (
    *("leader-not-in-isr", "state-value-invalid", "isr-empty", "recovery-state-invalid", "leader-recovering"),
    *(
        "isr-outside-assignment",
        "leader-outside-assignment",
        "state-epoch-ahead",
        "leader-epoch-above-version",
    ),
)


@cannot_tell(*STATE_CHECKS)
def test_unreadable_state(kafka):
    kafka.deny(get_state_path())
    kafka.expect()


@cannot_tell(*STATE_CHECKS)
def test_unparsable_state(kafka):
    kafka.state(isr=...)
    kafka.expect(f"payload-invalid {get_state_path()}")


@cannot_tell("state-orphan", "isr-outside-assignment", topics={"orders": [[1, 2]] * 20})
def test_unparsable_topic_produces_no_orphan_states(kafka):
    kafka.write(get_topic_path(), '{"partitions":{"0":[1,2],}}')
    kafka.expect(f"payload-invalid {get_topic_path()}")


@fails("leader-not-in-isr")
def test_leader_is_missing_from_isr(kafka):
    kafka.state(isr=[3, 2])
    kafka.expect("leader-not-in-isr orders-0", says="leader 1 is not in ISR [3, 2]")


@passes("leader-not-in-isr", "state-value-invalid", "isr-empty", "leader-recovering")
def test_leaderless_partition_is_not_leader_outside_isr(kafka):
    kafka.set_leader(-1, [1], leader_recovery_state=1)
    kafka.mark_for_deletion()
    kafka.expect("deletion-stuck orders", "unclean-election orders-0")


@fails("state-value-invalid", topics={"orders": [[1, 2]] * 5})
def test_state_has_invalid_values(kafka):
    edits = [{"leader": -2}, {"leader_epoch": -1}, {"controller_epoch": -1}, {"isr": [1, 2, 2]}]
    for partition, fields in enumerate([*edits, {"isr": [1, 2, -1]}]):
        kafka.state(partition=partition, **fields)
    invalid = (f"state-value-invalid orders-{partition}" for partition in range(5))
    kafka.expect(*invalid, "isr-outside-assignment orders-4")


@fails("isr-empty")
def test_empty_isr_written_by_modern_controller(kafka):
    kafka.set_leader(-1, [])
    kafka.expect("isr-empty orders-0", "partition-offline orders-0")


@fails("isr-empty", version=2)
def test_leader_has_empty_isr(kafka):
    kafka.state(isr=[])
    kafka.expect("isr-empty orders-0", "leader-not-in-isr orders-0")


@passes("isr-empty")
def test_empty_isr_from_before_upgrade_is_only_offline(kafka):
    kafka.set_leader(-1, [])
    kafka.elect(2)
    kafka.expect("partition-offline orders-0")


@fails("recovery-state-invalid", topics={"orders": [[1, 2]] * 2})
def test_recovery_state_is_unknown_or_has_followers(kafka):
    kafka.state(partition=0, leader_recovery_state=2)
    kafka.state(partition=1, leader_recovery_state=1)
    kafka.expect("recovery-state-invalid orders-0", "recovery-state-invalid orders-1")


@passes("recovery-state-invalid", "leader-recovering")
def test_explicit_zero_recovery_state_is_valid(kafka):
    kafka.state(leader_recovery_state=0)
    kafka.expect()


@fails("leader-recovering", topics={"orders": [[1]]})
def test_leader_is_still_recovering(kafka):
    kafka.set_leader(1, [1], leader_recovery_state=1)
    kafka.expect("leader-recovering orders-0", "unclean-election orders-0")
    kafka.expect("leader-recovering orders-0")


@passes("leader-recovering", topics={"orders": [[1]]})
def test_leader_recovery_is_not_reported_in_stopped_cluster(kafka):
    kafka.set_leader(1, [1], leader_recovery_state=1)
    kafka.stop(1, 2, 3)
    kafka.expect("cluster-down cluster", "unclean-election orders-0")


@fails("isr-outside-assignment")
def test_isr_member_is_not_assigned(kafka):
    kafka.assign([1, 3])
    kafka.expect("isr-outside-assignment orders-0", says="has [2]")


@fails("isr-outside-assignment")
def test_decommissioned_broker_is_still_in_isr(kafka):
    kafka.state(isr=[1, 2, 3, 9])
    kafka.expect("isr-outside-assignment orders-0", "isr-member-not-live orders-0")


@fails("leader-outside-assignment")
def test_leader_is_not_assigned(kafka):
    kafka.assign([2, 3])
    kafka.expect("leader-outside-assignment orders-0", "isr-outside-assignment orders-0")


@passes("isr-outside-assignment", "leader-outside-assignment", brokers=(1, 2, 3, 4, 5))
def test_adding_replica_may_be_leader(kafka):
    kafka.assign([4, 5, 3, 1, 2], adding=[4, 5], removing=[1, 2])
    kafka.set_leader(4, [1, 2, 3, 4])
    kafka.expect()


@fails("state-orphan")
def test_partitions_have_znodes_but_no_assignment(kafka):
    kafka.write(get_state_path(partition=1), kafka.build_initial_state([9]))
    kafka.write(f"{get_topic_path()}/partitions/2")
    kafka.write(f"{get_topic_path()}/partitions/spare")
    kafka.expect("state-orphan orders-1", "state-orphan orders-2", "state-orphan orders-spare")


@passes("state-orphan")
def test_new_partition_has_container_before_its_state(kafka):
    kafka.assign([2, 3, 1], partition=1)
    kafka.write(f"{get_topic_path()}/partitions/1")
    kafka.expect("state-missing orders-1 (pending)", grace=None)


@fails("state-epoch-ahead")
def test_state_has_higher_controller_epoch(kafka):
    kafka.state(controller_epoch=2)
    kafka.expect("state-epoch-ahead orders-0", says="epoch 2, but /controller_epoch is 1")


@fails("state-epoch-ahead")
def test_kraft_epoch_fails_only_after_rollback(kafka):
    kafka.migrate(kraft_epoch=40)
    kafka.set_leader(1, [1, 2, 3], controller_epoch=40)
    kafka.expect()
    kafka.delete("/migration")
    kafka.elect(1)
    kafka.expect("state-epoch-ahead orders-0")


@passes("state-epoch-ahead")
def test_state_has_lower_controller_epoch(kafka):
    kafka.elect(2, epoch=30)
    kafka.expect()


@fails("leader-epoch-above-version")
def test_leader_epoch_increased_without_writes(kafka):
    kafka.state(leader_epoch=2)
    kafka.expect("leader-epoch-above-version orders-0")


@passes("leader-epoch-above-version")
def test_dual_write_merges_several_epochs_into_one_write(kafka):
    kafka.migrate()
    kafka.state(leader_epoch=9)
    kafka.expect()
