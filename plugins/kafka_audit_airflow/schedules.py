"""Timetables and report periods for cron schedules. All schedules are in UTC."""

from datetime import UTC, datetime, timedelta

from airflow.sdk import CronTriggerTimetable
from croniter import croniter

from kafka_audit.model.errors import AuditError


def build_timetable(schedule: str, *, run_immediately: bool = False) -> CronTriggerTimetable:
    timetable = CronTriggerTimetable(schedule, timezone="UTC", run_immediately=run_immediately)
    try:
        croniter(timetable.expression).get_next()
    except ValueError as error:
        raise AuditError(f"{schedule!r} is not a schedule; write cron, such as '*/5 * * * *'") from error
    return timetable


def get_previous_period(schedule: str, until: datetime) -> timedelta:
    """Return the interval between the last two ticks up to `until`, so that periods are contiguous."""
    ticks = croniter(build_timetable(schedule).expression, datetime.fromtimestamp(until.timestamp() + 1, UTC))
    last_tick: datetime = ticks.get_prev(datetime)
    previous_tick: datetime = ticks.get_prev(datetime)
    return last_tick - previous_tick
