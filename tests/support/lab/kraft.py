"""Three KRaft nodes, each a broker and a controller."""

import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from tests.support.builder.cluster import generate_id
from tests.support.lab.cluster import BROKERS, Cluster
from tests.support.lab.jars import fetch_release_jars
from tests.support.lab.kraft_tree import KRaftTree
from tests.support.lab.node import Node
from tests.support.lab.ports import HOST, find_free_port
from tests.support.lab.relay import Relay
from tests.support.lab.releases import Release
from tests.support.lab.waiting import wait_until

# New clusters have eligible leader replicas from 4.1.
KAFKA_4 = Release("4.4.0", scala="2.13")

_PROTOCOLS = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL,MUTUAL:SSL"


class KRaftCluster(Cluster):
    """With `secured` settings, a node also serves SASL_SSL at `secure[node]`, and SSL at `mutual[node]`."""

    def __init__(
        self,
        release: Release = KAFKA_4,
        *,
        settings: Mapping[str, object] | None = None,
        secured: Mapping[str, object] | None = None,
        directory: Path | None = None,
    ):
        super().__init__(release, settings={**(settings or {}), **(secured or {})}, directory=directory)
        self.cluster_id = f"k{generate_id()[1:]}"
        self.secure = {node: f"{HOST}:{find_free_port()}" for node in BROKERS if secured}
        self.mutual = {node: f"{HOST}:{find_free_port()}" for node in self.secure}
        self.tree = KRaftTree(self._get_reachable_addresses)
        self._relays: dict[int, Relay] = {}
        self._unresponsive: set[int] = set()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.directory = Path(
                self._kept_directory or stack.enter_context(tempfile.TemporaryDirectory(prefix="kafka-lab-"))
            )
            listeners = {node: f"{HOST}:{find_free_port()}" for node in BROKERS}
            self._relays = {node: stack.enter_context(Relay(listeners[node])) for node in BROKERS}
            for number in BROKERS:
                node = Node(number, fetch_release_jars(self.release), self.directory / f"node-{number}")
                node.settings = {**self._build_role_settings(node, listeners[number]), **self._settings}
                self.brokers[number] = node
                stack.callback(node.kill)
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda node: node.format_storage(self.cluster_id), self.brokers.values()))
            self.start(*BROKERS)
            self.wait_healthy()
            self._cleanup = stack.pop_all()
        return self

    @classmethod
    def from_migrated_cluster(cls, cluster: Cluster) -> Self:
        """The brokers of a migrated cluster, whose own `tree` no longer follows them."""
        successor = cls(cluster.release)
        successor.brokers, successor.directory = cluster.brokers, cluster.directory
        return successor

    def _build_role_settings(self, node: Node, controller: str) -> dict[str, object]:
        clients = f"PLAINTEXT://{node.address}"
        if self.secure:
            clients += f",SECURE://{self.secure[node.id]},MUTUAL://{self.mutual[node.id]}"
        return {
            "process.roles": "broker,controller",
            "node.id": node.id,
            "listeners": f"{clients},CONTROLLER://{controller}",
            "advertised.listeners": f"{clients},CONTROLLER://{self._relays[node.id].address}",
            "listener.security.protocol.map": _PROTOCOLS,
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{n}@{relay.address}" for n, relay in self._relays.items()),
            "share.coordinator.state.topic.num.partitions": 1,
        }

    def _get_reachable_addresses(self) -> list[str]:
        return [self.brokers[node].address for node in self.get_running_brokers()]

    def get_running_brokers(self) -> list[int]:
        return [node for node in super().get_running_brokers() if node not in self._unresponsive]

    def pause(self, broker: int) -> None:
        self._unresponsive.add(broker)
        super().pause(broker)

    def resume(self, broker: int) -> None:
        super().resume(broker)
        self._unresponsive.discard(broker)

    @contextmanager
    def isolate_node(self, broker: int) -> Iterator[None]:
        """The node reaches no controller, and goes on serving its clients."""
        self._unresponsive.add(broker)
        for relay in self._relays.values():
            relay.block_node(broker)
        try:
            self.wait_failed_over(broker)
            yield
        finally:
            for relay in self._relays.values():
                relay.block_node(None)
            self._unresponsive.discard(broker)

    def wait(self, condition, what):
        def check_condition():
            for node in self.brokers.values():
                if node.running:
                    node.jvm.require_alive()
            return condition()

        return wait_until(check_condition, what)

    def problems(self) -> list[str]:
        found = [f"broker {broker} is fenced" for broker in self.brokers.keys() - self.tree.live_brokers()]
        found += ["no quorum leader"] * (self.tree.controller() is None)
        found += [str(partition) for partition in self.tree.partitions() if not partition.healthy]
        return found or [f"{topic} is being moved" for topic in self.tree.list_pending_requests()]
