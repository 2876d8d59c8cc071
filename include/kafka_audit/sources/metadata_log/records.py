"""Decodes the records of a metadata log.

The types that hold SCRAM keys and delegation tokens have no schema here, so they are never decoded.
"""

from enum import IntEnum
from io import BytesIO
from typing import Any

from kafka.protocol.schemas import StructField
from kafka.protocol.schemas.fields.codecs import UnsignedVarInt32

from kafka_audit.model.errors import AuditError

type Fields = dict[str, Any]

_FRAME_VERSION = 1


class RecordType(IntEnum):
    """Kafka's metadata record types. A control record has the negated number of its type."""

    SNAPSHOT_FOOTER = -4
    SNAPSHOT_HEADER = -3
    LEADER_CHANGE = -2
    REGISTER_BROKER = 0
    UNREGISTER_BROKER = 1
    TOPIC = 2
    PARTITION = 3
    CONFIG = 4
    PARTITION_CHANGE = 5
    FENCE_BROKER = 7
    UNFENCE_BROKER = 8
    REMOVE_TOPIC = 9
    FEATURE_LEVEL = 12
    BROKER_CHANGE = 17
    MIGRATION_STATE = 21
    BEGIN_TRANSACTION = 23
    END_TRANSACTION = 24
    ABORT_TRANSACTION = 25
    CLEAR_ELIGIBLE = 28


def _declare_field(name: str, kind: str | list[Fields], since: int = 0, tag: int | None = None) -> Fields:
    """Return a field in the notation of Kafka's JSON schemas. A list declares an array of structs."""
    field: Fields = {"name": name, "type": kind, "versions": f"{since}+"}
    if isinstance(kind, list):
        field |= {"type": "[]Entry", "fields": kind}
    return field if tag is None else field | {"tag": tag, "taggedVersions": f"{since}+"}


def _declare_fields(**kinds: str) -> list[Fields]:
    return [_declare_field(name, kind) for name, kind in kinds.items()]


_IDS = "[]int32"
_BROKER = _declare_fields(broker="int32", epoch="int64")
_PARTITION = _declare_fields(partition="int32", topic_id="uuid")
# The newest known version and the fields of each type. Tagged fields that are not listed are skipped.
_LAYOUTS: dict[RecordType, tuple[int, list[Fields]]] = {
    RecordType.REGISTER_BROKER: (
        4,
        [
            _declare_field("broker", "int32"),
            _declare_field("is_migrating", "bool", since=2),
            *_declare_fields(incarnation="uuid", epoch="int64"),
            _declare_field(
                "endpoints", _declare_fields(name="string", host="string", port="uint16", protocol="int16")
            ),
            _declare_field("features", _declare_fields(name="string", min_level="int16", max_level="int16")),
            *_declare_fields(rack="string", fenced="bool"),
            _declare_field("stopping", "bool", since=1),
            _declare_field("log_dirs", "[]uuid", since=3, tag=0),
        ],
    ),
    RecordType.UNREGISTER_BROKER: (0, _BROKER),
    RecordType.FENCE_BROKER: (0, _BROKER),
    RecordType.UNFENCE_BROKER: (0, _BROKER),
    RecordType.BROKER_CHANGE: (
        3,
        [
            *_BROKER,
            # 1 sets the flag, and -1 clears it.
            _declare_field("fenced", "int8", tag=0),
            _declare_field("stopping", "int8", since=1, tag=1),
            _declare_field("log_dirs", "[]uuid", since=2, tag=2),
        ],
    ),
    RecordType.TOPIC: (0, _declare_fields(topic="string", topic_id="uuid")),
    RecordType.REMOVE_TOPIC: (0, _declare_fields(topic_id="uuid")),
    RecordType.PARTITION: (
        2,
        [
            *_PARTITION,
            *_declare_fields(replicas=_IDS, isr=_IDS, removing=_IDS, adding=_IDS),
            *_declare_fields(leader="int32", leader_epoch="int32", partition_epoch="int32"),
            _declare_field("directories", "[]uuid", since=1),
            _declare_field("eligible", _IDS, since=2, tag=1),
            _declare_field("last_known", _IDS, since=2, tag=2),
        ],
    ),
    RecordType.PARTITION_CHANGE: (
        2,
        [
            *_PARTITION,
            _declare_field("isr", _IDS, tag=0),
            _declare_field("leader", "int32", tag=1),
            _declare_field("replicas", _IDS, tag=2),
            _declare_field("removing", _IDS, tag=3),
            _declare_field("adding", _IDS, tag=4),
            _declare_field("recovering", "int8", tag=5),
            _declare_field("eligible", _IDS, since=2, tag=6),
            _declare_field("last_known", _IDS, since=2, tag=7),
            _declare_field("directories", "[]uuid", since=1, tag=8),
        ],
    ),
    RecordType.CLEAR_ELIGIBLE: (0, _declare_fields(topic="string")),
    RecordType.CONFIG: (
        0,
        _declare_fields(resource_type="int8", resource="string", key="string", value="string"),
    ),
    RecordType.FEATURE_LEVEL: (0, _declare_fields(name="string", level="int16")),
    RecordType.MIGRATION_STATE: (0, _declare_fields(state="int8")),
}
_SCHEMAS = {
    kind: (newest, StructField({"name": kind.name, "type": "data", "versions": "0+", "fields": fields}))
    for kind, (newest, fields) in _LAYOUTS.items()
}


def decode_record(value: bytes) -> tuple[RecordType, Fields] | None:
    """Return None for a type that the audit does not use. An unset tagged field is absent."""
    stream = BytesIO(value)
    frame_version, number, version = (UnsignedVarInt32.decode(stream) for _ in range(3))
    if frame_version != _FRAME_VERSION:
        raise AuditError(f"The metadata log has frame version {frame_version}; Kafka 3.0 or later writes 1.")
    if number not in RecordType:
        return None
    kind = RecordType(number)
    if kind not in _SCHEMAS:
        return kind, {}
    newest, schema = _SCHEMAS[kind]
    if version > newest:
        raise AuditError(
            f"The metadata log has version {version} of record type {number}; upgrade kafka-audit to read it."
        )
    return kind, schema.decode(stream, version=version, compact=True, tagged=True)


def decode_control_record(number: int, value: bytes) -> tuple[RecordType, Fields] | None:
    """Return None for a type that the audit does not use. Each value starts with a two-byte version."""
    match -number:
        case RecordType.LEADER_CHANGE:
            return RecordType.LEADER_CHANGE, {"leader": int.from_bytes(value[2:6], signed=True)}
        case RecordType.SNAPSHOT_HEADER:
            return RecordType.SNAPSHOT_HEADER, {"time_ms": int.from_bytes(value[2:10], signed=True)}
        case RecordType.SNAPSHOT_FOOTER:
            return RecordType.SNAPSHOT_FOOTER, {}
    return None
