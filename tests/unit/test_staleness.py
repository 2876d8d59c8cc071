from datetime import UTC, datetime, timedelta

import pytest

from kafka_audit.model.staleness import get_shortest_ttl, get_verdict_ttl

FRIDAY = datetime(2026, 3, 6, 9, tzinfo=UTC)


@pytest.mark.parametrize("delay_seconds", [0, 3])
@pytest.mark.parametrize(
    ("schedule", "interval"),
    [
        ("*/5 * * * *", timedelta(minutes=5)),
        ("@hourly", timedelta(hours=1)),
        ("@quarterly", timedelta(days=90)),
        ("0,10 9 * * *", timedelta(minutes=10)),
        ("0 9 * * 1-5", timedelta(days=3)),
        ("?", timedelta(minutes=5)),
        ("0 0 30 2 *", timedelta(minutes=5)),
        (None, timedelta(minutes=5)),
    ],
)
def test_verdict_is_stale_five_minutes_after_next_audit_is_due(schedule, interval, delay_seconds):
    ttl = get_verdict_ttl(schedule, FRIDAY + timedelta(seconds=delay_seconds))
    assert ttl == interval + timedelta(minutes=5)
    assert get_shortest_ttl(schedule) <= ttl
