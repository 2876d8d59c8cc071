"""The words that findings are described in. Imports nothing heavy."""

from enum import StrEnum, auto


class Severity(StrEnum):
    """How much a finding matters, worst first."""

    CRITICAL = "critical"
    WARNING = "warning"
    INFO = "info"


class Status(StrEnum):
    """Whether a finding counts against the gates."""

    FIRING = "firing"
    PENDING = "pending"
    SILENCED = "silenced"


class Kind(StrEnum):
    """A check's class, which sets its default severity and grace."""

    CORRUPTION = "corruption"
    STUCK = "stuck"
    HEALTH = "health"
    HYGIENE = "hygiene"


class Mode(StrEnum):
    """Which system holds the cluster's metadata, and so which remedies are safe."""

    ZOOKEEPER = "zookeeper"
    # A KRaft controller holds /controller and mirrors its changes to ZooKeeper.
    MIGRATING = "migrating"
    KRAFT = "kraft"


class Absence(StrEnum):
    """The values of the column `absence`, which is set only by the audit that finds the cause."""

    DELETED = "deleted"
    REMOVED_MANUALLY = "removed-manually"
    VANISHED = "vanished"


class Action(StrEnum):
    """A command that a check's remedy refers to. `kafka_audit.remedies.builder` fills in its arguments."""

    DESCRIBE_TOPIC = "describe-topic"
    DESCRIBE_TOPIC_CONFIG = "describe-topic-config"
    DESCRIBE_LOG_DIRS = "describe-log-dirs"
    DESCRIBE_QUORUM = "describe-quorum"
    DESCRIBE_GROUP = "describe-group"
    RESET_GROUP_OFFSET = "reset-group-offset"
    FIND_HANGING_TRANSACTIONS = "find-hanging-transactions"
    ABORT_TRANSACTION = "abort-transaction"
    LIST_REASSIGNMENTS = "list-reassignments"
    ELECT_PREFERRED = "elect-preferred"
    REMOVE_THROTTLE = "remove-throttle"
    DESCRIBE_BROKER_CONFIGS = "describe-broker-configs"
    REMOVE_BROKER_THROTTLE = "remove-broker-throttle"
    UNREGISTER_BROKER = "unregister-broker"
    DESCRIBE_FEATURES = "describe-features"
    WRITE_FIXES = "write-fixes"
    ACCEPT = "accept"
    ELECT_UNCLEAN = "elect-unclean"


class Tag(StrEnum):
    """A property of a check that code outside the catalogue selects checks by."""

    # The partition rejects writes, or at least those with acks=all.
    REFUSES_WRITES = auto()
    # The partition has no live leader, so it serves neither reads nor writes.
    OFFLINE = auto()
    # Reported by one audit only, and never repaired.
    EVENT = auto()
    # A broker that restarts would exit, or discard records.
    FORBIDS_RESTART = auto()
    # Its finding discards the other checks' marks.
    RESETS_HISTORY = auto()
    # The topic is gone, and Kafka did not delete it.
    TOPIC_LOST = auto()
    # Removing the topic's znodes is the repair.
    REPAIRED_BY_DELETION = auto()
    # A planned broker shutdown is expected to fail it, so a broker's silence covers it.
    MAINTENANCE = auto()

    # No controller updates the metadata, and Spark suppresses the dependent findings.
    OUTAGE = auto()
    # A replica is missing from the ISR.
    OUT_OF_SYNC = auto()
    # The broker responds, but receives no metadata updates from its controller.
    STALE_METADATA = auto()
    # The metadata went back from its baseline.
    REGRESSION = auto()
    # A finding that names an unregistered broker opens that broker's incident.
    BROKER_ABSENCE = auto()
    # The metadata still gives a role to an unregistered broker, which starting it may not fix.
    UNHANDLED_DEPARTURE = auto()
    # These three are grouped under a failed broker, a missing controller, and an open reassignment.
    BROKER_SYMPTOM = auto()
    CONTROLLER_SYMPTOM = auto()
    REASSIGNMENT_SYMPTOM = auto()
    # Undecidable while a KRaft controller hides which brokers are live. Implied by BROKER_ABSENCE and
    # CONTROLLER_SYMPTOM.
    NEEDS_LIVE_BROKERS = auto()
    # Spreads between partitions during one failure, so a new partition is not announced. Implied by OUTAGE,
    # CONTROLLER_SYMPTOM and BROKER_SYMPTOM_TAGS.
    AVAILABILITY = auto()

    # Only `migration-check` evaluates it.
    MIGRATION_HAZARD = auto()
    # These three make its answer no-go: before ZooKeeper's metadata is copied, after it, and for a rollback.
    BLOCKS_MIGRATION = auto()
    BLOCKS_FINALISATION = auto()
    BLOCKS_ROLLBACK = auto()
    # Other checks cannot run, so its answer is unknown.
    HIDES_BLOCKERS = auto()
    # These two are its warnings. Every critical check affects a migration too.
    AFFECTS_MIGRATION = auto()
    AFFECTS_ROLLBACK = auto()


BROKER_SYMPTOM_TAGS = (Tag.BROKER_SYMPTOM, Tag.BROKER_ABSENCE, Tag.STALE_METADATA)
