"""The Slack messages that stopping real brokers produces, through every stage."""

from datetime import timedelta

import pytest

from kafka_audit.config.settings import Settings
from kafka_audit.pipeline.audit import run_remaining_stages
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.pipeline.stages import snapshot as snapshot_stage
from kafka_audit.sources.snapshot_writer import encode_snapshot
from tests.support.lab.cluster import BROKERS

pytestmark = pytest.mark.slow


@pytest.fixture
def balanced(kafka):
    kafka.wait_healthy()
    kafka.admin.elect_preferred()
    return kafka


@pytest.fixture
def capture(monkeypatch):
    """The snapshot stage with its clock set ahead, instead of waiting out five-minute graces."""

    def take_snapshot(settings, name, minutes_ahead=0):
        def encode(found, now, brokers):
            return encode_snapshot(found, now + timedelta(minutes=minutes_ahead), brokers)

        monkeypatch.setattr(snapshot_stage, "encode_snapshot", encode)
        return Pipeline(settings).take_snapshot(name)

    return take_snapshot


def kill_non_controller(cluster):
    broker = cluster.get_non_controllers()[0]
    cluster.kill(broker)
    cluster.wait_failed_over(broker)
    return broker


def start_and_wait_healthy(cluster, broker):
    cluster.start(broker)
    cluster.wait_healthy()


def assert_one_alert_and_resolution(slack, cluster, broker):
    alert, resolution = slack.texts
    print(alert, resolution, sep="\n\n")
    assert alert.startswith(f"[WARNING] {cluster}: Broker {broker} is gone\n")
    assert "Partitions: 11 under-replicated." in alert
    assert f"What to do: start broker {broker}" in alert
    assert resolution.startswith(f"[RESOLVED] {cluster}: Broker {broker} is back and in sync\n")


def test_default_grace_ignores_rolling_restart_and_alerts_on_kill(
    balanced, capture, slack, spark_url, tmp_path
):
    # Two names for the cluster let the two scenarios share their Spark jobs.
    clusters = {name: {"zookeeper": balanced.zookeeper} for name in ("rolled", "killed")}
    settings = Settings(
        store=str(tmp_path), spark_url=spark_url, slack_webhook_url=slack.webhook_url, clusters=clusters
    )
    rolled, killed = [capture(settings, "rolled")], [capture(settings, "killed")]
    for broker in BROKERS:
        balanced.stop(broker)
        balanced.wait_failed_over(broker)
        rolled.append(capture(settings, "rolled"))
        start_and_wait_healthy(balanced, broker)
    rolled.append(capture(settings, "rolled"))
    # The lab turns off the controller's own rebalancing.
    balanced.admin.elect_preferred()

    broker = kill_non_controller(balanced)
    killed += [capture(settings, "killed", minutes) for minutes in (0, 5, 10)]
    start_and_wait_healthy(balanced, broker)
    killed.append(capture(settings, "killed", 15))

    posted, absent_brokers = [], []
    for runs in zip(rolled, killed, strict=True):
        before = len(slack.messages)
        restart_audit, kill_audit = run_remaining_stages(Pipeline(settings), runs, lambda _status: None)
        assert [(audited.result.problem, audited.errors) for audited in (restart_audit, kill_audit)] == [
            (None, [])
        ] * 2
        posted.append(len(slack.messages) - before)
        absent_brokers.append(set(BROKERS) - set(restart_audit.result.live_brokers))

    assert absent_brokers == [set(), {1}, {2}, {3}, set()]
    assert posted == [0, 0, 1, 0, 1]
    assert_one_alert_and_resolution(slack, "killed", broker)


def test_zero_grace_posts_broker_kill_immediately_and_once(balanced, cli, slack, monkeypatch):
    monkeypatch.setenv("KAFKA_AUDIT_SLACK_WEBHOOK_URL", slack.webhook_url)

    def count_new_posts():
        before = len(slack.messages)
        done = cli("check", "--zookeeper", balanced.zookeeper, "--cluster", "prod", "--grace", 0)
        assert done.code in (0, 1), done
        return len(slack.messages) - before

    healthy = count_new_posts()
    broker = kill_non_controller(balanced)
    down, still_down = count_new_posts(), count_new_posts()
    start_and_wait_healthy(balanced, broker)

    assert (healthy, down, still_down, count_new_posts()) == (0, 1, 0, 1)
    assert_one_alert_and_resolution(slack, "prod", broker)
