"""The steps that several remedies share.

A remedy is prose. Its commands are `Action`s, which `kafka_audit.remedies.builder` prints with their
arguments.
"""

from kafka_audit_spark.checks.declaration import Variant
from kafka_audit_spark.contract.enums import Action, Tag

ACCEPT = "If it was intended, accept the finding, which discards the earlier value."
RE_ELECT = "force a controller election by deleting /controller, which pauses elections and admin requests"
RESTORE_SOURCE = "a backup of ZooKeeper's data (never an audit's snapshot, whose secrets are redacted)"
UNCLEAN_ELECTION = (
    "As the last resort, run an unclean election: Kafka takes the first live replica in the assignment, "
    "and every acknowledged record that this replica lacks is lost."
)
MOVE_COST = "A move copies whole partitions, so throttle it."
NEEDS_LEADER = "A move cannot finish while the partition has no leader, so restore the leader first."
NO_ZOOKEEPER_EDITS = "Change nothing in ZooKeeper: the KRaft controller overwrites it."
FAIL_OVER = (
    "Read the active KRaft controller's log. If a majority of the quorum is in sync without it, restart it "
    "so that another takes over."
)
ROLL_BACK = (
    "To roll back, follow 'Reverting to ZooKeeper mode' in Kafka's documentation, in its order: return "
    "every KRaft broker to ZooKeeper mode, deprovision the KRaft controller quorum, do the cleanup that it "
    "lists, then remove the migration settings from every broker in a rolling restart. A rollback loses "
    "every change that was not mirrored."
)

# While a KRaft controller holds /controller, ZooKeeper is only a copy of its metadata.
RESYNC_MIRROR = Variant(
    f"{NO_ZOOKEEPER_EDITS} Compare with what the brokers report. If only ZooKeeper's copy is wrong, read "
    "the active KRaft controller's log, then restart it so that its successor copies the metadata again. "
    "Neither finalise nor roll back the migration until the finding clears.",
    (Action.DESCRIBE_TOPIC, Action.DESCRIBE_QUORUM),
)
HOLD_MIGRATION = Variant(
    f"{NO_ZOOKEEPER_EDITS} Find what else writes to it, and read the active KRaft controller's log. Neither "
    "finalise nor roll back the migration until that explains the finding.",
    (Action.DESCRIBE_QUORUM,),
)
HOLD_MIGRATION_OR_ACCEPT = Variant(
    f"{HOLD_MIGRATION.remedy} {ACCEPT}", (Action.DESCRIBE_QUORUM, Action.ACCEPT)
)
RESYNC_MIRROR_OR_ACCEPT = Variant(f"{RESYNC_MIRROR.remedy} {ACCEPT}", (Action.DESCRIBE_TOPIC, Action.ACCEPT))
CONTROLLER_FAILOVER = Variant(FAIL_OVER, (Action.DESCRIBE_TOPIC, Action.DESCRIBE_QUORUM))
# Only a cluster with allow_migration turned off has these findings under a KRaft controller.
UNEXPECTED_MIGRATION = Variant(
    f"A KRaft controller is in charge. {NO_ZOOKEEPER_EDITS} If the migration is intended, set "
    f"allow_migration for the cluster. {ROLL_BACK}",
    (Action.DESCRIBE_QUORUM,),
)

INVALID_RECORD = Variant(
    "Kafka never writes this. Restart no node. Copy __cluster_metadata from a controller, and find the "
    "record that caused it in that copy.",
    (Action.DESCRIBE_TOPIC, Action.DESCRIBE_QUORUM),
    tags=(Tag.FORBIDS_RESTART,),
)
LOST_RECORDS = Variant(
    f"The metadata log lost records. Restart no broker until the controllers' logs explain it. {ACCEPT}",
    (Action.DESCRIBE_QUORUM, Action.ACCEPT),
    tags=(Tag.FORBIDS_RESTART,),
)
