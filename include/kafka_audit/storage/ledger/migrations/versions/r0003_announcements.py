"""Add announcements per destination, incident scopes and states, suppressed counts and stage durations."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from kafka_audit.storage.ledger.migrations.versions.r0001_first_tables import TIME, create_table

revision = "0003"
down_revision = "0002"

# The destination that stands for a run's own output.
LOG = ""


def upgrade() -> None:
    _change_schema()
    metadata = sa.MetaData()
    metadata.reflect(op.get_bind(), only=lambda name, _: name.startswith("kafka_audit_"))
    tables = {name.removeprefix("kafka_audit_"): table for name, table in metadata.tables.items()}
    _fill_incident_times(tables["incidents"])
    incidents = op.get_bind().execute(tables["incidents"].select().order_by("id")).all()
    posts = op.get_bind().execute(tables["outbox"].select()).all()
    op.bulk_insert(tables["incident_states"], [state for row in incidents for state in _build_states(row)])
    op.bulk_insert(tables["announcements"], _build_announcements(incidents, posts))
    op.bulk_insert(tables["destinations"], _build_destinations(posts))
    op.drop_column("kafka_audit_incidents", "threads")


def _change_schema() -> None:
    for name in ("silenced", "tolerated"):
        op.add_column("kafka_audit_runs", sa.Column(name, sa.Integer, nullable=False, server_default="0"))
    op.add_column(
        "kafka_audit_runs", sa.Column("stage_seconds", sa.JSON, nullable=False, server_default="{}")
    )
    for table in ("turns", "outbox", "incidents"):
        op.add_column(f"kafka_audit_{table}", sa.Column("origin", sa.Text))
    columns: list[sa.Column[Any]] = [
        # SQLite adds a NOT NULL column only with a constant default.
        sa.Column("first_seen_at", TIME, nullable=False, server_default="1970-01-01 00:00:00"),
        sa.Column("scope", sa.JSON, nullable=False, server_default="{}"),
        sa.Column("expired_silences", sa.JSON, nullable=False, server_default="[]"),
        sa.Column("event_message", sa.JSON),
        sa.Column("cleared_at", TIME),
        sa.Column("resolution", sa.Text),
        sa.Column("resolution_note", sa.Text),
    ]
    for column in columns:
        op.add_column("kafka_audit_incidents", column)
    create_table(
        "incident_states",
        dict.fromkeys(["state", "severity", "title"], sa.Text)
        | {"incident_id": sa.Integer, "captured_at": TIME, "sizes": sa.JSON},
        {"run_id": sa.Text},
    )
    states = "kafka_audit_incident_states"
    op.create_index(f"ix_{states}_incident_id", states, ["incident_id"])
    create_table(
        "destinations",
        {"name": sa.Text, "last_sequence_id": sa.Integer, "last_event_id": sa.Integer},
        {},
        sa.UniqueConstraint("cluster", "name"),
    )
    create_table(
        "announcements",
        {"incident_id": sa.Integer, "destination": sa.Text, "announced_at": TIME, "severity": sa.Text}
        | dict.fromkeys(["sizes", "expired_silences"], sa.JSON),
        {"post_id": sa.Integer, "subjects": sa.LargeBinary},
        sa.UniqueConstraint("incident_id", "destination"),
    )


def _fill_incident_times(incidents: sa.Table) -> None:
    op.execute(incidents.update().values(first_seen_at=incidents.c.opened_at))
    ended = incidents.update().where(incidents.c.resolved_at.is_not(None))
    op.execute(ended.values(cleared_at=sa.func.coalesce(incidents.c.clear_since, incidents.c.resolved_at)))
    op.execute(ended.where(~incidents.c.one_off).values(resolution="repaired"))


def _build_states(incident: Any) -> list[dict[str, Any]]:
    common: dict[str, Any] = {
        name: getattr(incident, name) for name in ("cluster", "severity", "title", "sizes")
    }
    common["incident_id"] = incident.id
    states = [common | {"state": "opened", "captured_at": incident.opened_at, "run_id": incident.opened_by}]
    ending = common | {"state": "repaired", "captured_at": incident.resolved_at, "run_id": None}
    return [*states, ending] if incident.resolution else states


def _build_announcements(incidents: Any, posts: Any) -> list[dict[str, Any]]:
    """Under schema 0002 an incident could turn critical without a post, so the posts give the severity."""
    critical = {
        (post.destination, incident_id)
        for post in posts
        if post.message["tone"] == "critical"
        for incident_id in post.incidents
    }
    return [
        {
            "cluster": incident.cluster,
            "incident_id": incident.id,
            "destination": name,
            "post_id": post_id,
            "announced_at": incident.announced_at,
            "severity": incident.severity if name == LOG or (name, incident.id) in critical else "warning",
            "sizes": incident.sizes,
            "expired_silences": [],
        }
        for incident in incidents
        if incident.resolved_at is None
        for name, post_id in {LOG: None, **incident.threads}.items()
    ]


def _build_destinations(posts: Any) -> list[dict[str, Any]]:
    return [
        {"cluster": cluster, "name": name, "last_sequence_id": 0, "last_event_id": 0}
        for cluster, name in sorted({(post.cluster, post.destination) for post in posts})
    ]
