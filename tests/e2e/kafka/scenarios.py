"""What is done to each release while snapshots are taken: legal operations first, then real faults."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.e2e.kafka.timeline import SnapshotRecorder, Timeline
from tests.support.lab import faults, operations
from tests.support.lab.cluster import Cluster
from tests.support.lab.migration import migrate_and_roll_back
from tests.support.lab.old_consumers import rebalance_group
from tests.support.lab.releases import KAFKA_1_1, KAFKA_2_8, KAFKA_3_9, Release

_FAST_OPERATIONS = (
    operations.recreate_topic,
    operations.grow_topic,
    operations.lower_replication_factor,
    operations.cancel_reassignment,
    operations.preferred_election,
    Cluster.reelect_controller,
)
# The restore comes last, because the cluster never quite recovers from it.
FAULTS = (faults.stuck_deletion, faults.unclean_election, faults.restored_zookeeper)


@dataclass(frozen=True)
class Scenario:
    name: str
    release: Release
    legal: tuple[Callable, ...]
    faults: tuple[Callable, ...] = ()
    # The quick operations are repeated until this many snapshots are kept.
    snapshots: int = 0

    def __str__(self):
        return self.name

    def timeline(self, directory):
        """Run Kafka, unless `directory` holds a finished run."""
        file = directory / "timeline.json"
        if not file.exists():
            with (
                Cluster(self.release, chroot="/kafka") as cluster,
                SnapshotRecorder(cluster, directory).record_in_background() as recorder,
            ):
                self._run_steps(recorder)
            file.write_text(recorder.timeline.model_dump_json())
        return Timeline.model_validate_json(file.read_text())

    def _run_steps(self, recorder):
        for step in (operations.create_standard_topics, *self.legal):
            recorder.run_step(step)
        while len(recorder.timeline.shots) < self.snapshots:
            for step in _FAST_OPERATIONS:
                recorder.run_step(step)
        for fault in self.faults:
            recorder.run_step(fault)


def rebalance_by_range(cluster, observe):
    rebalance_group(cluster, "range", observe)


def rebalance_by_round_robin(cluster, observe):
    rebalance_group(cluster, "roundrobin", observe)


def _list_legal_operations(release):
    return tuple(operations.list_legal_operations(release))


SHORT_SCENARIOS = [
    Scenario("short-3.9", KAFKA_3_9, (*_FAST_OPERATIONS, operations.kill_controller), FAULTS),
    Scenario("short-2.8", KAFKA_2_8, _FAST_OPERATIONS),
    Scenario("short-1.1", KAFKA_1_1, (operations.finish_reassignment, rebalance_by_range)),
]
FULL_SCENARIOS = [
    Scenario(
        "full-3.9",
        KAFKA_3_9,
        (*_list_legal_operations(KAFKA_3_9), migrate_and_roll_back, *_list_legal_operations(KAFKA_3_9)),
        FAULTS,
        snapshots=1000,
    ),
    Scenario("full-2.8", KAFKA_2_8, _list_legal_operations(KAFKA_2_8), FAULTS),
    Scenario(
        "full-1.1",
        KAFKA_1_1,
        (*_list_legal_operations(KAFKA_1_1), rebalance_by_range, rebalance_by_round_robin),
        FAULTS,
    ),
]
