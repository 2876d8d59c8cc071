"""Ledgers of earlier schemas, with the rows that their releases wrote."""

from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, text

from kafka_audit.storage.ledger import database
from kafka_audit.storage.ledger.ledger import Ledger
from kafka_audit.storage.ledger.tables import Row
from tests.unit.alerts.history import START, History, build_dead_broker_findings, build_findings

MINUTE = timedelta(minutes=1)


@pytest.fixture
def settings(configure, ledger_url, slack):
    return configure(ledger_url=ledger_url, slack_token=slack.token, slack_channel="#kafka")


@pytest.fixture
def create_ledger(settings, monkeypatch):
    def create(revision, **rows_by_table):
        with monkeypatch.context() as patch:
            patch.setattr(database, "REVISION", revision)
            with Ledger.open(settings) as ledger, ledger.database.open_transaction() as session:
                metadata = MetaData()
                metadata.reflect(session.connection())
                for table, rows in rows_by_table.items():
                    for row in rows:
                        session.execute(
                            metadata.tables[f"kafka_audit_{table}"].insert(), {"cluster": "prod"} | row
                        )

    return create


def build_incident(cause, checks, post_id, **columns):
    sizes = {"all": 10, "critical": 1, "offline": 1, "below min ISR": 0}
    return {
        "cause": cause,
        "title": cause,
        "severity": "critical",
        "opened_by": "old",
        "checks": checks,
        "opened_at": START,
        "announced_at": START,
        "unchecked": [],
        "brokers": [],
        "sizes": sizes,
        "threads": {"default": post_id},
        "one_off": False,
        "flapping": False,
    } | columns


def build_post(tone, incident_id, **columns):
    message = {"cluster": "prod", "tone": tone, "title": f"Incident {incident_id}", "paragraphs": [["Old."]]}
    message |= {"commands": [], "captured_at": START.isoformat(), "links": {}}
    return {
        "destination": "default",
        "action": "post",
        "message": message,
        "incidents": [incident_id],
    } | columns


def test_schema_0002_keeps_open_incidents_and_unsent_posts(create_ledger, settings, slack):
    ended = {"clear_since": START + MINUTE, "resolved_at": START + 2 * MINUTE}
    create_ledger(
        "0002",
        incidents=[
            build_incident("broker:2", ["partition-offline", "under-replicated"], 1, brokers=[2]),
            build_incident("leader-not-in-isr", ["leader-not-in-isr"], 2),
            build_incident("isr-empty", ["isr-empty"], 3, **ended),
            build_incident("unclean-election", ["unclean-election"], 4, one_off=True, resolved_at=START),
        ],
        outbox=[
            # Incident 1 turned critical in a run without Slack.
            build_post("warning", 1, sent_at=START, channel="C-kafka", ts="1.1"),
            build_post("critical", 2),
            build_post("critical", 3, sent_at=START),
            build_post("critical", 4, sent_at=START),
        ],
    )
    history, offline = History(settings), build_findings("partition-offline", brokers=[2])

    for _ in range(2):
        history.audit(
            build_dead_broker_findings(2), offline, build_findings("leader-not-in-isr"), live=[1, 3]
        )
    history.audit()

    unsent, worse, *resolutions = slack.messages
    assert unsent["text"].startswith("[CRITICAL] prod: Incident 2")
    assert worse["text"].startswith("[CRITICAL] prod: Worse: Broker 2 is gone")
    assert [message["thread_ts"] for message in (worse, *resolutions)] == ["1.1", "1.1", unsent["ts"]]
    assert all(message["text"].startswith("[RESOLVED]") for message in resolutions)
    with Ledger.open(settings) as ledger:
        incidents = ledger.list_incidents("prod", START, history.now)
        assert [incident.first_seen_at for incident in incidents] == [START] * 4
        assert incidents[2].get_duration(history.now) == MINUTE
        states = ledger.list_incident_states(3)
        assert [(s.state, s.captured_at) for s in states] == [
            ("opened", START),
            ("repaired", START + 2 * MINUTE),
        ]
        with ledger.database.open_transaction() as session:
            options = {"version_table": database.VERSION_TABLE}
            assert (
                compare_metadata(MigrationContext.configure(session.connection(), opts=options), Row.metadata)
                == []
            )
            assert session.scalar(text("SELECT count(*) FROM kafka_audit_announcements")) == 0


def test_schema_0001_gains_reasons_and_suppressed_counts(create_ledger, settings):
    run = dict.fromkeys(["last_acceptance", "brokers", "topics", "partitions"], 0)
    run |= {"run_id": "old", "verdict": "fail", "captured_at": START, "recorded_at": START, "unchecked": []}
    run |= {"counts": {"isr-empty": 1}, "firing": {"isr-empty": 1}, "pending": {}}
    create_ledger("0001", runs=[run | {"audited": True, "thinned": False}])
    with Ledger.open(settings) as ledger:
        migrated = ledger.get_latest_runs()["prod"]
    assert (migrated.reasons, migrated.silenced, migrated.tolerated) == (["isr-empty"], 0, 0)
