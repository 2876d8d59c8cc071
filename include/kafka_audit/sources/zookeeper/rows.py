"""The in-memory rows of a capture, before they are written as a snapshot."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from kafka_audit.sources.zookeeper.wire import Listing, Node
from kafka_audit.storage.snapshot_schema import Responses
from kafka_audit_spark.contract.snapshot import Outcome, Role


class Row(NamedTuple):
    role: Role
    path: str
    reply: Node | Outcome
    round: int = 0
    basis: int | None = None
    children: Listing | None = None


@dataclass
class Capture:
    rows: list[Row] = field(default_factory=list)
    # For a KRaft cluster, the offset in the metadata log.
    zxid: int = 0
    # Topics that were still changing after the last pass.
    unsettled: list[str] = field(default_factory=list)
    # Read from copied files, whose last change was at `as_of`, and not from a live cluster.
    offline: bool = False
    as_of: datetime | None = None
    # Notes that are shown with the result.
    notes: list[str] = field(default_factory=list)
    # The rows that come from the brokers.
    responses: Responses = field(default_factory=dict)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector. Rows form no cycles, and scanning them takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # Move the rows to the oldest generation, which skips two more scans.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
