"""`restart-check` on KRaft: the quorum, and the evidence of a restart. One Spark job in all."""

import pytest

from kafka_audit.advice import recovery
from kafka_audit.advice.recovery import RecoveryTracker, SavedState
from kafka_audit.advice.restart import build_restart_answer, query_restart
from kafka_audit.config.settings import Settings
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit_spark.queries.restart import StopRequest
from tests.support.builder import Cluster
from tests.support.builder.brokers import Brokers
from tests.support.builder.log_dirs import report_log_dirs

NODE_1 = StopRequest((1,))
DEDICATED_VOTER_LAGS = {101: 0, 102: 300, 103: 500}


@pytest.fixture(scope="module")
def query_results(sessions, spark_url, tmp_path_factory):
    """What Spark says about stopping node 1, for each named capture."""
    store, tree, runs = str(tmp_path_factory.mktemp("store")), Cluster(sessions), []
    settings = Settings(store=store, spark_url=spark_url)

    def capture(name, brokers):
        entry = {"bootstrap_server": "kafka-1.test", "min_insync_replicas": 2}
        settings.clusters.update(Settings(clusters={name: entry}).clusters)
        runs.append(brokers.snapshot(settings, name))

    kafka = Brokers(tree, kraft=True)
    capture("healthy", kafka)
    kafka.silent = {1}
    capture("killed", kafka)
    kafka.silent = set()
    kafka.set_leader(2, [2, 3])
    capture("catching-up", kafka)
    failed_disk = Brokers(tree, kraft=True)
    failed_disk.set_leader(2, [2, 3])
    capture("own-disk-failed", report_log_dirs(failed_disk, failed={1: ["orders"]}))
    capture("other-disk-failed", report_log_dirs(Brokers(tree, kraft=True), failed={2: ["orders"]}))
    kafka.set_leader(2, [2, 3, 1], times=0)
    capture("in-sync", kafka)
    kafka.update_quorum(voters={1: 4000, 2: 0, 3: 0})
    capture("voter-behind", kafka)
    kafka.update_quorum(voters=DEDICATED_VOTER_LAGS, leader=101)
    capture("dedicated", kafka)
    answers = query_restart(Pipeline(settings), runs, NODE_1, lists_hosted=True)
    return {run.cluster: answer for run, answer in zip(runs, answers, strict=True)}


def copy_with_voters(answer, lags, **facts):
    voters = [{"voter": voter, "behind_ms": lag_ms} for voter, lag_ms in lags.items()]
    return answer | {"voters": voters, **facts}


@pytest.mark.parametrize(
    ("lag_ms", "silent", "expected"),
    [(500, [], "safe"), (1000, [], "unsafe"), (None, [], "unsafe"), (0, [3], "unsafe")],
)
def test_voter_that_just_stopped_does_not_count(query_results, lag_ms, silent, expected):
    answer = build_restart_answer(
        "a", NODE_1, copy_with_voters(query_results["healthy"], {1: 0, 2: 0, 3: lag_ms}, silent=silent)
    )
    assert (answer.verdict, answer.worth_waiting) == (expected, expected == "unsafe")


@pytest.mark.parametrize(
    ("racks", "lags", "expected", "worth_waiting"),
    [
        ("abc", DEDICATED_VOTER_LAGS, "safe", False),
        ("abc", DEDICATED_VOTER_LAGS | {103: 60_000}, "unknown", True),
        ("abc", DEDICATED_VOTER_LAGS | {103: 1000}, "unknown", True),
        ("abc", {101: 0}, "unknown", False),
        ("abb", DEDICATED_VOTER_LAGS, "unknown", False),
    ],
)
def test_rack_may_hold_dedicated_controllers(query_results, racks, lags, expected, worth_waiting):
    facts = copy_with_voters(query_results["dedicated"], lags, racks=dict(enumerate(racks, 1)))

    answer = build_restart_answer("a", StopRequest(rack="a"), facts)

    assert (answer.verdict, answer.worth_waiting) == (expected, worth_waiting)
    assert "does not report the rack of a dedicated controller" in " ".join(answer.notes)


def track_node(before, node=1):
    return RecoveryTracker("a", SavedState.from_answer(before, [node]))


@pytest.mark.parametrize(
    ("capture", "obstacle"),
    [
        ("healthy", "has not noticed a restart of broker 1"),
        ("killed", "Node 1 is not back"),
        ("catching-up", "out of sync for 1 partition, such as orders-0"),
        ("voter-behind", "Voter 1 has not caught up"),
    ],
)
def test_recovery_waits(query_results, capture, obstacle):
    answer = track_node(query_results["healthy"]).assess_capture(query_results[capture])
    assert (answer.verdict, answer.worth_waiting) == ("recovering", True)
    assert obstacle in answer.obstacle


def test_leader_epoch_increase_reveals_uncaptured_restart(query_results):
    assert (
        track_node(query_results["healthy"]).assess_capture(query_results["in-sync"]).verdict == "recovered"
    )


def test_non_leader_node_recovers_after_observed_downtime(query_results):
    tracker = track_node(query_results["in-sync"])
    verdicts = [
        tracker.assess_capture(query_results[name]).verdict for name in ("in-sync", "killed", "in-sync")
    ]
    assert verdicts == ["recovering", "recovering", "recovered"]


def test_non_leader_node_recovers_after_settle_time(query_results, monkeypatch):
    tracker = track_node(query_results["in-sync"])
    monkeypatch.setattr(recovery, "monotonic", lambda: 0)
    assert tracker.assess_capture(query_results["in-sync"]).verdict == "recovering"
    monkeypatch.setattr(recovery, "monotonic", lambda: recovery.UNTRACEABLE_SETTLE_SECONDS)

    answer = tracker.assess_capture(query_results["in-sync"])

    assert answer.verdict == "recovered"
    assert "could not be confirmed" in answer.notes[-1]


def test_dedicated_controller_recovers_when_it_has_caught_up_again(query_results):
    healthy = query_results["dedicated"]
    tracker, stopped = track_node(healthy, 102), copy_with_voters(healthy, DEDICATED_VOTER_LAGS | {102: 3000})
    verdicts = [tracker.assess_capture(capture).verdict for capture in (healthy, stopped, healthy)]
    assert verdicts == ["recovering", "recovering", "recovered"]


def test_state_of_another_cluster_is_problem(query_results):
    answer = track_node(query_results["healthy"]).assess_capture(
        query_results["in-sync"] | {"cluster_id": "other"}
    )
    assert answer.verdict == "unknown"
    assert "This is cluster other" in answer.problem


def test_replica_on_failed_disk_is_not_awaited_even_while_in_isr(query_results):
    answer = build_restart_answer("prod", NODE_1, query_results["other-disk-failed"])

    assert (answer.verdict, answer.worth_waiting) == ("unsafe", False)
    assert [risk.cause for risk in answer.risks] == ["disk-failed"]
    assert "first repair the offline log directory of broker 2" in answer.obstacle


def test_broker_with_failed_disk_can_restart_but_does_not_recover(query_results):
    failed = query_results["own-disk-failed"]
    tracker = RecoveryTracker("prod", SavedState.from_answer(query_results["healthy"], [1]))

    answer = tracker.assess_capture(failed)

    assert build_restart_answer("prod", NODE_1, failed).verdict == "safe"
    assert (answer.verdict, answer.worth_waiting) == ("recovering", False)
    assert answer.obstacle == "Broker 1 came back with an offline log directory."
