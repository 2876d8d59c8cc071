"""The zxid cut: every partition state is stored with a context that existed at the same time.

A plain walk reads nodes at different times, and can show states that the tree never held. Here the
*context* (live brokers, controller, epoch, admin requests) is read atomically at zxid Z. A node
found later with mzxid <= Z had that value at Z. Everything else is read again in small atomic
chunks, each with a context of its own, called a *round*.
"""

from collections.abc import Iterator, Sequence
from itertools import batched, islice
from typing import cast

from kafka_audit.model.errors import AuditError
from kafka_audit.sources.zookeeper.reader import PATHS_PER_REQUEST, REQUEST_BYTES, Reader
from kafka_audit.sources.zookeeper.reply_sizes import REPLY_BYTES
from kafka_audit.sources.zookeeper.rows import Capture, Row
from kafka_audit.sources.zookeeper.topic import TopicCut
from kafka_audit.sources.zookeeper.walk import list_child_names
from kafka_audit.sources.zookeeper.wire import Listing, Node, Op, Read, Reply
from kafka_audit_spark.contract.snapshot import Outcome, Role

MAX_PASSES = 40

_CONTEXT_NODES = {
    Role.LIVE_BROKERS: "/brokers/ids",
    Role.CONTROLLER: "/controller",
    Role.CONTROLLER_EPOCH: "/controller_epoch",
    Role.REASSIGNMENT: "/admin/reassign_partitions",
    Role.ELECTION: "/admin/preferred_replica_election",
}
_CONTEXT: list[Read] = [*((Op.GET, path) for path in _CONTEXT_NODES.values()), (Op.LIST, "/brokers/ids")]
_MARKERS = "/admin/delete_topics"

Context = tuple[Reply, ...]
Chunk = list[tuple[TopicCut, Sequence[str]]]


def read_cut(reader: Reader) -> Capture:
    """Read brokers, controller, admin requests, topics and `/migration`."""
    reader.sync()
    zxid, context, deleting, rows = _read_first_round(reader)
    rounds = {context: 0}
    (migration,) = reader.get(["/migration"])
    topics = _read_topics(reader, zxid, deleting)
    _measure_heads(reader, [topic for topic in topics if topic.pending_partitions is not None])
    for attempt in range(MAX_PASSES):
        _reread_topics(
            reader, [topic for topic in topics if topic.pending_partitions is not None], rounds, attempt
        )
    final_context = dict(zip(_CONTEXT_NODES, reader.get(list(_CONTEXT_NODES.values())), strict=True))
    for round_context, number in rounds.items():
        rows += _iter_context_rows(round_context, number, final_context)
    # `/migration` changes too often to be part of the context, but checks compare it with the controller.
    same_controller = (
        final_context[Role.CONTROLLER] == dict(zip(_CONTEXT_NODES, context, strict=False))[Role.CONTROLLER]
    )
    rows.append(Row(Role.MIGRATION, "/migration", migration if same_controller else Outcome.UNSETTLED))
    settled = [topic for topic in topics if topic.pending_partitions is None]
    rows += (row for topic in settled for row in topic.iter_head_rows())
    for topic in settled:
        rows += topic.get_state_rows()
    return Capture(rows, zxid, [topic.name for topic in topics if topic.pending_partitions is not None])


def _read_first_round(reader: Reader) -> tuple[int, Context, Listing, list[Row]]:
    """Read the context with the deletion markers and the registration of each broker that it lists."""
    brokers = list(list_child_names(reader, "/brokers/ids"))
    for _ in range(MAX_PASSES):
        paths = [f"/brokers/ids/{name}" for name in brokers]
        # Measure the registrations. Only those that fit into one reply are read with the context.
        reader.get(paths)
        inline_reads = next(reader.sizes.split_reads([(Op.GET, path) for path in paths]))
        (answer,) = reader.read_atomically([[*_CONTEXT, (Op.LIST, _MARKERS), *inline_reads]])
        context = tuple(answer.replies[: len(_CONTEXT)])
        deleting, *registrations = answer.replies[len(_CONTEXT) :]
        live = _get_child_names(context[-1])
        unread = sorted(set(live) - set(brokers))
        later = dict(zip(brokers[len(inline_reads) :], reader.get(paths[len(inline_reads) :]), strict=True))
        registrations += later.values()
        are_unchanged = all(
            _is_unchanged_since(node, answer.zxid) for name, node in later.items() if name in live
        )
        if not unread and are_unchanged and Outcome.UNSETTLED not in answer.replies:
            rows = [
                Row(Role.BROKER, f"/brokers/ids/{name}", cast("Node | Outcome", node))
                for name, node in zip(brokers, registrations, strict=True)
                if name in live
            ]
            if deleting is Outcome.DENIED:
                rows.append(Row(Role.DELETION, _MARKERS, deleting))
            return answer.zxid, context, _get_child_names(deleting), rows
        brokers += unread
    raise AuditError(
        f"The brokers and the controller changed during each of {MAX_PASSES} reads; run it again."
    )


def _is_unchanged_since(node: Node | Outcome, zxid: int) -> bool:
    return node.mzxid <= zxid if isinstance(node, Node) else node is Outcome.DENIED


def _get_child_names(listing: Reply) -> Listing:
    return () if isinstance(listing, Outcome) else cast(Listing, listing)


def _read_topics(reader: Reader, zxid: int, deleting: Listing) -> list[TopicCut]:
    listed = [
        *list_child_names(reader, "/brokers/topics"),
        *list_child_names(reader, "/config/topics"),
        *deleting,
    ]
    names = sorted(set(listed))
    assignments = reader.get([f"/brokers/topics/{name}" for name in names])
    configs = reader.get([f"/config/topics/{name}" for name in names])
    containers = reader.get([f"/brokers/topics/{name}/partitions" for name in names])
    # Each partition has one JSON array, and counting brackets is far cheaper than parsing.
    reader.require_read_budget(
        sum(node.data.count(b"[") for node in assignments if isinstance(node, Node) and node.data)
    )
    topics = list(map(TopicCut, names, assignments, configs, strict=True))
    paths = [path for topic in topics for path in topic.list_state_paths(topic.partitions)]
    states = zip(paths, reader.get(paths), strict=True)
    marked = set(deleting)
    for topic, container in zip(topics, containers, strict=True):
        topic.accept_as_of(zxid, container, islice(states, len(topic.partitions)))
        if topic.name in marked:
            topic.discard_first_round()
    return topics


def _measure_heads(reader: Reader, topics: list[TopicCut]) -> None:
    """Read the markers and the listings, which the first round did not, so that their sizes are known."""
    reader.get([f"{_MARKERS}/{topic.name}" for topic in topics])
    reader.list_children([f"{topic.path}/partitions" for topic in topics])


def _reread_topics(reader: Reader, topics: list[TopicCut], rounds: dict[Context, int], attempt: int) -> None:
    # Without the multi-read, two passes must agree. That is more likely for small chunks.
    max_reads = reader.max_batch_reads if reader.has_multi else max(1, reader.max_batch_reads >> attempt)
    # A chunk is not a random sample, so it must contain only nodes of known size.
    reader.get([path for topic in topics for path in topic.take_unmeasured_paths()])
    chunks = list(_iter_chunks(reader, topics, max_reads))
    answers = reader.read_atomically(_list_chunk_reads(chunk) for chunk in chunks)
    for chunk, answer in zip(chunks, answers, strict=True):
        replies = iter(answer.replies)
        context = tuple(islice(replies, len(_CONTEXT)))
        if Outcome.UNSETTLED in context:
            continue
        number = rounds.setdefault(context, len(rounds))
        for topic, partitions in chunk:
            head = list(islice(replies, len(topic.list_head_reads())))
            topic.accept_chunk(number, head, list(zip(partitions, replies, strict=False)))


def _iter_chunks(reader: Reader, topics: list[TopicCut], max_reads: int) -> Iterator[Chunk]:
    """Pack small topics together and split large ones, by the sizes seen so far."""
    chunk: Chunk = []
    reads = size = 0
    for topic in topics:
        for piece, piece_size in _split_topic(reader, topic):
            piece_reads = len(piece) + len(topic.list_head_reads())
            if chunk and (reads + piece_reads > max_reads or size + piece_size > REPLY_BYTES):
                yield chunk
                chunk, reads, size = [], 0, 0
            chunk.append((topic, piece))
            reads, size = reads + piece_reads, size + piece_size
    if chunk:
        yield chunk


def _split_topic(reader: Reader, topic: TopicCut) -> Iterator[tuple[Sequence[str], int]]:
    """Yield at least one slice of `topic.pending_partitions`, each with its reply size, head included."""
    head_size = reader.sizes.estimate_bytes(topic.list_head_reads())
    # Each piece repeats the head, so larger pieces amortise a large head.
    step = min(
        max(PATHS_PER_REQUEST, head_size // 200),
        REQUEST_BYTES // 2 // (3 * (len(reader.chroot) + len(topic.path)) + 50),
    )
    for partitions in list(batched(topic.pending_partitions or (), step, strict=False)) or [()]:
        remaining = iter(partitions)
        for reads in reader.sizes.split_reads(
            [(Op.GET, path) for path in topic.list_state_paths(partitions)]
        ):
            yield list(islice(remaining, len(reads))), head_size + reader.sizes.estimate_bytes(reads)


def _list_chunk_reads(chunk: Chunk) -> list[Read]:
    reads = list(_CONTEXT)
    for topic, partitions in chunk:
        reads += topic.list_head_reads()
        reads += ((Op.GET, path) for path in topic.list_state_paths(partitions))
    return reads


def _iter_context_rows(
    context: Context, number: int, final_context: dict[Role, Node | Outcome]
) -> Iterator[Row]:
    *nodes, live = context
    for (role, path), reply in zip(_CONTEXT_NODES.items(), nodes, strict=True):
        node = cast("Node | Outcome", reply)
        unchanged_mzxid = node.mzxid if isinstance(node, Node) and node == final_context[role] else None
        yield Row(
            role,
            path,
            node,
            number,
            unchanged_mzxid,
            _get_child_names(live) if role is Role.LIVE_BROKERS else None,
        )
