"""An incident is announced as resolved only on evidence."""

import pytest

from kafka_audit.alerts.origins import TAKEOVER_RUN_COUNT
from kafka_audit.model.result import Gate, NotChecked
from kafka_audit.storage.ledger.ledger import Ledger
from tests.integration.alerts.test_lifecycle import BROKER_2_DOWN
from tests.unit.alerts.history import History, build_dead_broker_findings, build_findings

CORRUPTION_FINDINGS = build_findings("leader-not-in-isr")
POLICY = Gate(suite="site", name="replicas", passed=False, severity="warning", count=1, examples=["orders"])


@pytest.mark.parametrize(
    ("rows", "entry", "reason"),
    [
        (CORRUPTION_FINDINGS, {"exclude_topics": "ord*"}, "exclude_topics now matches orders"),
        (
            CORRUPTION_FINDINGS,
            {"checks": {"leader-not-in-isr": {"exclude_topics": "orders"}}},
            "now matches orders",
        ),
        (
            CORRUPTION_FINDINGS,
            {"checks": {"leader-not-in-isr": {"enabled": False}}},
            "leader-not-in-isr is off",
        ),
        (build_dead_broker_findings(4), {"exclude_topics": "orders"}, "exclude_topics now matches orders"),
        (
            build_findings("min-isr-unreachable"),
            {"min_insync_replicas": 1},
            "min_insync_replicas was changed",
        ),
    ],
)
def test_changed_rule_closes_incident_as_no_longer_checked(load_config_file, rows, entry, reason):
    history = History(load_config_file())
    history.audit(rows)
    history.settings = load_config_file(entry)
    (text,) = history.audit()
    assert text.startswith("[CLOSED] prod: No longer checked: ")
    assert reason in text
    assert "nothing to do" not in text
    assert history.get_open_causes() == []


def test_unrelated_rule_change_does_not_prevent_resolution(load_config_file):
    history = History(load_config_file())
    history.audit(CORRUPTION_FINDINGS)
    history.settings = load_config_file(
        {"exclude_topics": "tmp-*", "checks": {"rack-spread": {"enabled": False}}}
    )
    assert history.audit()[0].startswith("[RESOLVED]")


def test_topic_excluded_while_incident_continues_is_not_reported_repaired(load_config_file):
    history, other = History(load_config_file()), build_findings("leader-not-in-isr", topic="payments")
    history.audit(CORRUPTION_FINDINGS, other)
    history.settings = load_config_file({"exclude_topics": "orders"})
    assert history.audit(other) == []
    assert history.audit()[0].startswith("[CLOSED] prod: No longer checked")


@pytest.mark.parametrize(
    ("passed", "severity", "prefix"),
    [(False, "info", "No longer alerted on"), (True, "critical", "Tolerated")],
)
@pytest.mark.parametrize("is_policy", [False, True])
def test_remaining_findings_close_incident_without_resolving_it(
    bot_history, slack, passed, severity, prefix, is_policy
):
    rows, name, suite = (
        ([], "replicas", "site") if is_policy else (CORRUPTION_FINDINGS, "leader-not-in-isr", "invariants")
    )
    bot_history.audit(rows, gates=[POLICY] * is_policy)
    gate = Gate(suite=suite, name=name, passed=passed, severity=severity, count=1)
    (headline,) = bot_history.audit_and_get_headlines(rows, gates=[gate])
    assert headline.startswith(f"[CLOSED] {prefix}: ")
    assert slack.updates[0]["text"].startswith("[CLOSED]")


def test_removed_policy_is_no_longer_checked(history):
    history.audit(gates=[POLICY])
    assert history.audit_and_get_headlines() == [
        "[CLOSED] No longer checked: replicas fails in the site suite"
    ]


def test_policy_incident_with_unknown_values_stays_open(history):
    history.audit(gates=[POLICY])
    passed = POLICY.model_copy(update={"passed": True, "count": 0})
    assert history.audit(gates=[passed], not_checked=[NotChecked(check="site: replicas", reason="")]) == []


def test_accepted_regression_is_not_reported_repaired(history):
    history.audit(build_findings("leader-epoch-regressed"))
    with Ledger.open(history.settings) as ledger:
        acceptance_id = ledger.add_acceptance("prod", "leader-epoch-regressed", None, "ops", "restored")
    (text,) = history.audit(last_acceptance=acceptance_id)
    assert text.startswith("[CLOSED] prod: Accepted: ")
    assert "(ops: restored)" in text


@pytest.mark.parametrize("has_config_file", [False, True])
def test_ad_hoc_runs_with_other_rules_cause_no_flapping(load_config_file, configure, slack, has_config_file):
    history = History(load_config_file())
    entry = {"zookeeper": "127.0.0.1:1", "exclude_topics": "orders"}
    ad_hoc = load_config_file(entry, "draft.yaml") if has_config_file else configure(clusters={"prod": entry})
    for _ in range(2):
        history.audit(CORRUPTION_FINDINGS, gates=[POLICY])
        assert [history.audit_with(ad_hoc) for _ in range(3)] == [[]] * 3
    assert len(slack.messages) == 1
    assert len(history.get_open_causes()) == 2


def test_ad_hoc_run_does_not_resolve_scheduled_unknown_incident(load_config_file, configure):
    history = History(load_config_file())
    history.run_unknown_audit()
    assert history.audit_with(configure()) == history.run_unknown_audit() == []
    assert history.audit_and_get_headlines() == ["[RESOLVED] The audit can see the cluster again"]


def test_incident_that_only_ad_hoc_rules_find_is_closed_without_post(load_config_file, configure, slack):
    history = History(load_config_file({"exclude_topics": "orders"})).started()
    history.audit_with(configure(slack_webhook_url=None), CORRUPTION_FINDINGS)
    history.audit()
    assert (slack.messages, history.get_open_causes()) == ([], [])


def test_moved_config_file_takes_over_open_incidents(load_config_file):
    history = History(load_config_file())
    history.audit(CORRUPTION_FINDINGS)
    history.settings = load_config_file({"exclude_topics": "orders"}, "moved.yaml")
    (headline,) = [line for _ in range(TAKEOVER_RUN_COUNT + 1) for line in history.audit_and_get_headlines()]
    assert headline.startswith("[CLOSED] No longer checked")


def test_fail_with_problem_keeps_unknown_incident_and_resolves_nothing(history):
    history.audit(build_dead_broker_findings(2), **BROKER_2_DOWN)
    history.run_unknown_audit()
    (headline,) = history.audit_and_get_headlines(CORRUPTION_FINDINGS, problem="Topic payments is hidden.")
    assert headline.startswith("[CRITICAL]")
    assert sorted(history.get_open_causes()) == ["blind", "broker:2", "leader-not-in-isr"]


def test_fail_with_problem_opens_unknown_incident(history):
    assert "[CRITICAL] The audit cannot see the cluster" in history.audit_and_get_headlines(
        CORRUPTION_FINDINGS, problem="Hidden."
    )


def test_stopped_cluster_whose_brokers_do_not_answer_is_one_message(history):
    assert (
        len(history.audit(build_findings("cluster-down", topic=None), live=[], problem="No broker answered."))
        == 1
    )


def test_finding_that_yields_to_worse_one_is_not_resolved(history):
    history.audit(build_findings("under-replicated", brokers=[3]))
    assert [line.split()[0] for line in history.audit_and_get_headlines(build_findings("isr-empty"))] == [
        "[CRITICAL]"
    ]


@pytest.mark.parametrize(
    ("rows", "fields"),
    [
        (build_findings("rack-spread", status="pending"), {}),
        (build_findings("rack-spread", status="silenced"), {"silenced": 1}),
        ([], {"tolerated": 1}),
    ],
)
def test_resolution_says_nothing_to_do_only_if_no_finding_is_left(history, rows, fields):
    history.audit(CORRUPTION_FINDINGS)
    (text,) = history.audit(rows, **fields)
    assert "see the report for what is left" in text
    history.audit(build_findings("isr-empty"))
    assert "nothing to do" in history.audit()[0]
