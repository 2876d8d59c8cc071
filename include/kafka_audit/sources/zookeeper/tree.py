"""Captures one cluster's ZooKeeper tree."""

import time
from contextlib import ExitStack

from kazoo.exceptions import ConnectionLoss, KazooException, SessionExpiredError, SessionMovedError
from kazoo.handlers.threading import KazooTimeoutError
from kazoo.protocol.serialization import stat_struct
from kazoo.protocol.states import ZnodeStat
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, stop_after_delay

from kafka_audit.config.cluster_settings import ClusterSettings
from kafka_audit.model.errors import AuditError
from kafka_audit.sources.zookeeper.branches import read_branches
from kafka_audit.sources.zookeeper.chroots import require_kafka
from kafka_audit.sources.zookeeper.consumers import read_consumers
from kafka_audit.sources.zookeeper.cut import read_cut
from kafka_audit.sources.zookeeper.reader import ProgressCallback, Reader
from kafka_audit.sources.zookeeper.rows import Capture, Row, pause_garbage_collection
from kafka_audit.sources.zookeeper.session import open_reader
from kafka_audit.sources.zookeeper.wire import Node
from kafka_audit_spark.contract.snapshot import Outcome, Role

_RETRYABLE_ERRORS = (ConnectionLoss, SessionExpiredError, SessionMovedError)
_TOPICS = "/brokers/topics"
_MARKERS = "/admin/delete_topics"


@pause_garbage_collection()
def capture_tree(cluster: ClusterSettings, progress: ProgressCallback | None = None) -> Capture:
    """Read the tree. Retry from the start after a lost connection, as ZooKeeper restarts are routine."""
    connect_string = cluster.connect_string
    deadline_seconds = cluster.deadline.total_seconds()
    deadline = time.monotonic() + deadline_seconds

    retrying = Retrying(
        retry=retry_if_exception_type(_RETRYABLE_ERRORS),
        stop=stop_after_attempt(3) | stop_after_delay(deadline_seconds),
        reraise=True,
    )
    try:
        return retrying(
            lambda: _attempt_capture(
                cluster, deadline, progress, is_retry=retrying.statistics["attempt_number"] > 1
            )
        )
    except (TimeoutError, KazooTimeoutError) as error:
        limits = "`deadline` or `reads_per_second`" if cluster.reads_per_second else "`deadline`"
        raise AuditError(
            f"ZooKeeper at {connect_string} was not read within the deadline of {deadline_seconds:g} s; "
            f"check its load, or raise {limits}."
        ) from error
    except _RETRYABLE_ERRORS as error:
        raise AuditError(
            f"ZooKeeper at {connect_string} kept dropping the connection or expiring the session; "
            "check its logs."
        ) from error
    except MemoryError as error:
        raise AuditError(
            f"The tree at {connect_string} does not fit in memory; allow 1 kB for each znode."
        ) from error
    except KazooException as error:
        raise AuditError(
            f"ZooKeeper at {connect_string} refused a read with {type(error).__name__}; check its logs."
        ) from error


def _attempt_capture(
    cluster: ClusterSettings, deadline: float, progress: ProgressCallback | None, *, is_retry: bool
) -> Capture:
    with ExitStack() as stack:
        try:
            reader = stack.enter_context(open_reader(cluster, deadline, progress))
        except AuditError as error:
            if is_retry:
                raise AuditError(f"The connection was lost in mid-capture, and now {error}") from None
            raise
        return read_tree(reader)


def read_tree(reader: Reader) -> Capture:
    reader.sync()
    require_kafka(reader)
    # Consumers come first: an offset read after the topics could name a topic created since.
    consumers = list(read_consumers(reader))
    # Kafka removes a topic and then its marker. In this order, a deletion that runs meanwhile never
    # counts as a removed topic without a removed marker.
    earlier_markers, topics = _read_stat(reader, _MARKERS), _read_stat(reader, _TOPICS)
    capture = read_cut(reader)
    stats = [
        Row(Role.TOPIC_PARENT, _TOPICS, topics),
        Row(
            Role.MARKER_PARENT,
            _MARKERS,
            _read_stat(reader, _MARKERS),
            basis=_count_child_changes(earlier_markers),
        ),
    ]
    # Without a row, a topic that never settled would look as if it had vanished.
    unsettled = [Row(Role.TOPIC, f"{_TOPICS}/{name}", Outcome.UNSETTLED) for name in capture.unsettled]
    capture.rows[:0] = [*read_branches(reader), *consumers, *stats, *unsettled]
    return capture


def _read_stat(reader: Reader, path: str) -> Node | Outcome:
    (node,) = reader.get([path])
    return node._replace(data=None) if isinstance(node, Node) else node


def _count_child_changes(parent: Node | Outcome) -> int:
    """Return the number of creations and removals of `parent`'s children that no longer exist."""
    if not isinstance(parent, Node):
        return 0
    stat = ZnodeStat._make(stat_struct.unpack(parent.stat))
    return int(stat.cversion - stat.numChildren)
