"""Distinguishes scheduled runs from ad hoc runs by the source of their rules."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from kafka_audit.storage.ledger.tables import RunSequence

RECENT_RUN_COUNT = 100
# A new origin, such as a config file that has moved, takes over once it leads by this many runs.
TAKEOVER_RUN_COUNT = 12


class Origins:
    """The `Settings.origin` of a cluster's recent runs."""

    def __init__(self, session: Session, cluster: str) -> None:
        query = select(RunSequence.origin).where(
            RunSequence.cluster == cluster, RunSequence.origin.is_not(None)
        )
        self._oldest_first = list(
            session.scalars(query.order_by(RunSequence.id.desc()).limit(RECENT_RUN_COUNT))
        )[::-1]

    def has_precedence(self, origin: str, other: str) -> bool:
        """Return whether `origin` is more likely than `other` to be that of the scheduled runs."""
        required_lead = 0 if self._get_rank(origin) > self._get_rank(other) else TAKEOVER_RUN_COUNT
        # The current run has no origin in the ledger yet.
        return 1 + self._oldest_first.count(origin) - self._oldest_first.count(other) >= required_lead

    def _get_rank(self, origin: str) -> tuple[bool, int]:
        """A config file outranks none, and then the older origin outranks the newer."""
        has_config_file = bool(origin.partition("|")[0])
        return has_config_file, -[*self._oldest_first, origin].index(origin)
