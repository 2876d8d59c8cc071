"""With default settings, damage reaches the verdict and Slack, and legal operations reach neither.

Each test audits several clusters with one config, so that they share Spark jobs.
"""

from dataclasses import replace

import pytest

from kafka_audit.pipeline.stages.check import build_audit_request
from kafka_audit_spark.checks.remedy_steps import NO_ZOOKEEPER_EDITS
from tests.fixtures.stores.restore import STORES_DIRECTORY, restore_release
from tests.fixtures.stores.write_release import audit_clusters
from tests.support.builder.cluster import Cluster, get_config_path, get_topic_path

ALL_BROKERS = [1, 2, 3]
TWO_TOPICS = {"orders": [ALL_BROKERS], "clicks": [ALL_BROKERS]}


@pytest.fixture
def audit(cli, config, slack, monkeypatch):
    """Audits `clusters` as of `seconds_ago`, and maps each name to (verdict, check ids, new messages)."""

    def run_audit(clusters, seconds_ago=0):
        def build_earlier_audit(*arguments):
            current = build_audit_request(*arguments)
            return replace(current, captured_at_ms=current.captured_at_ms - seconds_ago * 1000)

        monkeypatch.setattr("kafka_audit.pipeline.stages.check.build_audit_request", build_earlier_audit)
        message_count = len(slack.texts)
        path = config(clusters, slack_webhook_url=slack.webhook_url)
        results = cli("check", "--config", path, "--format", "json").clusters
        new_texts = slack.texts[message_count:]
        return {
            name: (
                result["verdict"],
                set(result["counts"]),
                [text for text in new_texts if f" {name}: " in text.partition("\n")[0]],
            )
            for name, result in results.items()
        }

    return run_audit


def assert_outcome(outcome, verdict, checks, *phrases):
    """With `phrases`, exactly one message holds them all. Without, there is no message."""
    assert outcome[:2] == (verdict, checks)
    assert len(outcome[2]) == bool(phrases), outcome[2]
    for phrase in phrases:
        assert phrase in outcome[2][0]


def stop_and_fail_over(kafka, broker, survivor):
    kafka.stop(broker)
    kafka.set_leader(survivor, [survivor])


def test_missing_topics_and_rejected_writes_are_reported(audit, sessions):
    names = ("vanished", "wiped", "removed", "deleted", "restored", "recreated")
    clusters = {name: Cluster(sessions, topics=TWO_TOPICS) for name in names}
    old_copy = clusters["restored"].copy_topic()
    for name in ("restored", "recreated"):
        clusters[name].set_leader(1, ALL_BROKERS, times=7)
    for name in ("refusing", "rolling"):
        clusters[name] = Cluster(sessions, topics={"orders": [[2, 3]]})
        clusters[name].configure({"min.insync.replicas": "2"})
        stop_and_fail_over(clusters[name], 3, survivor=2)
    degraded = {"under-min-isr", "under-replicated", "replica-broker-absent", "min-isr-equals-replicas"}

    first = audit(clusters, seconds_ago=58)

    for name in names:
        assert_outcome(first[name], "pass", set())
    for name in ("refusing", "rolling"):
        assert_outcome(first[name], "warn", degraded)

    clusters["vanished"].delete(get_topic_path())
    clusters["wiped"].delete(*map(get_topic_path, TWO_TOPICS), *map(get_config_path, TWO_TOPICS))
    clusters["removed"].delete(get_topic_path(), get_config_path())
    clusters["restored"].delete(get_topic_path())
    clusters["restored"].write_all(old_copy)
    for name in ("deleted", "recreated"):
        clusters[name].delete_topic()
    clusters["recreated"].create_topic("orders", ALL_BROKERS)
    clusters["rolling"].start(3)
    clusters["rolling"].state(isr=[2, 3])
    stop_and_fail_over(clusters["rolling"], 2, survivor=3)

    second = audit(clusters)

    assert_outcome(second["vanished"], "fail", {"topic-vanished"}, "orders", "Restart no broker")
    assert_outcome(second["wiped"], "fail", {"topic-vanished"}, "every topic is gone")
    assert_outcome(second["removed"], "warn", {"topic-removed-manually"}, "orders")
    assert_outcome(second["deleted"], "pass", {"topic-deleted"})
    assert_outcome(second["restored"], "fail", {"leader-epoch-regressed"}, "from 7 to 0")
    assert_outcome(second["recreated"], "pass", set())
    assert_outcome(second["refusing"], "fail", degraded, "CRITICAL", "orders", "writes")
    assert_outcome(second["rolling"], "warn", degraded)


def test_urgent_findings_are_not_suppressed(audit, cli, config, sessions):
    names = ("stopped", "silenced", "migrating", "setting", "racks")
    clusters = {name: Cluster(sessions) for name in names}
    clusters["stranger"] = Cluster(sessions, brokers=(1, 2, 3, 4, 5, 6), topics={"orders": [[4, 5, 6]]})
    clusters["stranger"].state(leader=1, isr=[1, 2, 2])
    clusters["stopped"].stop(*ALL_BROKERS)
    clusters["stopped"] = (clusters["stopped"], {"checks": {"cluster-down": {"enabled": False}}})
    clusters["silenced"].state(isr=[1])
    clusters["migrating"].migrate(offset=-1)
    clusters["migrating"].state(isr=[2, 3])
    clusters["setting"].configure({"message.timestamp.type": "EventTime"})
    for broker in (1, 2):
        clusters["racks"].edit(f"/brokers/ids/{broker}", rack="east")
    silence = ("--cluster", "silenced", "--broker", "2,3", "--reason", "disks")
    assert cli("silence", "add", "--config", config(clusters), *silence).code == 0

    first = audit(clusters, seconds_ago=300)

    assert_outcome(first["stopped"], "warn", {"controller-missing", "replica-broker-absent"})
    assert_outcome(first["silenced"], "warn", {"under-replicated"})
    assert_outcome(first["migrating"], "fail", {"leader-not-in-isr"}, NO_ZOOKEEPER_EDITS)
    assert "/controller" not in first["migrating"][2][0].partition("What to do")[2]
    assert_outcome(first["setting"], "fail", {"topic-config-invalid"}, "orders", "message.timestamp.type")
    assert_outcome(first["racks"], "warn", {"broker-rack-missing"})
    assert first["stranger"][0] == "fail"
    assert {"state-value-invalid", "isr-outside-assignment"} <= first["stranger"][1]

    second = audit(clusters)

    assert second["stopped"][0] == "fail"
    assert any("controller-missing" in text for text in second["stopped"][2])
    assert_outcome(second["silenced"], "warn", {"under-replicated"}, "WARNING")
    assert any("isr-outside-assignment" in text for text in second["stranger"][2])


def test_absent_topics_are_classified_without_baseline_deletion_counts(tmp_path, spark_url):
    with restore_release(STORES_DIRECTORY / "release-f0a5f3e", tmp_path, spark_url=spark_url) as release:
        clusters = release.clusters
        clusters["zookeeper"].delete_topic("archive")
        clusters["zookeeper"].delete(get_topic_path())
        for name in ("both", "kraft"):
            clusters[name].delete(get_topic_path("archive"), get_config_path("archive"))
        results = audit_clusters(release.config_path, clusters)

    assert {
        name: {
            (finding.check, finding.topic)
            for finding in result.findings
            if finding.check.startswith("topic-")
        }
        for name, result in results.items()
    } == {
        "zookeeper": {("topic-deleted", "archive"), ("topic-vanished", "orders")},
        "both": {("topic-removed-manually", "archive")},
        "kraft": {("topic-deleted", "archive")},
    }
