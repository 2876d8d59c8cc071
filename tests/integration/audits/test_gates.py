"""Great Expectations decides the verdict, the exit code and the alert."""

import json
from pathlib import Path

import pytest

from tests.support.builder.cluster import Cluster, get_state_path
from tests.support.paths import PROJECT_ROOT

EXAMPLE_POLICY = PROJECT_ROOT / "examples" / "suites"
# ISR [2, 3] is also under-replicated, which is reported once leader-not-in-isr no longer suppresses it.
NO_UNDER_REPLICATED = {"under-replicated": {"enabled": False}}


def write_suite(directory, name, *expectations, **fields):
    directory.mkdir(exist_ok=True)
    (directory / f"{name}.json").write_text(
        json.dumps({"name": name, "expectations": expectations, **fields})
    )
    return {"suites": str(directory)}


def build_max_expectation(column, count, **fields):
    return {
        "type": "expect_column_max_to_be_between",
        "kwargs": {"column": column, "max_value": count},
        **fields,
    }


@pytest.mark.parametrize(
    ("edit", "code", "heading"),
    [
        (build_max_expectation("leader-not-in-isr", 0), 2, "CRITICAL"),
        (build_max_expectation("leader-not-in-isr", 0, severity="warning"), 1, "WARNING"),
        (build_max_expectation("leader-not-in-isr", 1), 0, None),
    ],
)
def test_editing_suite_changes_exit_code_and_alert(cli, kafka, config, slack, tmp_path, edit, code, heading):
    kafka.state(isr=[2, 3])
    path = config(
        {"prod": (kafka, {"checks": NO_UNDER_REPLICATED})},
        slack_webhook_url=slack.webhook_url,
        **write_suite(tmp_path / "s", "invariants", edit),
    )

    command_result = cli("check", "--config", path, "--format", "json")

    assert command_result.code == code
    (finding,) = command_result.clusters["prod"]["findings"]
    assert finding["severity"] == edit.get("severity", "critical")
    report_path = Path(command_result.clusters["prod"]["report"])
    snapshot, invariants = json.loads(report_path.with_name("validations.json").read_text())
    assert (snapshot["success"], invariants["success"]) == (True, code == 0)
    assert invariants["results"][0]["expectation_config"]["kwargs"].items() >= edit["kwargs"].items()
    assert [heading in text and "leader-not-in-isr" in text for text in slack.texts] == [True] * bool(heading)


def test_each_cluster_is_evaluated_with_its_own_settings(cli, sessions, config, tmp_path):
    corrupt, stuck, denied = Cluster(sessions), Cluster(sessions), Cluster(sessions)
    corrupt.state(isr=[2, 3])
    stuck.assign([1, 2])
    denied.deny(get_state_path())
    risky = Cluster(sessions, topics={"thin": [[1]], "tmp-thin": [[1]], "fine": [[1, 2, 3]]})
    risky.configure({"unclean.leader.election.enable": "TRUE", "retention.ms": "-1"}, "topics/thin")
    risky.configure({"min.insync.replicas": "2", "retention.ms": "86400000"}, "topics/fine")
    racks = {
        "type": "expect_column_values_to_not_be_null",
        "kwargs": {"column": "rack"},
        "severity": "WARNING",
    }
    raising = {"type": "expect_column_values_to_match_regex", "kwargs": {"column": "topic", "regex": "("}}
    clusters = {
        "off": (corrupt, {"checks": {"leader-not-in-isr": {"enabled": False}, **NO_UNDER_REPLICATED}}),
        "lowered": (corrupt, {"checks": {"leader-not-in-isr": {"severity": "info"}, **NO_UNDER_REPLICATED}}),
        "excluded": (corrupt, {"exclude_topics": "ord*"}),
        "pending": stuck,
        "zero-grace": (stuck, {"checks": {"isr-outside-assignment": {"grace": 0}}}),
        "denied": denied,
        "other-id": (corrupt, {"cluster_id": "expected-id"}),
        "policy": (risky, {"suites": str(EXAMPLE_POLICY), "exclude_topics": ["tmp-*"]}),
        "no-topics": (Cluster(sessions, topics={}), {"suites": str(EXAMPLE_POLICY)}),
        "racks": (risky, write_suite(tmp_path / "a", "racks", racks, meta={"table": "brokers"})),
        "raising": (risky, write_suite(tmp_path / "b", "names", raising)),
        "raising-but-corrupt": (corrupt, {"suites": str(tmp_path / "b")}),
        "stale": (risky, write_suite(tmp_path / "c", "snapshot", build_max_expectation("age_seconds", -1))),
        "misspelt-check": (corrupt, {"checks": {"leader-not-in-irs": {}}}),
        "misspelt-column": (
            corrupt,
            write_suite(tmp_path / "d", "invariants", build_max_expectation("isr-emtpy", 0)),
        ),
        "two-limits": (
            corrupt,
            write_suite(tmp_path / "e", "invariants", *[build_max_expectation("isr-empty", 0)] * 2),
        ),
        "no-suites": (corrupt, {"suites": "nowhere"}),
    }

    command_result = cli("check", "--config", config(clusters), "--format", "json")

    results = command_result.clusters
    verdicts = {"pass": [], "warn": [], "fail": [], "unknown": []}
    for name, result in results.items():
        verdicts[result["verdict"]].append(name)
    assert verdicts == {
        "pass": ["off", "lowered", "excluded", "no-topics"],
        "warn": ["pending", "racks"],
        "fail": ["zero-grace", "policy", "raising-but-corrupt"],
        "unknown": [
            "denied",
            "other-id",
            "raising",
            "stale",
            "misspelt-check",
            "misspelt-column",
            "two-limits",
            "no-suites",
        ],
    }
    assert command_result.code == 2
    assert {"check": "leader-not-in-isr", "reason": "it is turned off in the config"} in results["off"][
        "not_checked"
    ]
    assert {g["name"]: g["examples"] for g in results["policy"]["gates"] if not g["passed"]} == {
        "single-replica": [],
        "replication_factor": ["thin"],
        "config.unclean.leader.election.enable": ["thin"],
        "config.retention.ms": ["thin"],
    }
    assert "topic-policy: min_insync_replicas" in [gap["check"] for gap in results["policy"]["not_checked"]]
    period = cli("report", "--config", config(clusters), "--cluster", "policy", "--format", "json")
    assert "topic-policy: replication_factor" in period.clusters["policy"]["timeline"][-1]["reasons"]
    assert get_state_path() in results["denied"]["problem"]
    assert corrupt.cluster_id in results["other-id"]["problem"]
    assert "names.json" in results["raising"]["problem"]
    assert "did you mean 'leader-not-in-isr'" in results["misspelt-check"]["problem"]
    assert "did you mean 'isr-empty'" in results["misspelt-column"]["problem"]
    assert "isr-empty has 2 expectations" in results["two-limits"]["problem"]
