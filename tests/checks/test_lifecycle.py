from kafka_audit_spark.contract.enums import Severity
from kafka_audit_spark.contract.request import Acceptance, Override, Silence
from tests.checks.harness import DAY, MINUTE, for_each, scenario
from tests.support.builder import Cluster
from tests.support.builder.cluster import generate_id, get_state_path, get_topic_path

ALL_BROKERS = [1, 2, 3]
TWO_TOPICS = {"orders": [ALL_BROKERS], "orders.dlq": [ALL_BROKERS]}
EPOCH_REGRESSED_LABEL = "leader-epoch-regressed orders-0"


def stop_and_fail_over(kafka, broker):
    kafka.stop(broker)
    isr = [other for other in ALL_BROKERS if other != broker]
    kafka.set_leader(isr[0], isr)


def create_cluster_with_higher_epochs(kafka):
    """Another tree, whose every mark is ahead of the one in `kafka`."""
    later = Cluster(kafka.sessions, cluster_id=kafka.cluster_id, topics={"orders": [ALL_BROKERS] * 3})
    later.elect(2, epoch=9)
    later.set_leader(2, ALL_BROKERS, times=5)
    later.allocate_producer_ids(0, 999)
    return later


@scenario()
def test_healthy_cluster_leaves_nothing_unchecked(kafka):
    steps = [kafka.expect(), kafka.expect(after=DAY)]
    yield
    assert [step.unchecked for step in steps] == [set(), set()]


@scenario()
def test_finding_age_accumulates_from_baseline(kafka):
    kafka.elect(7)
    first = kafka.expect("controller-not-live cluster (pending)", grace=None)
    kafka.expect("controller-not-live cluster (pending)", grace=None, after=45)
    last = kafka.expect("controller-not-live cluster", grace=None, after=15)
    yield
    assert round(last.findings[0].since.timestamp() * 1000) == first.audit.captured_at_ms


@scenario()
def test_cleared_finding_restarts_grace(kafka):
    kafka.stop(3)
    both = ("isr-member-not-live orders-0 (pending)", "replica-broker-absent orders-0 (pending)")
    kafka.expect(*both, grace=None)
    kafka.start(3)
    kafka.expect(grace=None, after=DAY)
    kafka.stop(3)
    kafka.expect(*both, grace=None, after=DAY)


@scenario()
def test_separate_elections_do_not_accumulate_grace(kafka):
    kafka.delete("/controller")
    kafka.expect("controller-missing cluster (pending)", grace=None)
    kafka.elect(2)
    kafka.delete("/controller")
    kafka.expect("controller-missing cluster (pending)", grace=None, after=5 * MINUTE)


@scenario()
def test_separate_topic_creations_do_not_accumulate_grace(kafka):
    for _ in range(2):
        kafka.delete_topic()
        kafka.create_topic("orders", ALL_BROKERS, states=False)
        kafka.expect("state-missing orders-0 (pending)", grace=None, after=5 * MINUTE)


@scenario(topics=TWO_TOPICS)
def test_znode_age_counts_toward_grace(kafka):
    kafka.assign([1, 2])
    kafka.state("orders.dlq", isr=[1, 2])
    kafka.expect(
        "isr-outside-assignment orders-0",
        "under-replicated orders.dlq-0 (pending)",
        grace=None,
        after=MINUTE + 1,
    )


@scenario(brokers=(1, 2, 3, 4, 5), topics={"orders": [[1, 5]], "clicks": [[2, 3]]})
def test_znode_age_is_ignored_for_absence_and_liveness(kafka):
    kafka.assign([1, 2], partition=1)
    kafka.set_leader(5, [1, 5])
    kafka.request_reassignment([1], "gone")
    kafka.stop(5)
    for broker, rack in {1: "a", 2: "b", 3: "b", 4: "c"}.items():
        kafka.edit(f"/brokers/ids/{broker}", rack=rack)
    labels = ("state-missing orders-1", "leader-not-live orders-0", "replica-broker-absent orders-0")
    labels += ("admin-request-stuck gone-0", "rack-spread clicks-0")
    kafka.expect(*(f"{label} (pending)" for label in labels), grace=None, after=DAY)


@scenario()
def test_rolling_restart_does_not_accumulate_grace(kafka):
    pending = ("replica-broker-absent orders-0 (pending)", "under-replicated orders-0 (pending)")
    # The clock starts in the past, so that no znode looks old.
    for broker, after in {3: -DAY, 2: 4 * MINUTE, 1: 4 * MINUTE}.items():
        stop_and_fail_over(kafka, broker)
        if broker == 1:
            kafka.elect(2)
        kafka.expect(*pending, grace=None, after=after)
        kafka.start(broker)
        kafka.state(isr=ALL_BROKERS)


@scenario()
def test_absent_broker_fires_while_other_brokers_change(kafka):
    stop_and_fail_over(kafka, 3)
    labels = ("replica-broker-absent orders-0", "under-replicated orders-0")
    kafka.expect(*(f"{label} (pending)" for label in labels), grace=None, after=-DAY)
    kafka.stop(2)
    kafka.set_leader(1, [1])
    kafka.expect(*labels, grace=None, after=5 * MINUTE)


@for_each(["60/60", "300/300", "300/60", "900/300", "600/600"])
def test_early_capture_does_not_delay_firing_by_one_interval(kafka, pair):
    grace, interval = map(int, pair.split("/"))
    overrides = [Override("controller-not-live", grace_seconds=grace)]
    kafka.elect(7)
    for after in (0, grace - interval + 5):
        kafka.expect("controller-not-live cluster (pending)", grace=None, overrides=overrides, after=after)
    kafka.expect("controller-not-live cluster", grace=None, overrides=overrides, after=interval - 10)


@scenario(topics={"orders": [[1, 2]]})
def test_partition_keeps_its_start_time_between_unwritable_states(kafka):
    def expect(*labels, after):
        ignored = ("replica-broker-absent", "under-replicated")
        overrides = [Override(check, enabled=False) for check in ignored]
        return kafka.expect(*labels, grace=None, min_insync_replicas=2, overrides=overrides, after=after)

    kafka.elect(3)
    kafka.state(isr=[1])
    kafka.stop(1, 2)
    first = expect("leader-not-live orders-0 (pending)", "under-min-isr orders-0 (pending)", after=0)
    kafka.set_leader(-1, [1])
    expect("partition-offline orders-0", after=MINUTE)
    kafka.start(1)
    expect("leader-not-elected orders-0", after=1)
    kafka.set_leader(1, [1])
    last = expect("under-min-isr orders-0", after=1)
    yield
    assert last.findings[0].since == first.findings[0].since
    assert last.findings[0].severity is Severity.CRITICAL


@scenario(topics={"orders": [[2, 3]]})
def test_unwritable_states_in_rolling_restart_do_not_accumulate_grace(kafka):
    def expect(*checks, after):
        labels = (f"{check} orders-0 (pending)" for check in (*checks, "replica-broker-absent"))
        kafka.expect(*labels, grace=None, min_insync_replicas=2, after=after)

    kafka.stop(2)
    expect("leader-not-live", after=-DAY)
    for stopped, other in ((3, 2), (2, 3)):
        kafka.start(other)
        kafka.state(isr=[2, 3])
        kafka.stop(stopped)
        kafka.set_leader(other, [other])
        expect("under-min-isr", "under-replicated", after=5 * MINUTE)


@scenario()
def test_clock_rollback_fires_nothing_early(kafka):
    kafka.elect(7)
    kafka.expect("controller-not-live cluster (pending)", grace=None)
    kafka.expect("controller-not-live cluster (pending)", grace=None, after=-DAY)
    kafka.expect("controller-not-live cluster", grace=None, after=MINUTE)


@scenario()
def test_regression_persists_until_previous_value_is_exceeded(kafka):
    kafka.set_leader(1, ALL_BROKERS, times=5)
    kafka.expect()
    kafka.state(leader_epoch=1)
    kafka.expect(EPOCH_REGRESSED_LABEL)
    kafka.set_leader(1, ALL_BROKERS, times=3)
    kafka.expect(EPOCH_REGRESSED_LABEL, says="from 5 to 4")
    kafka.set_leader(1, ALL_BROKERS, times=2)
    kafka.expect()


@scenario()
def test_change_persists_until_previous_value_is_restored(kafka):
    topic_id, labels = kafka.nodes[get_topic_path()]["topic_id"], ["topic-id-changed orders"]
    labels.append("leader-changed-without-epoch orders-0")
    kafka.expect()
    kafka.edit(get_topic_path(), topic_id=generate_id())
    kafka.state(leader=2)
    kafka.expect(*labels)
    kafka.expect(*labels)
    kafka.edit(get_topic_path(), topic_id=topic_id)
    kafka.state(leader=1)
    kafka.expect()


@scenario()
def test_recreated_state_persists_until_previous_epoch_is_exceeded(kafka):
    kafka.set_leader(1, ALL_BROKERS)
    kafka.expect()
    kafka.delete(get_state_path())
    kafka.write(get_state_path(), kafka.build_initial_state(ALL_BROKERS))
    kafka.expect("state-recreated orders-0", EPOCH_REGRESSED_LABEL)
    kafka.set_leader(1, ALL_BROKERS)
    kafka.expect("state-recreated orders-0")
    kafka.set_leader(1, ALL_BROKERS)
    kafka.expect()


@scenario()
def test_unreadable_value_keeps_its_baseline(kafka):
    kafka.set_leader(1, ALL_BROKERS, times=5)
    kafka.expect()
    kafka.deny(get_state_path())
    kafka.expect()
    kafka.allow(get_state_path())
    kafka.state(leader_epoch=1)
    kafka.expect(EPOCH_REGRESSED_LABEL)


@scenario(topics=TWO_TOPICS)
def test_acceptance_permanently_covers_its_check_and_topic(kafka):
    others = ("leader-epoch-regressed orders.dlq-0", "topic-id-changed orders")
    for topic in TWO_TOPICS:
        kafka.set_leader(1, ALL_BROKERS, topic, times=5)
    kafka.expect()
    for topic in TWO_TOPICS:
        kafka.state(topic, leader_epoch=1)
    kafka.edit(get_topic_path(), topic_id=generate_id())
    kafka.expect(EPOCH_REGRESSED_LABEL, *others)
    kafka.expect(*others, acceptances=[Acceptance("leader-epoch-regressed", "orders")])
    kafka.expect(*others)


@scenario()
def test_acceptance_does_not_cover_later_regression(kafka):
    kafka.set_leader(1, ALL_BROKERS, times=5)
    kafka.expect()
    kafka.state(leader_epoch=3)
    kafka.expect(EPOCH_REGRESSED_LABEL)
    kafka.state(leader_epoch=2)
    kafka.expect(EPOCH_REGRESSED_LABEL, says="from 3 to 2", acceptances=[Acceptance()])


@scenario(topics={"orders": [[1, 2]]})
def test_unclean_election_is_reported_once(kafka):
    kafka.set_leader(-1, [1])
    kafka.expect("leader-not-elected orders-0")
    kafka.set_leader(2, [2])
    kafka.state(isr=[1, 2])
    kafka.expect("unclean-election orders-0", grace=None)
    kafka.expect()


@scenario()
def test_rewound_ensemble_is_one_finding_and_new_baseline(kafka):
    rewound = "zookeeper-rewound cluster"
    kafka.set_leader(1, ALL_BROKERS)
    kafka.expect(tree=create_cluster_with_higher_epochs(kafka))
    kafka.expect(rewound)
    kafka.state(leader_epoch=0)
    kafka.expect(rewound, EPOCH_REGRESSED_LABEL, says="from 1 to 0")
    kafka.expect(EPOCH_REGRESSED_LABEL, acceptances=[Acceptance("zookeeper-rewound")])


@scenario()
def test_replaced_ensemble_is_one_finding_until_it_is_accepted(kafka):
    other = Cluster(kafka.sessions)
    kafka.expect(tree=create_cluster_with_higher_epochs(kafka))
    kafka.expect("cluster-id-changed cluster", tree=other)
    kafka.expect("cluster-id-changed cluster", tree=other)
    kafka.expect(tree=other, acceptances=[Acceptance()])


@scenario()
def test_restoring_original_cluster_address_clears_finding(kafka):
    kafka.expect()
    kafka.expect("cluster-id-changed cluster", tree=Cluster(kafka.sessions))
    kafka.expect()


@scenario(topics=TWO_TOPICS)
def test_silence_matches_by_check_and_topic(kafka):
    for topic in TWO_TOPICS:
        kafka.assign([2, 3], topic)
    kafka.state(leader=2)
    kafka.state("orders.dlq", leader=2)
    kafka.elect(7)
    orders, dlq, cluster = (
        "isr-outside-assignment orders-0",
        "isr-outside-assignment orders.dlq-0",
        "controller-not-live cluster",
    )
    kafka.expect(orders, f"{dlq} (silenced)", cluster, silences=[Silence(topics=["*.dl?"])])
    kafka.expect(orders, dlq, f"{cluster} (silenced)", silences=[Silence(checks=["controller-not-live"])])
    kafka.expect(orders, dlq, cluster, silences=[Silence(["controller-not-live"], ["orders"])])
    kafka.expect(*(f"{label} (silenced)" for label in (orders, dlq, cluster)), silences=[Silence()])


@scenario()
def test_broker_silence_keeps_other_brokers_and_grace_timer(kafka):
    label, silences = "under-replicated orders-0", [Silence(brokers=[3])]
    kafka.state(isr=[1, 2])
    kafka.expect(f"{label} (silenced)", grace=None, silences=silences, after=-DAY)
    kafka.state(isr=[1])
    kafka.expect(f"{label} (pending)", grace=None, silences=silences, after=10 * MINUTE)
    kafka.expect(label, grace=None)


@scenario(topics=TWO_TOPICS)
def test_override_changes_severity_and_grace_or_disables_check(kafka):
    for topic in TWO_TOPICS:
        kafka.state(topic, isr=[1, 2])
    check = "under-replicated"
    labels = (f"{check} orders-0", f"{check} orders.dlq-0")
    raised = kafka.expect(*labels, grace=None, overrides=[Override(check, Severity.CRITICAL, 0)])
    kafka.expect(*labels, grace=0, overrides=[Override(check, grace_seconds=DAY)])
    kafka.expect(labels[0], overrides=[Override(check, exclude_topics=["*.dlq"])])
    kafka.expect(overrides=[Override(check, enabled=False)])
    yield
    assert {finding.severity for finding in raised.findings} == {Severity.CRITICAL}


@scenario(topics=TWO_TOPICS | {"ordersXdlq": [ALL_BROKERS]})
def test_excluded_topic_is_neither_reported_nor_listed_as_unchecked(kafka):
    kafka.write(get_state_path("orders.dlq"), "{")
    kafka.state("ordersXdlq", isr=[2, 3])
    kafka.commit(1, "orders.dlq", 7)
    step = kafka.expect("leader-not-in-isr ordersXdlq-0", exclude_topics=["orders.dlq"])
    yield
    assert step.unchecked == set()
