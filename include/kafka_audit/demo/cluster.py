"""The demo's cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kazoo.client import KazooClient

from kafka_audit.demo.damage import EDITS
from kafka_audit.demo.replay import SESSION_TIMEOUT_SECONDS, replay_recording
from kafka_audit.runtime.embedded_zookeeper import start_embedded_zookeeper

RECORDING_PATH = Path(__file__).with_name("kafka-3.9.jsonl")


@dataclass(frozen=True)
class DemoCluster:
    # The connect string.
    zookeeper: str
    client: KazooClient

    def break_invariants(self) -> None:
        """Apply all `EDITS`. The leader epoch regression is detected only against an earlier audit."""
        for _, edit in EDITS.values():
            edit(self.client)


@contextmanager
def start_demo_cluster(*, port: int | None = None) -> Iterator[DemoCluster]:
    """Yield a cluster of three healthy brokers and three topics, on loopback."""
    # The brokers' registrations must survive a system suspend.
    settings = {"maxSessionTimeout": SESSION_TIMEOUT_SECONDS * 1000}
    with (
        start_embedded_zookeeper(port=port, settings=settings) as address,
        replay_recording(RECORDING_PATH, address) as client,
    ):
        yield DemoCluster(address, client)
