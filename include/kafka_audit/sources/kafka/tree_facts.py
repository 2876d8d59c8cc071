"""The values from a captured ZooKeeper tree that the broker capture needs."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kafka_audit.model.kafka_json import parse_first_json_value
from kafka_audit.sources.kafka.connection import Address
from kafka_audit.sources.zookeeper.rows import Capture, Row
from kafka_audit.sources.zookeeper.wire import Node
from kafka_audit_spark.contract.snapshot import Role


@dataclass
class TreeFacts:
    cluster_id: str | None = None
    # The quorum epoch in /controller, if a KRaft controller holds it.
    kraft_epoch: int | None = None
    registrations: dict[int, dict[str, Address]] = field(default_factory=dict)
    topics: set[str] = field(default_factory=set)

    @classmethod
    def from_capture(cls, tree: Capture) -> TreeFacts:
        """Skip payloads that do not parse. The Spark job reports them."""
        facts, parsed_roles = cls(), {Role.CLUSTER_ID, Role.CONTROLLER, Role.BROKER}
        for row in tree.rows:
            if row.role is Role.TOPIC:
                facts.topics.add(row.path.rpartition("/")[2])
            elif row.role in parsed_roles and row.round == 0 and isinstance(row.reply, Node):
                with suppress(ValueError, LookupError, TypeError, AttributeError):
                    facts._record_payload(row, parse_first_json_value(row.reply.data or b""))
        return facts

    def _record_payload(self, row: Row, payload: Any) -> None:
        if row.role is Role.CLUSTER_ID:
            self.cluster_id = str(payload["id"])
        elif row.role is Role.CONTROLLER:
            self.kraft_epoch = epoch if (epoch := payload["kraftControllerEpoch"]) > 0 else None
        else:
            listeners = (endpoint.partition("://") for endpoint in payload["endpoints"])
            broker = int(row.path.rpartition("/")[2])
            self.registrations[broker] = {name: Address.parse(address) for name, _, address in listeners}
