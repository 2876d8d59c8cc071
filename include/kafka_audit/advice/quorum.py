"""Assesses whether the KRaft quorum keeps a majority when some nodes stop."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from kafka_audit.model.formatting import format_count
from kafka_audit_spark.queries.answers import Answer

# The leader holds a voter's fetch for at most 500 ms, so a running voter stays below this.
MAX_VOTER_LAG_MS = 900
# A capture this long after the command started shows any voter that stopped earlier as lagging.
VOTER_SETTLE_SECONDS = 1.0


@dataclass(frozen=True)
class QuorumRisk:
    message: str
    # Whether the majority would be lost even if every voter were in sync.
    is_permanent: bool = False
    # Whether the loss depends on the racks of dedicated controllers, which Kafka does not report.
    is_uncertain: bool = False


def get_voters(query_result: Answer) -> set[int]:
    return {voter["voter"] for voter in query_result.get("voters") or []}


def get_unavailable_voters(query_result: Answer) -> set[int]:
    """Return the voters that lag, and those whose broker does not answer."""
    lags = {voter["voter"]: voter["behind_ms"] for voter in query_result.get("voters") or []}
    lagging = {voter for voter, lag_ms in lags.items() if lag_ms is None or lag_ms > MAX_VOTER_LAG_MS}
    return lagging | (lags.keys() & set(query_result.get("silent") or []))


def estimate_voters_in_rack(query_result: Answer) -> int:
    """Return how many available voters of unknown rack one rack holds, if all of them are spread evenly."""
    rackless = {voter for voter in get_voters(query_result) if not query_result["racks"].get(voter)}
    rack_count = len(set(filter(None, query_result["racks"].values())))
    return min(math.ceil(len(rackless) / rack_count), len(rackless - get_unavailable_voters(query_result)))


def find_quorum_risk(query_result: Answer, stopping: Collection[int], is_rack: bool) -> QuorumRisk | None:
    voters = get_voters(query_result)
    majority, staying = len(voters) // 2 + 1, voters - set(stopping)
    available = staying - get_unavailable_voters(query_result)
    needs = f"The KRaft quorum needs {majority} of its {format_count(len(voters), 'voter')}"
    waiting = f"Wait for voter {', '.join(map(str, sorted(staying - available)))} to catch up."
    if voters != staying and len(available) < majority:
        if len(staying) < majority:
            advice = "Stop fewer at once, or add voters."
            return QuorumRisk(f"{needs}, and {len(available)} would be left. {advice}", is_permanent=True)
        return QuorumRisk(f"{needs}, and {len(available)} would be left. {waiting}")
    rackless = estimate_voters_in_rack(query_result) if is_rack and voters else 0
    if rackless and len(available) - rackless < majority:
        is_permanent = len(staying) - rackless < majority
        return QuorumRisk(
            f"{needs}, and {len(available) - rackless} may be left, because Kafka does not report "
            f"the rack of a dedicated controller. {'' if is_permanent else f'{waiting} '}"
            "For an exact answer, give the ids of the rack's brokers and controllers instead of --rack.",
            is_permanent,
            is_uncertain=True,
        )
    return None
