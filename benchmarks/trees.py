"""Large, realistic Kafka trees from a seed, and a fast way to load them into ZooKeeper.

load_entries(address, generate_kafka_tree(topics=10_000, partitions=20))
"""

import base64
import json
import random
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from kazoo.client import KazooClient
from kazoo.protocol.serialization import Create, Transaction, write_buffer, write_string
from kazoo.security import OPEN_ACL_UNSAFE

# A path and its data. Parents come before their children.
Entry = tuple[str, bytes | None]

CONTROLLER_EPOCH = 14
_CONTAINERS = (
    *("/admin", "/admin/delete_topics", "/brokers", "/brokers/ids", "/brokers/seqid", "/brokers/topics"),
    *("/cluster", "/config", "/config/brokers", "/config/changes", "/config/clients", "/config/topics"),
    *("/config/users", "/consumers", "/isr_change_notification", "/log_dir_event_notification"),
)
_TEAMS = ("billing", "checkout", "fraud", "identity", "logistics", "search", "telemetry", "warehouse")
_ENTITIES = ("accounts", "clicks", "invoices", "orders", "payments", "sessions", "shipments", "stock")
_KINDS = ("changelog", "commands", "dlq", "events", "repartition", "snapshots")
_CONFIGS: tuple[dict[str, str], ...] = (
    {},
    {},
    {"retention.ms": "604800000"},
    {"cleanup.policy": "compact", "min.insync.replicas": "2"},
)
_STATE = b'{"controller_epoch":%d,"leader":%d,"version":1,"leader_epoch":%d,"isr":[%s]}'
_TRANSACTION_BYTES = 500_000


def encode_json(**fields: object) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


def generate_kafka_tree(
    topics: int, partitions: int, *, brokers: int = 30, name_length: int = 0, seed: int = 0
) -> Iterator[Entry]:
    """Yield a healthy cluster's tree. `partitions` is per topic; names are padded to `name_length`."""
    rng = random.Random(seed)
    yield from ((path, None) for path in _CONTAINERS)
    yield "/cluster/id", encode_json(version="1", id=_generate_uuid(rng))
    yield "/controller_epoch", b"%d" % CONTROLLER_EPOCH
    yield (
        "/controller",
        encode_json(version=2, brokerid=1, timestamp="1700000000000", kraftControllerEpoch=-1),
    )
    yield from ((f"/brokers/ids/{broker}", build_registration(broker)) for broker in range(1, brokers + 1))
    for number in range(topics):
        name = f"{rng.choice(_TEAMS)}.{rng.choice(_ENTITIES)}-{number}.{rng.choice(_KINDS)}"
        yield from _generate_topic(name.ljust(name_length, "x"), partitions, brokers, rng)


def build_registration(broker: int) -> bytes:
    host = f"kafka-{broker}.example"
    return encode_json(
        version=5,
        host=host,
        port=9092,
        jmx_port=-1,
        timestamp="1700000000000",
        endpoints=[f"PLAINTEXT://{host}:9092"],
        listener_security_protocol_map={"PLAINTEXT": "PLAINTEXT"},
        rack=f"zone-{broker % 3}",
        features={},
    )


def generate_consumer_offsets(
    groups: int, topics: Iterable[str], partitions: int, seed: int = 0
) -> Iterator[Entry]:
    """Yield an offset for each group and each partition of `topics`."""
    rng, names = random.Random(seed), list(topics)
    for group in (f"/consumers/group-{number}" for number in range(groups)):
        yield from ((group, None), (f"{group}/offsets", None))
        for topic in names:
            yield f"{group}/offsets/{topic}", None
            for partition in range(partitions):
                yield f"{group}/offsets/{topic}/{partition}", b"%d" % rng.randrange(10**9)


def _generate_uuid(rng: random.Random) -> str:
    return base64.urlsafe_b64encode(rng.randbytes(16)).decode().rstrip("=")


def _generate_topic(name: str, partitions: int, brokers: int, rng: random.Random) -> Iterator[Entry]:
    path, first, age = f"/brokers/topics/{name}", rng.randrange(brokers), rng.randrange(60)
    replicas = {
        str(partition): [(first + partition + step) % brokers + 1 for step in range(min(3, brokers))]
        for partition in range(partitions)
    }
    yield f"/config/topics/{name}", encode_json(version=1, config=rng.choice(_CONFIGS))
    yield (
        path,
        encode_json(
            partitions=replicas,
            topic_id=_generate_uuid(rng),
            adding_replicas={},
            removing_replicas={},
            version=3,
        ),
    )
    yield f"{path}/partitions", None
    for partition, assigned in replicas.items():
        isr = ",".join(map(str, rng.sample(assigned, len(assigned)))).encode()
        state = _STATE % (CONTROLLER_EPOCH - rng.randrange(3), assigned[0], age + rng.randrange(12), isr)
        yield f"{path}/partitions/{partition}", None
        yield f"{path}/partitions/{partition}/state", state


class _CreateTransaction:
    """A transaction of creates. kazoo's own takes many times longer to encode and decode."""

    type = Transaction.type
    _HEADER = struct.pack("!i?i", Create.type, False, -1)
    _END = struct.pack("!i?i", -1, True, -1)
    # The ACL and the flags, which follow the path and the data (both empty here).
    _TAIL = bytes(Create("", None, OPEN_ACL_UNSAFE, 0).serialize()[8:])

    def __init__(self, chroot: str, entries: Iterator[Entry]) -> None:
        self.body = bytearray()
        for path, data in islice(entries, 2000):
            self.body += self._HEADER + write_string(chroot + path) + write_buffer(data) + self._TAIL
            if len(self.body) > _TRANSACTION_BYTES:
                break

    def serialize(self) -> bytes:
        return bytes(self.body) + self._END

    def deserialize(self, buffer: bytes, offset: int) -> list[Any]:
        if struct.unpack_from("!i", buffer, offset) != (Create.type,):
            raise ValueError(f"ZooKeeper refused a create: {set(Transaction.deserialize(buffer, offset))}")
        return []


def load_entries(connect: str, entries: Iterable[Entry]) -> None:
    """Create the entries under the chroot of `connect`. All are persistent, brokers included."""
    hosts, slash, chroot = connect.partition("/")
    client = KazooClient(hosts, timeout=40)
    client.start()
    try:
        client.ensure_path(f"/{chroot}")
        remaining = iter(entries)
        in_flight: deque[Any] = deque()
        while (creates := _CreateTransaction(slash + chroot, remaining)).body:
            in_flight.append(client.handler.async_result())
            client._call(creates, in_flight[-1])
            if len(in_flight) > 2:
                in_flight.popleft().get()
        for result in in_flight:
            result.get()
    finally:
        client.stop()
        client.close()
