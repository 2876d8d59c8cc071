"""Reads many znodes over one session, within limits that keep the load on ZooKeeper small."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError, NoNodeError
from numpy.random import default_rng

from kafka_audit.model.errors import AuditError
from kafka_audit.sources.zookeeper.reply_sizes import REPLY_BYTES, ReplySizes
from kafka_audit.sources.zookeeper.wire import (
    OUTCOMES_BY_ERROR_CODE,
    BatchResponse,
    Listing,
    MultiRead,
    Node,
    Op,
    Read,
    SingleRead,
)
from kafka_audit_spark.contract.snapshot import Outcome

PATHS_PER_REQUEST = 250
REQUESTS_IN_FLIGHT = 4
# The server drops the connection on a request of 1 MiB.
REQUEST_BYTES = 900_000
MAX_READS = 5_000_000
MAX_BYTES = 2 * 2**30

ProgressCallback = Callable[[int], None]
# A batch that was sent, with kazoo's futures of its responses.
_PendingBatch = tuple[Sequence[Read], Sequence[Any]]


class Reader:
    """Paths are relative to the chroot. A server without the read-only multi gets single reads."""

    def __init__(
        self,
        client: KazooClient,
        chroot: str,
        *,
        has_multi: bool,
        deadline: float,
        reads_per_second: int | None = None,
        progress: ProgressCallback | None = None,
    ) -> None:
        self.chroot = chroot
        self.has_multi = has_multi
        self.sizes = ReplySizes()
        self._client = client
        self._deadline = deadline
        self._reads_per_second = reads_per_second
        self._progress = progress
        self._next_send = 0.0
        self._read_count = 0
        self._byte_count = 0

    @property
    def zxid(self) -> int:
        """The newest zxid that a reply has shown."""
        return cast(int, self._client.last_zxid)

    @property
    def max_batch_reads(self) -> int:
        """The batch size: at most a tenth of `reads_per_second`, so that a batch is not a burst."""
        return min(PATHS_PER_REQUEST, max(1, (self._reads_per_second or MAX_READS) // 10))

    def sync(self) -> None:
        """Make a follower catch up with its leader."""
        self._wait_for_result(self._client.sync_async("/"))

    def get(self, paths: Sequence[str]) -> list[Node | Outcome]:
        return cast("list[Node | Outcome]", self._read_all(Op.GET, paths))

    def list_children(self, paths: Sequence[str]) -> list[Listing | Outcome]:
        return cast("list[Listing | Outcome]", self._read_all(Op.LIST, paths))

    def require_read_budget(self, reads: int) -> None:
        """Raise `AuditError` if `reads` more reads would exceed MAX_READS, or MAX_BYTES is exceeded."""
        if self._read_count + reads > MAX_READS or self._byte_count > MAX_BYTES:
            raise AuditError(
                f"The tree is beyond the limit of {MAX_READS:,} reads and {MAX_BYTES // 2**30} GiB; "
                "look for a client that leaks znodes."
            )

    def read_atomically(self, batches: Iterable[Sequence[Read]]) -> Iterator[BatchResponse]:
        """Read each batch atomically. Without the multi-read, a node that changes is `UNSETTLED`."""
        if self.has_multi:
            yield from self._pipeline_batches(batches)
            return
        # A session is served in order, so values that are equal in both passes coexisted between them.
        for batch in batches:
            # The first pass is reversed, so that the volatile nodes at the start need be stable only
            # briefly. Listings come last, so that each falls between the two stats of its node.
            order = sorted(range(len(batch)), key=lambda index: (batch[index][0] is Op.LIST, -index))
            first_pass, second_pass = (
                self._send_batch([batch[index] for index in order]),
                self._send_batch(batch),
            )
            first, second = self._receive_batch(first_pass), self._receive_batch(second_pass)
            earlier = dict(zip(order, first.replies, strict=True))
            pairs = ((earlier[index], reply) for index, reply in enumerate(second.replies))
            yield first._replace(replies=[a if a == b else Outcome.UNSETTLED for a, b in pairs])

    def _read_all(self, op: Op, paths: Sequence[str]) -> Any:
        """Return the reply for each of `paths`, sizing the batches by the replies so far.

        Any node can hold 1 MB, and its size is unknown until it is read. In random order the
        nodes already read are a fair sample of the rest, and no batch is larger than that sample.
        """
        self.require_read_budget(len(paths))
        # random.shuffle would add 4% to the time of a large capture.
        order: list[int] = default_rng().permutation(len(paths)).tolist()
        max_path_length = len(self.chroot) + max(map(len, paths), default=0)
        max_reads = min(self.max_batch_reads, REQUEST_BYTES // (14 + 3 * max_path_length))
        replies: Any = [None] * len(paths)
        received_count = size = 0

        def iter_batches() -> Iterator[Sequence[Read]]:
            sent_count = 0
            while sent_count < len(order):
                count = max(1, min(max_reads, received_count, REPLY_BYTES * received_count // (size + 1)))
                yield from self.sizes.split_reads(
                    [(op, paths[i]) for i in order[sent_count : sent_count + count]]
                )
                sent_count += count

        for response in self._pipeline_batches(iter_batches()):
            for index, reply in zip(
                order[received_count : received_count + len(response.replies)], response.replies, strict=True
            ):
                replies[index] = reply
            received_count += len(response.replies)
            size += response.size
        return replies

    def _pipeline_batches(self, batches: Iterable[Sequence[Read]]) -> Iterator[BatchResponse]:
        window = REQUESTS_IN_FLIGHT if self.has_multi else 1
        in_flight: deque[_PendingBatch] = deque()
        for batch in batches:
            in_flight.append(self._send_batch(batch))
            if len(in_flight) >= window:
                yield self._receive_batch(in_flight.popleft())
        while in_flight:
            yield self._receive_batch(in_flight.popleft())

    def _send_batch(self, batch: Sequence[Read]) -> _PendingBatch:
        self.require_read_budget(len(batch))
        if self._reads_per_second:
            time.sleep(max(0, min(self._next_send, self._deadline) - time.monotonic()))
            self._next_send = time.monotonic() + len(batch) / self._reads_per_second
        self._read_count += len(batch)
        if self.has_multi:
            return batch, [MultiRead(self._client, self.chroot, batch).send()]
        return batch, [SingleRead(self._client, self.chroot, read).send() for read in batch]

    def _receive_batch(self, pending: _PendingBatch) -> BatchResponse:
        batch, futures = pending
        # Replies come in order. Waiting for the last one first avoids a thread switch for each.
        futures[-1].wait(max(0, self._deadline - time.monotonic()))
        responses = [self._get_response(future) for future in futures]
        size = sum(response.size for response in responses)
        self._byte_count += size
        if self._progress:
            self._progress(self._read_count)
        replies = [reply for response in responses for reply in response.replies]
        self.sizes.record(batch, replies)
        return BatchResponse(replies, size, max(response.zxid for response in responses))

    def _get_response(self, future: Any) -> BatchResponse:
        try:
            return cast(BatchResponse, self._wait_for_result(future))
        except (NoNodeError, NoAuthError) as error:
            return BatchResponse([OUTCOMES_BY_ERROR_CODE[error.code]], 0, 0)

    def _wait_for_result(self, future: Any) -> Any:
        remaining = self._deadline - time.monotonic()
        if remaining <= 0 or not future.wait(remaining):
            raise TimeoutError
        return future.get()
