"""One edit of the demo's tree for each of the five core invariants."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kazoo.client import KazooClient

from kafka_audit_spark.checks.assignment import replica_duplicate
from kafka_audit_spark.checks.controller import controller_not_live
from kafka_audit_spark.checks.partition_history import leader_epoch_regressed
from kafka_audit_spark.checks.partition_state import isr_outside_assignment, leader_not_in_isr

BROKERS = {1, 2, 3}
UNKNOWN_BROKER = 9


@contextmanager
def edit_json_znode(client: KazooClient, path: str) -> Iterator[dict[str, Any]]:
    payload = json.loads(client.get(path)[0])
    yield payload
    client.set(path, json.dumps(payload).encode())


def get_state_path(topic: str, partition: int) -> str:
    return f"/brokers/topics/{topic}/partitions/{partition}/state"


def _drop_leader_from_isr(client: KazooClient) -> None:
    with edit_json_znode(client, get_state_path("orders", 3)) as state:
        state["isr"] = [broker for broker in state["isr"] if broker != state["leader"]]


def _add_unassigned_broker_to_isr(client: KazooClient) -> None:
    with edit_json_znode(client, get_state_path("clicks", 0)) as state:
        state["isr"] += sorted(BROKERS - set(state["isr"]))


def _duplicate_replica(client: KazooClient) -> None:
    with edit_json_znode(client, get_state_path("payments", 1)) as state:
        state["isr"] = [state["leader"], min(BROKERS - {state["leader"]})]
    with edit_json_znode(client, "/brokers/topics/payments") as topic:
        topic["partitions"]["1"] = [*state["isr"], state["isr"][-1]]


def _set_unknown_controller(client: KazooClient) -> None:
    with edit_json_znode(client, "/controller") as controller:
        controller["brokerid"] = UNKNOWN_BROKER


def _reset_leader_epoch(client: KazooClient) -> None:
    with edit_json_znode(client, get_state_path("orders", 0)) as state:
        state["leader_epoch"] = 0


# Maps a check id to a description and the edit that triggers the check. Each edit is idempotent.
EDITS: dict[str, tuple[str, Callable[[KazooClient], None]]] = {
    leader_not_in_isr.id: ("take the leader of orders-3 out of its ISR", _drop_leader_from_isr),
    isr_outside_assignment.id: (
        "put an unassigned broker into the ISR of clicks-0",
        _add_unassigned_broker_to_isr,
    ),
    replica_duplicate.id: ("assign payments-1 to the same broker twice", _duplicate_replica),
    controller_not_live.id: (
        f"make broker {UNKNOWN_BROKER}, which does not exist, the controller",
        _set_unknown_controller,
    ),
    leader_epoch_regressed.id: ("set the leader epoch of orders-0 back to 0", _reset_leader_epoch),
}
