"""A group of the consumers that coordinated through ZooKeeper, which Kafka 2.0 removed."""

from pathlib import Path
from typing import Literal, Self

from tests.support.lab.cluster import Cluster
from tests.support.lab.jvm import Jvm
from tests.support.lab.node import SESSION_TIMEOUT_MS
from tests.support.lab.operations import (
    Observer,
    build_round_robin_assignment,
    create_temporary_topic,
    generate_unique_name,
    ignore_stage,
)
from tests.support.lab.waiting import LabError

Assignor = Literal["range", "roundrobin"]

# Run from source, so this needs a JDK where the rest of the lab needs only a JRE.
_PROGRAM = Path(__file__).with_name("OldConsumer.java")


class OldConsumerGroup:
    """A context manager with one JVM per member. Each change returns once the group has rebalanced."""

    def __init__(self, cluster: Cluster, name: str, topic: str, assignor: Assignor, threads: int = 2):
        if not cluster.release.has_old_consumer:
            raise LabError(f"Kafka {cluster.release} has no ZooKeeper consumer")
        self.name = name
        self.topic = topic
        self._cluster = cluster
        self._assignor = assignor
        self._threads = threads
        self._members: dict[str, Jvm] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._members:
            self._members.popitem()[1].kill()

    def join(self, *members: str) -> None:
        for member in members:
            if member in self._members:
                raise LabError(f"{member} is already in {self.name}")
            self._members[member] = self._launch(member)
        self._wait_balanced()

    def leave(self, member: str) -> None:
        self._members.pop(member).stop()
        self._wait_balanced()

    def kill(self, member: str) -> None:
        self._members.pop(member).kill()
        self._wait_balanced()

    def get_owners(self) -> dict[int, str]:
        tree, parent = self._cluster.tree, f"/consumers/{self.name}/owners/{self.topic}"
        return {int(partition): tree.text(f"{parent}/{partition}") for partition in tree.children(parent)}

    def wait_committed(self) -> None:
        """Wait until every partition has an offset in ZooKeeper."""
        tree, parent = self._cluster.tree, f"/consumers/{self.name}/offsets/{self.topic}"
        count = len(tree.partitions(self.topic))
        self._cluster.wait(lambda: len(tree.children(parent)) == count, f"{self.name} to commit")

    def _launch(self, member: str) -> Jvm:
        settings = {
            "zookeeper.connect": self._cluster.zookeeper,
            "zookeeper.session.timeout.ms": SESSION_TIMEOUT_MS,
            "zookeeper.connection.timeout.ms": 30_000,
            "group.id": self.name,
            "consumer.id": member,
            "partition.assignment.strategy": self._assignor,
            "auto.offset.reset": "smallest",
            "auto.commit.interval.ms": 200,
            "rebalance.backoff.ms": 200,
            "rebalance.max.retries": 100,
        }
        arguments = [_PROGRAM, self.topic, self._threads, *(f"{k}={v}" for k, v in settings.items())]
        log = self._cluster.directory / "consumers" / f"{self.name}-{member}.log"
        return Jvm(self._cluster.server.jars, arguments, log, heap_mb=128)

    def _wait_balanced(self) -> None:
        tree = self._cluster.tree
        ids = sorted(f"{self.name}_{member}" for member in self._members)
        threads = [f"{member}-{thread}" for member in ids for thread in range(self._threads)]
        partitions = len(tree.partitions(self.topic)) if threads else 0

        def is_balanced() -> bool:
            for jvm in self._members.values():
                jvm.require_alive()
            owners = list(self.get_owners().values())
            shares = [owners.count(thread) for thread in threads]
            return (
                tree.children(f"/consumers/{self.name}/ids") == ids
                and sum(shares) == len(owners) == partitions
                and max(shares, default=0) - min(shares, default=0) <= 1
            )

        self._cluster.wait(is_balanced, f"{self.name} to rebalance")


def rebalance_group(cluster: Cluster, assignor: Assignor, observe: Observer = ignore_stage) -> None:
    """Members join, leave and die. The topic is then deleted, which leaves the group's offsets behind.

    Stages: two-members, three-members, member-left, member-killed, empty.
    """
    with (
        create_temporary_topic(cluster, "consumed", build_round_robin_assignment(7, 2)) as topic,
        OldConsumerGroup(cluster, generate_unique_name(assignor), topic, assignor) as group,
    ):
        group.join("a", "b")
        group.wait_committed()
        observe("two-members")
        group.join("c")
        observe("three-members")
        group.leave("a")
        observe("member-left")
        group.kill("b")
        observe("member-killed")
        group.leave("c")
        observe("empty")
