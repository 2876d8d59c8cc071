"""How long a verdict stays valid, for reports, `changes`, metrics and the Airflow pages."""

from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise

from croniter import croniter

# How late the next audit may be before the verdict is stale.
MARGIN = timedelta(minutes=5)
_DEFAULT_SCHEDULE = "*/5 * * * *"
# Airflow's only cron preset that croniter lacks.
_PRESETS = {"@quarterly": "0 0 1 */3 *"}


def get_verdict_ttl(schedule: str | None, captured_at: datetime) -> timedelta:
    """Return the length of the interval of `schedule` that contains `captured_at`, plus MARGIN.

    It counts from the capture and not from the tick, because a system cron may use another time zone.
    """
    ticks = croniter(_get_expression(schedule), captured_at.astimezone(UTC))
    next_tick: datetime = ticks.get_next(datetime)
    previous_tick: datetime = ticks.get_prev(datetime)
    return next_tick - previous_tick + MARGIN


@cache
def get_shortest_ttl(schedule: str | None) -> timedelta:
    """Return a cached lower bound of `get_verdict_ttl`, which is too slow for months of audits."""
    ticks = croniter(_get_expression(schedule), datetime(2024, 1, 1, tzinfo=UTC))
    times: list[datetime] = [ticks.get_next(datetime) for _ in range(25)]
    return min(later - earlier for earlier, later in pairwise(times)) + MARGIN


@cache
def _get_expression(schedule: str | None) -> str:
    expression = _PRESETS.get(schedule or "", schedule or "")
    try:
        croniter(expression).get_next()
    except ValueError:
        return _DEFAULT_SCHEDULE
    return expression
