"""PostgreSQL connections on which each statement has a client-side timeout.

The kernel of a frozen server still acknowledges packets and probes, so no TCP limit ends the wait,
and `statement_timeout` is enforced by the frozen server itself. psycopg has a timeout for connecting only.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Timer
from typing import Any

from psycopg import Connection, Cursor, OperationalError

# Longer than `database.BUSY_TIMEOUT_SECONDS`, after which a healthy server reports a lock timeout.
READ_TIMEOUT_SECONDS = 30.0


@contextmanager
def _apply_timeout(connection: Connection[Any]) -> Iterator[None]:
    """Shut the socket down at the timeout, which makes the driver raise and mark the connection broken."""
    with socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
        expired = Event()

        def abort_connection() -> None:
            expired.set()
            with suppress(OSError):
                duplicate.shutdown(socket.SHUT_RDWR)

        timer = Timer(READ_TIMEOUT_SECONDS, abort_connection)
        timer.start()
        try:
            yield
        except OperationalError as error:
            if not expired.is_set():
                raise
            raise OperationalError(
                f"the server has not answered for {READ_TIMEOUT_SECONDS:g} seconds"
            ) from error
        finally:
            timer.cancel()


class _TimeoutCursor(Cursor[Any]):
    def execute(self, *args: Any, **kwargs: Any) -> Any:
        with _apply_timeout(self.connection):
            return super().execute(*args, **kwargs)

    def executemany(self, *args: Any, **kwargs: Any) -> None:
        with _apply_timeout(self.connection):
            super().executemany(*args, **kwargs)


class _TimeoutConnection(Connection[Any]):
    def commit(self) -> None:
        with _apply_timeout(self):
            super().commit()

    def rollback(self) -> None:
        with _apply_timeout(self):
            super().rollback()


def open_connection(
    _dialect: object, _record: object, args: list[Any], options: dict[str, Any]
) -> Connection[Any]:
    """Handle SQLAlchemy's `do_connect` event."""
    return _TimeoutConnection.connect(*args, cursor_factory=_TimeoutCursor, **options)
