"""The lab's own view of Kafka's znodes, independent of the code under test."""

import json
from dataclasses import dataclass
from typing import Any

from kazoo.client import KazooClient
from kazoo.exceptions import NoNodeError
from kazoo.retry import KazooRetry

from tests.support.lab.waiting import TIMEOUT_SECONDS


@dataclass(frozen=True)
class Partition:
    topic: str
    index: int
    replicas: list[int]
    isr: list[int]
    leader: int | None  # None until the state is written

    @property
    def healthy(self) -> bool:
        return self.leader in self.isr and set(self.isr) == set(self.replicas)


class Tree:
    def __init__(self, connect: str):
        reconnect = KazooRetry(max_tries=-1, delay=0.1, max_delay=0.5)
        retry = KazooRetry(max_tries=-1, delay=0.1, max_delay=0.5, deadline=TIMEOUT_SECONDS)
        self.client = KazooClient(connect, timeout=30, connection_retry=reconnect, command_retry=retry)
        self.client.start(TIMEOUT_SECONDS)

    def close(self) -> None:
        self.client.stop()
        self.client.close()

    def exists(self, path: str) -> bool:
        return self.client.retry(self.client.exists, path) is not None

    def children(self, path: str) -> list[str]:
        try:
            return sorted(self.client.retry(self.client.get_children, path))
        except NoNodeError:
            return []

    def text(self, path: str) -> str:
        """The payload, which is empty for an absent node."""
        try:
            payload, _ = self.client.retry(self.client.get, path)
        except NoNodeError:
            return ""
        return (payload or b"").decode()

    def read(self, path: str) -> dict[str, Any]:
        return json.loads(self.text(path) or "{}")

    def create(self, path: str, value: dict[str, Any], sequence: bool = False) -> None:
        self.client.create(path, json.dumps(value).encode(), sequence=sequence, makepath=True)

    def live_brokers(self) -> set[int]:
        return {int(broker) for broker in self.children("/brokers/ids")}

    def controller(self) -> int | None:
        return self.read("/controller").get("brokerid")

    def is_migrating(self) -> bool:
        return self.read("/controller").get("kraftControllerEpoch", -1) > 0

    def topics(self) -> list[str]:
        return self.children("/brokers/topics")

    def partitions(self, topic: str | None = None) -> list[Partition]:
        """The partitions of one topic or of all, in order."""
        found = []
        for name in [topic] if topic else self.topics():
            assignment = self.read(f"/brokers/topics/{name}").get("partitions", {})
            for index in sorted(assignment, key=int):
                state = self.read(f"/brokers/topics/{name}/partitions/{index}/state")
                isr, leader = state.get("isr", []), state.get("leader")
                found.append(Partition(name, int(index), assignment[index], isr, leader))
        return found

    def assignment(self, topic: str) -> list[list[int]]:
        return [partition.replicas for partition in self.partitions(topic)]

    def list_pending_requests(self) -> list[str]:
        requests = [f"/admin/delete_topics/{topic}" for topic in self.children("/admin/delete_topics")]
        single = ("/admin/reassign_partitions", "/admin/preferred_replica_election")
        return requests + [path for path in single if self.exists(path)]
