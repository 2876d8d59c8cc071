"""Keep what decided each verdict. For the runs so far, only the checks with findings are known."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("kafka_audit_runs", sa.Column("reasons", sa.JSON, nullable=False, server_default="[]"))
    lists = (sa.column(name, sa.JSON) for name in ("firing", "pending", "reasons"))
    runs = sa.table("kafka_audit_runs", sa.column("id"), sa.column("verdict"), *lists)
    connection = op.get_bind()
    decided = sa.select(runs.c.id, runs.c.firing, runs.c.pending).where(runs.c.verdict.in_(["fail", "warn"]))
    values = [
        {"run": run, "reasons": [*(firing or pending)]}
        for run, firing, pending in connection.execute(decided)
    ]
    if values:
        connection.execute(runs.update().where(runs.c.id == sa.bindparam("run")), values)
