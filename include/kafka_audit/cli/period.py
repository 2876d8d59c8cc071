"""Parses `--since`, `--until` and `--time-zone`."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from kafka_audit.config.fields import parse_duration
from kafka_audit.model.errors import AuditError

_TIME_FORMATS = "2026-03-01T02:00, a clock time such as 02:00, or a time ago such as 2h"

SinceOption = Annotated[str | None, typer.Option("--since", metavar="TIME", help=f"{_TIME_FORMATS}.")]
UntilOption = Annotated[
    str | None, typer.Option("--until", metavar="TIME", help="The same formats as --since; by default, now.")
]
ZoneOption = Annotated[
    str,
    typer.Option(
        "--time-zone", metavar="NAME", envvar="KAFKA_AUDIT_TIME_ZONE", help="For reading and showing times."
    ),
]


def parse_time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo("UTC" if name.upper() == "UTC" else name)
    except (KeyError, ValueError, OSError) as error:
        raise AuditError(f"--time-zone: {name!r} is not a zone such as UTC or Europe/Berlin.") from error


def parse_period(
    since: str | None,
    until: str | None,
    zone: ZoneInfo,
    default_length: timedelta,
    now: datetime | None = None,
) -> tuple[datetime, datetime]:
    """Return the start and end in UTC. The end is at most `now`; `default_length` replaces `since`."""
    now = now or datetime.now(UTC)
    since, until = since and since.strip(), "now" if until is None else until.strip()
    end = _parse_time("--until", until, zone, now, now)
    start = (
        end - default_length
        if since is None
        else _parse_time("--since", since, zone, now, now if _is_clock_time(until) else end)
    )
    if since and not _is_relative_time(since) and _is_clock_time(until):
        # In `--since 23:50 --until 00:10` the second time is the one that follows the first.
        end = _parse_time(
            "--until", until, zone, now, start.astimezone(zone) + timedelta(days=1, microseconds=-1)
        )
    end = min(end, now)
    if start >= end:
        raise AuditError("--since must be earlier than --until, and in the past.")
    return start, end


def _parse_time(option: str, text: str, zone: ZoneInfo, now: datetime, before: datetime) -> datetime:
    """Parse `text` as a UTC time. A clock time means its last occurrence up to `before`."""
    with suppress(ValueError, OverflowError):
        if _is_relative_time(text):
            parsed = now - parse_duration(text)
        elif _is_clock_time(text):
            hours, colon, rest = text.partition(":")
            clock, day = time.fromisoformat(hours.zfill(2) + colon + rest), before.astimezone(zone).date()
            candidates = (
                datetime.combine(day - timedelta(n), clock, clock.tzinfo or zone) for n in (-1, 0, 1, 2)
            )
            parsed = max(candidate for candidate in candidates if candidate <= before)
        else:
            parsed = now if text == "now" else datetime.fromisoformat(text)
        if 1970 <= parsed.year < 3000:
            return parsed.replace(tzinfo=parsed.tzinfo or zone).astimezone(UTC)
    raise AuditError(f"{option}: {text!r} is not a time; write {_TIME_FORMATS}.")


def _is_relative_time(text: str) -> bool:
    return text.endswith(tuple("smhdw")) and text != "now"


def _is_clock_time(text: str) -> bool:
    return bool(re.match(r"\d\d?:\d\d", text))
