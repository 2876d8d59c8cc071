"""Create the ledger."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TIME = sa.DateTime(timezone=True)


def create_table(name: str, required: dict[str, Any], optional: dict[str, Any], *extra: Any) -> None:
    op.create_table(
        f"kafka_audit_{name}",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("cluster", sa.Text, nullable=False),
        *(sa.Column(column, kind, nullable=False) for column, kind in required.items()),
        *(sa.Column(column, kind) for column, kind in optional.items()),
        *extra,
        sqlite_autoincrement=True,
    )
    op.create_index(f"kafka_audit_{name}_by_cluster", f"kafka_audit_{name}", ["cluster", "id"])


def upgrade() -> None:
    create_table(
        "turns",
        {"run_id": sa.Text},
        {"baseline": sa.Integer, "alerted": sa.Text},
        sa.UniqueConstraint("cluster", "run_id"),
    )
    create_table(
        "runs",
        dict.fromkeys(["run_id", "verdict"], sa.Text)
        | dict.fromkeys(["captured_at", "recorded_at"], TIME)
        | dict.fromkeys(["last_acceptance", "brokers", "topics", "partitions"], sa.Integer)
        | dict.fromkeys(["counts", "firing", "pending", "unchecked"], sa.JSON)
        | dict.fromkeys(["audited", "thinned"], sa.Boolean),
        dict.fromkeys(["controller", "controller_epoch"], sa.BigInteger)
        | dict.fromkeys(["cluster_id", "problem", "report", "job"], sa.Text)
        | dict.fromkeys(["schedule", "checks_version", "snapshot_sha256"], sa.Text),
        sa.UniqueConstraint("cluster", "run_id"),
    )
    op.create_index("kafka_audit_runs_by_time", "kafka_audit_runs", ["cluster", "captured_at"])
    signed = {"author": sa.Text, "reason": sa.Text, "created_at": TIME}
    create_table("acceptances", signed, {"check_id": sa.Text, "topic": sa.Text})
    scope = dict.fromkeys(["checks", "topics", "brokers"], sa.JSON)
    create_table("silences", signed | scope | {"expires_at": TIME, "reviewed": sa.Boolean}, {})
    create_table(
        "incidents",
        dict.fromkeys(["cause", "title", "severity", "opened_by"], sa.Text)
        | dict.fromkeys(["opened_at", "announced_at"], TIME)
        | dict.fromkeys(["checks", "unchecked", "brokers", "sizes", "threads"], sa.JSON)
        | dict.fromkeys(["one_off", "flapping"], sa.Boolean),
        {"clear_since": TIME, "resolved_at": TIME},
    )
    create_table(
        "outbox",
        {"destination": sa.Text, "action": sa.Text, "message": sa.JSON, "incidents": sa.JSON},
        {"parent": sa.Integer, "not_before": TIME, "sent_at": TIME, "channel": sa.Text, "ts": sa.Text},
    )
