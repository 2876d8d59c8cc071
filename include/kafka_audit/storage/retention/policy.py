"""Selects the runs whose files retention deletes."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise

from kafka_audit.config.sections import RetentionSettings
from kafka_audit.storage.ledger import retention_queries
from kafka_audit.storage.ledger.history import RunEntry, list_run_entries
from kafka_audit.storage.ledger.ledger import Ledger
from kafka_audit.storage.ledger.tables import Incident, Run
from kafka_audit_spark.checks.catalogue import CHECKS
from kafka_audit_spark.contract.enums import Severity, Tag

_ALERTING_EVENTS = {c.id for c in CHECKS.values() if Tag.EVENT in c.tags and c.severity is not Severity.INFO}


def select_expired_runs(
    ledger: Ledger, settings: RetentionSettings, cluster: str, horizon: datetime, now: datetime
) -> set[str]:
    """Return the ids of the runs before `horizon` that no rule retains."""
    runs = list_run_entries(ledger, cluster, ~Run.thinned)
    old = [run for run in runs if run.captured_at < horizon]
    if not old:
        return set()
    audited = [run for run in runs if run.audited]
    oldest = runs[0].captured_at if settings.keep_daily is None else now - settings.keep_daily
    oldest = min(oldest, now - settings.keep_hourly)
    retained = [run for run in audited if run.captured_at >= oldest]
    required = [
        *_select_baselines(runs, horizon, retention_queries.list_baseline_ids(ledger, cluster, horizon)),
        *_select_samples(retained, now - settings.keep_hourly),
        *_iter_transition_runs(retained),
        *_iter_event_runs(audited),
    ]
    for incident in ledger.list_incidents(cluster, runs[0].captured_at, now):
        required += _select_incident_runs(incident, runs, now)
    return {run.run_id for run in old} - {run.run_id for run in required}


def _select_baselines(runs: Sequence[RunEntry], horizon: datetime, baseline_ids: set[int]) -> list[RunEntry]:
    """Return the baselines of current and future runs, and one fallback for a damaged baseline."""
    in_sequence = sorted(runs, key=lambda run: run.id)
    audited = [run for run in in_sequence if run.audited]
    old = [run for run in audited if run.captured_at < horizon]
    return [in_sequence[-1], *audited[-2:], *old[-1:], *(run for run in old if run.id in baseline_ids)]


def _select_samples(audited: Sequence[RunEntry], hourly_from: datetime) -> list[RunEntry]:
    """Return the first run of each hour since `hourly_from`, and of each day before it."""
    first_runs: dict[str, RunEntry] = {}
    for run in audited:
        unit = "%F %H" if run.captured_at >= hourly_from else "%F"
        first_runs.setdefault(run.captured_at.astimezone(UTC).strftime(unit), run)
    return list(first_runs.values())


def _iter_transition_runs(audited: Sequence[RunEntry]) -> Iterator[RunEntry]:
    """Yield the runs before and after each change of broker count, controller or verdict."""

    def get_cluster_state(run: RunEntry) -> object:
        return run.brokers, run.controller, run.controller_epoch, run.verdict

    for before, after in pairwise(audited):
        if get_cluster_state(before) != get_cluster_state(after):
            yield from (before, after)


def _iter_event_runs(audited: Sequence[RunEntry]) -> Iterator[RunEntry]:
    """Yield each run with an event, and its predecessor. A silenced event has no incident to retain it."""
    for before, after in pairwise([*audited[:1], *audited]):
        if _ALERTING_EVENTS & after.counts.keys():
            yield from (before, after)


def _select_incident_runs(incident: Incident, runs: Sequence[RunEntry], now: datetime) -> list[RunEntry]:
    """Return the last audit before `incident`, its worst one, and those that changed its state."""
    start = bisect_left(runs, incident.first_seen_at, key=_get_capture_time)
    during = runs[start : bisect_right(runs, incident.resolved_at or now, key=_get_capture_time)]
    before = next((runs[n] for n in range(start - 1, -1, -1) if runs[n].audited), None)
    worst = max(during, key=lambda run: sum(run.counts.get(c, 0) for c in incident.checks), default=None)
    event_times = (incident.opened_at, incident.announced_at, incident.cleared_at, incident.resolved_at)
    return [
        *filter(None, (before, worst)),
        *during[:1],
        *(run for run in during if run.captured_at in event_times),
    ]


def _get_capture_time(run: RunEntry) -> datetime:
    return run.captured_at
