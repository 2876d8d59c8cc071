"""Classifies findings by their effect on a migration to KRaft, and on its rollback.

tests/e2e/kafka/test_migration_blockers.py reproduces the blockers on Kafka, except topic-config-invalid,
topic-vanished and topic-removed-manually. Those forbid a restart, and a migration restarts every broker.
"""

from enum import StrEnum

from kafka_audit_spark.checks.catalogue import REGISTRY
from kafka_audit_spark.contract.enums import Mode, Severity, Tag


class Weight(StrEnum):
    """Ordered by descending severity."""

    BLOCKER = "blocker"
    # The finding prevents other checks from running, so the verdict is `unknown`.
    BLIND_SPOT = "blind-spot"
    WARNING = "warning"


def get_harm(check_id: str) -> str:
    check = REGISTRY[check_id]
    return check.migration_harm or check.harm


def get_fix(check_id: str, mode: Mode) -> str:
    """Return the remedy for `mode`. `migration_remedy` is unsafe under a KRaft controller."""
    check = REGISTRY[check_id].adapt_to(mode)
    return check.migration_remedy if check.migration_remedy and mode is Mode.ZOOKEEPER else check.remedy


def get_migration_weight(check_id: str, is_copied: bool) -> Weight | None:
    check = REGISTRY[check_id]
    if (Tag.BLOCKS_FINALISATION if is_copied else Tag.BLOCKS_MIGRATION) in check.tags:
        return Weight.BLOCKER
    if Tag.HIDES_BLOCKERS in check.tags:
        return Weight.BLIND_SPOT
    is_relevant = check.tags & {Tag.BLOCKS_MIGRATION, Tag.AFFECTS_MIGRATION}
    return Weight.WARNING if is_relevant or check.severity is Severity.CRITICAL else None


def get_rollback_weight(check_id: str) -> Weight | None:
    tags = REGISTRY[check_id].tags
    if Tag.BLOCKS_ROLLBACK in tags:
        return Weight.BLOCKER
    return Weight.WARNING if Tag.AFFECTS_ROLLBACK in tags else None
