"""Computes how many bytes a plan may copy to each broker."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

Row = dict[str, Any]


def get_partition_size(partition: Row) -> int | None:
    """Return the bytes of the largest replica of a PARTITIONS row, or None if no broker reported one."""
    return max((size for _, size in partition["replica_sizes"] or []), default=None)


def compute_spare_bytes(
    log_dirs: Sequence[Row], partitions: Iterable[Row], min_free_percentage: float
) -> dict[int, float]:
    """Return the bytes that each broker can take. One whose space is unknown is omitted.

    Kafka chooses the directory without regard to space, and directories can share a volume. So a broker can
    take what its fullest directory can, less what open reassignments have yet to copy to it.
    """
    limits: dict[int, list[float]] = defaultdict(list)
    for directory in log_dirs:
        broker_limits = limits[directory["broker"]]
        if directory["is_offline"]:
            # The broker has to be restarted, which would interrupt the move.
            broker_limits.append(-1)
        elif directory["usable_bytes"] is not None and not directory["is_cordoned"]:
            reserve = directory["total_bytes"] * min_free_percentage / 100
            broker_limits.append(directory["usable_bytes"] - reserve)
    spare_bytes = {broker: min(values) for broker, values in limits.items() if values}
    spare_bytes |= dict.fromkeys(limits.keys() - {d["broker"] for d in log_dirs if not d["is_cordoned"]}, -1)
    for partition in partitions:
        for broker in spare_bytes.keys() & (partition["adding"] or []):
            copied = dict(partition["replica_sizes"] or []).get(broker, 0)
            spare_bytes[broker] -= (get_partition_size(partition) or 0) - copied
    return spare_bytes
