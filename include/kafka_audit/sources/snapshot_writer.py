"""Encodes a capture as a Parquet snapshot."""

from datetime import datetime
from itertools import groupby
from operator import itemgetter
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kafka_audit.sources.arrow_columns import (
    build_binary_array,
    build_integer_array,
    build_string_array,
    build_string_list_array,
    build_validity_mask,
)
from kafka_audit.sources.zookeeper.rows import Capture, Row, pause_garbage_collection
from kafka_audit.sources.zookeeper.wire import STAT_SIZE, Node
from kafka_audit.storage.manifest import METADATA_KEY, BrokerCaptureInfo, Manifest
from kafka_audit.storage.snapshot_schema import build_response_tables, build_schema
from kafka_audit_spark.contract.snapshot import COLUMNS, HEAD_ROLES, LEAF_ROLES, Outcome, Response, Role

_ROWS_PER_GROUP = 60_000
# The columns from `czxid` on are ZooKeeper's Stat, in its order on the wire.
_STAT = np.dtype(
    [(field.name, f">i{field.type.byte_width}") for field in [*build_schema()][[*COLUMNS].index("czxid") :]]
)
_DELTA = {"path": "DELTA_BYTE_ARRAY"} | dict.fromkeys(
    ["czxid", "mzxid", "pzxid", "ctime", "mtime", "basis"], "DELTA_BINARY_PACKED"
)
# Without these nodes the core checks cannot run. Other unreadable nodes only narrow the audit.
_REQUIRED_ROLES = {
    *(Role.LIVE_BROKERS, Role.BROKER, Role.CONTROLLER, Role.CONTROLLER_EPOCH),
    *(Role.TOPIC, Role.STATE, Role.DELETION, Role.REASSIGNMENT),
}


def find_denied_paths(capture: Capture) -> list[str]:
    """Return the denied nodes without which the core checks cannot run."""
    denied_outcome = Outcome.DENIED
    return [row.path for row in capture.rows if row.reply is denied_outcome and row.role in _REQUIRED_ROLES]


@pause_garbage_collection()
def encode_snapshot(
    capture: Capture, captured_at: datetime, brokers: BrokerCaptureInfo | None = None
) -> tuple[Manifest, bytes]:
    groups = others, heads, states, leaves = _split_into_row_groups(capture.rows)
    denied = find_denied_paths(capture)
    kraft_topics = capture.responses.get(Response.KRAFT_TOPIC, [])
    kraft_partition_count = sum(len(topic["partitions"]) for topic in kraft_topics)
    manifest = Manifest(
        # Spark parses a partition directory's value as a number if it looks like one.
        id=f"s{uuid4().hex}",
        captured_at=captured_at,
        zxid=capture.zxid,
        nodes=len(capture.rows) + sum(map(len, capture.responses.values())) + kraft_partition_count,
        partitions=len(states) + kraft_partition_count,
        heads=len(heads) + len(kraft_topics),
        leaves=len(leaves),
        has_consumers=any(row.role is Role.GROUP for row in others),
        denied=len(denied),
        denied_examples=denied[:3],
        unsettled=len(capture.unsettled),
        unsettled_examples=capture.unsettled[:3],
        offline=capture.offline,
        as_of=capture.as_of,
        notes=capture.notes,
        brokers=brokers or BrokerCaptureInfo(was_answered=False),
    )
    sink, schema = pa.BufferOutputStream(), build_schema(capture.responses)
    with pq.ParquetWriter(
        sink,
        schema.with_metadata({METADATA_KEY: manifest.model_dump_json()}),
        compression="zstd",
        use_dictionary=[name for name in COLUMNS if name not in {*_DELTA, "data"}],
        column_encoding=_DELTA,
        write_statistics=False,
        write_page_checksum=True,
    ) as writer:
        for rows in groups:
            for start in range(0, len(rows), _ROWS_PER_GROUP):
                writer.write_table(_build_table(manifest.id, rows[start : start + _ROWS_PER_GROUP], schema))
        for table in build_response_tables(manifest.id, capture.responses):
            writer.write_table(table)
    return manifest, sink.getvalue().to_pybytes()


def _split_into_row_groups(rows: list[Row]) -> list[list[Row]]:
    """Group `rows` by role, so that each of Spark's reads can skip the other row groups."""
    groups: list[list[Row]] = [[], [], [], []]
    by_role = dict.fromkeys(Role, groups[0])
    for group, roles in zip(groups[1:], (HEAD_ROLES, [Role.STATE], LEAF_ROLES), strict=True):
        by_role |= dict.fromkeys(roles, group)
    for role, consecutive_rows in groupby(rows, itemgetter(0)):
        by_role[role] += consecutive_rows
    return groups


def _build_table(snapshot_id: str, rows: list[Row], schema: pa.Schema) -> pa.Table:
    roles, paths, replies, rounds, bases, children = (
        list(map(itemgetter(index), rows)) for index in range(len(Row._fields))
    )
    empty_node, read = Node(None, bytes(STAT_SIZE)), Outcome.READ.value
    nodes = [reply if type(reply) is Node else empty_node for reply in replies]
    columns = {
        "snapshot": build_string_array([snapshot_id] * len(rows)),
        "role": build_string_array(roles),
        "path": build_string_array(paths),
        "outcome": build_string_array([read if type(reply) is Node else reply for reply in replies]),
        "round": build_integer_array(pa.int32(), rounds),
        "basis": build_integer_array(pa.int64(), [basis or 0 for basis in bases], build_validity_mask(bases)),
        "data": build_binary_array([node.data for node in nodes]),
        "children": build_string_list_array(children),
    }
    stats, was_read = (
        np.frombuffer(b"".join([node.stat for node in nodes]), _STAT),
        build_validity_mask(nodes, empty_node),
    )
    for name in _STAT.names or ():
        columns[name] = build_integer_array(schema.field(name).type, stats[name], was_read)
    arrays = [columns[f.name] if f.name in columns else pa.nulls(len(rows), f.type) for f in schema]
    return pa.Table.from_arrays(arrays, schema=schema)
