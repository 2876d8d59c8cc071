"""Reads the silences and recent audits that show a broker's absence to be temporary."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from kafka_audit.model.run import RunRef
from kafka_audit.storage.check_output import CheckOutputReader
from kafka_audit.storage.context import ClusterContext
from kafka_audit.storage.ledger.database import LedgerError
from kafka_audit.storage.store import StoreError
from kafka_audit_spark.contract.request import Silence

# A broker that an audit saw this recently is probably restarting.
RESTART_WINDOW = timedelta(minutes=15)


@dataclass(frozen=True)
class Maintenance:
    silences: list[Silence] = field(default_factory=list)
    # The brokers that were live in an audit within RESTART_WINDOW.
    recently_live: set[int] = field(default_factory=set)
    # Whether audits cover RESTART_WINDOW, so that any other broker has been absent for all of it.
    is_complete: bool = False
    problem: str | None = None

    @property
    def silenced_brokers(self) -> set[int]:
        return {broker for silence in self.silences for broker in silence.brokers}


def read_maintenance(context: ClusterContext, run: RunRef) -> Maintenance:
    window_start = run.started_at - RESTART_WINDOW
    try:
        silences = context.ledger.list_silence_scopes(run.cluster, run.started_at)
        rows = context.ledger.list_runs(run.cluster, window_start - RESTART_WINDOW, run.started_at)
    except LedgerError as error:
        return Maintenance(problem=f"Silences and history were not read: {error}")
    store, recently_live, is_complete = context.store, set[int](), False
    for row in reversed([row for row in rows if row.audited and not row.thinned]):
        with suppress(StoreError):
            # The last audit before the window counts too: the broker may have stopped long after it.
            recently_live.update(
                CheckOutputReader(store, run.cluster, row.run_id).read_cluster_row()["live"] or []
            )
            if is_complete := row.captured_at <= window_start:
                break
    return Maintenance(silences, recently_live, is_complete)
