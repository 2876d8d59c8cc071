"""Failed and filling disks, and the progress of moves, on brokers with two log directories."""

import json
import re
from pathlib import Path

import pytest

from tests.e2e.kafka.printed import apply_fix, audit_cluster, get_throttles, run_remedy_commands
from tests.support.lab.cluster import Cluster
from tests.support.lab.kraft import KRaftCluster
from tests.support.lab.tools import run_tool

pytestmark = [pytest.mark.slow, pytest.mark.chaos]

SETTINGS = {
    "log.dirs": lambda node: f"{node.data},{get_second_directory(node)}",
    # A broker notices a failed directory when it next writes this checkpoint.
    "replica.high.watermark.checkpoint.interval.ms": 200,
}
CHECKS = ("log-dir-offline", "log-dir-filling", "reassignment-stalled", "reassignment-in-progress")


def get_second_directory(node):
    return node.directory / "second"


@pytest.fixture(scope="module", params=["kraft", "zookeeper"])
def kafka(request):
    with (KRaftCluster if request.param == "kraft" else Cluster)(settings=SETTINGS) as cluster:
        yield cluster


@pytest.fixture
def write_config(kafka, cli, tmp_path):
    """By default, the free space of the machine that runs the test is no finding."""

    def write_config(min_free_disk_percentage=0):
        entry = {
            "bootstrap_server": kafka.bootstrap,
            "min_free_disk_percentage": min_free_disk_percentage,
            "checks": {
                check: {"grace": "0s"} for check in (*CHECKS, "under-replicated", "leader-not-elected")
            },
        }
        if not isinstance(kafka, KRaftCluster):
            entry["zookeeper"] = kafka.zookeeper
        path = kafka.directory / "audit.yaml"
        path.write_text(json.dumps({"store": str(tmp_path / "store"), "clusters": {"prod": entry}}))
        return path

    return write_config


def get_messages(result, check):
    return {finding.subject: finding.message for finding in result.findings if finding.check == check}


def test_failed_disk_is_one_incident_and_blocks_other_restarts(kafka, write_config, cli, slack, monkeypatch):
    monkeypatch.setenv("KAFKA_AUDIT_SLACK_WEBHOOK_URL", slack.webhook_url)
    config, (victim, other) = write_config(), kafka.get_non_controllers()
    kafka.admin.create_topic("triple", [[kafka.controller(), victim, other]] * 2, {"min.insync.replicas": 2})
    kafka.admin.create_topic("single", [[victim]] * 2, {"min.insync.replicas": 1})
    kafka.admin.produce("triple")
    healthy = audit_cluster(cli, config)
    assert not {*CHECKS} & {*healthy.counts, *(gap.check for gap in healthy.not_checked)}
    directory = get_second_directory(kafka.brokers[victim])
    saved = directory.rename(directory.with_name("saved"))
    directory.touch()
    kafka.wait(lambda: sum(not p.healthy for p in kafka.tree.partitions()) == 2, "two failed replicas")

    result = audit_cluster(cli, config)

    assert [*get_messages(result, "log-dir-offline")] == [f"broker {victim} {directory}"]
    (message,) = slack.texts
    assert message.splitlines()[:2] == [
        f"[CRITICAL] prod: Broker {victim} has a failed disk",
        "acks=all writes fail: single (1).",
    ]
    assert "1 offline, 1 under-replicated" in message
    assert "KafkaStorageException" in run_remedy_commands(kafka, config, result, "log-dir-offline")
    answer = cli("restart-check", other, "--wait", "--config", config)
    assert answer.code == 2
    assert f"first repair the offline log directory of broker {victim}" in " ".join(answer.out.split())
    kafka.kill(victim)
    directory.unlink()
    saved.rename(directory)
    kafka.start(victim)
    kafka.wait_healthy()
    assert audit_cluster(cli, config).verdict == "pass"
    for topic in ("triple", "single"):
        kafka.admin.delete_topic(topic)


def test_move_has_estimate_then_stalls_under_tiny_throttle(kafka, write_config, cli):
    config = write_config(min_free_disk_percentage=100)
    kafka.admin.create_topic("moving", [[1]], {"min.insync.replicas": 1})
    kafka.admin.produce("moving", per_partition=2000, size=10_000)
    kafka.admin.throttle("moving", 200_000)
    kafka.admin.start_reassignment("moving", [[2]])

    def wait_for_growth():
        def get_copied_bytes():
            return sum(log.stat().st_size for log in kafka.brokers[2].directory.glob("*/moving-0/*.log"))

        earlier_bytes = get_copied_bytes()
        kafka.wait(lambda: get_copied_bytes() > earlier_bytes, "the replica to grow")

    for _ in range(2):
        wait_for_growth()
        result = audit_cluster(cli, config)

    (progress,) = get_messages(result, "reassignment-in-progress").values()
    assert re.fullmatch(
        r"the move to \[2\] has .* of 20\.\d MB \(\d+%\); about \d+\.\d minutes left", progress
    )
    assert "reassignment-stalled" not in result.counts
    assert result.firing["log-dir-filling"] == 6
    kafka.admin.throttle("moving", 1)
    # The quota's window admits one more fetch every 11 seconds.
    kafka.wait(lambda: "reassignment-stalled" in audit_cluster(cli, config).firing, "the stall")
    kafka.admin.throttle("moving", None)
    kafka.admin.wait_reassigned("moving", [[2]])
    assert not {*CHECKS} & {*audit_cluster(cli, write_config()).counts}
    kafka.admin.delete_topic("moving")


def test_fixes_move_only_what_fits_and_clear_throttles(kafka, write_config, cli, tmp_path):
    victim, survivor = kafka.get_non_controllers()
    kafka.admin.create_topic("evacuated", [[survivor, victim]], {"min.insync.replicas": 1})
    kafka.admin.produce("evacuated", per_partition=100, size=10_000)
    kafka.stop(victim)
    kafka.wait_failed_over(victim)

    def plan_moves(config):
        options = ("--config", config, "--output", tmp_path, "--format", "json", "--retired", victim)
        answer = cli("fixes", *options).clusters["prod"]
        return [fix for fix in answer["fixes"] if fix["moves_data"]], " ".join(answer["notes"])

    moves, notes = plan_moves(write_config(min_free_disk_percentage=100))
    assert moves == []
    assert "Not planned: 1 partition" in notes
    (fix,), _ = plan_moves(write_config())
    assert Path(fix["file"]).name == "replace-absent-brokers.json"
    assert fix["copy_bytes"] == pytest.approx(1_000_000, rel=0.02)
    apply_fix(kafka, fix)
    kafka.admin.wait_reassigned("evacuated", [[survivor, kafka.controller()]])
    assert len(get_throttles(kafka, "evacuated")) == 3
    kafka.wait(lambda: not kafka.tree.list_pending_requests(), "the move to finish")
    run_tool(kafka, fix["verify_command"])
    kafka.wait(lambda: not get_throttles(kafka, "evacuated"), "the throttle's removal")
