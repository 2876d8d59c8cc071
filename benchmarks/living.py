"""Loads a tree with the sessions and znode versions of a running cluster, so that it audits clean."""

import json
import random
import re
import struct
from collections.abc import Iterable
from itertools import islice
from typing import Any

from kazoo.client import KazooClient
from kazoo.protocol.serialization import SetData, Transaction

from benchmarks.trees import CONTROLLER_EPOCH, Entry, load_entries

# Each leader epoch increment is a write, so this count bounds the load time.
LEADER_EPOCH_COUNT = 8
_LEADER_EPOCH = re.compile(rb'(?<="leader_epoch":)\d+')


def load_live_tree(session: KazooClient, connect: str, entries: Iterable[Entry], failing: float = 0) -> None:
    """`session` owns the ephemeral nodes. `failing` is the fraction of ISRs without the leader."""
    chroot, rng = "/" + connect.partition("/")[2], random.Random(0)
    ephemeral: dict[str, Any] = {}
    writes: list[tuple[str, bytes]] = []

    def generate_persistent_entries() -> Iterable[Entry]:
        for path, data in entries:
            if path == "/controller" or path.startswith("/brokers/ids/"):
                ephemeral[path] = data
                continue
            if data and path.endswith("/state"):
                epoch = rng.randrange(LEADER_EPOCH_COUNT)
                data = _LEADER_EPOCH.sub(b"%d" % epoch, data)
                data = _remove_leader_from_isr(data) if rng.random() < failing else data
                writes.extend([(chroot + path, data)] * epoch)
            yield path, data

    load_entries(connect, generate_persistent_entries())
    rng.shuffle(writes)
    epoch = (f"{chroot}/controller_epoch", b"%d" % CONTROLLER_EPOCH)
    remaining = iter([*writes, *[epoch] * (CONTROLLER_EPOCH - 1)])
    while batch := list(islice(remaining, 1000)):
        result = session.handler.async_result()
        session._call(_SetDataTransaction(batch), result)
        result.get()
    election = session.transaction()
    for path, data in ephemeral.items():
        election.create(chroot + path, data, ephemeral=True)
    election.set_data(*epoch)
    election.commit()


def _remove_leader_from_isr(data: bytes) -> bytes:
    state = json.loads(data)
    state["isr"].remove(state["leader"])
    return json.dumps(state).encode()


class _SetDataTransaction:
    """A transaction of writes, whose reply is not decoded."""

    type = Transaction.type

    def __init__(self, writes: list[tuple[str, bytes]]) -> None:
        self._writes = writes

    def serialize(self) -> bytes:
        header = struct.pack("!i?i", SetData.type, False, -1)
        parts = [header + SetData(path, data, -1).serialize() for path, data in self._writes]
        return b"".join(parts) + struct.pack("!i?i", -1, True, -1)

    def deserialize(self, buffer: bytes, offset: int) -> list[Any]:
        if struct.unpack_from("!i", buffer, offset) != (SetData.type,):
            raise ValueError("ZooKeeper refused a write")
        return []
