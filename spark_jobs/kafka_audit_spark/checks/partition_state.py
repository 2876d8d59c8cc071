"""Checks of a partition's state, alone and against its assignment."""

from dataclasses import replace
from datetime import timedelta

from kafka_audit_spark.checks.declaration import Variant, Violation, check
from kafka_audit_spark.checks.remedy_steps import (
    INVALID_RECORD,
    MOVE_COST,
    NEEDS_LEADER,
    RE_ELECT,
    RESYNC_MIRROR,
    UNCLEAN_ELECTION,
    UNEXPECTED_MIGRATION,
)
from kafka_audit_spark.contract.enums import Action, Kind, Tag
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.contract.tables import PARTITIONS
from kafka_audit_spark.expressions.columns import coalesce_false, format_message, has_duplicates, is_non_empty
from kafka_audit_spark.expressions.functions import (
    Column,
    array,
    array_contains,
    array_except,
    array_min,
    col,
    greatest,
    size,
    when,
)

REPAIR_STATE = (
    f"Compare the replicas' logs. Repair the state znode with a higher leader_epoch, then {RE_ELECT}. "
    "Records that the leader you name lacks are lost, so list only complete replicas in the ISR."
)
_ELECT_WITHOUT_ISR = Variant(
    f"Start every replica, and copy the longest log. {UNCLEAN_ELECTION}",
    (Action.DESCRIBE_LOG_DIRS, Action.ELECT_UNCLEAN),
)


def has_leader() -> Column:
    return col("has_state") & (col("leader") >= 0)


def get_last_write_time() -> Column:
    """Return the time of the last write to the state or the assignment."""
    return greatest("znode.mtime", "assigned_at")


def is_assigned() -> Column:
    """Return false for an orphan, which `state-orphan` reports, and null if the topic does not parse."""
    return when(col("topic_is_laid_out"), coalesce_false(is_non_empty("replicas")))


@check(
    "leader-not-in-isr",
    PARTITIONS,
    Kind.CORRUPTION,
    harm="Acknowledged records can be lost.",
    remedy=REPAIR_STATE,
    actions=(Action.DESCRIBE_TOPIC,),
    migrating=RESYNC_MIRROR,
    kraft=INVALID_RECORD,
)
def leader_not_in_isr() -> Violation:
    """A partition's leader is missing from its own ISR.

    Kafka changes both in one write, so no legal state looks like this. Leader -1 means no leader.
    """
    return Violation(
        when=has_leader() & ~array_contains("isr", col("leader")),
        message=format_message("leader %s is not in ISR %s", "leader", "isr"),
    )


@check(
    "state-value-invalid",
    PARTITIONS,
    Kind.CORRUPTION,
    harm="Something other than Kafka wrote the state, and brokers may reject it.",
    remedy=f"Stop the tool that wrote it. {REPAIR_STATE}",
    actions=(Action.DESCRIBE_TOPIC,),
    migrating=RESYNC_MIRROR,
    kraft=INVALID_RECORD,
)
def state_value_invalid() -> Violation:
    """A state holds a leader below -1, a negative epoch, or a negative or repeated ISR member.

    Leader -2 appears in Kafka's requests during a deletion, but is never stored.
    """
    bad_isr = has_duplicates("isr") | (is_non_empty("isr") & (array_min("isr") < 0))
    bad_number = (col("leader") < -1) | (col("leader_epoch") < 0) | coalesce_false(col("stamp") < 0)
    return Violation(
        when=col("has_state") & (bad_number | bad_isr),
        message=format_message(
            "leader %s, leader epoch %s, controller epoch %s and ISR %s are not all possible values",
            *("leader", "leader_epoch", "stamp", "isr"),
        ),
    )


@check(
    "isr-empty",
    PARTITIONS,
    Kind.CORRUPTION,
    harm="No clean election is possible.",
    remedy="Start every replica, and compare their logs. To choose the leader, write the replica with the "
    "longest log into the state znode as leader and only ISR member, with a higher leader_epoch, then "
    f"{RE_ELECT}. {UNCLEAN_ELECTION}",
    actions=(Action.DESCRIBE_LOG_DIRS, Action.ELECT_UNCLEAN),
    migrating=_ELECT_WITHOUT_ISR,
    kraft=_ELECT_WITHOUT_ISR,
)
def isr_empty() -> Violation:
    """A partition's ISR is empty.

    With eligible leader replicas, and in releases up to 1.0, a partition without a leader has an empty
    ISR. That form is reported as `partition-offline`.
    """
    by_new_controller = coalesce_false(col("modern") & (col("stamp") == col("epoch")))
    return Violation(
        when=col("has_state") & ~col("deleting") & ~is_non_empty("isr") & (has_leader() | by_new_controller),
        message=format_message("the ISR is empty, with leader %s", "leader"),
    )


@check(
    "recovery-state-invalid",
    PARTITIONS,
    Kind.CORRUPTION,
    requires=(Capability.ZNODES,),
    harm="The leader's ISR changes are refused.",
    remedy=REPAIR_STATE,
    actions=(Action.DESCRIBE_TOPIC,),
    migrating=RESYNC_MIRROR,
)
def recovery_state_invalid() -> Violation:
    """The leader recovery state is neither 0 nor 1, or is 1 while followers are in sync.

    After an unclean election it is 1, with the leader alone in the ISR.
    """
    state = col("recovery_state")
    return Violation(
        when=col("has_state") & (~state.isin(0, 1) | ((state == 1) & (size("isr") > 1))),
        message=format_message("leader_recovery_state is %s with ISR %s", state, "isr"),
    )


@check(
    "leader-recovering",
    PARTITIONS,
    Kind.STUCK,
    requires=(Capability.ZNODES,),
    harm="Followers cannot join the ISR.",
    remedy="Read the leader's log for the partition. If that broker is stuck, restart it; the partition "
    "is offline meanwhile.",
    actions=(Action.DESCRIBE_TOPIC,),
    yields_to=("recovery-state-invalid",),
    tags=(Tag.AFFECTS_MIGRATION, Tag.AVAILABILITY),
)
def leader_recovering() -> Violation:
    """A leader has not finished recovering from an unclean election.

    It is normal just after the election, and while the partition has no leader.
    """
    return Violation(
        when=has_leader() & (col("recovery_state") == 1) & ~col("deleting") & ~col("down"),
        message=format_message("leader %s is still recovering from an unclean election", "leader"),
        since=col("znode.mtime"),
    )


@check(
    "isr-outside-assignment",
    PARTITIONS,
    Kind.STUCK,
    critical=True,
    harm="The ISR counts a copy that may not exist.",
    remedy="While the partition has a leader, reassign it to include that broker, then reassign again to "
    f"remove it. {MOVE_COST}",
    actions=(Action.DESCRIBE_TOPIC,),
    migrating=RESYNC_MIRROR,
    kraft=replace(INVALID_RECORD, grace=timedelta()),
    tags=(Tag.REASSIGNMENT_SYMPTOM,),
    grouped_under="state-value-invalid",
)
def isr_outside_assignment() -> Violation:
    """An ISR member is not one of the partition's assigned replicas.

    KRaft changes both in one record, and gets no grace. On ZooKeeper, cancelling or replacing a
    reassignment, and dual write during a migration, change the assignment a moment before the ISR.
    """
    unassigned_members = array_except("isr", "replicas")
    return Violation(
        when=col("has_state") & is_assigned() & is_non_empty(unassigned_members),
        message=format_message(
            "ISR %s has %s, which is not in the assignment %s", "isr", unassigned_members, "replicas"
        ),
        brokers=unassigned_members,
        since=get_last_write_time(),
    )


@check(
    "leader-outside-assignment",
    PARTITIONS,
    Kind.STUCK,
    critical=True,
    harm="The partition may not be served at all.",
    remedy=f"First {RE_ELECT}. If it stays, reassign the partition to include that broker. {NEEDS_LEADER}",
    actions=(Action.DESCRIBE_TOPIC,),
    migrating=RESYNC_MIRROR,
    kraft=replace(INVALID_RECORD, grace=timedelta()),
    tags=(Tag.REASSIGNMENT_SYMPTOM,),
)
def leader_outside_assignment() -> Violation:
    """A partition's leader is not one of its assigned replicas.

    KRaft changes both in one record, and gets no grace. On ZooKeeper, cancelling or replacing a
    reassignment, and dual write, change the assignment a moment before the leader.
    """
    return Violation(
        when=has_leader() & is_assigned() & ~array_contains("replicas", col("leader")),
        message=format_message("leader %s is not in the assignment %s", "leader", "replicas"),
        brokers=array("leader"),
        since=get_last_write_time(),
    )


@check(
    "state-orphan",
    PARTITIONS,
    Kind.CORRUPTION,
    requires=(Capability.ZNODES,),
    harm="The partition's data is invisible to clients.",
    remedy="Find the brokers whose log directories hold the partition. Put it back into the topic's znode "
    f"with those brokers, then {RE_ELECT}. A broker that is left out can delete its copy.",
    actions=(Action.DESCRIBE_LOG_DIRS,),
    migrating=RESYNC_MIRROR,
    tags=(Tag.REPAIRED_BY_DELETION,),
)
def state_orphan() -> Violation:
    """A partition has a znode of its own, but the topic's assignment does not list it.

    Dual write can leave one briefly while it resynchronises. A topic with no usable assignment is
    reported once, not for each partition.
    """
    return Violation(
        when=when(col("topic_is_laid_out"), col("replicas").isNull()),
        message=format_message("the assignment of %s does not list this partition", "topic"),
        transient=col("migrating"),
    )


@check(
    "state-epoch-ahead",
    PARTITIONS,
    Kind.CORRUPTION,
    requires=(Capability.ZNODES,),
    harm="The controller refuses to elect a leader or shrink the ISR for the partition.",
    remedy=f"Set /controller_epoch above the highest epoch in any state, then {RE_ELECT}.",
    migrating=UNEXPECTED_MIGRATION,
    tags=(Tag.BLOCKS_ROLLBACK,),
    needs="a state and a /controller_epoch that parse",
)
def state_epoch_ahead() -> Violation:
    """A state carries a controller epoch that the cluster has not reached.

    Lower epochs are normal. During a migration states carry the KRaft quorum's epoch instead. When
    /controller_epoch itself fell, only the state with the highest epoch is reported.
    """
    follows_the_fall = coalesce_false(col("stamp") <= col("epoch_before_fall"))
    is_example = col("path") == col("highest_stamp_path")
    is_ahead = col("has_state") & ~col("migrating") & (col("stamp") > col("epoch"))
    return Violation(
        when=is_ahead & (~follows_the_fall | is_example),
        message=format_message(
            "written in controller epoch %s, but /controller_epoch is %s", "stamp", "epoch"
        ),
    )


@check(
    "leader-epoch-above-version",
    PARTITIONS,
    Kind.HYGIENE,
    requires=(Capability.ZNODES,),
    harm="None by itself. It hints that the state was edited or the tree was copied.",
    remedy="Find out whether the tree was edited, copied, or once mirrored by KRaft.",
)
def leader_epoch_above_version() -> Violation:
    """A leader epoch is higher than the number of writes to its znode.

    Dual write merges several changes into one write, so any past migration explains it.
    """
    return Violation(
        when=col("has_state") & ~col("migrating") & (col("leader_epoch") > col("znode.version")),
        message=format_message(
            "leader epoch %s is above the znode's version %s", "leader_epoch", "znode.version"
        ),
    )
