"""One topic's part of the cut: the nodes accepted so far, and those still to be read."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import cast

from kafka_audit.model.kafka_json import parse_first_json_value
from kafka_audit.sources.zookeeper.redaction import scrub_topic_config
from kafka_audit.sources.zookeeper.rows import Row
from kafka_audit.sources.zookeeper.wire import Node, Op, Read, Reply
from kafka_audit_spark.contract.snapshot import Outcome, Role

# Interning saves memory, because all topics use the same partition names.
_intern_partition_name = lru_cache(4096)(str)


def list_assigned_partitions(assignment: Reply) -> list[str]:
    """Return the partitions in `assignment`, or [] if it is invalid. The Spark job validates it."""
    if not isinstance(assignment, Node) or not assignment.data:
        return []
    try:
        return list(
            map(
                _intern_partition_name,
                sorted(set(map(int, parse_first_json_value(assignment.data)["partitions"].keys()))),
            )
        )
    except ValueError, TypeError, KeyError, AttributeError:
        return []


class TopicCut:
    """A topic's *head* is its assignment, config and deletion marker, read atomically.

    A state is kept with the round and the assignment that it was read with, so a busy topic
    converges: only states that are missing are read again.
    """

    def __init__(self, name: str, assignment: Node | Outcome, config: Node | Outcome) -> None:
        self.name = name
        self.path = f"/brokers/topics/{name}"
        self.partitions = list_assigned_partitions(assignment)
        # Partitions to read in the next round; None once the topic has settled.
        self.pending_partitions: list[str] | None = self.partitions
        # The partitions whose states have been read, so that their sizes are known.
        self._measured: Sequence[str] = self.partitions
        self._assignment = assignment
        self._config = config
        self._marker: Node | Outcome = Outcome.ABSENT
        self._round = 0
        self._states: dict[str, Row] = {}
        self._assignments: dict[int, Node] = {}

    def list_state_paths(self, partitions: Iterable[str]) -> list[str]:
        return [f"{self.path}/partitions/{partition}/state" for partition in partitions]

    def take_unmeasured_paths(self) -> list[str]:
        """Return the paths of the pending states that no earlier pass has read, each only once."""
        unmeasured = set(self.pending_partitions or ()).difference(self._measured)
        self._measured = [*self._measured, *unmeasured]
        return self.list_state_paths(unmeasured)

    def list_head_reads(self) -> list[Read]:
        return [
            (Op.GET, self.path),
            (Op.GET, f"/config/topics/{self.name}"),
            (Op.GET, f"/admin/delete_topics/{self.name}"),
            (Op.LIST, f"{self.path}/partitions"),
        ]

    def accept_as_of(self, zxid: int, container: Reply, states: Iterable[tuple[str, Reply]]) -> None:
        """Keep the states of the first round that, like the head, were last written by `zxid`."""
        assignment = self._assignment
        is_head_unchanged = all(
            isinstance(node, Node) and node.mzxid <= zxid for node in (assignment, self._config)
        )
        basis = assignment.mzxid if is_head_unchanged and isinstance(assignment, Node) else None
        self.pending_partitions = []
        role, new = Role.STATE, tuple.__new__
        for partition, (path, state) in zip(self.partitions, states, strict=True):
            if basis and isinstance(state, Node) and state.mzxid <= zxid:
                self._states[partition] = new(Row, (role, path, state, 0, basis, None))
            else:
                self.pending_partitions.append(partition)
        if basis:
            self._assignments[basis] = cast(Node, assignment)
            no_orphans = (
                isinstance(container, Node)
                and container.pzxid <= zxid
                and container.num_children == len(self.partitions)
            )
            if no_orphans and not self.pending_partitions:
                self.pending_partitions = None

    def discard_first_round(self) -> None:
        """Discard the states of the first round, in which the topic was marked for deletion."""
        self._states.clear()
        self.pending_partitions = self.partitions

    def accept_chunk(self, round_: int, head: Sequence[Reply], states: Iterable[tuple[str, Reply]]) -> None:
        """Accept the replies of one atomic read: `head` for `list_head_reads`, and some `states`."""
        if Outcome.UNSETTLED in head:
            return
        previous_identity = self._get_identity()
        assignment, self._config, self._marker = cast("Sequence[Node | Outcome]", head[:3])
        self._assignment, self._round = assignment, round_
        is_same_topic = self._get_identity() == previous_identity
        if not is_same_topic:
            self._states.clear()
        if not isinstance(assignment, Node):
            self.pending_partitions = None
            return
        self._assignments[assignment.mzxid] = assignment
        listed = head[3] if isinstance(head[3], tuple) else ()
        self.partitions = list(
            dict.fromkeys([*list_assigned_partitions(assignment), *cast("tuple[str]", listed)])
        )
        for partition, state in states:
            if state is not Outcome.UNSETTLED:
                reply = cast("Node | Outcome", state)
                (path,) = self.list_state_paths([partition])
                self._states[partition] = Row(Role.STATE, path, reply, round_, assignment.mzxid)
        self._states = {key: self._states[key] for key in self.partitions if key in self._states}
        missing = [key for key in self.partitions if key not in self._states]
        # If the head keeps changing, reading only the missing states would drop the others each time.
        self.pending_partitions = (missing if is_same_topic else self.partitions) if missing else None

    def iter_head_rows(self) -> Iterator[Row]:
        head = [
            Row(Role.TOPIC, self.path, self._assignment, self._round),
            Row(
                Role.TOPIC_CONFIG,
                f"/config/topics/{self.name}",
                scrub_topic_config(self._config),
                self._round,
            ),
            Row(Role.DELETION, f"/admin/delete_topics/{self.name}", self._marker, self._round),
        ]
        yield from (row for row in head if row.reply is not Outcome.ABSENT)
        if len(self._assignments) > 1:
            for basis in {row.basis for row in self._states.values()}:
                if (assignment := self._assignments[cast(int, basis)]) != self._assignment:
                    yield Row(Role.EARLIER_TOPIC, self.path, assignment)

    def get_state_rows(self) -> Iterable[Row]:
        return self._states.values()

    def _get_identity(self) -> tuple[object, ...]:
        """Return the values that must be equal in all rounds whose states are kept."""
        incarnation = self._assignment.czxid if isinstance(self._assignment, Node) else self._assignment
        return incarnation, self._config, self._marker
