"""Nothing legal raises an alarm on real Kafka, and real faults do."""

import os
from pathlib import Path

import pytest

from kafka_audit_spark.checks.catalogue import CHECKS
from kafka_audit_spark.contract.enums import Kind, Severity, Status
from kafka_audit_spark.engine.session import open_connect_session
from tests.e2e.kafka.review import TimelineAuditor
from tests.e2e.kafka.scenarios import FAULTS, FULL_SCENARIOS, SHORT_SCENARIOS

# Scheduled audits are minutes apart, so the full runs also compare across many changes at once.
DISTANT_BASELINE_OFFSET = 50


def parametrize_scenarios(scenarios):
    marks = {True: [pytest.mark.chaos, pytest.mark.timeout(3600)], False: [pytest.mark.slow]}
    cases = [
        pytest.param(scenario, marks=marks[scenario in FULL_SCENARIOS], id=scenario.name)
        for scenario in scenarios
    ]
    return pytest.mark.parametrize("scenario", cases)


every_run = parametrize_scenarios(SHORT_SCENARIOS + FULL_SCENARIOS)
runs_with_faults = parametrize_scenarios(
    [scenario for scenario in SHORT_SCENARIOS + FULL_SCENARIOS if scenario.faults]
)


@pytest.fixture(scope="module")
def review_of(spark_url, tmp_path_factory):
    """TEST_CHAOS_FOLDER keeps the snapshots, and a run that is already there is only audited again."""
    root = Path(os.environ.get("TEST_CHAOS_FOLDER") or tmp_path_factory.mktemp("chaos")).resolve()
    reviews = {}

    with open_connect_session(spark_url) as spark:

        def review(scenario):
            if scenario not in reviews:
                # After a failure, the other tests must not each run Kafka again.
                reviews[scenario] = None
                directory, distances = (
                    root / scenario.name,
                    [1, DISTANT_BASELINE_OFFSET] if scenario in FULL_SCENARIOS else [1],
                )
                reviews[scenario] = TimelineAuditor(spark, scenario.timeline(directory), directory, distances)
            return reviews[scenario] or pytest.fail(f"the run {scenario.name} failed in an earlier test")

        yield review


@pytest.fixture
def review(review_of, scenario):
    return review_of(scenario)


def select_step_snapshots(review, *steps):
    return [shot for shot in review.shots if shot.step in steps]


def select_legal_snapshots(review):
    return [shot for shot in review.shots if shot.step not in {fault.__name__ for fault in FAULTS}]


def is_alerting(finding):
    return finding.status == Status.FIRING and finding.severity != Severity.INFO


def is_corruption(finding):
    return CHECKS[finding.check].kind is Kind.CORRUPTION


def format_findings(found):
    return [f"{shot.step} {shot.run.id}: {f.check} {f.subject}: {f.message}" for shot, f in found]


@every_run
def test_every_capture_is_complete_while_zookeeper_is_up(review):
    failed_shots = [
        shot for shot in review.timeline.shots if shot.run.problem and shot.step != "restored_zookeeper"
    ]
    assert failed_shots == []
    assert [manifest for manifest in review.manifests if manifest.unsettled or manifest.denied] == []


@every_run
def test_legal_operations_cause_no_corruption_or_alert(review, scenario):
    shots = select_legal_snapshots(review)
    found = review.findings(shots)
    print(f"\n{scenario.name}: took {review.timeline.taken} snapshots, and audited {len(review.shots)};")
    print(f"{len(shots)} are of legal operations.", *review.summarize_transient_findings(shots), sep="\n  ")

    assert format_findings((shot, f) for shot, f in found if is_corruption(f) or is_alerting(f)) == []
    assert len(shots) >= scenario.snapshots
    # Snapshots of nothing but a cluster at rest would prove little.
    assert any(finding.status == Status.PENDING for _, finding in found)


@every_run
def test_finished_operation_leaves_only_leader_imbalance(review):
    found = review.findings([shot for shot in select_legal_snapshots(review) if shot.stage == "done"])
    # The lab turns off the controller's own rebalancing, and a full run does depose it every few seconds.
    expected_in_lab = ("preferred-leader-imbalance", "controller-flapping")
    remaining = [(s, f) for s, f in found if f.severity != Severity.INFO and f.check not in expected_in_lab]
    assert format_findings(remaining) == []


@runs_with_faults
def test_unclean_election_is_detected_and_is_not_corruption(review):
    offline, shots = (
        review.timeline.get_snapshot("unclean_election", "offline"),
        select_step_snapshots(review, "unclean_election"),
    )
    found = review.findings(shots)
    alarms = [finding for _, finding in found if is_alerting(finding) or is_corruption(finding)]

    (topic,) = {finding.topic for finding in alarms if finding.check == "unclean-election"}
    assert topic.startswith("unclean-")
    assert {finding.check for finding in alarms} == {"partition-offline", "unclean-election"}
    assert (topic, "partition-offline") in {(f.topic, f.check) for shot, f in found if shot == offline}
    assert [f.check for _, f in review.findings(shots, in_sequence=True)].count("unclean-election") == 1


@runs_with_faults
def test_stuck_deletion_fires_after_grace_and_names_broker(review):
    found = review.findings(select_step_snapshots(review, "stuck_deletion"))
    assert format_findings((shot, f) for shot, f in found if is_corruption(f) or is_alerting(f)) == []

    later = review.audit(review.timeline.get_snapshot("stuck_deletion", "stuck"), minutes_later=16)
    (stuck,) = [finding for finding in later if (finding.topic or "").startswith("stuck-")]
    assert (stuck.check, stuck.status) == ("deletion-stuck", Status.FIRING)
    assert {(*finding.brokers,) for finding in later if finding.check == "replica-broker-absent"} == {
        (*stuck.brokers,)
    }


@runs_with_faults
def test_zookeeper_restore_is_one_finding_after_brokers_restart(review):
    before, restarted = (
        review.timeline.get_snapshot("restored_zookeeper", stage) for stage in ("before", "restarted")
    )
    found = review.findings(select_step_snapshots(review, "restored_zookeeper"))
    assert {f.check for _, f in found if is_corruption(f)} == {"zookeeper-rewound"}
    assert min(shot.run.id for shot, f in found if is_corruption(f)) > before.run.id

    alarms = [finding.check for finding in review.audit(restarted, against=before) if is_alerting(finding)]
    assert alarms == ["zookeeper-rewound"]
