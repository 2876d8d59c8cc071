"""Listing and walking, for branches whose node names are not known in advance."""

from collections.abc import Callable, Mapping, Sequence

from kafka_audit.sources.zookeeper.reader import Reader
from kafka_audit.sources.zookeeper.wire import Listing, Node
from kafka_audit_spark.contract.snapshot import Outcome


def list_child_names(reader: Reader, path: str) -> Listing:
    """Return the children of `path` within the read budget, or () if it is missing or denied."""
    (node,) = reader.get([path])
    if not isinstance(node, Node) or not node.num_children:
        return ()
    reader.require_read_budget(node.num_children)
    (names,) = reader.list_children([path])
    return () if isinstance(names, Outcome) else names


def list_child_paths(reader: Reader, nodes: Mapping[str, Node | Outcome]) -> list[str]:
    """Return the paths of the children of `nodes`. Only nodes whose stat shows children are listed."""
    parents = {
        path: count for path, node in nodes.items() if isinstance(node, Node) and (count := node.num_children)
    }
    reader.require_read_budget(sum(parents.values()))
    return [
        f"{path}/{name}"
        for path, names in zip(parents, reader.list_children(list(parents)), strict=True)
        if not isinstance(names, Outcome)
        for name in names
    ]


def walk_tree(
    reader: Reader, roots: Sequence[str], depth: int, is_included: Callable[[str], bool] = bool
) -> dict[str, Node | Outcome]:
    """Read the roots and `depth` levels below them, each node before its listing."""
    nodes_by_path: dict[str, Node | Outcome] = {}
    level = roots
    for remaining in range(depth, -1, -1):
        nodes = dict(zip(level, reader.get(level), strict=True))
        nodes_by_path |= nodes
        level = list(filter(is_included, list_child_paths(reader, nodes))) if remaining else []
    return {path: node for path, node in nodes_by_path.items() if node is not Outcome.ABSENT}
