"""Plans batches by the size of their replies, which ZooKeeper does not limit."""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from kafka_audit.sources.zookeeper.wire import Listing, Node, Read, Reply

# The server builds a reply of any size in its heap. This is what a batch aims for.
REPLY_BYTES = 1_000_000
# A result's header and stat.
_OVERHEAD_BYTES = 100
# Partition states and offsets are smaller. There can be millions, so their sizes are not recorded.
_SMALL_BYTES = 200


class ReplySizes:
    """The largest reply that each read has had in one capture."""

    def __init__(self) -> None:
        self._large: dict[Read, int] = {}

    def record(self, reads: Sequence[Read], replies: Sequence[Reply]) -> None:
        for read, reply in zip(reads, replies, strict=True):
            if type(reply) is Node:
                size = len(reply.data or b"")
            elif type(reply) is tuple:
                size = sum(4 + len(name.encode()) for name in cast(Listing, reply))
            else:
                continue
            if size > _SMALL_BYTES:
                self._large[read] = max(size, self._large.get(read, 0))

    def estimate_bytes(self, reads: Iterable[Read]) -> int:
        """Return an upper bound for reads that were made before, provided that no node has grown since."""
        return sum(_OVERHEAD_BYTES + self._large.get(read, _SMALL_BYTES) for read in reads)

    def split_reads(self, reads: Sequence[Read]) -> Iterator[Sequence[Read]]:
        """Yield consecutive slices of `reads`, each within REPLY_BYTES or of length 1."""
        small_total = len(reads) * (_OVERHEAD_BYTES + _SMALL_BYTES)
        if small_total <= REPLY_BYTES and self._large.keys().isdisjoint(reads):
            yield reads
            return
        start = total = 0
        for index, read in enumerate(reads):
            size = _OVERHEAD_BYTES + self._large.get(read, _SMALL_BYTES)
            if total and total + size > REPLY_BYTES:
                yield reads[start:index]
                start, total = index, 0
            total += size
        yield reads[start:]
