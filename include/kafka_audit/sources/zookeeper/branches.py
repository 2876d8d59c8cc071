"""Reads the branches that no check compares with partitions, so that they can stay outside the cut."""

from collections.abc import Iterator

from kafka_audit.sources.zookeeper.reader import Reader
from kafka_audit.sources.zookeeper.redaction import scrub_broker_config, scrub_quota_config
from kafka_audit.sources.zookeeper.rows import Row
from kafka_audit.sources.zookeeper.walk import list_child_names, walk_tree
from kafka_audit.sources.zookeeper.wire import Node
from kafka_audit_spark.contract.snapshot import Outcome, Role

_SINGLE_NODES = {
    "/cluster/id": Role.CLUSTER_ID,
    "/latest_producer_id_block": Role.PRODUCER_BLOCK,
    "/feature": Role.FEATURE,
    "/brokers/seqid": Role.BROKER_SEQUENCE,
    # Their stats count the entries. The entries themselves name users and tokens.
    "/config/changes": Role.CHANGE_LOG,
    "/kafka-acl-changes": Role.CHANGE_LOG,
    "/kafka-acl-extended-changes": Role.CHANGE_LOG,
    "/delegation_token/token_changes": Role.CHANGE_LOG,
}
_QUEUES = ["/isr_change_notification", "/log_dir_event_notification"]


def read_branches(reader: Reader) -> Iterator[Row]:
    yield from map(Row, _SINGLE_NODES.values(), _SINGLE_NODES, reader.get(list(_SINGLE_NODES)), strict=False)
    yield from _read_oldest_notifications(reader)
    for path, node in _iter_entries(walk_tree(reader, ["/config/brokers"], 1), {3}):
        yield Row(Role.BROKER_CONFIG, path, scrub_broker_config(node))
    quotas = walk_tree(reader, ["/config/clients", "/config/ips"], 1) | walk_tree(
        reader, ["/config/users"], 3
    )
    for path, node in _iter_entries(quotas, {3, 5}):
        yield Row(Role.ENTITY_CONFIG, path, scrub_quota_config(node))
    for root in ("/kafka-acl", "/kafka-acl-extended/prefixed"):
        # An ACL on a delegation token is named after the token's id.
        acls = walk_tree(reader, [root], 2, lambda path: not path.endswith("/DelegationToken"))
        yield from (Row(Role.ACL, path, node) for path, node in _iter_entries(acls, {root.count("/") + 2}))


def _iter_entries(nodes: dict[str, Node | Outcome], depths: set[int]) -> Iterator[tuple[str, Node | Outcome]]:
    """Yield the nodes at `depths`, and any denied container."""
    return (
        (path, node) for path, node in nodes.items() if path.count("/") in depths or node is Outcome.DENIED
    )


def _read_oldest_notifications(reader: Reader) -> Iterator[Row]:
    for queue, container in zip(_QUEUES, reader.get(_QUEUES), strict=True):
        yield Row(Role.NOTIFICATION, queue, container)
        paths = [f"{queue}/{name}" for name in list_child_names(reader, queue)[:1]]
        yield from (Row(Role.NOTIFICATION, *entry) for entry in zip(paths, reader.get(paths), strict=True))
