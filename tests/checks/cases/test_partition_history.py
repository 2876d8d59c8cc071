from tests.checks.harness import cannot_tell, fails, passes
from tests.support.builder.cluster import generate_id, get_state_path, get_topic_path

ALL_BROKERS = [1, 2, 3]
TWO_PARTITIONS = {"orders": [ALL_BROKERS, ALL_BROKERS]}


@cannot_tell("leader-epoch-regressed", "leader-changed-without-epoch", "state-recreated", "unclean-election")
def test_baseline_state_becomes_unreadable(kafka):
    kafka.expect()
    kafka.deny(get_state_path())
    kafka.expect()


@cannot_tell("partition-count-decreased", "topic-id-changed")
def test_baseline_assignment_becomes_unparsable(kafka):
    kafka.expect()
    kafka.write(get_topic_path(), None)
    kafka.expect(f"payload-invalid {get_topic_path()}")


@passes(
    *("leader-epoch-regressed", "leader-changed-without-epoch", "state-recreated", "unclean-election"),
    *("partition-count-decreased", "topic-id-changed"),
    topics=TWO_PARTITIONS,
)
def test_recreated_topic_has_no_baseline(kafka):
    kafka.set_leader(1, [1], times=3)
    kafka.expect("under-replicated orders-0")
    kafka.delete_topic()
    kafka.create_topic("orders", [2, 3])
    kafka.expect()


@fails("leader-epoch-regressed")
def test_leader_epoch_regressed(kafka):
    kafka.set_leader(1, ALL_BROKERS, times=4)
    kafka.expect()
    kafka.state(leader=2, leader_epoch=3)
    kafka.expect("leader-epoch-regressed orders-0", says="from 4 to 3")


@fails("leader-changed-without-epoch")
def test_leader_changed_within_its_epoch(kafka):
    kafka.expect()
    kafka.state(leader=3)
    kafka.expect("leader-changed-without-epoch orders-0", says="from 1 to 3")


@fails("state-recreated")
def test_controller_recreated_deleted_state(kafka):
    kafka.set_leader(2, ALL_BROKERS, times=2)
    kafka.expect()
    kafka.delete(get_state_path())
    kafka.expect("state-missing orders-0")
    kafka.write(get_state_path(), kafka.build_initial_state(ALL_BROKERS))
    kafka.expect("state-recreated orders-0", "leader-epoch-regressed orders-0", says="epoch 0 was 2")


@fails("unclean-election")
def test_isr_gained_member_through_controller_writes_only(kafka):
    kafka.state(isr=[1])
    kafka.expect("under-replicated orders-0")
    kafka.set_leader(-1, [1])
    kafka.set_leader(2, [2])
    kafka.expect("unclean-election orders-0", "under-replicated orders-0", says="(it was [1])")


@fails("unclean-election")
def test_offline_partition_got_leader_from_outside_its_isr(kafka):
    kafka.set_leader(-1, [1])
    kafka.expect("leader-not-elected orders-0")
    kafka.set_leader(2, [2])
    kafka.state(isr=ALL_BROKERS)
    kafka.expect("unclean-election orders-0")


@passes("unclean-election")
def test_replica_caught_up_and_was_elected_between_two_audits(kafka):
    kafka.state(isr=[1])
    kafka.expect("under-replicated orders-0")
    kafka.state(isr=ALL_BROKERS)
    kafka.set_leader(2, ALL_BROKERS)
    kafka.expect()


@passes("unclean-election")
def test_dual_write_merges_catching_up_with_election(kafka):
    kafka.migrate()
    kafka.state(isr=[1])
    kafka.expect("under-replicated orders-0")
    kafka.set_leader(2, ALL_BROKERS)
    kafka.expect()


@fails("partition-count-decreased", topics=TWO_PARTITIONS)
def test_partition_was_removed_manually(kafka):
    kafka.expect()
    kafka.assign(None, partition=1)
    kafka.expect("partition-count-decreased orders", "state-orphan orders-1")
    kafka.delete(f"{get_topic_path()}/partitions/1")
    kafka.expect("partition-count-decreased orders", says="from 2 to 1")


@passes("partition-count-decreased")
def test_controller_reverts_partitions_added_during_deletion(kafka):
    kafka.mark_for_deletion()
    kafka.assign(ALL_BROKERS, partition=1)
    kafka.expect("deletion-stuck orders")
    kafka.assign(None, partition=1)
    kafka.expect("deletion-stuck orders")


@fails("topic-id-changed")
def test_topic_id_was_removed_then_replaced(kafka):
    kafka.create_topic("clicks", [1])
    kafka.expect()
    kafka.edit(get_topic_path(), topic_id=...)
    kafka.expect("topic-id-changed orders", says="to none")
    kafka.edit(get_topic_path(), topic_id=generate_id())
    kafka.expect("topic-id-changed orders")


@passes("topic-id-changed", version=4)
def test_upgrade_assigns_topic_id(kafka):
    kafka.expect()
    kafka.edit(get_topic_path(), topic_id=generate_id())
    kafka.expect()
