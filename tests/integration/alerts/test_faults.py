import multiprocessing
import os
import signal
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import Engine, event

from kafka_audit.model.errors import AuditError
from kafka_audit.storage.ledger import database
from kafka_audit.storage.ledger import postgres as connections
from tests.unit.alerts.history import (
    History,
    build_dead_broker_findings,
    build_findings,
    build_run_result,
    send_alerts,
)

BROKER_2_DOWN = {"live": [1, 3]}


@pytest.fixture(scope="module")
def processes():
    """A forkserver context with the slow imports preloaded."""
    context = multiprocessing.get_context("forkserver")
    heavy = ["kafka_audit.alerts.alerting", "alembic.command", "psycopg", "pytest"]
    context.set_forkserver_preload(heavy)
    return context


def alert_after_barrier(settings, run_id, barrier):
    run = build_run_result(build_dead_broker_findings(2), run_id, **BROKER_2_DOWN)
    barrier.wait()
    send_alerts(settings, *run)


def alert_and_kill_at_statement(settings, statement):
    @event.listens_for(Engine, "after_cursor_execute")
    def kill_process(connection, cursor, sql, *_):
        if statement in sql:
            os.kill(os.getpid(), signal.SIGKILL)

    send_alerts(settings, *build_run_result(build_dead_broker_findings(2), "killed", **BROKER_2_DOWN))


def test_concurrent_first_runs_and_retries_post_once(configure, ledger_url, slack, processes):
    settings, barrier = configure(ledger_url=ledger_url), processes.Barrier(6)
    workers = [processes.Process(target=alert_after_barrier, args=(settings, r, barrier)) for r in "aabbcd"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 6
    assert len(slack.messages) == 1


@pytest.mark.parametrize(
    ("statement", "posts"),
    [
        ("CREATE TABLE kafka_audit_silences", 1),
        ("INSERT INTO kafka_audit_incidents", 1),
        ("INSERT INTO kafka_audit_outbox", 1),
        # The only case of a duplicate: Slack has the message, and the ledger has not recorded that.
        ("UPDATE kafka_audit_outbox", 2),
    ],
)
def test_sigkill_at_any_ledger_write_loses_no_alert(
    configure, ledger_url, slack, processes, statement, posts
):
    settings = configure(ledger_url=ledger_url)
    worker = processes.Process(target=alert_and_kill_at_statement, args=(settings, statement))
    worker.start()
    worker.join()
    assert worker.exitcode == -signal.SIGKILL

    History(settings).audit(build_dead_broker_findings(2), **BROKER_2_DOWN)

    assert [text.splitlines()[0] for text in slack.texts] == ["[WARNING] prod: Broker 2 is gone"] * posts


def test_alert_killed_during_slack_request_is_sent_by_next_run(configure, ledger_url, slack, processes):
    settings = configure(ledger_url=ledger_url)
    worker = processes.Process(
        target=send_alerts,
        args=(settings, *build_run_result(build_dead_broker_findings(2), "killed", **BROKER_2_DOWN)),
    )
    slack.intercept = lambda payload: worker.kill() or True
    worker.start()
    worker.join()
    assert (worker.exitcode, slack.messages) == (-signal.SIGKILL, [])
    slack.intercept = lambda payload: False

    assert History(settings).audit(build_dead_broker_findings(2), **BROKER_2_DOWN) == []

    assert len(slack.messages) == 1


def test_corrupt_ledger_alerts_once_per_change_and_on_recovery(history, slack):
    file = Path(history.settings.store, "ledger.db")
    valid_content = file.read_bytes()
    file.write_bytes(b"not a database" * 100)
    for number, rows in enumerate(
        [
            build_dead_broker_findings(2),
            build_dead_broker_findings(2),
            build_dead_broker_findings(2) + build_findings("leader-not-in-isr"),
        ]
    ):
        with pytest.raises(AuditError, match="Cannot use the ledger"):
            send_alerts(history.settings, *build_run_result(rows, f"lost-{number}", **BROKER_2_DOWN))

    first, second = slack.texts
    assert "The ledger is unavailable" in first
    assert "Broker 2 is gone" in first
    assert "leader-not-in-isr" in second
    file.write_bytes(valid_content)
    assert history.audit_and_get_headlines() == ["[RESOLVED] The ledger is available again"]
    assert history.audit() == []


def test_locked_ledger_still_alerts(history, slack, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SECONDS", 0.1)
    with closing(sqlite3.connect(Path(history.settings.store, "ledger.db"))) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(AuditError, match="locked"):
            send_alerts(history.settings, *build_run_result([]))
    assert "database is locked" in slack.texts[0]


def test_uncreatable_store_still_alerts(configure, tmp_path, slack):
    (tmp_path / "store").write_text("a file")
    with pytest.raises(AuditError, match="Cannot use the ledger"):
        send_alerts(
            configure(), *build_run_result([], verdict="unknown", problem="Cannot write the snapshot.")
        )
    assert "Cannot write the snapshot." in slack.texts[0]


def test_error_names_both_ledger_and_slack_failures(configure, tmp_path, slack):
    (tmp_path / "store").write_text("a file")
    slack.outage = 503
    with pytest.raises(AuditError, match=r"Cannot use the ledger.*HTTP 503"):
        send_alerts(configure(), *build_run_result([]))


@pytest.mark.system
def test_stopped_postgresql_alerts_without_leaking_password(configure, postgres, slack):
    history = History(configure(ledger_url=postgres.create_database())).started()
    postgres.stop()
    try:
        with pytest.raises(AuditError, match="Cannot use the ledger") as caught:
            send_alerts(history.settings, *build_run_result(build_dead_broker_findings(2), **BROKER_2_DOWN))
    finally:
        postgres.start()
    assert "Broker 2 is gone" in slack.texts[0]
    assert postgres.password not in str(caught.value) + slack.texts[0]


@pytest.mark.system
@pytest.mark.parametrize("statement", ["pg_try_advisory_xact_lock", "INSERT INTO kafka_audit_outbox"])
def test_unresponsive_postgresql_still_alerts(configure, postgres, slack, monkeypatch, statement):
    history = History(configure(ledger_url=postgres.create_database())).started()
    monkeypatch.setattr(connections, "READ_TIMEOUT_SECONDS", 1)
    stopped_pids = []

    def stop_backend(connection, cursor, sql, *_):
        if statement in sql and not stopped_pids:
            stopped_pids.append(cursor.connection.info.backend_pid)
            os.kill(stopped_pids[0], signal.SIGSTOP)

    def resume_backend():
        for backend in stopped_pids:
            os.kill(backend, signal.SIGCONT)

    # A client without a read timeout then fails this test instead of hanging it.
    resume_timer = threading.Timer(15, resume_backend)
    resume_timer.start()
    event.listen(Engine, "before_cursor_execute", stop_backend)
    try:
        with pytest.raises(AuditError, match=r"Cannot use the ledger.*has not answered"):
            history.audit(build_dead_broker_findings(2), **BROKER_2_DOWN)
    finally:
        event.remove(Engine, "before_cursor_execute", stop_backend)
        resume_timer.cancel()
        resume_backend()

    assert "Broker 2 is gone" in slack.texts[0]
    assert history.audit_and_get_headlines() == ["[RESOLVED] The ledger is available again"]
