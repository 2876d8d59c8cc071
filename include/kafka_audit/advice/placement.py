"""Chooses brokers for replicas that have to move."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import inf


class Placement:
    """Prefers a rack that the partition lacks, then the broker with the fewest replicas."""

    def __init__(
        self,
        racks: Mapping[int, str | None],
        loads: Mapping[int, int],
        avoided: Collection[int] = (),
        spare_bytes: Mapping[int, float] | None = None,
    ) -> None:
        """`racks` has every live broker. One in `avoided` is chosen only if no other has as good a rack.

        A broker gets at most its `spare_bytes` in total, and any amount if it has no entry there.
        """
        self._spare_bytes = defaultdict(lambda: inf, spare_bytes or {})
        # The number of assignments that were not made for lack of space.
        self.no_space_count = 0
        self._avoided = avoided
        self._racks = racks
        self._loads = Counter(loads)

    def replace_invalid_replicas(self, replicas: Sequence[int], size_bytes: int = 0) -> list[int] | None:
        """Return `replicas` with absent and repeated ids replaced, or None if too few brokers qualify."""
        kept = [broker for broker in dict.fromkeys(replicas) if broker in self._racks]
        return self._fill_replicas(kept, len(replicas), size_bytes, self._racks)

    def spread_over_racks(self, replicas: Sequence[int], size_bytes: int = 0) -> list[int] | None:
        """Return the assignment that covers the most racks with the fewest moves."""
        by_rack: dict[str | None, int] = {}
        for broker in replicas:
            by_rack.setdefault(self._racks[broker], broker)
        same_rack_replicas = [broker for broker in replicas if broker not in by_rack.values()]
        move_count = min(len(same_rack_replicas), len(set(self._racks.values()) - by_rack.keys()))
        leaving = same_rack_replicas[len(same_rack_replicas) - move_count :]
        staying = [broker for broker in replicas if broker not in leaving]
        candidates = [broker for broker, rack in self._racks.items() if rack not in by_rack]
        if assignment := self._fill_replicas(staying, len(replicas), size_bytes, candidates):
            self._loads.subtract(leaving)
        return assignment

    def _fill_replicas(
        self, kept: list[int], count: int, size_bytes: int, candidates: Collection[int]
    ) -> list[int] | None:
        """Append brokers to `kept` until it has `count`, so that the preferred leader has the data."""
        if count > len(self._racks):
            return None
        fitting = [b for b in candidates if b not in kept and self._spare_bytes[b] >= size_bytes]
        if len(kept) + len(fitting) < count:
            self.no_space_count += 1
            return None
        while len(kept) < count:
            rack_counts = Counter(self._racks[broker] for broker in kept)
            *_, chosen = min(
                (rack_counts[self._racks[broker]], broker in self._avoided, self._loads[broker], broker)
                for broker in fitting
                if broker not in kept
            )
            self._loads[chosen] += 1
            self._spare_bytes[chosen] -= size_bytes
            kept.append(chosen)
        return kept
