"""The facts about a run's topics and partitions that an incident's ending depends on."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from kafka_audit.model.result import ClusterResult
from kafka_audit.storage.check_output import CheckOutputReader
from kafka_audit.storage.context import ClusterContext
from kafka_audit.storage.store import StoreError
from kafka_audit_spark.contract.tables import PARTITIONS, TOPICS


class Inventory:
    """Reads Spark's tables on first use, which most runs never reach. Raises `StoreError` if that fails."""

    def __init__(self, context: ClusterContext, result: ClusterResult) -> None:
        self._context = context
        self._result = result

    @cached_property
    def _checked(self) -> CheckOutputReader:
        return CheckOutputReader(self._context.store, self._result.name, self._result.run_id)

    @cached_property
    def checks(self) -> set[str]:
        """The checks that apply to the cluster and are enabled."""
        return {gate.name for gate in self._result.gates if gate.suite == "invariants"}

    @cached_property
    def topics(self) -> set[str]:
        """The topics that exist and are not marked for deletion."""
        table = self._checked.read_table(TOPICS)
        rows = table.select(["topic", "exists", "deleting"]).to_pylist() if table.num_rows else []
        return {row["topic"] for row in rows if row["exists"] and not row["deleting"]}

    def is_outdated(self) -> bool:
        """Return whether the tree is a mirror that KRaft no longer updates, and no broker answered."""
        if not (self._result.is_judged and self._result.migrating) or self._result.live_brokers is not None:
            return False
        with suppress(StoreError):
            return bool(self._checked.read_cluster_row().get("is_mirror_frozen"))
        return False

    def list_leaderless_topics(self, brokers: Collection[int]) -> set[str]:
        """Return the topics with a partition that has no live leader and has one of `brokers` out of sync.

        `under-replicated` reports nothing on such a partition.
        """
        table = self._checked.read_table(PARTITIONS)
        if not table.num_rows:
            return set()
        live_brokers = pa.array(self._result.live_brokers or [], table["leader"].type)
        leaderless = table.filter(pc.invert(pc.is_in(table["leader"], live_brokers)))
        return {
            row["topic"]
            for row in leaderless.select(["topic", "replicas", "isr", "deleting"]).to_pylist()
            if not row["deleting"] and set(row["replicas"] or []).difference(row["isr"] or []) & {*brokers}
        }
