"""Topics that the previous audit saw, and this one does not."""

from datetime import timedelta

from kafka_audit_spark.checks.declaration import Variant, Violation, check
from kafka_audit_spark.checks.remedy_steps import (
    ACCEPT,
    LOST_RECORDS,
    NO_ZOOKEEPER_EDITS,
    RE_ELECT,
    RESTORE_SOURCE,
)
from kafka_audit_spark.contract.enums import Absence, Action, Kind, Tag
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.contract.tables import TOPICS
from kafka_audit_spark.expressions.columns import coalesce_false
from kafka_audit_spark.expressions.functions import Column, coalesce, col, when

_VISIBLE = "permission to read the topic"
_RESTORE_TOPIC = (
    "Restart no broker, and do not create the topic again: a broker can then discard its records. If it "
    "was created again, copy its old logs from the brokers first. Restore "
    f"its znodes from {RESTORE_SOURCE}, with the topic id, assignment, leaders, ISRs and epochs that the "
    f"brokers report now, then {RE_ELECT}. With an older leader or ISR, acknowledged records can be lost. "
    f"{ACCEPT}"
)
_RESTORE_ACTIONS = (Action.DESCRIBE_TOPIC, Action.DESCRIBE_LOG_DIRS, Action.ACCEPT)
_RESTORE_MIRROR = Variant(
    f"{NO_ZOOKEEPER_EDITS} If the brokers still list the topic, restart the active KRaft controller so that "
    "its successor copies the metadata again. Otherwise copy the topic's logs before any broker restarts. A "
    f"rollback would lose the topic. {ACCEPT}"
)


def _report_until_accepted(absence: Absence, mark: Column) -> Violation:
    new_evidence = when(col("absence") == absence.value, col("evidence"))
    evidence = coalesce(mark, new_evidence)
    # `before` is null for a topic that was created again, and has `is_vanished` for one that was restored.
    is_restored = col("exists") & coalesce_false(col("before.is_vanished"))
    return Violation(
        when=when(col("exists").isNotNull(), ~is_restored & evidence.isNotNull()),
        message=when(col("exists"), "the topic was lost, and then created again with another id").otherwise(
            evidence
        ),
        remember=new_evidence,
        forget=is_restored,
    )


@check(
    "topic-vanished",
    TOPICS,
    Kind.CORRUPTION,
    harm="The controller elects no leaders for the topic, and its records can be lost.",
    remedy=_RESTORE_TOPIC,
    actions=_RESTORE_ACTIONS,
    migrating=_RESTORE_MIRROR,
    kraft=LOST_RECORDS,
    tags=(Tag.BLOCKS_MIGRATION, Tag.TOPIC_LOST, Tag.REGRESSION, Tag.FORBIDS_RESTART),
    needs=_VISIBLE,
    remembers="string",
    latches=True,
)
def topic_vanished(mark: Column) -> Violation:
    """A topic is gone, although Kafka did not delete it.

    A deletion through Kafka is `topic-deleted`. On KRaft, a topic vanishes only if the metadata log went
    back. On ZooKeeper, it vanishes if the ensemble went back, if its config is left behind, or if it is
    internal or every topic is gone and no deletion was requested. During a migration, the loss of
    every topic, including an internal one, counts too. The finding stays until the topic is restored or
    the finding is accepted. Creating the topic again with another id does not restore it.
    """
    return _report_until_accepted(Absence.VANISHED, mark)


@check(
    "topic-removed-manually",
    TOPICS,
    Kind.HEALTH,
    grace=timedelta(),
    requires=(Capability.ZNODES,),
    harm="The brokers keep the topic's logs and can go on serving it, but the controller elects no leaders.",
    remedy=f"If the topic is not needed, stop each broker in turn and remove the topic's log directories, "
    f"which destroys its records. If it is needed: {_RESTORE_TOPIC}",
    actions=_RESTORE_ACTIONS,
    migrating=_RESTORE_MIRROR,
    tags=(Tag.BLOCKS_MIGRATION, Tag.TOPIC_LOST, Tag.REGRESSION, Tag.FORBIDS_RESTART),
    needs=_VISIBLE,
    remembers="string",
    latches=True,
)
def topic_removed_manually(mark: Column) -> Violation:
    """A topic's znode and its config were removed without a deletion through Kafka.

    ZooKeeper counts deletion requests but keeps no names. If Kafka deleted some of the topics that went
    between two audits and not others, all of them are reported, with both counts. The finding stays until
    the topic is restored with its former id, or the finding is accepted.
    """
    return _report_until_accepted(Absence.REMOVED_MANUALLY, mark)


@check(
    "topic-deleted",
    TOPICS,
    Kind.HYGIENE,
    harm="None if it was intended. Its records are gone.",
    remedy="If nobody expected it, tell the topic's owners, and look for the client in the authorizer's log.",
    tags=(Tag.EVENT,),
    needs=_VISIBLE,
    compares=True,
)
def topic_deleted() -> Violation:
    """A topic was deleted through Kafka.

    This is legal, and is reported once. A KRaft controller leaves no trace of a deletion, so under one
    every absent topic counts as deleted unless it is hidden from the audit or `topic-vanished` applies.
    """
    is_deleted = coalesce_false(col("absence") == Absence.DELETED.value)
    return Violation(when=when(col("exists").isNotNull(), is_deleted), message=col("evidence"))
