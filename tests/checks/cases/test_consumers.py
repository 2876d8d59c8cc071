from tests.checks.harness import cannot_tell, explained, fails, passes

OLD_CLUSTER_OPTIONS = {"version": 2, "topics": {"orders": [[1], [2], [3], [1]]}}
GROUP = "/consumers/billing"


def join_two_members(kafka):
    kafka.join("ann")
    kafka.join("bob")


@cannot_tell("owner-not-member", "partition-unowned", **OLD_CLUSTER_OPTIONS)
def test_unreadable_owners(kafka):
    join_two_members(kafka)
    kafka.set_partition_owners("ann-0", "ann-0", "bob-0", "bob-0")
    kafka.deny(f"{GROUP}/owners")
    kafka.expect()


@cannot_tell("partition-unowned", "owner-unexpected", **OLD_CLUSTER_OPTIONS)
def test_wildcard_subscription_is_not_expanded(kafka):
    kafka.join("ann", {"ord.*": 1}, pattern="white_list")
    kafka.set_partition_owners("ann-0")
    kafka.expect()


@passes("owner-not-member", "partition-unowned", "owner-unexpected", "offset-orphan", **OLD_CLUSTER_OPTIONS)
def test_range_assignor_gives_first_thread_extra_partition(kafka):
    kafka.join("ann-1", {"orders": 2})
    kafka.join("bob")
    kafka.set_partition_owners("ann-1-0", "ann-1-0", "ann-1-1", "bob-0")
    kafka.commit(5)
    kafka.expect()


@passes("owner-unexpected", **OLD_CLUSTER_OPTIONS)
def test_threads_sort_as_strings_and_may_be_idle(kafka):
    kafka.join("ann", {"orders": 11})
    kafka.set_partition_owners("ann-0", "ann-1", "ann-10", "ann-2")
    kafka.expect()


@passes("owner-unexpected", **OLD_CLUSTER_OPTIONS)
def test_round_robin_assignment_is_accepted(kafka):
    join_two_members(kafka)
    kafka.set_partition_owners("ann-0", "bob-0", "ann-0", "bob-0")
    kafka.expect()


@passes("partition-unowned", "offset-orphan", **OLD_CLUSTER_OPTIONS)
def test_empty_group_keeps_its_offsets(kafka):
    kafka.commit(5)
    kafka.expect()


@fails("owner-not-member", **OLD_CLUSTER_OPTIONS)
def test_owner_has_left_its_group(kafka):
    join_two_members(kafka)
    kafka.set_partition_owners("ann-0", "ann-0", "bob-0", "eve-0")
    kafka.expect("owner-not-member group billing, orders-3", says="eve-0")


@fails("partition-unowned", **OLD_CLUSTER_OPTIONS)
def test_subscribed_partition_has_no_owner(kafka):
    join_two_members(kafka)
    kafka.set_partition_owners("ann-0", None, "bob-0", "bob-0")
    kafka.expect("partition-unowned group billing, orders-1")


@fails("owner-unexpected", **OLD_CLUSTER_OPTIONS)
def test_one_member_owns_all_partitions(kafka):
    join_two_members(kafka)
    kafka.set_partition_owners(*["bob-0"] * 4)
    kafka.expect("owner-unexpected group billing")


@fails("offset-regressed", **OLD_CLUSTER_OPTIONS)
def test_offset_regressed(kafka):
    kafka.commit(500)
    kafka.expect()
    kafka.commit(20)
    kafka.expect("offset-regressed group billing, orders-0", says="from 500 to 20")


@passes("offset-regressed", **OLD_CLUSTER_OPTIONS)
def test_offsets_reset_with_recreated_topic(kafka):
    kafka.commit(500)
    kafka.expect()
    kafka.delete_topic()
    kafka.create_topic("orders", [1])
    kafka.expect()
    kafka.commit(3)
    kafka.expect()


@cannot_tell("offset-regressed", **OLD_CLUSTER_OPTIONS)
def test_offset_becomes_non_numeric(kafka):
    kafka.commit(500)
    kafka.expect()
    kafka.commit("soon")
    kafka.expect(f"payload-unusual {GROUP}/offsets/orders/0")


@fails("offset-orphan", **OLD_CLUSTER_OPTIONS)
def test_offsets_remain_for_deleted_partitions(kafka):
    kafka.commit(5, "gone")
    kafka.commit(5, partition=4)
    kafka.expect("offset-orphan group billing, gone-0", "offset-orphan group billing, orders-4")


@explained("offset-orphan", **OLD_CLUSTER_OPTIONS)
def test_offsets_of_unparsable_topic_are_not_orphans(kafka):
    kafka.commit(5)
    kafka.write("/brokers/topics/orders", "")
    kafka.expect("payload-invalid /brokers/topics/orders")
