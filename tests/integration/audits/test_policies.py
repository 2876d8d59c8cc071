"""A policy judges the value in force, however its file was typed or saved."""

import json

import pytest

from kafka_audit.config.settings import load_settings
from kafka_audit.model.topic_defaults import resolve_default
from kafka_audit.pipeline.pipeline import Pipeline
from tests.support.builder.brokers import Brokers
from tests.support.builder.cluster import Cluster, get_config_path

UNCLEAN = "unclean.leader.election.enable"
NOT_IN_SET = "expect_column_values_to_not_be_in_set"
BETWEEN = "expect_column_values_to_be_between"


@pytest.fixture
def write_policy(tmp_path):
    def write(directory_name, kind, file_name="policy.json", encoding="utf-8", **kwargs):
        path = tmp_path / directory_name / file_name
        path.parent.mkdir(parents=True)
        suite = {"name": "policy", "expectations": [{"type": kind, "kwargs": kwargs}]}
        path.write_text(json.dumps(suite), encoding)
        return {"suites": directory_name}

    return write


def get_policy_gate(result):
    (policy_gate,) = [each for each in result["gates"] if each["suite"] == "policy"]
    return policy_gate


def test_default_that_violates_policy_names_every_topic(cli, sessions, config, slack, write_policy):
    names = [f"topic-{number:03}" for number in range(250)]
    kafka = Cluster(sessions, topics={name: [[1, 2, 3]] for name in [*names, "safe", "unread"]})
    kafka.configure({UNCLEAN: "true"}, "brokers/<default>")
    kafka.configure({UNCLEAN: "false"}, "topics/safe")
    kafka.deny(get_config_path("unread"))
    policy = write_policy("suites", NOT_IN_SET, column=f"config.{UNCLEAN}", value_set=["true"])
    path = config({"prod": kafka, "static": Cluster(sessions)}, slack_webhook_url=slack.webhook_url, **policy)

    results = cli("check", "--config", path, "--format", "json").clusters

    violated = get_policy_gate(results["prod"])
    assert (results["prod"]["verdict"], violated["count"], violated["examples"]) == ("fail", 250, names)
    (message,) = slack.texts
    assert f"250 topics without an override is the brokers' default, {UNCLEAN}=true" in message
    for result in results.values():
        gaps = {gap["check"]: gap["reason"] for gap in result["not_checked"]}
        assert "not known for 1 of the topics" in gaps[f"policy: config.{UNCLEAN}"]


def test_static_default_of_one_broker_violates_policy(cli, kafka, config, write_policy):
    brokers = Brokers(kafka, kraft=True)
    brokers.broker_configs = {number: {"log.retention.hours": "168"} for number in (1, 2)}
    brokers.broker_configs[3] = {"log.retention.hours": "1"}
    policy = write_policy("suites", BETWEEN, column="config.retention.ms", min_value=86_400_000)
    settings = load_settings(config({"prod": kafka}, **policy))

    (run,) = Pipeline(settings).check_runs([brokers.snapshot(settings, "prod")])
    result = Pipeline(settings).gate_run(run)[1]

    assert (result.verdict, result.gates[-1].examples) == ("fail", ["orders"])
    assert "the default of some brokers, retention.ms=3600000" in result.gates[-1].description


@pytest.mark.parametrize(
    ("broker_config", "expected"),
    [
        ({"log.retention.ms": "5", "log.retention.hours": "168"}, "5"),
        ({"log.retention.minutes": "2", "log.retention.hours": "168"}, "120000"),
        ({"log.retention.hours": "-1"}, "-1"),
        ({}, None),
    ],
)
def test_first_broker_synonym_that_is_set_applies(broker_config, expected):
    assert resolve_default("retention.ms", broker_config) == expected


def test_policy_variants_give_same_result_or_error(cli, sessions, config, write_policy, tmp_path):
    kafka = Cluster(sessions, topics={"orders": [[1, 2, 3]], "plain": [[1, 2, 3]]})
    kafka.configure({UNCLEAN: " True", "retention.ms": "-1", "cleanup.policy": "compact, delete"})
    unclean = {"column": f"config.{UNCLEAN}", "value_set": ["true"]}
    retention = {"column": "config.retention.ms"}
    if_unclean = {
        "type": "comparison",
        "column": {"name": f"config.{UNCLEAN}"},
        "operator": "==",
        "parameter": True,
    }
    equivalent = {
        "clean": (NOT_IN_SET, unclean),
        "boolean": (NOT_IN_SET, unclean | {"value_set": [True]}),
        "upper-case": (NOT_IN_SET, unclean | {"value_set": ["TRUE"]}),
        "notepad": (NOT_IN_SET, unclean | {"file_name": "p.json.txt", "encoding": "utf-16"}),
        "no-suffix": (NOT_IN_SET, unclean | {"file_name": "policy"}),
        "nested": (NOT_IN_SET, unclean | {"file_name": "team/topics/p.json"}),
        "quoted-number": (NOT_IN_SET, retention | {"value_set": ["-1"]}),
        "quoted-bound": (BETWEEN, retention | {"min_value": "0"}),
        "regex-on-number": ("expect_column_values_to_not_match_regex", retention | {"regex": "^-1$"}),
        "list": (NOT_IN_SET, {"column": "config.cleanup.policy", "value_set": ["compact,delete"]}),
        "condition": (BETWEEN, {"column": "partitions", "min_value": 2, "row_condition": if_unclean}),
        "no-override": ("expect_column_values_to_be_null", retention),
    }
    invalid = {
        "misspelt-key": ({"column": "config.unclean.leader.election.enabled"}, f"did you mean '{UNCLEAN}'"),
        "misspelt-value": ({"value_set": ["ture"]}, "is true or false, not 'ture'"),
        "not-a-number": (retention | {"value_set": ["7d"]}, "is a number, not '7d'"),
    }
    variants = equivalent | {name: (NOT_IN_SET, unclean | change) for name, (change, _) in invalid.items()}
    clusters = {
        name: (kafka, write_policy(name, kind, **kwargs)) for name, (kind, kwargs) in variants.items()
    }

    results = cli("check", "--config", config(clusters), "--format", "json").clusters

    for name in equivalent:
        assert (name, results[name]["verdict"], results[name]["problem"]) == (name, "fail", None)
        assert get_policy_gate(results[name])["examples"] == ["orders"], name
    for name, (_, complaint) in invalid.items():
        assert results[name]["verdict"] == "unknown"
        assert complaint in results[name]["problem"]
