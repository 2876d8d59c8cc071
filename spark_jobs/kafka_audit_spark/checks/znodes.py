"""Checks of a single znode, independent of the others."""

from kafka_audit_spark.checks.declaration import Violation, check
from kafka_audit_spark.checks.remedy_steps import (
    HOLD_MIGRATION,
    RE_ELECT,
    RESTORE_SOURCE,
    UNEXPECTED_MIGRATION,
)
from kafka_audit_spark.contract.enums import Kind, Tag
from kafka_audit_spark.contract.tables import NODES
from kafka_audit_spark.expressions.columns import format_message
from kafka_audit_spark.expressions.functions import Column, col, concat, lit, when

CHANGE_LOG_LIMIT = 1000
PERMISSION = "permission to read the znodes; a secured cluster shows some only to its brokers' identity"


def _is_unparsable() -> Column:
    return when(~col("unread"), col("problem").isNotNull())


@check(
    "payload-invalid",
    NODES,
    Kind.CORRUPTION,
    harm="Kafka ignores the data without a word, or the next controller fails on it.",
    migration_harm="The migration fails on the znode, or goes on without its data.",
    remedy=f"Copy the znode, then repair it or restore it from {RESTORE_SOURCE}. An old state or "
    "assignment can name replicas that lack records, so compare the replicas' logs first. For a topic or "
    f"a state, then {RE_ELECT}.",
    migrating=HOLD_MIGRATION,
    tags=(Tag.BLOCKS_MIGRATION, Tag.AFFECTS_ROLLBACK),
    needs=PERMISSION,
)
def payload_invalid() -> Violation:
    """A znode that Kafka parses does not have the form that Kafka expects.

    Unknown keys, empty configs, unescaped backslashes in old ACLs and, up to 1.0, a bare number in
    /controller are all legal.
    """
    is_old_form = col("is_bare_controller") & ~col("modern")
    return Violation(
        when=~col("is_informal") & ~is_old_form & _is_unparsable(),
        message=concat(lit("the znode "), "problem"),
    )


@check(
    "payload-unusual",
    NODES,
    Kind.HYGIENE,
    harm="Kafka's brokers do not mind, but tools that read the znode may fail.",
    remedy="Find the client that wrote it, and ignore this if it is one of yours.",
    needs=PERMISSION,
)
def payload_unusual() -> Violation:
    """A consumer's or a notification's znode is not in Kafka's usual form.

    Third-party consumers have forms of their own. Such a member still counts as live.
    """
    return Violation(
        when=col("is_informal") & _is_unparsable(),
        message=concat(lit("the znode "), "problem"),
    )


@check(
    "ephemeral-expected",
    NODES,
    Kind.CORRUPTION,
    harm="The znode never expires, so the broker looks alive after it dies and cannot register again.",
    remedy="Delete the znode. For /controller, that starts an election. For a registration, first check "
    "that the broker is no partition's last in-sync replica, and restart it afterwards.",
    migrating=HOLD_MIGRATION,
)
def ephemeral_expected() -> Violation:
    """A broker's registration or /controller is a persistent znode.

    A KRaft controller makes /controller persistent during a migration.
    """
    must_expire = col("is_registration") | (col("is_controller") & ~col("migrating"))
    return Violation(
        when=must_expire & (col("znode.ephemeral_owner") == 0),
        message=lit("the znode is persistent, so it belongs to no session"),
    )


@check(
    "notification-backlog",
    NODES,
    Kind.STUCK,
    harm="Brokers serve stale metadata.",
    remedy=f"The controller is not consuming notifications: {RE_ELECT}.",
    migrating=UNEXPECTED_MIGRATION,
    tags=(Tag.CONTROLLER_SYMPTOM,),
    needs=PERMISSION,
)
def notification_backlog() -> Violation:
    """An ISR or log-directory notification has not been consumed.

    A busy queue is normal: only the same notification staying counts. None is consumed during a
    controller failover or a migration.
    """
    is_waiting = when(~col("unread"), col("is_notification"))
    return Violation(
        when=col("is_queue") & col("expects_controller") & ~col("migrating") & is_waiting,
        message=lit("the controller has not consumed this notification, the oldest in its queue"),
        since=col("znode.ctime"),
    )


@check(
    "change-log-backlog",
    NODES,
    Kind.HYGIENE,
    harm="A listing above 4 MB breaks the brokers' sessions.",
    remedy="Find and stop whatever changes configs, ACLs or tokens so often.",
    tags=(Tag.AFFECTS_MIGRATION,),
    needs=PERMISSION,
)
def change_log_backlog() -> Violation:
    """A thousand or more config, ACL or token notifications have piled up.

    Kafka purges them only when another arrives, so a few old ones are normal.
    """
    return Violation(
        when=col("is_change_log") & (col("num_children") >= CHANGE_LOG_LIMIT),
        message=format_message("holds %s notifications", "num_children"),
    )
