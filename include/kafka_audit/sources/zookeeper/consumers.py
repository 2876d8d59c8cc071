"""Reads the groups of the old, ZooKeeper-based consumer."""

from collections.abc import Iterable, Iterator

from kafka_audit.sources.zookeeper.reader import Reader
from kafka_audit.sources.zookeeper.rows import Row
from kafka_audit.sources.zookeeper.walk import list_child_paths, walk_tree
from kafka_audit.sources.zookeeper.wire import Node
from kafka_audit_spark.contract.snapshot import Outcome, Role

MAX_ATTEMPTS = 8

# A group's branches, and the depth of their leaves: /consumers/<group>/owners/<topic>/<partition>.
_LEAVES = {("ids", 4): Role.MEMBER, ("owners", 5): Role.OWNER}


def read_consumers(reader: Reader) -> Iterator[Row]:
    """Yield each group's members and owners from one point in time. Offsets are read separately."""
    groups = walk_tree(reader, ["/consumers"], 1)
    if groups.pop("/consumers", None) is Outcome.DENIED:
        yield Row(Role.GROUP, "/consumers", Outcome.DENIED)
    yield from _read_offsets(reader, groups)
    for _ in range(MAX_ATTEMPTS):
        nodes = walk_tree(reader, [f"{group}/ids" for group in groups], 1)
        nodes |= walk_tree(reader, [f"{group}/owners" for group in groups], 2)
        zxid = reader.zxid
        # A parent's stat changes with its children, so equal stats prove that none was added or removed.
        branches = [f"{group}/{branch}" for group in groups for branch in ("ids", "owners")]
        paths = list(dict.fromkeys([*branches, *nodes]))
        second_read = zip(paths, reader.get(paths), strict=True)
        changed = {
            _get_group_path(path) for path, node in second_read if node != nodes.get(path, Outcome.ABSENT)
        }
        denied = {_get_group_path(path) for path, node in nodes.items() if node is Outcome.DENIED}
        yield from _iter_leaf_rows(
            {path: node for path, node in nodes.items() if _get_group_path(path) not in changed}
        )
        for group in groups.keys() - changed:
            node = groups.pop(group)
            yield Row(Role.GROUP, group, Outcome.DENIED if group in denied else _strip_data(node), basis=zxid)
    yield from (Row(Role.GROUP, group, Outcome.UNSETTLED) for group in groups)


def _read_offsets(reader: Reader, groups: Iterable[str]) -> list[Row]:
    """Build the rows directly from the replies, because there can be millions of offsets."""
    role, absent, new = Role.OFFSET, Outcome.ABSENT, tuple.__new__
    containers = walk_tree(reader, [f"{group}/offsets" for group in groups], 1)
    paths = list_child_paths(
        reader, {path: node for path, node in containers.items() if path.count("/") == 4}
    )
    return [Row(role, path, node) for path, node in containers.items() if node is Outcome.DENIED] + [
        new(Row, (role, path, node, 0, None, None))
        for path, node in zip(paths, reader.get(paths), strict=True)
        if node is not absent
    ]


def _get_group_path(path: str) -> str:
    return "/".join(path.split("/", 3)[:3])


def _strip_data(node: Node | Outcome) -> Node | Outcome:
    return node._replace(data=None) if isinstance(node, Node) else node


def _iter_leaf_rows(nodes: dict[str, Node | Outcome]) -> Iterator[Row]:
    for path, node in nodes.items():
        parts = path.split("/")
        if role := _LEAVES.get((parts[3], len(parts) - 1)):
            yield Row(role, path, node)
