from tests.checks.harness import cannot_tell, fails, passes
from tests.support.builder.cluster import get_topic_path

FOUR_BROKERS = (1, 2, 3, 4)


def assign_racks(kafka, *racks):
    for broker, rack in enumerate(racks, 1):
        kafka.edit(f"/brokers/ids/{broker}", rack=rack)


THROTTLE = {"leader.replication.throttled.replicas": "0:1,0:2"}


@cannot_tell(
    *("replica-duplicate", "assignment-empty", "partition-ids-gap", "reassignment-malformed"),
    *("topic-id-duplicate", "topic-id-missing", "replication-factor-uneven"),
)
def test_unparsable_assignment(kafka):
    kafka.edit(get_topic_path(), partitions={"0": ["1", "2", "3"]})
    kafka.expect(f"payload-invalid {get_topic_path()}")


@cannot_tell("assignment-empty", "config-orphan")
def test_unreadable_topic_is_not_absent(kafka):
    kafka.deny(get_topic_path())
    kafka.expect()


@fails("replica-duplicate")
def test_broker_is_assigned_twice(kafka):
    kafka.assign([1, 2, 3, 2])
    kafka.expect("replica-duplicate orders-0", says="[1, 2, 3, 2]")


@passes("replica-duplicate")
def test_duplicate_broker_only_in_reassignment_request(kafka):
    kafka.request_reassignment([2, 2])
    kafka.expect("admin-request-invalid orders-0")


@fails("rack-spread", brokers=FOUR_BROKERS)
def test_replicas_share_rack_despite_unused_rack(kafka):
    assign_racks(kafka, "a", "a", "b", "c")
    kafka.expect("rack-spread orders-0", says="[a, a, b], of 3 racks")


@passes("rack-spread")
def test_fewer_racks_than_replicas(kafka):
    assign_racks(kafka, "a", "a", "b")
    kafka.expect()


@cannot_tell("rack-spread", brokers=FOUR_BROKERS)
def test_one_broker_has_no_rack(kafka):
    assign_racks(kafka, "a", "a", None, "b")
    kafka.expect("broker-rack-missing broker 3")


@fails("assignment-empty")
def test_topics_have_no_partitions_or_no_replicas(kafka):
    kafka.create_topic("bare", partitions=..., topic_id=...)
    kafka.create_topic("hollow", [1, 2])
    kafka.assign([], "hollow", 1)
    kafka.edit(get_topic_path(), partitions={})
    kafka.expect("assignment-empty bare", "assignment-empty hollow", "assignment-empty orders")


@fails("partition-ids-gap")
def test_partition_ids_have_gap_or_start_at_one(kafka):
    for topic, numbers in {"gap": "02", "late": "12"}.items():
        kafka.create_topic(topic, partitions={number: [1] for number in numbers})
        kafka.write_all(
            (f"{get_topic_path(topic)}/partitions/{n}/state", kafka.build_initial_state([1])) for n in numbers
        )
    kafka.expect("partition-ids-gap gap", "partition-ids-gap late")


@passes("assignment-empty", "partition-ids-gap")
def test_topics_that_are_being_deleted_lose_partitions(kafka):
    kafka.create_topic("bare")
    kafka.create_topic("gap", partitions={"1": [1]})
    kafka.mark_for_deletion("bare")
    kafka.mark_for_deletion("gap")
    kafka.expect("deletion-stuck bare", "deletion-stuck gap")


@fails("reassignment-malformed", topics={})
def test_reassignments_inconsistent_with_assignment(kafka):
    kafka.create_topic("stray", [1, 2], adding_replicas={"0": [3]})
    kafka.create_topic("overlap", [1, 2], adding_replicas={"0": [2]}, removing_replicas={"0": [2]})
    kafka.create_topic("nowhere", [1, 2], removing_replicas={"7": [2]})
    kafka.create_topic("nameless", [1, 2], adding_replicas={"x": [2]})
    kafka.expect(
        *(f"reassignment-malformed {topic}" for topic in ("stray", "overlap", "nowhere", "nameless")),
        *("reassignment-stalled stray-0 (pending)", "reassignment-stalled overlap-0 (pending)"),
        grace=None,
    )


@passes(
    *("reassignment-malformed", "replication-factor-uneven", "throttle-leftover", "rack-spread"),
    brokers=FOUR_BROKERS,
    topics={"orders": [[1, 2], [3, 4]]},
)
def test_throttled_reassignment_in_progress(kafka):
    assign_racks(kafka, "a", "b", "b", "c")
    kafka.configure(THROTTLE)
    kafka.assign([1, 3, 2], adding=[3], removing=[2])
    kafka.expect()


@fails("topic-id-duplicate")
def test_topic_was_copied_with_its_id(kafka):
    kafka.create_topic("copy", [1], topic_id=kafka.nodes[get_topic_path()]["topic_id"])
    kafka.expect("topic-id-duplicate copy", "topic-id-duplicate orders", says="also belongs to orders")


@passes("topic-id-duplicate", "topic-id-missing", version=4, topics={"orders": [[1]], "clicks": [[2]]})
def test_old_release_has_no_topic_ids(kafka):
    kafka.expect()


@fails("topic-id-missing")
def test_one_topic_has_no_id(kafka):
    kafka.create_topic("clicks", [1], topic_id=...)
    kafka.expect("topic-id-missing clicks")


@cannot_tell("topic-id-missing")
def test_all_topic_ids_missing_on_possible_kafka_2_7(kafka):
    kafka.edit(get_topic_path(), topic_id=...)
    kafka.expect()


@fails("replication-factor-uneven", topics={"orders": [[1, 2, 3], [2]]})
def test_one_partition_has_fewer_replicas(kafka):
    kafka.expect("replication-factor-uneven orders", says="[1, 3]")
