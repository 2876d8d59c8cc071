"""Builds short sequences of audit results, as Spark and the gates would report them."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from kafka_audit.alerts.alerting import queue_messages
from kafka_audit.alerts.delivery import Delivery
from kafka_audit.alerts.outbox import deliver_posts
from kafka_audit.model.result import ClusterResult, Gate
from kafka_audit.storage.context import ClusterContext
from kafka_audit.storage.ledger.ledger import Ledger

START = datetime(2026, 3, 1, 12, 0, tzinfo=UTC)
SCHEMA = pa.schema(
    dict.fromkeys(
        ["check", "severity", "status", "subject", "topic", "group", "path", "message"], pa.string()
    )
    | {"partition": pa.int32(), "brokers": pa.list_(pa.int32()), "reassigning": pa.bool_()}
    | {"since": pa.timestamp("us", "UTC")}
)
WARNINGS = {"under-replicated", "replica-broker-absent", "preferred-leader-imbalance", "under-min-isr"}


def build_findings(check, count=1, *, topic="orders", status="firing", **fields):
    """Return findings of `check` on the first `count` partitions of `topic`."""
    common = {
        "check": check,
        "severity": "warning" if check in WARNINGS else "critical",
        "status": status,
        "topic": topic,
        "path": "/never/shown",
        "brokers": [],
        "reassigning": False,
        "message": "it is broken",
        "since": START,
    }
    return [common | {"subject": f"{topic}-{n}" if topic else "cluster"} | fields for n in range(count)]


def build_dead_broker_findings(broker, count=10, **fields):
    return [
        *build_findings("replica-broker-absent", count, brokers=[broker], **fields),
        *build_findings("under-replicated", count, brokers=[broker], **fields),
    ]


def build_imbalance_findings(broker):
    return build_findings(
        "preferred-leader-imbalance", topic=None, subject=f"broker {broker}", brokers=[broker]
    )


def build_run_result(rows, run_id="1", at=START, *, name="prod", live=(1, 2, 3), gates=(), **fields):
    """Return a run's result and findings. `gates` replace the default ones of the same name."""
    firing = Counter(row["check"] for row in rows if row["status"] == "firing")
    gates_by_name = {
        check: Gate(suite="invariants", name=check, passed=not firing[check], severity=severity)
        for check, severity in {row["check"]: row["severity"] for row in rows}.items()
    } | {gate.name: gate for gate in gates}
    failed = {gate.severity for gate in gates_by_name.values() if not gate.passed}
    defaults = {
        "verdict": "fail" if "critical" in failed else "warn" if "warning" in failed else "pass",
        "audited": True,
        "live_brokers": live,
        "counts": Counter(row["check"] for row in rows),
        "firing": firing,
        "pending": Counter(row["check"] for row in rows if row["status"] == "pending"),
        "gates": list(gates_by_name.values()),
    }
    result = ClusterResult(name=name, run_id=run_id, captured_at=at, **defaults | fields)
    return result, pa.Table.from_pylist(rows, SCHEMA)


def queue_alerts(settings, result, findings, run_url=None):
    """Queue the messages of a result that has no stored tables, and return their text."""
    context = ClusterContext.build(settings, result.name)
    return queue_messages(Delivery(settings), context, result, findings, run_url=run_url)


def send_alerts(settings, result, findings, run_url=None):
    texts = queue_alerts(settings, result, findings, run_url)
    with Ledger.open(settings) as ledger:
        deliver_posts(ledger, settings, result.name)
    return texts


class History:
    """Audits of one cluster, five minutes apart by default."""

    def __init__(self, settings):
        self.settings = settings
        self.now = START
        self.run_count = 0

    def started(self):
        assert self.audit() == []
        return self

    def record_run(self, *groups, minutes=5, **fields):
        self.now += timedelta(minutes=minutes)
        self.run_count += 1
        rows = [row for group in groups for row in group]
        result, findings = build_run_result(rows, f"run-{self.run_count}", self.now, **fields)
        with Ledger.open(self.settings) as ledger:
            ledger.record_result(result)
        return result, findings

    def audit(self, *groups, **fields):
        return send_alerts(self.settings, *self.record_run(*groups, **fields))

    def audit_and_get_headlines(self, *groups, **fields):
        return [text.splitlines()[0].replace(" prod:", "") for text in self.audit(*groups, **fields)]

    def audit_with(self, settings, *groups, **fields):
        """Return the headlines of one audit under other settings."""
        default_settings, self.settings = self.settings, settings
        try:
            return self.audit_and_get_headlines(*groups, **fields)
        finally:
            self.settings = default_settings

    def run_unknown_audit(self, **fields):
        problem = "ZooKeeper refuses connections."
        return self.audit_and_get_headlines(
            verdict="unknown", problem=problem, audited=False, live=None, **fields
        )

    def get_open_causes(self):
        with Ledger.open(self.settings) as ledger:
            return [incident.cause for incident in ledger.list_open_incidents("prod")]

    def count_unsent_posts(self):
        with Ledger.open(self.settings) as ledger:
            return len(ledger.list_unsent_posts())
