"""Reads the log end of each partition that a group has committed, and which of its records expire soon."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from kafka_audit.sources.kafka.collector_context import CollectorContext
from kafka_audit.sources.kafka.connection import BrokerRequestError
from kafka_audit.sources.kafka.offsets import DEBUG_REPLICA, LATEST, fetch_offsets
from kafka_audit.sources.kafka.requests import TopicPartition, fetch_topic_configs
from kafka_audit.storage.snapshot_schema import Record
from kafka_audit_spark.contract.snapshot import RETENTION_MARGIN

# A lookup by time reads part of a segment. One this recent is served from the broker's page cache.
_RECENT_MS = 5 * 60_000
_RETENTION_KEYS = ["cleanup.policy", "retention.ms", "retention.bytes"]


def read_consumed_partitions(context: CollectorContext, groups: Iterable[Record]) -> list[Record]:
    """Return the `Response.CONSUMED` rows. The log ends are read after the commits, and so cover them."""
    lowest: dict[TopicPartition, int] = {}
    for commit in (commit for group in groups for commit in group.get("commits", ())):
        key = commit["topic"], commit["partition"]
        lowest[key] = min(commit["offset"], lowest.get(key, commit["offset"]))
    ends = {
        key: end.offset
        for key, end in fetch_offsets(context, LATEST, lowest, DEBUG_REPLICA).items()
        if end.offset >= 0
    }
    rows = {key: {"topic": key[0], "partition": key[1], "log_end_offset": end} for key, end in ends.items()}
    behind = {key: lowest[key] for key, end in ends.items() if lowest[key] < end}
    # Without these fields, only the check for expiring records is not checked.
    with suppress(BrokerRequestError):
        connection = context.pool.responsive_brokers[0].connection
        configs = fetch_topic_configs(connection, sorted({topic for topic, _ in behind}), _RETENTION_KEYS)
        ages = {}
        for key in behind:
            if (config := configs.get(key[0], {})).keys() >= {*_RETENTION_KEYS}:
                deletes = "delete" in config["cleanup.policy"]
                retention_ms = int(config["retention.ms"]) if deletes else -1
                rows[key]["has_size_limit"] = deletes and int(config["retention.bytes"]) >= 0
                if retention_ms < 0:
                    rows[key]["expiry_offset"] = 0
                else:
                    ages[key] = int(retention_ms * (1 - RETENTION_MARGIN))
        for key, offset in _find_expiry_offsets(context, ages, behind, ends).items():
            rows[key]["expiry_offset"] = offset
    return list(rows.values())


def _find_expiry_offsets(
    context: CollectorContext,
    ages: Mapping[TopicPartition, int],
    commits: Mapping[TopicPartition, int],
    ends: Mapping[TopicPartition, int],
) -> dict[TopicPartition, int]:
    """Return the first offset that is younger than each of `ages`, or 0 if no commit can be below it."""
    now = int(time.time() * 1000)

    def find_offsets(lookups: Mapping[TopicPartition, int]) -> dict[TopicPartition, int]:
        found = fetch_offsets(context, {key: max(now - age, 0) for key, age in lookups.items()}, lookups)
        # The offset -1 means that every record is older.
        return {key: ends[key] if each.offset < 0 else each.offset for key, each in found.items()}

    recent = find_offsets({key: min(age, _RECENT_MS) for key, age in ages.items()})
    keeping_up = {key: 0 for key, offset in recent.items() if commits[key] >= offset}
    return keeping_up | find_offsets({key: ages[key] for key in recent.keys() - keeping_up})
