from tests.checks.harness import cannot_tell, explained, fails, passes
from tests.support.builder.cluster import ELECTION_PATH, REASSIGNMENT_PATH, get_state_path

FOUR_BROKERS = (1, 2, 3, 4)


@fails("deletion-stuck")
def test_deletion_waits_for_dead_broker(kafka):
    kafka.stop(3)
    kafka.mark_for_deletion()
    kafka.expect("deletion-stuck orders", says="waits for broker [3]")


@fails("deletion-stuck", brokers=FOUR_BROKERS)
def test_deletion_waits_for_reassignment(kafka):
    kafka.assign([1, 2, 3, 4], adding=[4])
    kafka.mark_for_deletion()
    kafka.expect("deletion-stuck orders", says="waits for a reassignment")


@passes("deletion-stuck")
def test_deletion_finishes(kafka):
    kafka.mark_for_deletion()
    kafka.expect("deletion-stuck orders (pending)", grace=None)
    kafka.delete_topic()
    kafka.expect("topic-deleted orders")


@explained("deletion-stuck", "admin-request-stuck", "reassignment-stalled")
def test_admin_requests_are_not_stuck_without_controller(kafka):
    kafka.create_topic("clicks", [1, 2], removing_replicas={"0": [2]})
    kafka.mark_for_deletion()
    kafka.request_election()
    kafka.delete("/controller")
    kafka.expect("controller-missing cluster")


@fails("reassignment-stalled", brokers=FOUR_BROKERS)
def test_reassignment_stays_open_with_target_in_sync(kafka):
    kafka.assign([1, 2, 4, 3], adding=[4], removing=[3])
    kafka.state(isr=[1, 2, 3, 4])
    kafka.expect("reassignment-stalled orders-0", says="still open")


@fails("reassignment-stalled", version=4)
def test_request_targets_broker_that_does_not_exist(kafka):
    kafka.request_reassignment([1, 2, 9])
    kafka.expect("reassignment-stalled orders-0", says="waits for broker [9]")


@passes("reassignment-stalled", "admin-request-invalid", "admin-request-stuck", brokers=FOUR_BROKERS)
def test_requested_reassignment_is_still_replicating(kafka):
    kafka.request_reassignment([1, 2, 4])
    kafka.assign([1, 2, 4, 3], adding=[4], removing=[3])
    kafka.expect()


@cannot_tell("reassignment-stalled", brokers=FOUR_BROKERS)
def test_unreadable_state_during_reassignment(kafka):
    kafka.assign([1, 2, 3, 4], adding=[4])
    kafka.deny(get_state_path())
    kafka.expect()


@fails("admin-request-invalid")
def test_unparsable_admin_requests(kafka):
    kafka.request_reassignment([1, None])
    kafka.request_election(partition="0")
    kafka.expect(f"admin-request-invalid {REASSIGNMENT_PATH}", f"admin-request-invalid {ELECTION_PATH}")


@fails("admin-request-invalid")
def test_controller_ignores_plan_with_log_dirs(kafka):
    entry = {"topic": "orders", "partition": 0, "replicas": [2], "log_dirs": ["any"]}
    kafka.write(REASSIGNMENT_PATH, {"version": 1, "partitions": [entry]})
    kafka.expect(f"admin-request-invalid {REASSIGNMENT_PATH}")


@fails("admin-request-invalid")
def test_request_has_empty_or_negative_replicas(kafka):
    kafka.request_reassignment([])
    kafka.expect("admin-request-invalid orders-0")
    kafka.request_reassignment([1, -1])
    kafka.expect("admin-request-invalid orders-0")


@cannot_tell("admin-request-invalid", "admin-request-stuck")
def test_unreadable_admin_request(kafka):
    kafka.request_election()
    kafka.deny(ELECTION_PATH)
    kafka.expect()


@fails("admin-request-stuck")
def test_unprocessed_election_and_reassignment_of_missing_partition(kafka):
    kafka.request_election()
    kafka.request_reassignment([1], partition=5)
    kafka.expect("admin-request-stuck orders-0", "admin-request-stuck orders-5")


@fails("admin-request-stuck")
def test_empty_plan_blocks_next_reassignment(kafka):
    kafka.write(REASSIGNMENT_PATH, {"version": 1, "partitions": []})
    kafka.expect(f"admin-request-stuck {REASSIGNMENT_PATH}", says="names no partition")
