"""A Kafka tree in a chroot of its own, so that tests can share a server."""

from contextlib import contextmanager
from datetime import UTC, datetime
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from kazoo.client import KazooClient

from benchmarks.trees import generate_kafka_tree, load_entries
from kafka_audit.config.cluster_settings import ClusterSettings
from kafka_audit.sources.snapshot_writer import encode_snapshot
from kafka_audit.sources.zookeeper.tree import capture_tree


class Chroot:
    """Starts as a healthy cluster of three brokers and two topics of three partitions."""

    def __init__(self, address, entries=None, chroot=None, **login):
        self.address = address
        self.path = f"/kafka-{uuid4().hex[:8]}" if chroot is None else chroot
        self.connect = address + self.path
        self.entries = dict(generate_kafka_tree(2, 3, brokers=3) if entries is None else entries)
        load_entries(self.connect, self.entries.items())
        self.client = KazooClient(self.connect, timeout=40, **login)
        self.client.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop()
        self.client.close()

    @property
    def states(self):
        return {path: data for path, data in self.entries.items() if path.endswith("/state")}

    def put(self, path, data=b""):
        self.client.ensure_path(path)
        self.client.set(path, data)

    def capture(self, progress=None, **settings):
        return capture_tree(ClusterSettings(**{"zookeeper": self.connect, **settings}), progress)


@contextmanager
def open_client(address, **options):
    client = KazooClient(address, timeout=40, **options)
    client.start()
    try:
        yield client
    finally:
        client.stop()
        client.close()


def round_trip_snapshot(found):
    """Return the manifest, and the rows as they are read back from Parquet."""
    manifest, content = encode_snapshot(found, datetime.now(UTC))
    return manifest, pq.read_table(pa.BufferReader(content)).to_pylist()


def get_payloads(found, role):
    """Return each row's data, or its `Outcome`, by path."""
    return {row.path: getattr(row.reply, "data", row.reply) for row in found.rows if row.role == role}


def call_once_after_reads(reads, action):
    """A progress callback that acts in mid-capture. Its `fired` says whether it did."""

    def progress(done):
        if done >= reads and not progress.fired:
            progress.fired = True
            action()

    progress.fired = False
    return progress
