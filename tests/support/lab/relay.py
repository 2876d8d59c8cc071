"""A relay in front of a listener, which can cut off one of Kafka's own clients."""

import asyncio
import re
import threading
from contextlib import suppress
from typing import Self

from tests.support.lab.ports import HOST, find_free_port


class Relay:
    """It tells clients apart by the id in their first request."""

    def __init__(self, target: str):
        self._target_port = int(target.rpartition(":")[2])
        self._port = find_free_port()
        self.address = f"{HOST}:{self._port}"
        self._cut: str | None = None
        self._open: dict[asyncio.StreamWriter, str] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, HOST, self._port))
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def block_node(self, node: int | None) -> None:
        """Drop what a node sends to a controller, or as one. None ends that."""
        self._cut = None if node is None else rf"(raft-client-)?{node}"
        self._loop.call_soon_threadsafe(self._drop_blocked_connections)

    def _drop_blocked_connections(self) -> None:
        for writer, client in self._open.items():
            if self._cut and re.fullmatch(self._cut, client):
                writer.transport.abort()

    async def _close(self) -> None:
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, asyncio.CancelledError):
            head = await reader.readexactly(14)
            client = await reader.readexactly(max(int.from_bytes(head[12:], signed=True), 0))
            self._open[writer] = client.decode()
            self._drop_blocked_connections()
            if not writer.is_closing():
                replies, requests = await asyncio.open_connection(HOST, self._target_port)
                requests.write(head + client)
                await asyncio.gather(_copy(reader, requests), _copy(replies, writer))
        self._open.pop(writer, None)
        writer.close()


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                sink.write(data)
                await sink.drain()
    finally:
        sink.close()
