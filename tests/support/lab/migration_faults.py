"""Migrations to KRaft, and a rollback, over trees that are broken in one way each.

A failed attempt leaves the quorum ready for another, so most cost only a restart of its controller.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.lab import migration
from tests.support.lab.clients import build_client_settings, call_with_retry
from tests.support.lab.cluster import BROKERS, Cluster
from tests.support.lab.jars import fetch_release_jars
from tests.support.lab.node import Node
from tests.support.lab.operations import Observer, build_round_robin_assignment, ignore_stage
from tests.support.lab.releases import Release
from tests.support.lab.waiting import LabError, wait_until

# The cluster must start with these. Below 3.4 a broker cannot take part in a migration.
OLD_PROTOCOL = {"inter.broker.protocol.version": "3.2"}
BROKEN_SCRAM = "salt=c2FsdC1vZi1hbmE=,stored_key=a2V5LW9mLWFuYQ=="

# 3.9.2 writes over an empty /migration.
_FAILS_ON_EMPTY_MIGRATION = Release("3.9.1", scala="2.13")
_OUTCOME_PATTERN = re.compile(
    r"Completed migration of metadata"
    r"|Still waiting for ZK brokers \[.*\] found in metadata"
    r"|(Aborting the metadata migration|Unhandled error in \w+).*\n.+\n"
)
_ACL = {"principal": "User:ana", "permissionType": "Allow", "operation": "Read", "host": "*"}


def _build_config(**entries: object) -> dict[str, Any]:
    return {"version": 1, "config": entries}


# For each stage, the znode to write and what to write into it.
INVALID_ZNODES: dict[str, tuple[str, object]] = {
    "topic-without-id": ("/brokers/topics/victim", {"version": 1, "partitions": {"0": [1, 2]}}),
    "topic-not-json": ("/brokers/topics/victim", "{"),
    "state-incomplete": ("/brokers/topics/victim/partitions/0/state", {"version": 1, "leader": 1}),
    "config-not-text": ("/config/topics/victim", _build_config(**{"retention.ms": 1000})),
    "quota-not-a-number": ("/config/clients/billing", _build_config(producer_byte_rate="10MB")),
    "quota-unknown-key": ("/config/clients/billing", _build_config(**{"owner.team": "payments"})),
    "quota-name-not-encoded": ("/config/clients/100%", _build_config(producer_byte_rate="1000")),
    "scram-incomplete": ("/config/users/ana", _build_config(**{"SCRAM-SHA-256": BROKEN_SCRAM})),
    "broker-config-name": ("/config/brokers/kafka-1", _build_config()),
    "acl-principal-untyped": (
        "/kafka-acl/Topic/orders",
        {"version": 1, "acls": [_ACL | {"principal": "ana"}]},
    ),
}


@dataclass
class MigrationFaultScenario:
    """`seen` holds, for each stage, what Kafka logged or did. `observe` sees the tree before it did."""

    cluster: Cluster
    observe: Observer = ignore_stage
    seen: dict[str, Any] = field(default_factory=dict)
    controller: Node = field(init=False)

    def run(self) -> dict[str, Any]:
        for topic in ("victim", "forgotten", "renamed", "stateless"):
            self.cluster.admin.create_topic(topic, [[1, 2]])
            self.cluster.admin.produce(topic)
        self.controller = migration.provision_controller(self.cluster)
        try:
            self._try_old_protocol()
            self._try_decommissioned_broker()
            self._try_empty_migration_znode()
            for stage, (path, value) in INVALID_ZNODES.items():
                with self._override_znode(path, value):
                    self._run_failing_attempt(stage)
            self._copy_with_survivable_faults()
            self._stall_mirror()
            self._roll_back()
            self._migrate_over_leftover()
        finally:
            self.controller.kill()
        return self.seen

    def _try_old_protocol(self) -> None:
        self.observe("old-protocol")
        node = Node(4, self.cluster.server.jars, self.cluster.directory / "broker-4")
        plain = {"broker.id": 4, "zookeeper.connect": self.cluster.zookeeper}
        node.settings = migration.build_hybrid_settings(self.cluster, plain, self.controller) | OLD_PROTOCOL
        node.launch()
        try:
            node.wait_started()
        except LabError as refusal:
            self.seen["old-protocol"] = str(refusal)
        finally:
            node.kill()

    def _try_decommissioned_broker(self) -> None:
        self.cluster.tree.create("/brokers/topics/retired", {"version": 1, "partitions": {"0": [1, 9]}})
        self.controller.launch()
        self._restart_in_migration_mode()
        self.seen["retired-broker"] = self._wait_for_outcome()
        self.observe("retired-broker")
        self.controller.kill()
        self.cluster.admin.reassign("retired", [[1, 2]])
        self.cluster.wait_healthy()
        self.observe("ready")

    def _try_empty_migration_znode(self) -> None:
        self.controller.jars = fetch_release_jars(_FAILS_ON_EMPTY_MIGRATION)
        with self._override_znode("/migration", None):
            self._run_failing_attempt("migration-empty")
        self.controller.jars = self.cluster.server.jars

    def _run_failing_attempt(self, stage: str) -> None:
        self.observe(stage)
        self.controller.launch()
        self.seen[stage] = self._wait_for_outcome()
        self.controller.kill()
        if self.seen[stage].startswith("Completed"):
            raise LabError(f"Kafka migrated despite {stage}, so no further attempt can be made")
        self.seen[f"{stage} took over"] = self.cluster.tree.is_migrating()
        if self.cluster.tree.is_migrating():
            self.observe(f"{stage} aborted")

    def _copy_with_survivable_faults(self) -> None:
        """The last attempt's /controller is still there, so no broker mends these before the copy."""
        tree = self.cluster.tree
        tree.client.create("/admin/delete_topics/forgotten")
        tree.client.delete("/brokers/topics/stateless/partitions/0/state")
        self._write(
            "/brokers/topics/renamed", tree.read("/brokers/topics/renamed") | {"topic_id": "B" * 21 + "A"}
        )
        self._raise_quorum_epoch(50)
        self.observe("survivable")
        self.controller.launch()
        self.seen["survivable"] = self._wait_for_outcome()
        self.cluster.wait(lambda: tree.read("/migration")["kraft_metadata_offset"] > 0, "the mirror")
        self.cluster.admin.create_topic("stamped", build_round_robin_assignment(3, 3))
        self.cluster.admin.produce("stamped")
        self.seen["topics served"] = self._list_served_topics()
        self.seen["logs"] = sorted(path.name for path in self.cluster.brokers[1].data.iterdir())
        self.observe("hybrid")

    def _stall_mirror(self) -> None:
        """Each mirrored write is conditional on the version of /controller_epoch."""
        tree = self.cluster.tree
        self._write("/controller_epoch", tree.text("/controller_epoch"))
        call_with_retry(
            self._get_addresses(), lambda client: client.create_topics([NewTopic("unmirrored", 1, 1)])
        )
        self.seen["mirrored after the stall"] = _poll_or_none(lambda: "unmirrored" in tree.topics())

    def _roll_back(self) -> None:
        cluster, tree = self.cluster, self.cluster.tree
        self.controller.kill()
        cluster.kill(3)
        cluster.wait_unregistered(3)
        self.seen["controller left"] = (tree.controller(), tree.partitions("stamped")[2].leader)
        cluster.reelect_controller()
        logs = [cluster.brokers[broker].jvm for broker in (1, 2)]
        refusal = _poll_or_none(
            lambda: re.search(r"aborted leader election.*", "".join(j.output() for j in logs), re.I)
        )
        self.seen["epoch ahead"] = (refusal and refusal[0], tree.partitions("stamped")[2].leader)
        self.observe("rolled-back")
        self._write("/controller_epoch", "100")
        cluster.reelect_controller()
        self.seen["epoch raised"] = _poll_or_none(lambda: tree.partitions("stamped")[2].leader in (1, 2))

    def _migrate_over_leftover(self) -> None:
        """With the offset and epoch that a short first attempt leaves, which a new quorum soon passes."""
        tree = self.cluster.tree
        self._write(
            "/migration", tree.read("/migration") | {"kraft_metadata_offset": 2, "kraft_metadata_epoch": 1}
        )
        self.observe("migration-leftover")
        before = tree.topics()
        self.controller = migration.provision_controller(self.cluster)
        self.controller.launch()
        self._restart_in_migration_mode()
        _poll_or_none(lambda: not tree.topics())
        self.seen["migration-leftover"] = (
            before,
            tree.topics(),
            "Starting ZK migration" in self._read_controller_log(),
        )

    def _restart_in_migration_mode(self) -> None:
        for broker, node in self.cluster.brokers.items():
            self.cluster.kill(broker)
            node.settings = migration.build_hybrid_settings(self.cluster, node.settings, self.controller)
            shutil.rmtree(node.data / "__cluster_metadata-0", ignore_errors=True)
        self.cluster.start(*BROKERS)

    def _raise_quorum_epoch(self, epoch: int) -> None:
        """As elections do that end before their winner has claimed ZooKeeper."""
        state = self.controller.data / "__cluster_metadata-0" / "quorum-state"
        state.write_text(json.dumps(json.loads(state.read_text()) | {"leaderEpoch": epoch}))

    def _wait_for_outcome(self) -> str:
        return wait_until(
            lambda: _OUTCOME_PATTERN.search(self._read_controller_log()), "the attempt to end", 40
        )[0].strip()

    def _read_controller_log(self) -> str:
        return self.controller.jvm.output()

    @contextmanager
    def _override_znode(self, path: str, value: object) -> Iterator[None]:
        client = self.cluster.tree.client
        original = client.get(path)[0] if client.exists(path) else None
        self._write(path, value)
        yield
        if original is None:
            client.delete(path)
        else:
            client.set(path, original)

    def _write(self, path: str, value: object) -> None:
        text = value if isinstance(value, str | None) else json.dumps(value)
        self.cluster.tree.client.ensure_path(path)
        self.cluster.tree.client.set(path, None if text is None else text.encode())

    def _get_addresses(self) -> list[str]:
        return [node.address for node in self.cluster.brokers.values()]

    def _list_served_topics(self) -> list[str]:
        return sorted(
            AdminClient(build_client_settings(self._get_addresses())).list_topics(timeout=10).topics
        )


def _poll_or_none(condition: Callable[[], Any]) -> Any:
    """Return the condition's first truthy value, or None after the timeout."""
    try:
        return wait_until(condition, "Kafka", 15)
    except LabError:
        return None
