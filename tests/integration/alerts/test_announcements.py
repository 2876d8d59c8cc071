"""Each destination receives each message once, whichever runs are configured with it."""

from datetime import timedelta

import pytest

from kafka_audit.model.result import Gate
from kafka_audit.storage.ledger.ledger import Ledger
from tests.integration.alerts.test_lifecycle import BROKER_2_DOWN, add_silence
from tests.unit.alerts.history import START, History, build_dead_broker_findings, build_findings, send_alerts

OFFLINE = build_findings("partition-offline", brokers=[2])


@pytest.fixture
def settings_without_slack(configure):
    return configure(slack_webhook_url=None)


def list_headlines(slack):
    return [text.splitlines()[0].replace(" prod:", "") for text in slack.texts]


def test_run_without_destination_consumes_no_announcement(configure, ledger_url, slack):
    history = History(configure(ledger_url=ledger_url)).started()
    settings_without_slack = configure(ledger_url=ledger_url, slack_webhook_url=None)
    steps = [
        (build_dead_broker_findings(2), 5),
        (build_dead_broker_findings(2) + OFFLINE, 5),
        (build_dead_broker_findings(2) + OFFLINE, 240),
        ([], 5),
    ]
    for rows, minutes in steps:
        fields = BROKER_2_DOWN if rows else {}
        assert len(history.audit_with(settings_without_slack, rows, minutes=minutes, **fields)) == 1
        assert [len(history.audit(rows, **fields)) for _ in range(2)] == [1, 0]
    assert list_headlines(slack) == [
        "[WARNING] Broker 2 is gone",
        "[CRITICAL] Worse: Broker 2 is gone",
        "[CRITICAL] Still open: Broker 2 is gone",
        "[RESOLVED] Broker 2 is back and in sync",
    ]


def test_event_seen_without_destination_is_posted_by_next_run_with_it(history, settings_without_slack, slack):
    history.audit_with(settings_without_slack, build_findings("unclean-election"))
    history.audit(minutes=24 * 60)
    history.audit()
    (text,) = slack.texts
    assert "unclean-election (1)" in text


def test_new_destination_gets_no_old_event_or_resolution(settings_without_slack, configure, slack):
    history = History(settings_without_slack)
    for _ in range(5):
        history.audit(build_findings("unclean-election"), build_findings("isr-empty"))
    history.audit(minutes=120)
    assert history.audit_with(configure()) == []
    assert slack.messages == []


def test_expired_silence_is_reported_to_destination_that_first_run_lacked(
    history, settings_without_slack, slack
):
    history.audit(build_dead_broker_findings(2), **BROKER_2_DOWN)
    add_silence(history, 1, brokers=["2"])
    history.audit_with(settings_without_slack, build_dead_broker_findings(2), **BROKER_2_DOWN)
    assert history.audit_and_get_headlines(build_dead_broker_findings(2), **BROKER_2_DOWN) == [
        "[WARNING] Not recovered: Broker 2 is gone"
    ]
    assert "Silence 1 (ops: new disks)" in slack.texts[-1]


def test_resolution_is_not_posted_late_if_fault_has_returned(bot_history, settings_without_slack, slack):
    bot_history.audit(build_dead_broker_findings(2), **BROKER_2_DOWN)
    bot_history.audit_with(settings_without_slack)
    bot_history.audit(build_dead_broker_findings(2, status="pending"), **BROKER_2_DOWN)
    bot_history.audit(build_dead_broker_findings(2), **BROKER_2_DOWN)
    assert (len(slack.messages), slack.updates) == (1, [])
    bot_history.audit()
    bot_history.audit(minutes=30)
    opened, resolved = slack.messages
    assert resolved["thread_ts"] == opened["ts"] == slack.updates[0]["ts"]


def test_resolution_is_not_posted_late_during_an_outage(history, settings_without_slack):
    history.audit(build_dead_broker_findings(2), **BROKER_2_DOWN)
    history.audit_with(settings_without_slack)
    assert len(history.audit(build_findings("cluster-down", topic=None), live=[])) == 1
    assert "[RESOLVED] Broker 2 is back and in sync" in history.audit_and_get_headlines()


def test_superseded_run_posts_to_destination_missing_from_newer_run(history, settings_without_slack, slack):
    scheduled = history.record_run(build_dead_broker_findings(2), **BROKER_2_DOWN)
    history.audit_with(settings_without_slack, build_dead_broker_findings(2), **BROKER_2_DOWN)
    send_alerts(history.settings, *scheduled)
    assert list_headlines(slack) == ["[WARNING] Broker 2 is gone"]


def test_run_without_route_consumes_none_of_its_messages(load_config_file, configure, slack):
    routes = {"payments": {"topics": "pay*", "webhook_url": slack.get_webhook_url("payments")}}
    history = History(load_config_file(slack_routes=routes)).started()
    history.audit_with(configure(), build_findings("unclean-election", topic="payments"))
    history.audit()
    assert [message["channel"] for message in slack.messages] == ["webhook", "payments"]


def test_event_that_ad_hoc_run_saw_on_excluded_topic_is_not_posted(
    load_config_file, settings_without_slack, slack
):
    history = History(load_config_file({"exclude_topics": "orders"})).started()
    history.audit_with(settings_without_slack, build_findings("unclean-election"))
    history.audit()
    assert slack.messages == []


@pytest.mark.parametrize("check", ["leader-not-in-isr", "isr-outside-assignment", "topic-id-changed"])
def test_new_corrupt_subject_in_open_incident_is_posted(history, check):
    history.audit(build_findings(check, 10))
    (text,) = history.audit(build_findings(check, 9), build_findings(check, topic="payments"))
    assert text.startswith("[CRITICAL] prod: Worse: ")
    assert "Newly affected: payments-0." in text
    assert history.audit(build_findings(check, topic="payments")) == []
    (text,) = history.audit(build_findings(check))
    assert "Newly affected: orders-0." in text


def test_outage_that_moves_between_partitions_is_not_posted_again(history):
    history.audit(build_dead_broker_findings(2), OFFLINE, **BROKER_2_DOWN)
    moved = build_findings("partition-offline", topic="payments", brokers=[2])
    assert history.audit(build_dead_broker_findings(2, topic="payments"), moved, **BROKER_2_DOWN) == []


def test_incident_has_own_times_and_append_only_states(history):
    first_seen = START + timedelta(minutes=1)
    history.audit(build_dead_broker_findings(2, since=first_seen), minutes=10, **BROKER_2_DOWN)
    history.audit(build_dead_broker_findings(2, since=first_seen), OFFLINE, **BROKER_2_DOWN)
    history.audit()
    history.audit(build_dead_broker_findings(2), **BROKER_2_DOWN)
    history.audit()
    history.audit(minutes=30)
    with Ledger.open(history.settings) as ledger:
        first, second = ledger.list_incidents("prod", START, history.now)
        states = [[(s.state, s.severity) for s in ledger.list_incident_states(i.id)] for i in (first, second)]
    assert (first.first_seen_at, first.opened_at) == (first_seen, START + timedelta(minutes=15))
    assert first.get_duration(history.now) == timedelta(minutes=24)
    assert second.first_seen_at == first.cleared_at
    assert second.resolved_at - second.cleared_at == timedelta(minutes=30)
    assert states == [
        [("opened", "warning"), ("worsened", "critical"), ("repaired", "critical")],
        [("opened", "warning"), ("cleared", "warning"), ("repaired", "warning")],
    ]


PARTIAL_VIEW = {
    "verdict": "unknown",
    "problem": "Topic payments is hidden.",
    "gates": [Gate(suite="invariants", name="isr-empty", passed=True, severity="critical")],
}


def test_warning_is_posted_while_part_of_cluster_is_hidden(history):
    history.audit(**PARTIAL_VIEW)
    headlines = history.audit_and_get_headlines(build_dead_broker_findings(2), live=[1, 3], **PARTIAL_VIEW)
    assert headlines == ["[WARNING] Broker 2 is gone"]
    assert history.audit(**PARTIAL_VIEW) == []


def test_total_loss_of_visibility_worsens_partial_one(history):
    worse = ["[CRITICAL] Worse: The audit cannot see the cluster"]
    history.audit(**PARTIAL_VIEW)
    assert [history.run_unknown_audit() for _ in range(2)] == [worse, []]
    assert history.audit(**PARTIAL_VIEW) == history.run_unknown_audit() == []
    assert history.audit(minutes=30, **PARTIAL_VIEW) == []
    assert history.run_unknown_audit() == worse


@pytest.mark.parametrize(("severity", "message_count"), [("critical", 1), ("warning", 0)])
def test_new_topic_in_critical_policy_incident_is_posted(history, severity, message_count):
    gate = Gate(suite="site", name="replicas", passed=False, severity=severity, count=1, examples=["orders"])
    history.audit(gates=[gate])
    moved = gate.model_copy(update={"examples": ["payments"]})
    texts = history.audit(gates=[moved]) + history.audit(gates=[moved])
    assert ["Newly affected: payments." in text for text in texts] == [True] * message_count


def test_unexplained_unavailability_is_posted_for_new_topic_only(history):
    history.audit(build_findings("state-missing"))
    assert history.audit(build_findings("state-missing", subject="orders-7")) == []
    (text,) = history.audit(build_findings("state-missing", topic="payments"))
    assert "Newly affected: payments." in text
