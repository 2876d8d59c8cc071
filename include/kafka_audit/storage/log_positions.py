"""The log positions that a cluster's last audit stored. Reads only the store, so it needs no ledger."""

from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from kafka_audit.model.errors import AuditError
from kafka_audit.storage.check_output import CheckOutputReader
from kafka_audit.storage.results import read_result
from kafka_audit.storage.store import Store
from kafka_audit_spark.contract.tables import PARTITIONS

_MAX_RUNS = 20


class LogPosition(NamedTuple):
    leader_epoch: int
    high_watermark: int
    has_epoch_start: bool


def load_log_positions(store: Store, cluster: str) -> dict[tuple[str, int], LogPosition]:
    """Return each partition's position in the newest audited run, which is nearly always the baseline.

    If it is not, Spark keeps the baseline's position, and the next capture finds it here.
    """
    for run_id in islice(reversed(store.list_names(f"clusters/{cluster}")), _MAX_RUNS):
        with suppress(AuditError):
            if read_result(store, cluster, run_id).audited:
                return _read_positions(CheckOutputReader(store, cluster, run_id))
    return {}


def _read_positions(check_output: CheckOutputReader) -> dict[tuple[str, int], LogPosition]:
    rows = check_output.read_table(PARTITIONS)
    if not rows.num_rows or not (rows := rows.filter(rows["log_position"].is_valid())).num_rows:
        return {}
    columns = rows.select(["topic", "partition", "log_position"]).flatten()
    topics, partitions = (columns[name].to_pylist() for name in ("topic", "partition"))
    epochs, offsets = (columns[f"log_position.{n}"].to_pylist() for n in ("leader_epoch", "high_watermark"))
    has_starts = columns["log_position.epoch_start_offset"].is_valid().to_pylist()
    positions = map(LogPosition, epochs, offsets, has_starts, strict=True)
    return dict(zip(zip(topics, partitions, strict=True), positions, strict=True))
