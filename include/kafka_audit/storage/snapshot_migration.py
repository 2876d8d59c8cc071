"""Converts a format 1 snapshot to the current format. The stored file is evidence, and never changes.

Format 1 has the same znode rows. It holds the brokers' responses as JSON in `data`, and a KRaft cluster's
metadata as the znodes that ZooKeeper would have had.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kafka_audit.model.run import SNAPSHOT, RunRef
from kafka_audit.storage.manifest import Manifest
from kafka_audit.storage.snapshot_schema import Record, Responses, build_response_tables
from kafka_audit.storage.store import Store
from kafka_audit_spark.contract.snapshot import Outcome, Response, Role

_MIGRATED_SNAPSHOT = "snapshot-migrated.parquet"
_JSON_RESPONSES = (Response.REPLY, Response.VIEWERS, Response.VIEW, Response.QUORUM)


def needs_migration(manifest: Manifest) -> bool:
    return manifest.format_version == 1 and manifest.brokers.was_answered


def prepare_snapshot_url(store: Store, run: RunRef, manifest: Manifest) -> str:
    """Return the Spark URL of the run's snapshot, or of a converted copy that this writes next to it."""
    key = run.build_key(SNAPSHOT)
    if needs_migration(manifest):
        sink = pa.BufferOutputStream()
        with store.open(key) as file:
            table = migrate_snapshot(pq.ParquetFile(file, page_checksum_verification=True).read(), manifest)
        pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
        key = run.build_key(_MIGRATED_SNAPSHOT)
        store.write(key, sink.getvalue().to_pybytes())
    return store.get_spark_url(key)


def migrate_snapshot(table: pa.Table, manifest: Manifest) -> pa.Table:
    """Return the rows of `table`, a whole format 1 snapshot, in the current format."""
    is_response = pc.is_in(table["role"], pa.array(_JSON_RESPONSES))
    responses: Responses = defaultdict(list)
    for row in table.filter(is_response).select(["role", "data"]).to_pylist():
        responses[Response(row["role"])].append(json.loads(row["data"]))
    znodes = table.filter(pc.invert(is_response))
    if manifest.brokers.is_kraft:
        responses |= _convert_kraft_metadata(znodes)
        znodes = znodes.slice(0, 0)
    return pa.concat_tables(
        [znodes, *build_response_tables(manifest.id, responses)], promote_options="default"
    )


def _convert_kraft_metadata(znodes: pa.Table) -> Responses:
    rows = znodes.select(["role", "path", "outcome", "data"]).to_pylist()
    payloads = {row["path"]: json.loads(row["data"]) for row in rows if row["data"]}
    denied_paths = {row["path"] for row in rows if row["outcome"] == Outcome.DENIED}

    def iter_nodes(role: Role) -> Iterator[tuple[str, Any]]:
        return ((r["path"].rpartition("/")[2], payloads[r["path"]]) for r in rows if r["role"] == role)

    def convert_topic(name: str, assignment: Any) -> Record:
        config = payloads.get(f"/config/topics/{name}")
        return {
            "topic": name,
            "topic_id": assignment["topic_id"],
            "config": config and [{"key": key, "value": value} for key, value in config["config"].items()],
            "config_denied": f"/config/topics/{name}" in denied_paths,
            "partitions": [convert_partition(name, index, assignment) for index in assignment["partitions"]],
        }

    def convert_partition(topic: str, index: str, assignment: Any) -> Record:
        state = payloads[f"/brokers/topics/{topic}/partitions/{index}/state"]
        candidates = payloads.get(f"/eligible/{topic}/{index}", {})
        return {
            "partition": int(index),
            "replicas": assignment["partitions"][index],
            **{name: state[name] for name in ("leader", "leader_epoch", "isr")},
            **{name: assignment[f"{name}_replicas"].get(index) for name in ("adding", "removing")},
            **{name: candidates.get(name) for name in ("eligible", "last_known")},
        }

    brokers = [
        {"broker": int(name), "address": node["endpoints"][0].removeprefix("CLIENT://"), "rack": node["rack"]}
        for name, node in iter_nodes(Role.BROKER)
    ]
    return {
        Response.KRAFT_CLUSTER: [{"cluster_id": payloads["/cluster/id"]["id"], "brokers": brokers}],
        Response.KRAFT_TOPIC: [convert_topic(*node) for node in iter_nodes(Role.TOPIC)],
    }
