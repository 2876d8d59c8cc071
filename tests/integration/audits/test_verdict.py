"""With default settings, the verdict is never `pass` on a damaged cluster or after history was lost."""

import re
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from kafka_audit.config.settings import load_settings
from kafka_audit.model.result import Gate
from kafka_audit.model.run import SNAPSHOT, RunRef
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.pipeline.stages.outcome import store_result
from kafka_audit.storage.context import ClusterContext
from kafka_audit.verdict.decision import decide_verdict
from tests.integration.audits.test_gates import build_max_expectation, write_suite
from tests.support.builder.cluster import Cluster


def build_gate(severity, **fields):
    return Gate(suite="invariants", name="check", severity=severity, **{"passed": True} | fields)


@pytest.mark.parametrize(
    ("last_gate", "problem", "expected"),
    [
        (build_gate("critical", passed=False), "hidden topics", "fail"),
        (build_gate("warning", passed=False), "hidden topics", "unknown"),
        (build_gate("critical"), "hidden topics", "unknown"),
        (build_gate("warning", passed=False), None, "warn"),
        (build_gate("warning", pending_passed=False), None, "warn"),
        (build_gate("critical", pending_passed=False), None, "warn"),
        (build_gate("info", passed=False, pending_passed=False), None, "pass"),
        (build_gate("critical", count=2, pending=3), None, "pass"),
    ],
)
def test_decide_verdict(last_gate, problem, expected):
    assert decide_verdict([build_gate("critical"), last_gate], problem) == expected


def create_cluster_with_dead_broker(sessions):
    kafka = Cluster(sessions, topics={"orders": [[1, 2, 3]] * 3})
    kafka.stop(3)
    for partition in range(3):
        kafka.set_leader(1, [1, 2], partition=partition)
    return kafka


def test_pending_findings_warn_unless_tolerated_or_silenced(cli, sessions, config, slack, tmp_path):
    degraded = create_cluster_with_dead_broker(sessions)
    checks = ("under-replicated", "replica-broker-absent")
    coverage = build_max_expectation(
        "under-min-isr.unchecked", 0, severity="warning", description="Set the minimum."
    )
    clusters = {
        "default": degraded,
        "tolerated": (
            degraded,
            write_suite(tmp_path / "a", "invariants", *(build_max_expectation(c, 3) for c in checks)),
        ),
        "above-limit": (
            degraded,
            write_suite(tmp_path / "b", "invariants", *(build_max_expectation(c, 2) for c in checks)),
        ),
        "silenced": (degraded, {"min_insync_replicas": 1}),
        "coverage": (Cluster(sessions), write_suite(tmp_path / "c", "invariants", coverage)),
    }
    path = config(clusters, slack_webhook_url=slack.webhook_url)
    silence = (
        "silence",
        "add",
        "--config",
        path,
        "--cluster",
        "silenced",
        "--broker",
        3,
        "--reason",
        "disks",
    )
    assert cli(*silence).code == 0

    done = cli("check", "--config", path)

    assert done.code == 1
    for heading in (
        "default: WARN  (",
        "above-limit: WARN  (",
        "coverage: WARN  (",
        "tolerated: PASS with 6 tolerated findings",
        "silenced: PASS with 6 silenced findings",
    ):
        assert heading in done.out
    (message,) = slack.texts
    assert "coverage: under-min-isr.unchecked fails" in message
    pages = {page.parts[-3]: page.read_text() for page in (tmp_path / "store").rglob("report.html")}
    assert 'class="verdict warn"' in pages["default"]
    assert "6 findings pending" in pages["default"]
    assert 'class="verdict qualified"' in pages["silenced"]
    period = cli("report", "--config", path, "--cluster", "silenced", "--html", tmp_path / "period.html")
    assert "PASS with 6 silenced findings throughout" in period.out
    assert 'class="verdict qualified"' in (tmp_path / "period.html").read_text()


def open_regression(cli, kafka, *source):
    kafka.set_leader(1, [1, 2, 3], times=7)
    assert cli("check", *source).code == 0
    kafka.state(leader_epoch=0)
    assert cli("check", *source).code == 2


def test_lost_history_is_unknown_until_regression_is_accepted(cli, sessions, config, slack, tmp_path):
    regressed, healthy = Cluster(sessions), Cluster(sessions)
    source = (
        "--config",
        config({"prod": regressed, "healthy": healthy}, slack_webhook_url=slack.webhook_url),
    )
    open_regression(cli, regressed, *source)
    shutil.rmtree(tmp_path / "store" / "checked")

    first = cli("check", *source, "--format", "json").clusters
    second = cli("check", *source)

    assert [result["verdict"] for result in first.values()] == ["unknown", "unknown"]
    assert all("history of this cluster was lost" in result["problem"] for result in first.values())
    assert "prod: UNKNOWN" in second.out
    assert "healthy: PASS" in second.out
    assert "# kafka-audit accept --check leader-epoch-regressed" in second.out
    assert not any("[RESOLVED] prod" in text for text in slack.texts)
    accept = (
        "accept",
        *source,
        "--cluster",
        "prod",
        "--check",
        "leader-epoch-regressed",
        "--reason",
        "verified",
    )
    cli(*accept, "--topic", "payments")
    assert cli("check", *source).code == 3
    assert cli(*accept).code == 0
    assert cli("check", *source).code == 0


def test_regression_survives_added_host_and_deleted_ledger(cli, kafka, tmp_path):
    store = ("--store", tmp_path / "store")
    open_regression(cli, kafka, "--zookeeper", kafka.address, *store)
    hosts = kafka.sessions.address.replace("127.0.0.1", "localhost") + "," + kafka.address
    source = ("--zookeeper", hosts, *store, "--format", "json")

    (renamed,) = cli("check", *source).clusters.values()
    (named,) = cli("check", *source, "--cluster", "prod").clusters.values()
    (tmp_path / "store" / "ledger.db").unlink()
    (without_ledger,) = cli("check", *source).clusters.values()

    assert renamed["firing"] == named["firing"] == without_ledger["firing"] == {"leader-epoch-regressed": 1}
    assert "has the same cluster id" in renamed["notes"][0]


class _OneHourLater(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(UTC) + timedelta(hours=1)


def test_repeated_gate_keeps_verdict_and_posts_nothing(cli, sessions, config, slack, tmp_path, monkeypatch):
    corrupt, healthy = Cluster(sessions), Cluster(sessions)
    corrupt.state(isr=[2, 3])
    broken_policy = write_suite(tmp_path / "s", "policy", build_max_expectation("partitoins", 1))
    clusters = {"corrupt": corrupt, "healthy": healthy, "repaired": (healthy, broken_policy)}
    path = config(clusters, slack_webhook_url=slack.webhook_url)
    results = cli("check", "--config", path, "--format", "json").clusters
    assert [result["verdict"] for result in results.values()] == ["fail", "pass", "unknown"]
    write_suite(tmp_path / "s", "policy", build_max_expectation("partitions", 1))
    settings, message_count = load_settings(path), len(slack.messages)
    runs = {
        name: RunRef(cluster=name, id=result["run_id"], started_at=result["captured_at"])
        for name, result in results.items()
    }
    monkeypatch.setattr("kafka_audit.pipeline.stages.gate.datetime", _OneHourLater)

    for name in ("corrupt", "healthy"):
        stored = Path(results[name]["report"]).with_name("result.json")
        content, crashed = stored.read_bytes(), runs[name].mark_failed("The check task was killed.")
        assert Pipeline(settings).run_final_stages([runs[name]])[0].result.verdict == results[name]["verdict"]
        assert Pipeline(settings).run_final_stages([crashed])[0].result.verdict == results[name]["verdict"]
        assert (
            store_result(
                ClusterContext.build(settings, crashed.cluster), crashed, crashed.build_unknown_result()
            )[1].verdict
            == results[name]["verdict"]
        )
        assert stored.read_bytes() == content

    assert len(slack.messages) == message_count
    assert Pipeline(settings).run_final_stages([runs["repaired"]])[0].result.verdict == "pass"


class _TenMinutesLater(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(UTC) + timedelta(minutes=10)


def test_tree_frozen_by_migration_is_unknown(cli, kafka, config, slack, monkeypatch):
    kafka.migrate()
    clusters = {
        "prod": kafka,
        "disabled": (kafka, {"checks": {"migration-mirror-stalled": {"enabled": False}}}),
    }
    path = config(clusters, slack_webhook_url=slack.webhook_url)
    assert cli("check", "--config", path).code == 0
    monkeypatch.setattr("kafka_audit.pipeline.stages.snapshot.datetime", _TenMinutesLater)

    results = cli("check", "--config", path, "--format", "json").clusters

    assert [result["verdict"] for result in results.values()] == ["unknown", "unknown"]
    assert ["no longer updates ZooKeeper" in text for text in slack.texts] == [True, True]


def test_snapshot_that_fails_spark_job_affects_only_its_cluster(cli, kafka, config):
    settings = load_settings(config(dict.fromkeys(["damaged", "intact"], kafka)))
    damaged, intact = (Pipeline(settings).take_snapshot(name) for name in settings.clusters)
    path = Path(settings.store, damaged.build_key(SNAPSHOT))
    content = path.read_bytes()
    # The footer stays readable, so only Spark notices.
    path.write_bytes(content[:4] + bytes(200) + content[204:])

    results = [
        Pipeline(settings).gate_run(run)[1] for run in Pipeline(settings).check_runs([damaged, intact])
    ]

    assert [result.verdict for result in results] == ["unknown", "pass"]


def test_verbose_logs_each_stage_and_metrics_show_the_durations(cli, kafka, config, monkeypatch):
    monkeypatch.setenv("KAFKA_AUDIT_VERBOSE", "")
    path = config({"prod": kafka})

    done = cli("check", "--config", path, "--verbose", "--format", "json")

    stages = re.findall(r"stage=(\w+) cluster=prod seconds=", done.err)
    assert stages == ["snapshot", "check", "gate", "report", "alert"]
    assert list(done.clusters["prod"]["stage_seconds"]) == ["snapshot", "check", "gate"]
    assert 'stage_duration_seconds{cluster="prod",stage="check"}' in cli("metrics", "--config", path).out
