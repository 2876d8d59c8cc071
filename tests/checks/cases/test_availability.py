from tests.checks.harness import cannot_tell, explained, fails, passes
from tests.support.builder.brokers import Brokers
from tests.support.builder.cluster import get_state_path, get_topic_path

FOUR_BROKERS = (1, 2, 3, 4)


@cannot_tell("leader-not-live", "isr-member-not-live", "leader-not-elected", "replica-broker-absent")
def test_liveness_of_migrated_brokers_is_unknown(kafka):
    kafka.create_topic("clicks", [3])
    kafka.migrate()
    kafka.stop(1, 2, 3)
    kafka.set_leader(-1, [3], "clicks")
    kafka.expect("partition-offline clicks-0 (pending)", grace=None)


@cannot_tell("partition-offline", "under-replicated", "under-min-isr", "leader-not-live")
def test_unreadable_state_leaves_availability_unchecked(kafka):
    kafka.deny(get_state_path())
    kafka.expect()


@explained("state-missing")
def test_unparsable_topic_has_no_known_partitions(kafka):
    kafka.create_topic("clicks", [1], states=False)
    kafka.write(get_topic_path("clicks"), "{")
    kafka.expect(f"payload-invalid {get_topic_path('clicks')}")


@explained("leader-not-live", "state-missing", "partition-offline", "replica-broker-absent")
def test_stopped_cluster_is_one_finding(kafka):
    kafka.create_topic("clicks", [1], states=False)
    kafka.create_topic("views", [3])
    kafka.set_leader(-1, [3], "views")
    kafka.state(isr=[1])
    kafka.stop(1, 2, 3)
    kafka.expect("cluster-down cluster", min_insync_replicas=2)


@fails("leader-not-live")
def test_dead_broker_is_still_leader(kafka):
    kafka.set_leader(2, [1, 2, 3])
    kafka.stop(2)
    kafka.expect("leader-not-live orders-0", "replica-broker-absent orders-0", says="leader 2")


@passes("leader-not-live", "isr-member-not-live")
def test_leader_election_is_not_expected_without_controller(kafka):
    kafka.stop(1, 2)
    kafka.expect("controller-missing cluster", "replica-broker-absent orders-0")


@fails("isr-member-not-live", "replica-broker-absent")
def test_dead_broker_is_still_in_sync(kafka):
    kafka.stop(3)
    kafka.expect("isr-member-not-live orders-0", "replica-broker-absent orders-0", says="has [3]")


@passes("isr-member-not-live", "leader-not-elected")
def test_last_isr_member_stays_in_isr_after_failure(kafka):
    kafka.stop(3)
    kafka.set_leader(-1, [3])
    kafka.expect("partition-offline orders-0", "replica-broker-absent orders-0")


@fails("partition-offline", brokers=FOUR_BROKERS)
def test_cancelled_reassignment_removed_only_isr_member(kafka):
    kafka.set_leader(-1, [4])
    kafka.expect("partition-offline orders-0", "isr-outside-assignment orders-0")


@passes("partition-offline", "state-missing", "replica-broker-absent", topics={"orders": [[3], [3]]})
def test_topic_pending_deletion_goes_offline_and_loses_states(kafka):
    kafka.mark_for_deletion()
    kafka.stop(3)
    kafka.set_leader(-1, [3])
    kafka.delete(get_state_path(partition=1))
    kafka.expect("deletion-stuck orders (pending)", grace=None)


@fails("leader-not-elected")
def test_live_isr_member_was_not_elected(kafka):
    kafka.set_leader(-1, [2])
    kafka.expect("leader-not-elected orders-0", says="[2] is live")


@fails("state-missing")
def test_one_partition_has_no_state(kafka):
    kafka.assign([2, 3, 1], partition=1)
    kafka.expect("state-missing orders-1")


OFFLINE_LABELS = ("partition-offline orders-0", "replica-broker-absent orders-0")


def build_cluster_with_empty_isr(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.live = [1, 2]
    brokers.set_leader(-1, [])
    return brokers


@fails("no-clean-candidate")
def test_only_last_known_leader_is_left(kafka):
    brokers = build_cluster_with_empty_isr(kafka)
    brokers.last_known = {("orders", 0): [3]}
    kafka.expect("no-clean-candidate orders-0", *OFFLINE_LABELS, says="known to be complete", tree=brokers)


@fails("no-clean-candidate")
def test_cleared_eligible_replicas_blame_stopped_replica(kafka):
    brokers = build_cluster_with_empty_isr(kafka)
    brokers.eligible = {("orders", 0): []}
    step = kafka.expect("no-clean-candidate orders-0", *OFFLINE_LABELS, tree=brokers)
    yield
    assert [finding.brokers for finding in step.findings] == [[3]] * 3


@passes("no-clean-candidate")
def test_eligible_replica_is_clean_candidate(kafka):
    brokers = build_cluster_with_empty_isr(kafka)
    brokers.eligible = {("orders", 0): [3]}
    kafka.expect(*OFFLINE_LABELS, tree=brokers)


@cannot_tell("no-clean-candidate")
def test_eligible_replicas_were_not_read(kafka):
    kafka.expect(*OFFLINE_LABELS, tree=build_cluster_with_empty_isr(kafka))
