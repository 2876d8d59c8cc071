"""Administration as each release's own tools do it: by Kafka's protocol, or by znodes before it could."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from confluent_kafka import ElectionType, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
)

from tests.support.lab.clients import build_client_settings, call_with_retry, get_controller_address
from tests.support.lab.reassignment_api import Targets, alter_reassignments
from tests.support.lab.waiting import TIMEOUT_SECONDS, LabError

if TYPE_CHECKING:
    from tests.support.lab.cluster import Cluster

Assignment = Sequence[Sequence[int]]
Configs = Mapping[str, object]

_THROTTLE_ROLES = ("leader", "follower")


class Admin:
    """A method returns once ZooKeeper shows its effect, unless it says otherwise."""

    def __init__(self, cluster: Cluster):
        self._cluster = cluster

    def create_topic(self, topic: str, assignment: Assignment, configs: Configs | None = None) -> None:
        config = {key: str(value) for key, value in (configs or {}).items()}
        new = NewTopic(topic, len(assignment), replica_assignment=_to_lists(assignment), config=config)
        if topic in self._cluster.tree.topics():
            raise LabError(f"topic {topic} already exists")

        def create(client: AdminClient) -> None:
            if topic not in self._cluster.tree.topics():
                _wait_for_results(client.create_topics([new]))

        # The controller remembers a deleted topic for a moment after its znodes are gone.
        self._call(create, retry=[KafkaError.TOPIC_ALREADY_EXISTS])
        self._wait_for_leaders(topic, len(assignment))

    def grow_topic(self, topic: str, added: Assignment) -> None:
        total = len(self._cluster.tree.partitions(topic)) + len(added)
        new = NewPartitions(topic, total, replica_assignment=_to_lists(added))

        def grow(client: AdminClient) -> None:
            if len(self._cluster.tree.partitions(topic)) < total:
                _wait_for_results(client.create_partitions([new]))

        self._call(grow)
        self._wait_for_leaders(topic, total)

    def request_deletion(self, topic: str) -> None:
        """Return once the deletion is under way."""
        tree = self._cluster.tree
        if topic not in tree.topics():
            raise LabError(f"topic {topic} does not exist")

        def delete(client: AdminClient) -> None:
            # A ZooKeeper controller carries on after the request times out; a KRaft one drops it.
            if topic in tree.topics() and not tree.exists(f"/admin/delete_topics/{topic}"):
                _wait_for_results(client.delete_topics([topic], operation_timeout=1))

        self._call(delete)

    def delete_topic(self, topic: str) -> None:
        self.request_deletion(topic)
        self.wait_deleted(topic)

    def wait_deleted(self, topic: str) -> None:
        paths = [f"{parent}/{topic}" for parent in ("/brokers/topics", "/admin/delete_topics")]
        self._cluster.wait(lambda: not any(map(self._cluster.tree.exists, paths)), f"{topic} to be deleted")

    def set_topic_configs(self, topic: str, configs: Configs) -> None:
        """Change the given settings only; None removes one."""
        self._set_configs("topic", topic, configs)

    def set_broker_configs(self, broker: int, configs: Configs) -> None:
        self._set_configs("broker", str(broker), configs)

    def produce(self, topic: str, per_partition: int = 10, size: int = 100) -> None:
        producer = Producer(
            {
                **build_client_settings(self._get_addresses()),
                "acks": "all",
                "batch.size": 16_384,
                "linger.ms": 1,
            }
        )
        outcomes: list[KafkaError | None] = []
        for partition in self._cluster.tree.partitions(topic):
            for _ in range(per_partition):
                producer.produce(
                    topic,
                    b"x" * size,
                    partition=partition.index,
                    on_delivery=lambda error, _message: outcomes.append(error),
                )
        unsent = producer.flush(TIMEOUT_SECONDS)
        errors = {str(error) for error in outcomes if error}
        if errors or unsent:
            raise LabError(f"could not produce to {topic}: {unsent} unsent, errors {errors}")

    def throttle(self, topic: str, bytes_per_second: int | None) -> None:
        """Limit the topic's replicas that are out of sync; None lifts the limit."""
        rates = {f"{side}.replication.throttled.rate": bytes_per_second for side in _THROTTLE_ROLES}
        for broker in self._cluster.get_running_brokers():
            self.set_broker_configs(broker, rates)
        replicas = None if bytes_per_second is None else "*"
        self.set_topic_configs(
            topic, {f"{side}.replication.throttled.replicas": replicas for side in _THROTTLE_ROLES}
        )

    def start_reassignment(self, topic: str, target: Assignment) -> None:
        """Return once the target's replicas are assigned, which is before they have caught up."""
        if self._cluster.release.has_reassignment_api:
            self._alter_reassignments(topic, dict(enumerate(target)))
        else:
            moves = [{"topic": topic, "partition": i, "replicas": r} for i, r in enumerate(_to_lists(target))]
            self._cluster.tree.create("/admin/reassign_partitions", {"version": 1, "partitions": moves})

        def has_started() -> bool:
            pairs = zip(target, self._cluster.tree.assignment(topic), strict=True)
            return all(set(expected) <= set(assigned) for expected, assigned in pairs)

        self._cluster.wait(has_started, f"the reassignment of {topic} to start")

    def wait_reassigned(self, topic: str, target: Assignment) -> None:
        tree = self._cluster.tree
        self._cluster.wait(
            lambda: (
                tree.assignment(topic) == _to_lists(target) and not tree.exists("/admin/reassign_partitions")
            ),
            f"{topic} to reach {target}",
        )

    def reassign(self, topic: str, target: Assignment) -> None:
        self.start_reassignment(topic, target)
        self.wait_reassigned(topic, target)

    def cancel_reassignment(self, topic: str) -> None:
        """Cancel every partition's move; it is an error if one has none."""
        if not self._cluster.release.has_reassignment_api:
            raise LabError(f"Kafka {self._cluster.release} cannot cancel a reassignment")
        tree = self._cluster.tree
        self._alter_reassignments(topic, {partition.index: None for partition in tree.partitions(topic)})
        self._cluster.wait(
            lambda: not tree.read(f"/brokers/topics/{topic}").get("adding_replicas"),
            f"the reassignment of {topic} to be cancelled",
        )

    def elect_preferred(self, topic: str | None = None) -> None:
        """Hand each partition, of one topic or of all, to its first replica if that is in sync."""
        tree = self._cluster.tree

        def list_non_preferred_partitions() -> list[tuple[str, int]]:
            partitions = tree.partitions(topic)
            electable = [p for p in partitions if p.replicas[0] in p.isr]
            return [(p.topic, p.index) for p in electable if p.leader != p.replicas[0]]

        if not (partitions := list_non_preferred_partitions()):
            return
        if self._cluster.release.has_election_api:
            self._elect(ElectionType.PREFERRED, partitions)
        else:
            listed = [{"topic": name, "partition": index} for name, index in partitions]
            tree.create("/admin/preferred_replica_election", {"version": 1, "partitions": listed})
        self._cluster.wait(
            lambda: not set(partitions) & set(list_non_preferred_partitions()), "the preferred leaders"
        )

    def elect_unclean(self, topic: str) -> None:
        """Give the topic's leaderless partitions to any live replica."""
        tree = self._cluster.tree
        partitions = tree.partitions(topic)
        if self._cluster.release.has_election_api:
            self._elect(ElectionType.UNCLEAN, [(topic, p.index) for p in partitions if p.leader == -1])
        else:
            # An old controller acts on this setting only when it next looks at offline partitions.
            self.set_topic_configs(topic, {"unclean.leader.election.enable": "true"})
            self._cluster.reelect_controller()
        self._wait_for_leaders(topic, len(partitions))

    def _elect(self, kind: ElectionType, partitions: Iterable[tuple[str, int]]) -> None:
        listed = [TopicPartition(topic, index) for topic, index in partitions]

        def elect(client: AdminClient) -> None:
            for error in client.elect_leaders(kind, listed).result().values():
                cause = error.args[0] if isinstance(error, KafkaException) else error
                if cause and cause.code() != KafkaError.ELECTION_NOT_NEEDED:
                    raise KafkaException(cause)

        self._call(elect)

    def _alter_reassignments(self, topic: str, targets: Targets) -> None:
        self._call(lambda client: alter_reassignments(get_controller_address(client), topic, targets))

    def _set_configs(self, kind: str, name: str, configs: Configs) -> None:
        tree, entity = self._cluster.tree, f"{kind}s/{name}"
        expected = {key: None if value is None else str(value) for key, value in configs.items()}

        def read_stored_configs() -> dict[str, str]:
            return tree.read(f"/config/{entity}").get("config", {})

        if self._cluster.release.has_incremental_configs:
            resource = ConfigResource(
                kind,
                name,
                incremental_configs=[*map(_build_config_entry, expected, expected.values(), strict=True)],
            )
            self._call(lambda client: _wait_for_results(client.incremental_alter_configs([resource])))
        else:
            merged = {
                key: value for key, value in (read_stored_configs() | expected).items() if value is not None
            }
            node = {"version": 1, "config": merged}
            if tree.exists(f"/config/{entity}"):
                tree.client.set(f"/config/{entity}", json.dumps(node).encode())
            else:
                tree.create(f"/config/{entity}", node)
            tree.create(
                "/config/changes/config_change_", {"version": 2, "entity_path": entity}, sequence=True
            )
        self._cluster.wait(
            lambda: all(read_stored_configs().get(key) == value for key, value in expected.items()),
            f"{entity} to change",
        )

    def _wait_for_leaders(self, topic: str, count: int) -> None:
        def have_leaders() -> bool:
            leaders = [partition.leader for partition in self._cluster.tree.partitions(topic)]
            return len(leaders) == count and not {None, -1} & set(leaders)

        self._cluster.wait(have_leaders, f"the leaders of {topic}")

    def _call(self, request: Callable[[AdminClient], object], retry: Iterable[int] = ()) -> None:
        call_with_retry(self._get_addresses(), request, retry)

    def _get_addresses(self) -> list[str]:
        return [self._cluster.brokers[broker].address for broker in self._cluster.get_running_brokers()]


def _build_config_entry(key: str, value: str | None) -> ConfigEntry:
    operation = AlterConfigOpType.DELETE if value is None else AlterConfigOpType.SET
    return ConfigEntry(key, value, incremental_operation=operation)


def _wait_for_results(futures: Mapping[Any, Future]) -> list[object]:
    return [future.result() for future in futures.values()]


def _to_lists(assignment: Assignment) -> list[list[int]]:
    return [list(replicas) for replicas in assignment]
