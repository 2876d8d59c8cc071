"""The move to KRaft, as ZooKeeper sees it."""

from kafka_audit_spark.checks.declaration import LONG_GRACE, RootCause, Violation, check
from kafka_audit_spark.checks.remedy_steps import ACCEPT, ROLL_BACK, UNEXPECTED_MIGRATION
from kafka_audit_spark.contract.enums import Action, Kind, Tag
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.contract.tables import CLUSTER
from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import coalesce_false, format_message
from kafka_audit_spark.expressions.functions import Column, col, lit, when

NEEDS_STABLE_CONTROLLER = (
    "a /migration that can be read and parsed, under one controller for the whole capture"
)
# A KRaft controller writes a record twice a second even when idle.
_MAX_RECORD_INTERVAL_MS = 2_000


def is_mirror_offset_unchanged(milliseconds: int) -> Column:
    """Return whether /migration has the offset that an audit saw over `milliseconds` ago."""
    is_same_offset = col("migration_offset") == col("before.migration_offset")
    return coalesce_false(is_same_offset & (col("now") - col("before.now") > milliseconds))


@check(
    "migration-leftover",
    CLUSTER,
    Kind.HEALTH,
    requires=(Capability.ZNODES,),
    harm="The next migration hangs, or skips its first copy and deletes the topics created since.",
    remedy="Finish the rollback: deprovision the KRaft controller quorum, so that no controller can start "
    "with migration enabled. Then delete /migration, which discards the earlier attempt's position, and "
    "remove the migration settings from every broker in a rolling restart.",
    migrating=UNEXPECTED_MIGRATION,
    tags=(Tag.BLOCKS_MIGRATION, Tag.AFFECTS_ROLLBACK),
    needs=NEEDS_STABLE_CONTROLLER,
)
def migration_leftover() -> Violation:
    """No migration is running, but /migration is empty or records a finished copy.

    A migration that is being prepared has offset -1.
    """
    is_stale = col("migration_is_empty") | (col("migration_offset") > 0)
    return Violation(
        when=~col("migrating") & col("migration_exists") & is_stale,
        message=when(col("migration_is_empty"), "/migration is empty").otherwise(
            format_message(
                "/migration records a copy up to offset %s, but no migration is running", "migration_offset"
            )
        ),
        path=lit("/migration"),
    )


@check(
    "migration-epoch-mismatch",
    CLUSTER,
    Kind.STUCK,
    grace=LONG_GRACE,
    requires=(Capability.ZNODES,),
    harm="ZooKeeper's copy is stale, so a rollback would lose changes.",
    remedy="Read the active KRaft controller's log for KRaftMigrationDriver.",
    actions=(Action.DESCRIBE_QUORUM,),
    tags=(Tag.AFFECTS_ROLLBACK, Tag.AFFECTS_MIGRATION),
    needs=NEEDS_STABLE_CONTROLLER,
)
def migration_epoch_mismatch() -> Violation:
    """A KRaft controller is in charge, but /migration is missing or names another controller or epoch.

    It is normal during a takeover and during the first copy.
    """
    named, epoch = col("migration.kraft_controller_id"), col("migration.kraft_controller_epoch")
    is_missing = ~col("migration_exists") | col("migration_is_empty")
    return Violation(
        when=col("migrating") & (is_missing | (named != col("controller")) | (epoch != col("kraft_epoch"))),
        message=format_message(
            "KRaft node %s is in charge in epoch %s, but /migration %s",
            *("controller", "kraft_epoch"),
            when(is_missing, "is missing").otherwise(
                format_message("names node %s in epoch %s", named, epoch)
            ),
        ),
        episode=col("kraft_epoch"),
        path=lit("/migration"),
    )


@check(
    "migration-offset-regressed",
    CLUSTER,
    Kind.CORRUPTION,
    requires=(Capability.ZNODES,),
    harm="ZooKeeper and KRaft disagree on what has been copied.",
    remedy=f"Do not finalise the migration until the controllers' logs explain it. {ACCEPT}",
    actions=(Action.ACCEPT,),
    tags=(Tag.AFFECTS_ROLLBACK, Tag.REGRESSION),
    needs=NEEDS_STABLE_CONTROLLER,
    remembers="struct<czxid:bigint,offset:bigint>",
)
def migration_offset_regressed(mark: Column) -> Violation:
    """The metadata offset in /migration is lower than it was.

    A new attempt creates the znode again and starts over.
    """
    same_attempt = col("migration_exists") & (col("migration_znode.czxid") == mark["czxid"])
    return Violation(
        when=mark.isNotNull() & same_attempt & (col("migration_offset") < mark["offset"]),
        message=format_message("the offset fell from %s to %s", mark["offset"], "migration_offset"),
        remember=when(
            col("migration_offset").isNotNull(), f.struct("migration_znode.czxid", "migration_offset")
        ),
        path=lit("/migration"),
    )


@check(
    "migration-mirror-stalled",
    CLUSTER,
    Kind.STUCK,
    requires=(Capability.ZNODES,),
    harm="ZooKeeper's copy is stale: a rollback would lose changes, and this audit sees an old cluster.",
    remedy="If the migration was finalised, audit the cluster through bootstrap_server instead of this "
    "ZooKeeper. Otherwise start the KRaft controllers, and read the active one's log for "
    f"KRaftMigrationDriver. {ROLL_BACK}",
    actions=(Action.DESCRIBE_QUORUM,),
    tags=(Tag.BLOCKS_FINALISATION, Tag.BLOCKS_ROLLBACK),
    root_cause=RootCause(7, (Tag.STALE_METADATA,)),
    needs=NEEDS_STABLE_CONTROLLER,
)
def migration_mirror_stalled() -> Violation:
    """A KRaft controller is in charge, but has stopped mirroring to ZooKeeper.

    The offset is -1 during the first copy. A finalised migration, and an idle controller with
    metadata.max.idle.interval.ms=0, look the same as a stalled one.
    """
    is_frozen = when(col("migration_znode").isNotNull(), col("is_mirror_frozen"))
    is_mirroring = col("migrating") & col("migration_exists") & (col("migration_offset") > 0)
    return Violation(
        when=is_mirroring & (is_frozen | is_mirror_offset_unchanged(_MAX_RECORD_INTERVAL_MS)),
        message=format_message("the mirror stands still at offset %s", "migration_offset"),
        since=col("migration_znode.mtime"),
        episode=col("migration_offset"),
        path=lit("/migration"),
    )
