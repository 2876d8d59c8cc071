"""Loads a recorded tree into ZooKeeper, with the sessions, versions and order of writes that Kafka left."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from kazoo.client import KazooClient, TransactionRequest
from kazoo.protocol.serialization import Create, SetData
from kazoo.security import OPEN_ACL_UNSAFE

from kafka_audit.model.errors import AuditError

# A server lowers this to its own maxSessionTimeout.
SESSION_TIMEOUT_SECONDS = 24 * 3600
_EPHEMERAL = 1


@dataclass(frozen=True)
class Znode:
    """One line of a recording."""

    path: str
    data: str | None
    czxid: int
    mzxid: int
    version: int
    # Ephemeral nodes with the same number have the same owner.
    session: int = 0


@contextmanager
def open_client(connect: str) -> Iterator[KazooClient]:
    client = KazooClient(connect, timeout=SESSION_TIMEOUT_SECONDS)
    client.start(timeout=60)
    try:
        yield client
    finally:
        client.stop()
        client.close()


@contextmanager
def replay_recording(recording: Path, connect: str) -> Iterator[KazooClient]:
    """Populate an empty chroot and yield its client. Ephemeral nodes last until the block ends."""
    znodes = [Znode(**json.loads(line)) for line in recording.read_text().splitlines()]
    transactions: dict[int, list[Znode]] = defaultdict(list)
    for znode in znodes:
        for zxid in {znode.czxid, znode.mzxid}:
            transactions[zxid].append(znode)
    with ExitStack() as stack:
        sessions = {
            number: stack.enter_context(open_client(connect)) for number in {z.session for z in znodes}
        }
        sessions[0].ensure_path("/")
        for zxid, written in sorted(transactions.items()):
            transaction = sessions[max(znode.session for znode in written)].transaction()
            for znode in written:
                _add_write_operations(transaction, znode, zxid)
            if any(isinstance(outcome, Exception) for outcome in transaction.commit()):
                raise AuditError(f"ZooKeeper at {connect} refused {written[0].path} of {recording.name}.")
        yield sessions[0]


def _add_write_operations(transaction: TransactionRequest, znode: Znode, zxid: int) -> None:
    # The transaction's own methods reject null data, which Kafka's parent znodes have.
    path, data = transaction.client.chroot + znode.path, None if znode.data is None else znode.data.encode()
    if zxid == znode.czxid:
        transaction.operations.append(Create(path, data, OPEN_ACL_UNSAFE, _EPHEMERAL if znode.session else 0))
    if zxid == znode.mzxid:
        # A version counts writes, and cannot be set.
        transaction.operations += [SetData(path, data, version) for version in range(znode.version)]
