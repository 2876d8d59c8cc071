"""A finding holds back those that it explains only while it is shown."""

from kafka_audit.config.settings import Settings
from kafka_audit.demo.damage import EDITS
from kafka_audit.sources.kafka.quorum import Quorum
from kafka_audit.storage.context import ClusterContext
from kafka_audit.verdict.site_rules import load_site_rules
from kafka_audit_spark.checks.catalogue import CHECKS
from kafka_audit_spark.contract.enums import Severity
from kafka_audit_spark.contract.request import Override, Silence
from tests.checks.harness import for_each, scenario
from tests.integration.audits.test_gates import build_max_expectation, write_suite
from tests.support.builder import Cluster
from tests.support.builder.brokers import Brokers
from tests.support.builder.cluster import get_state_path

ALL_BROKERS = [1, 2, 3]
SUPPRESSION_METHODS = ("off", "silenced", "info", "tolerated")
DEAD_LEADER_LABELS = ("leader-not-live orders-0", "replica-broker-absent orders-0")


def expect_without(kafka, suppression, labels_to_suppress, *expected, **audit):
    """Suppress the checks of `labels_to_suppress` in one way, and expect the findings that they held back."""
    checks = [label.split()[0] for label in labels_to_suppress]
    changes = {
        "off": {"enabled": False},
        "info": {"severity": Severity.INFO},
        "tolerated": {"has_tolerance": True},
    }
    if suppression == "silenced":
        suppressed, audit["silences"] = (
            [f"{label} (silenced)" for label in labels_to_suppress],
            [Silence(checks)],
        )
    else:
        suppressed = [] if suppression == "off" else labels_to_suppress
        audit["overrides"] = [Override(check, **changes[suppression]) for check in checks]
    kafka.expect(*suppressed, *expected, **audit)


def test_core_invariants_yield_to_no_other_check():
    assert [CHECKS[check].yields_to for check in EDITS] == [()] * 5


@scenario(brokers=(1, 2, 3, 4, 5, 6), topics={"orders": [[4, 5, 6]]})
def test_invalid_isr_is_also_outside_its_assignment(kafka):
    kafka.state(leader=1, isr=[1, 2, 2])
    checks = (
        "state-value-invalid",
        "isr-outside-assignment",
        "leader-outside-assignment",
        "under-replicated",
    )
    kafka.expect(*(f"{check} orders-0" for check in checks))


@for_each(SUPPRESSION_METHODS, topics={"orders": [[1]]})
def test_suppression_with_stopped_cluster(kafka, suppression):
    kafka.stop(*ALL_BROKERS)
    down, no_controller = "cluster-down cluster", "controller-missing cluster"
    expect_without(kafka, suppression, [down], no_controller, "replica-broker-absent orders-0")
    expect_without(kafka, suppression, [down, no_controller], *DEAD_LEADER_LABELS)


@for_each(SUPPRESSION_METHODS, topics={"orders": [[3]]})
def test_suppression_with_leaderless_quorum(kafka, suppression):
    brokers = Brokers(kafka, kraft=True)
    brokers.live, brokers.quorum = [1, 2], Quorum()
    expect_without(kafka, suppression, ["quorum-leader-missing quorum"], *DEAD_LEADER_LABELS, tree=brokers)


@for_each(SUPPRESSION_METHODS)
def test_suppression_with_recreated_state(kafka, suppression):
    kafka.expect()
    kafka.delete(get_state_path())
    kafka.write(get_state_path(), kafka.build_initial_state([2, 1, 3]))
    expect_without(kafka, suppression, ["state-recreated orders-0"], "leader-changed-without-epoch orders-0")


@for_each(SUPPRESSION_METHODS)
def test_suppression_with_rewound_ensemble(kafka, suppression):
    later = Cluster(kafka.sessions, cluster_id=kafka.cluster_id)
    later.allocate_producer_ids(0, 999)
    kafka.expect(tree=later)
    regressed = ("producer-block-regressed cluster", "controller-changed-without-epoch cluster")
    expect_without(kafka, suppression, ["zookeeper-rewound cluster"], *regressed)


@scenario(topics={"orders": [ALL_BROKERS], "clicks": [ALL_BROKERS]})
def test_topic_suppression_does_not_affect_other_topics(kafka):
    for topic in ("orders", "clicks"):
        kafka.state(topic, isr=[2, 3])
    check = "leader-not-in-isr"
    expected = (f"{check} clicks-0", "under-replicated orders-0")
    kafka.expect(*expected, overrides=[Override(check, exclude_topics=["ord*"])])
    kafka.expect(*expected, f"{check} orders-0 (silenced)", silences=[Silence([check], ["orders"])])
    kafka.expect(f"{check} clicks-0", f"{check} orders-0", silences=[Silence([check], brokers=[1])])


def test_suite_that_tolerates_findings_marks_its_check(tmp_path):
    suppressed = write_suite(
        tmp_path / "suites",
        "invariants",
        build_max_expectation("cluster-down", 1),
        build_max_expectation("isr-empty", 0),
    )
    settings = Settings(clusters={"c": {"zookeeper": "127.0.0.1:1", **suppressed}})
    overrides = load_site_rules(ClusterContext.build(settings, "c")).overrides
    assert [override.check for override in overrides if override.has_tolerance] == ["cluster-down"]
