"""The checks that ZooKeeper and KRaft share, on KRaft and across the move to it."""

from types import SimpleNamespace

from kafka_audit.sources.kafka.quorum import Quorum
from kafka_audit_spark.checks.catalogue import CHECKS, get_applicable_checks
from kafka_audit_spark.contract.snapshot import Capability, Outcome
from kafka_audit_spark.contract.tables import BROKERS, PARTITIONS, TOPICS
from tests.checks.harness import cannot_tell, fails, for_each, passes, scenario
from tests.support.builder.brokers import Brokers

KRAFT_CHECKS = get_applicable_checks({*Capability} - {Capability.ZNODES})
EPOCH_REGRESSED_LABEL = "leader-epoch-regressed orders-0"


def test_only_some_checks_apply_to_kraft():
    assert {"leader-not-in-isr", "under-min-isr", "leader-epoch-regressed"} < KRAFT_CHECKS < CHECKS.keys()


@scenario()
def test_healthy_cluster_has_no_findings_or_unchecked_checks(kafka):
    brokers = Brokers(kafka, kraft=True)
    steps = [kafka.expect(tree=brokers) for _ in range(2)]
    yield
    assert [step.unchecked for step in steps] == [set(), set()]


@scenario(topics={"orders": [[1, 2], [1, 2], [1, 1]]})
def test_inconsistent_record_fires_immediately_without_znode_path(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.set_leader(1, [1, 2, 3])
    brokers.set_leader(2, [1], partition=1)
    brokers.set_leader(1, [1], partition=2)
    found = ("isr-outside-assignment orders-0", "leader-not-in-isr orders-1", "replica-duplicate orders-2")
    step = kafka.expect(*found, tree=brokers, grace=None)
    yield
    assert {finding.path for finding in step.findings} == {None}


@scenario(topics={"orders": [[1, 2, 3]]})
def test_tables_have_offline_replicas_and_no_stats(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.set_leader(1, [1, 2])
    brokers.partition().offline_replicas = [3]
    step = kafka.expect("under-replicated orders-0", tree=brokers)
    yield
    assert step.checked.read_table(PARTITIONS)["offline_replicas"].to_pylist() == [[3]]
    for table in (BROKERS, TOPICS, PARTITIONS):
        assert set(step.checked.read_table(table)["znode"].to_pylist()) == {None}
    assert ["kafka-1.test:9092"] in step.checked.read_table(BROKERS)["endpoints"].to_pylist()


@passes("under-replicated")
def test_adding_replica_is_not_under_replicated(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.set_leader(1, [1, 2])
    move = SimpleNamespace(partition_index=0, replicas=[1, 2, 3], adding_replicas=[3], removing_replicas=[1])
    brokers.moves = {("orders", 0): move}
    kafka.expect(tree=brokers)


@cannot_tell("under-min-isr")
def test_unreadable_config_is_not_treated_as_empty(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.configs["orders"] = Outcome.DENIED
    kafka.expect(tree=brokers)


@cannot_tell("leader-epoch-regressed", topics={"orders": [[1, 2, 3]] * 2})
def test_stale_metadata_cache_is_not_regression(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.set_leader(1, [1, 2, 3], times=5)
    kafka.expect(tree=brokers)
    brokers.sync_from_tree()
    brokers.topics["orders"].partitions.pop()
    brokers.is_current, brokers.quorum = False, Quorum()
    kafka.expect("quorum-leader-missing quorum", tree=brokers)


@fails("leader-epoch-regressed")
def test_stale_metadata_cache_does_not_lower_baseline(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.set_leader(1, [1, 2, 3], times=5)
    kafka.expect(tree=brokers)
    brokers.sync_from_tree()
    brokers.is_current = False
    kafka.expect(tree=brokers)
    brokers.is_current = True
    kafka.expect(EPOCH_REGRESSED_LABEL, says="from 5 to 0", tree=brokers)


@passes("leader-epoch-regressed")
def test_new_topic_id_resets_baseline(kafka):
    kafka.set_leader(1, [1, 2, 3], times=5)
    kafka.expect()
    brokers = Brokers(kafka, kraft=True)
    brokers.recreate_topic()
    kafka.expect(tree=brokers)


@scenario(topics={"orders": [[1, 2, 3]] * 2})
def test_epochs_and_partitions_are_checked_across_migration(kafka):
    kafka.elect(2, epoch=40)
    kafka.allocate_producer_ids(0, 999)
    kafka.set_leader(1, [1, 2, 3], times=5)
    kafka.expect()
    kafka.migrate()
    kafka.expect()
    brokers = Brokers(kafka, kraft=True)
    brokers.partition().leader_epoch = 4
    brokers.topics["orders"].partitions.pop()
    for _ in range(2):
        kafka.expect(
            EPOCH_REGRESSED_LABEL, "partition-count-decreased orders", says="from 5 to 4", tree=brokers
        )


@scenario()
def test_sources_can_alternate_during_dual_write(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.migrate()
    for tree in (brokers, None, brokers, None):
        kafka.expect(tree=tree)


@fails("cluster-id-changed")
def test_broker_cluster_id_differs_from_zookeeper(kafka):
    kafka.set_leader(1, [1, 2, 3], times=5)
    kafka.expect()
    brokers = Brokers(kafka, kraft=True)
    brokers.cluster_id, brokers.partition().leader_epoch = "other", 0
    kafka.expect("cluster-id-changed cluster", tree=brokers)


def _take_offline(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.live, brokers.eligible = [1, 2], {("orders", 0): [3]}
    brokers.set_leader(-1, [])
    offline = ("partition-offline orders-0", "replica-broker-absent orders-0")
    step = kafka.expect(*offline, says="eligible replicas [3]", tree=brokers)
    brokers.live, brokers.eligible = [1, 2, 3], {}
    return brokers, step


@passes("isr-empty", "unclean-election")
def test_empty_isr_and_election_of_eligible_replica_are_legal(kafka):
    brokers, offline = _take_offline(kafka)
    brokers.set_leader(3, [3, 1, 2])
    kafka.expect(tree=brokers)
    yield
    assert [finding.brokers for finding in offline.findings] == [[3], [3]]


@fails("unclean-election")
def test_ineligible_replica_is_elected(kafka):
    brokers, _ = _take_offline(kafka)
    brokers.set_leader(2, [3, 1, 2])
    kafka.expect("unclean-election orders-0", tree=brokers)


@for_each(["once", "twice"])
def test_electing_last_known_leader_is_unclean(kafka, elections):
    brokers = Brokers(kafka, kraft=True)
    brokers.live, brokers.last_known = [1, 2], {("orders", 0): [3]}
    brokers.set_leader(-1, [])
    labels = ("no-clean-candidate orders-0", "partition-offline orders-0", "replica-broker-absent orders-0")
    offline = kafka.expect(*labels, says="the last leader was [3]", tree=brokers)
    brokers.live, brokers.last_known = [1, 2, 3], {}
    brokers.set_leader(3, [3, 1, 2], times=1 if elections == "once" else 2)
    kafka.expect("unclean-election orders-0", tree=brokers)
    yield
    assert [finding.brokers for finding in offline.findings] == [[3]] * 3
