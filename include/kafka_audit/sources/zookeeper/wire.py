"""ZooKeeper's read requests as bytes. These are the only requests that capture can build.

kazoo lacks the read-only multi, but sends any object that has `type`, `serialize` and
`deserialize` through the private `KazooClient._call`. This module is the only one that uses it.
"""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from kazoo.client import KazooClient
from kazoo.exceptions import EXCEPTIONS
from kazoo.protocol.serialization import write_string

from kafka_audit_spark.contract.snapshot import Outcome

STAT_SIZE = 68
_INT = struct.Struct("!i")
_MULTI_HEADER = struct.Struct("!i?i")
# A multi header with the length that follows it, in a request and in a reply.
_GET_OR_LIST = struct.Struct("!i?ii")
_RESULT_HEADER = struct.Struct("!i5xi")
_END_OF_MULTI = _MULTI_HEADER.pack(-1, True, -1)
_NO_WATCH = b"\0"
_FAILED = -1
OUTCOMES_BY_ERROR_CODE = {-101: Outcome.ABSENT, -102: Outcome.DENIED}


class Op(IntEnum):
    GET = 4
    LIST = 8


class Node(NamedTuple):
    """A znode's data, and its stat as it came over the wire: most stats are never looked at."""

    data: bytes | None
    stat: bytes

    @property
    def czxid(self) -> int:
        return int.from_bytes(self.stat[:8])

    @property
    def mzxid(self) -> int:
        return int.from_bytes(self.stat[8:16])

    @property
    def mtime(self) -> int:
        return int.from_bytes(self.stat[24:32])

    @property
    def num_children(self) -> int:
        return int.from_bytes(self.stat[56:60])

    @property
    def pzxid(self) -> int:
        return int.from_bytes(self.stat[60:])


Read = tuple[Op, str]
Listing = tuple[str, ...]
Reply = Node | Listing | Outcome


class BatchResponse(NamedTuple):
    replies: list[Reply]
    size: int
    # The server's last zxid when it responded.
    zxid: int


def _decode_reply(op: int, buffer: bytes, offset: int) -> tuple[Reply, int]:
    (length,) = _INT.unpack_from(buffer, offset)
    offset += 4
    if op == Op.GET:
        end = offset + max(length, 0)
        data = buffer[offset:end] if length >= 0 else None
        return Node(data, buffer[end : end + STAT_SIZE]), end + STAT_SIZE
    if op == _FAILED:
        if length not in OUTCOMES_BY_ERROR_CODE:
            raise EXCEPTIONS[length]()
        return OUTCOMES_BY_ERROR_CODE[length], offset
    names = []
    for _ in range(length):
        end = offset + 4 + _INT.unpack_from(buffer, offset)[0]
        names.append(buffer[offset + 4 : end].decode())
        offset = end
    return tuple(sorted(names)), offset


class _Request:
    type: int

    def __init__(self, client: KazooClient, body: bytes) -> None:
        self._client = client
        self._body = body

    def serialize(self) -> bytes:
        return self._body

    def send(self) -> Any:
        result = self._client.handler.async_result()
        self._client._call(self, result)
        return result


class SingleRead(_Request):
    """One getData or getChildren. `send` returns kazoo's future of a `BatchResponse`."""

    def __init__(self, client: KazooClient, chroot: str, read: Read) -> None:
        self.type, path = read
        super().__init__(client, write_string(chroot + path or "/") + _NO_WATCH)

    def deserialize(self, buffer: bytes, offset: int) -> BatchResponse:
        reply, _ = _decode_reply(self.type, buffer, offset)
        return BatchResponse([reply], len(buffer), self._client.last_zxid)


class MultiRead(_Request):
    """Many reads that the server answers from one state of the tree (ZooKeeper 3.6)."""

    type = 22

    def __init__(self, client: KazooClient, chroot: str, reads: Sequence[Read]) -> None:
        prefix, pack = chroot.encode(), _GET_OR_LIST.pack
        parts = [
            pack(op, False, -1, len(full := prefix + path.encode() or b"/")) + full for op, path in reads
        ]
        super().__init__(client, _NO_WATCH.join([*parts, _END_OF_MULTI]))
        self._count = len(reads)

    def deserialize(self, buffer: bytes, offset: int) -> BatchResponse:
        replies: list[Reply] = []
        unpack, new, get = _RESULT_HEADER.unpack_from, tuple.__new__, Op.GET.value
        for _ in range(self._count):
            op, length = unpack(buffer, offset)
            # The first branch inlines `_decode_reply`, which saves a call for each of millions of nodes.
            if op == get and length >= 0:
                end = offset + _RESULT_HEADER.size + length
                offset = end + STAT_SIZE
                replies.append(new(Node, (buffer[end - length : end], buffer[end:offset])))
            else:
                reply, offset = _decode_reply(op, buffer, offset + _MULTI_HEADER.size)
                replies.append(reply)
        # kazoo's reader thread sets `last_zxid` from this reply's header just before it calls us.
        return BatchResponse(replies, len(buffer), self._client.last_zxid)
