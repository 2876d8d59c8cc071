from tests.checks.harness import cannot_tell, fails, passes
from tests.support.builder.brokers import Brokers
from tests.support.builder.cluster import get_config_path, get_topic_path

OFFSETS, TRANSACTIONS = "__consumer_offsets", "__transaction_state"
COMPACT = {"cleanup.policy": "compact"}


@fails("internal-topic-fragile", "single-replica")
def test_fragile_internal_topics_and_single_replica_are_reported_for_both_sources(kafka):
    kafka.create_topic(OFFSETS, [1], config=COMPACT)
    kafka.create_topic(TRANSACTIONS, [1, 2, 3], config={"cleanup.policy": "compact,delete"})
    kafka.create_topic("scratch", [2])
    labels = (
        f"internal-topic-fragile {OFFSETS}",
        f"internal-topic-fragile {TRANSACTIONS}",
        "single-replica scratch",
    )
    kafka.expect(*labels, says="the replication factor is 1")
    kafka.expect(*labels, says="cleanup.policy is 'compact,delete'", tree=Brokers(kafka, kraft=True))


@fails("internal-topic-fragile")
def test_stopped_broker_does_not_make_cluster_too_small_to_judge(kafka):
    kafka.create_topic(OFFSETS, [1, 2], config=COMPACT)
    kafka.stop(3)
    kafka.set_leader(1, [1, 2])
    kafka.expect(
        f"internal-topic-fragile {OFFSETS}", "replica-broker-absent orders-0", "under-replicated orders-0"
    )


@passes("internal-topic-fragile", "single-replica", "min-isr-equals-replicas", brokers=(1,))
def test_one_broker_cluster_is_not_judged(kafka):
    kafka.create_topic(OFFSETS, [1], config=COMPACT)
    kafka.expect()


@passes("internal-topic-fragile", "single-replica", "min-isr-equals-replicas")
def test_three_replicas_with_min_isr_of_two_are_durable(kafka):
    kafka.create_topic(OFFSETS, [1, 2, 3], config=COMPACT)
    kafka.expect(min_insync_replicas=2)


@fails("min-isr-equals-replicas")
def test_override_or_default_equals_replication_factor(kafka):
    kafka.configure({"min.insync.replicas": "3"})
    kafka.create_topic("clicks", [1, 2])
    labels = ("min-isr-equals-replicas clicks", "min-isr-equals-replicas orders")
    kafka.expect(*labels, says="are both 3", min_insync_replicas=2)


@cannot_tell("internal-topic-fragile", "min-isr-equals-replicas")
def test_unreadable_config_leaves_policy_and_min_isr_unknown(kafka):
    kafka.create_topic(OFFSETS, [1, 2, 3], config=COMPACT)
    kafka.deny(get_config_path(OFFSETS))
    kafka.expect()


@cannot_tell("single-replica")
def test_unparsable_assignment_has_no_replication_factor(kafka):
    kafka.write(get_topic_path(), "{")
    kafka.expect(f"payload-invalid {get_topic_path()}")
