"""Records a cluster's whole tree, in the form that `kafka_audit.demo.replay` loads.

`python -m tests.support.lab.recording` records the demo's tree anew.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from kazoo.exceptions import NoNodeError
from kazoo.protocol.states import ZnodeStat

from kafka_audit.demo.cluster import RECORDING_PATH
from tests.support.lab import operations
from tests.support.lab.cluster import Cluster
from tests.support.lab.ports import HOST


def record_tree(cluster: Cluster, file: Path) -> None:
    """Write one znode a line. Only ephemeral ones say who owns them, and no address is kept."""
    sessions: dict[int, int] = {}
    lines = []
    for path, data, stat in _read_stable_tree(cluster):
        text = None if data is None else _anonymize_addresses(cluster, path, data.decode())
        znode = {
            "path": path,
            "data": text,
            "czxid": stat.czxid,
            "mzxid": stat.mzxid,
            "version": stat.version,
        }
        if stat.ephemeralOwner:
            znode["session"] = sessions.setdefault(stat.ephemeralOwner, len(sessions) + 1)
        lines.append(json.dumps(znode, separators=(",", ":")) + "\n")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(lines))


Znodes = list[tuple[str, bytes | None, ZnodeStat]]


def _read_stable_tree(cluster: Cluster) -> Znodes:
    """Return a walk that equals the next one, ignoring the nodes that change constantly."""

    def list_writes(znodes: Znodes) -> list[tuple[str, int]]:
        return [(p, stat.mzxid) for p, _, stat in znodes if p != "/migration" and "/offsets/" not in p]

    def walk_twice() -> Znodes:
        try:
            first, second = list(_walk(cluster, "")), list(_walk(cluster, ""))
        except NoNodeError:
            return []
        return first if list_writes(first) == list_writes(second) else []

    return cluster.wait(walk_twice, "the tree to stand still")


def _walk(cluster: Cluster, parent: str) -> Iterator[tuple[str, bytes | None, ZnodeStat]]:
    for name in cluster.tree.children(parent or "/"):
        if (path := f"{parent}/{name}") != "/zookeeper":
            yield path, *cluster.tree.client.get(path)
            yield from _walk(cluster, path)


def _anonymize_addresses(cluster: Cluster, path: str, text: str) -> str:
    if not path.startswith("/brokers/ids/"):
        return text
    broker = cluster.brokers[int(path.rpartition("/")[2])]
    host, port = f"kafka-{broker.id}.example", broker.address.partition(":")[2]
    text = text.replace(broker.address, f"{host}:9092").replace(f'"port":{port}', '"port":9092')
    return text.replace(HOST, host)


def _record_demo_tree() -> None:
    with Cluster() as cluster:
        operations.create_standard_topics(cluster)
        # The demo needs epochs that can fall.
        operations.rolling_restart(cluster)
        cluster.admin.elect_preferred()
        record_tree(cluster, RECORDING_PATH)


if __name__ == "__main__":
    _record_demo_tree()
