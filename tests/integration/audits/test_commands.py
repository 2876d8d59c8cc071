"""The command line, as its docs describe it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from kafka_audit.model.result import EXAMPLES_PER_CHECK
from kafka_audit_spark.checks.catalogue import CHECKS
from tests.support.builder.cluster import Cluster


def test_epoch_regression_persists_until_accepted(cli, kafka, tmp_path):
    kafka.set_leader(1, [1, 2, 3], times=3)
    source = ("--zookeeper", kafka.address, "--cluster", "prod")
    first = cli("check", *source)
    assert first.code == 0
    assert "prod: PASS  (3 brokers, 1 topic, 1 partition)" in first.out
    assert f"History is kept in {tmp_path}/state/kafka-audit" in first.out
    assert "no such finding" in cli("accept", "--cluster", "prod", "--reason", "early").err

    kafka.state(leader_epoch=1)
    second = cli("check", *source)
    assert second.code == 2
    assert "orders-0: the leader epoch fell from 3 to 1" in second.out
    assert "What to do:" in second.out

    accepted = cli("accept", "--check", "leader-epoch-regressed", "--reason", "restored")
    assert "clears leader-epoch-regressed" in accepted.out
    third = cli("check", *source, "--format", "json")
    assert (third.code, third.clusters["prod"]["counts"]) == (0, {})


def test_counts_are_exact_and_findings_are_limited_without_all_option(cli, sessions):
    kafka = Cluster(sessions, topics={"[red]wide": [[1, 1, 2]] * 120})

    bounded = cli("check", "--zookeeper", kafka.address, "--format", "json").json["clusters"][0]
    assert bounded["counts"]["replica-duplicate"] == 120
    partitions = [f["partition"] for f in bounded["findings"] if f["check"] == "replica-duplicate"]
    assert partitions == list(range(EXAMPLES_PER_CHECK))
    assert Path(bounded["report"]).is_file()
    assert "[red]wide-119: the assignment" in cli("check", "--zookeeper", kafka.address, "--all").out


def test_snapshot_and_help_import_no_heavy_dependencies(kafka, tmp_path):
    script = (
        "import sys; from kafka_audit.cli.main import run_cli; code = run_cli(sys.argv[1:]); "
        "print(code, *sorted({'pyspark', 'great_expectations', 'sqlalchemy', 'kazoo'} & sys.modules.keys()))"
    )

    def get_output_lines(*arguments):
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, env={"PATH": ""}).stdout.splitlines()

    assert get_output_lines("--help")[-1] == "0"
    printed, loaded = get_output_lines(
        "snapshot", "--zookeeper", kafka.address, "--store", tmp_path, "--format", "json"
    )
    assert loaded == "0 kazoo"
    (entry,) = json.loads(printed)["clusters"]
    assert entry["partitions"] == 1
    assert Path(entry["snapshot"]).is_file()


def test_explain_covers_every_check(cli):
    assert [entry["id"] for entry in cli("explain", "--format", "json").json["checks"]] == sorted(CHECKS)
    assert "Acknowledged records can be lost." in cli("explain", "leader-not-in-isr").out
    assert "Applies only if bootstrap_server is set." in cli("explain", "broker-not-answering").out


@pytest.mark.parametrize("group", [[], ["silence"]], ids=["top", "silence"])
def test_help_truncates_no_summary(cli, monkeypatch, group):
    monkeypatch.setenv("COLUMNS", "80")
    commands = cli(*group, "--help").out.partition("Commands:")[2]
    assert commands
    assert "..." not in commands


@pytest.mark.parametrize("command", ["silence list", "silence expire 1", "accept --reason x"])
def test_nonexistent_store_is_reported_and_not_created(cli, tmp_path, command):
    result = cli(*command.split(), "--store", tmp_path / "typo")
    assert result.code == 3
    assert f"No audit is recorded in {tmp_path / 'typo'}" in result.err
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("check", "Say which cluster"),
        ("check --no-such-option", "No such option"),
        ("check --zookeeper a:b", "is not HOST:PORT"),
        ("check --zookeeper 127.0.0.1:1 --grace soon", "is not a duration"),
        ("check --zookeeper 127.0.0.1:1 --cluster ../outside", "a cluster name has"),
        ("check --zookeeper 127.0.0.1:1 --store s3://bucket/audits", "needs ledger_url"),
        ("check --config missing.yaml", "Cannot read missing.yaml"),
        ("explain leader-not-in-irs", "did you mean 'leader-not-in-isr'"),
        ("accept --reason x --cluster prod --check isr-empty", "no earlier value"),
    ],
)
def test_usage_error_exits_3_and_names_its_cause(cli, arguments, expected_error):
    result = cli(*arguments.split())
    assert (result.code, result.out) == (3, "")
    assert expected_error in result.err
