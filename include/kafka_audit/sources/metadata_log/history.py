"""Describes what each record of a metadata log changed, and why."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kafka_audit.model.errors import AuditError
from kafka_audit.sources.kafka.requests import format_topic_id
from kafka_audit.sources.metadata_log.batches import Record, read_checkpoint, read_segments
from kafka_audit.sources.metadata_log.capture import format_address
from kafka_audit.sources.metadata_log.files import choose_log_files, is_metadata_log, translate_read_errors
from kafka_audit.sources.metadata_log.image import BROKER_RESOURCE, TOPIC_RESOURCE, Image
from kafka_audit.sources.metadata_log.records import Fields, RecordType
from kafka_audit.sources.zookeeper.redaction import scrub_log_entry
from kafka_audit_spark.checks.absences import topic_deleted
from kafka_audit_spark.contract.snapshot import REDACTED

_REASSIGNMENT = "Partitions were reassigned"
_BROKER_RECORDS = (
    *(RecordType.REGISTER_BROKER, RecordType.UNREGISTER_BROKER, RecordType.BROKER_CHANGE),
    *(RecordType.FENCE_BROKER, RecordType.UNFENCE_BROKER),
)
_ASSIGNMENT_FIELDS = ("replicas", "adding", "removing")
_PARTITION_LABELS = {"leader": "leader", "isr": "ISR", "eligible": "eligible replicas"} | {
    name: name for name in _ASSIGNMENT_FIELDS
}


@dataclass(slots=True)
class LogChange:
    kind: str
    cause: str
    subject: str
    message: str
    # The brokers that had a part in it.
    brokers: set[int] = field(default_factory=set)
    topic: str | None = None
    partition: int | None = None
    # The broker whose event, if it has one in the same batch, caused this change.
    trigger: int | None = None
    offset: int = 0
    time_ms: int = 0

    @property
    def is_broker_event(self) -> bool:
        return self.kind.startswith("broker-") and self.kind != "broker-config"


class History(NamedTuple):
    changes: list[LogChange]
    start_ms: int
    end_ms: int
    # Whether the log starts at the cluster's first record.
    is_complete: bool
    notes: list[str]


def read_history(path: Path) -> History:
    """Return every change in the segments at `path`. Raises `AuditError` if a file is damaged or missing."""
    image, changes, notes, start_ms, end_ms = Image(), list[LogChange](), list[str](), None, None
    with translate_read_errors(path):
        path.stat()
        if not is_metadata_log(path):
            raise AuditError(
                f"{path} is not a KRaft log directory, which is all that `changes --from` reads."
            )
        files = choose_log_files(path, with_history=True)
        if checkpoint := read_checkpoint(files):
            start_ms = checkpoint.time_ms
            for record in checkpoint.records:
                image.apply_record(record)
        for batch in read_segments(files, notes):
            start_ms, end_ms = min(start_ms or batch.time_ms, batch.time_ms), max(end_ms or 0, batch.time_ms)
            changes += _describe_batch(image, batch.records)
    if start_ms is None or end_ms is None:
        raise AuditError(f"{path} has no segment with changes; a checkpoint holds only one moment.")
    return History(changes, start_ms, end_ms, files.start_offset == 0, notes)


def _describe_batch(image: Image, records: list[Record]) -> list[LogChange]:
    """Apply `records`. A broker's event is in the same batch as the elections that it causes."""
    changes = []
    for record in records:
        for change in _apply_and_describe(image, record):
            change.offset, change.time_ms = record.offset, record.time_ms
            changes.append(change)
    # A batch can fence a broker and then register it again. The first event caused the elections.
    events = {min(change.brokers): change.cause for change in reversed(changes) if change.is_broker_event}
    created = {change.topic: change for change in changes if change.kind == "topic-created"}
    for change in changes:
        if change.trigger in events:
            change.cause = events[change.trigger]
        elif change.topic in created:
            change.cause = created[change.topic].cause
    return changes


def _apply_and_describe(image: Image, record: Record) -> Iterator[LogChange]:
    kind, fields = record.kind, record.fields
    old = _get_state(image, record)
    image.apply_record(record)
    new = _get_state(image, record)
    if kind in _BROKER_RECORDS:
        yield from _describe_broker(fields["broker"], old, new)
    elif kind in (RecordType.PARTITION, RecordType.PARTITION_CHANGE):
        yield from _describe_partition(image.topic_names[fields["topic_id"]], old, new)
    elif kind is RecordType.CONFIG:
        yield from _describe_config(fields, old, new)
    elif kind is RecordType.TOPIC:
        yield LogChange("topic-created", "Topics were created", new, "was created", topic=new)
    elif kind is RecordType.REMOVE_TOPIC:
        yield LogChange(topic_deleted.id, "Topics were deleted", old, "is gone", topic=old)
    elif kind is RecordType.FEATURE_LEVEL and old != new:
        yield LogChange(
            "feature", "Feature levels changed", "cluster", f"{fields['name']} {old or 0} -> {new}"
        )
    elif kind is RecordType.LEADER_CHANGE:
        message = f"controller {new} was elected" + ("" if old in (None, new) else f" after {old}")
        yield LogChange("controller", "The controller changed", "cluster", message, {old, new} - {None})


def _get_state(image: Image, record: Record) -> Any:
    """Return the part of `image` that `record` changes, or None if that does not exist."""
    fields = record.fields
    match record.kind:
        case kind if kind in _BROKER_RECORDS:
            return image.brokers.get(fields["broker"])
        case RecordType.PARTITION | RecordType.PARTITION_CHANGE:
            return image.partitions.get(fields["topic_id"], {}).get(fields["partition"])
        case RecordType.TOPIC | RecordType.REMOVE_TOPIC:
            return image.topic_names.get(fields["topic_id"])
        case RecordType.CONFIG:
            return image.configs[fields["resource_type"], fields["resource"]].get(fields["key"])
        case RecordType.FEATURE_LEVEL:
            return image.features.get(fields["name"])
    return image.leader


def _describe_broker(broker: int, old: Fields | None, new: Fields | None) -> Iterator[LogChange]:
    def build_change(kind: str, verb: str, message: str) -> LogChange:
        return LogChange(f"broker-{kind}", f"Broker {broker} {verb}", f"broker {broker}", message, {broker})

    if new is None:
        yield build_change("unregistered", "was unregistered", "is no longer registered")
        return
    if old is None or old["incarnation"] != new["incarnation"]:
        rack = f" in rack {new['rack']}" if new["rack"] else ""
        yield build_change("registered", "registered", f"registered at {format_address(new)}{rack}")
        return
    if new.get("stopping") and not old.get("stopping"):
        yield build_change("stopping", "left", "began a controlled shutdown")
    if new["fenced"] and not old["fenced"]:
        yield build_change("left", "left", "was fenced")
    if old["fenced"] and not new["fenced"]:
        yield build_change("joined", "joined", "was unfenced")
    if lost := set(old.get("log_dirs") or []) - set(new.get("log_dirs") or []):
        directory_ids = ", ".join(sorted(str(format_topic_id(each)) for each in lost))
        yield build_change("log-dir", "lost a log directory", f"log directory {directory_ids} went offline")


def _describe_partition(topic: str, old: Fields | None, new: Fields) -> Iterator[LogChange]:
    index = new["partition"]
    build_change = partial(LogChange, subject=f"{topic}-{index}", topic=topic, partition=index)
    if old is None:
        message = f"replicas {new['replicas']}, leader {new['leader']}"
        yield build_change(
            "partition-created", "Partition counts changed", message=message, brokers={*new["replicas"]}
        )
        return
    before, after = _select_compared_fields(old), _select_compared_fields(new)
    if not (changed := [name for name in _PARTITION_LABELS if before[name] != after[name]]):
        return
    kind, cause = _classify_partition_change(old, new, changed)
    leaders = [leader for leader in (old["leader"], new["leader"]) if leader != -1 and "leader" in changed]
    brokers = [*sorted({*old["isr"]} - {*new["isr"]}), *leaders, *sorted({*new["isr"]} - {*old["isr"]})]
    brokers += {*before["eligible"]} ^ {*after["eligible"]}
    yield build_change(
        kind,
        cause,
        message=", ".join(f"{_PARTITION_LABELS[name]} {before[name]} -> {after[name]}" for name in changed),
        brokers={*brokers, *(old["replicas"] + new["replicas"] if kind == "assignment" else [])},
        trigger=brokers[0] if brokers and kind in ("leader", "isr") else None,
    )


def _select_compared_fields(partition: Fields) -> Fields:
    """A list that is null or absent is empty."""
    return {name: [] if partition.get(name) is None else partition[name] for name in _PARTITION_LABELS}


def _classify_partition_change(old: Fields, new: Fields, changed: Collection[str]) -> tuple[str, str]:
    """Return the kind, and the cause that applies unless a broker's event explains the change."""
    is_reassigned = any(name in changed for name in _ASSIGNMENT_FIELDS)
    was_safe = new["leader"] in (-1, old["leader"], *old["isr"], *(old.get("eligible") or []))
    # The record that completes a reassignment can add a replica to the ISR and elect it.
    if not was_safe and (new.get("recovering") or not is_reassigned):
        return "unclean-leader", "Leaders were elected uncleanly"
    if is_reassigned:
        return "assignment", _REASSIGNMENT
    kind = "leader" if "leader" in changed else "isr"
    if lost := set(old["isr"]) - set(new["isr"]):
        return kind, f"Broker {min(lost)} fell out of sync"
    if gained := set(new["isr"]) - set(old["isr"]):
        return kind, _REASSIGNMENT if new["adding"] else f"Broker {min(gained)} caught up"
    is_preferred = new["leader"] == new["replicas"][0] and kind == "leader"
    return kind, "Preferred leaders were elected" if is_preferred else "Leaders changed"


def _describe_config(fields: Fields, old: str | None, new: str | None) -> Iterator[LogChange]:
    resource, is_topic = fields["resource"], fields["resource_type"] == TOPIC_RESOURCE
    key, value = scrub_log_entry(fields["key"], fields["value"], is_topic=is_topic)
    # A redacted value may have changed.
    if old == new and value != REDACTED:
        return
    message = f"{key} {'default' if old is None else old} -> {'default' if value is None else value}"
    if is_topic:
        yield LogChange("config", "Topic configs changed", resource, message, topic=resource)
    elif fields["resource_type"] == BROKER_RESOURCE:
        subject = f"broker {resource}" if resource else "all brokers"
        brokers = {int(resource)} if resource.isdecimal() else set()
        yield LogChange("broker-config", "Broker configs changed", subject, message, brokers)
