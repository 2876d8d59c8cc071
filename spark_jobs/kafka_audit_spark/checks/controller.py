"""The controller, its epoch, and the cluster's other single znodes."""

from kafka_audit_spark.checks.availability import LIVENESS
from kafka_audit_spark.checks.declaration import RootCause, Variant, Violation, check
from kafka_audit_spark.checks.remedy_steps import HOLD_MIGRATION, RE_ELECT, UNEXPECTED_MIGRATION
from kafka_audit_spark.contract.enums import BROKER_SYMPTOM_TAGS, Kind, Tag
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.contract.tables import CLUSTER
from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import coalesce_false, format_message, is_non_empty
from kafka_audit_spark.expressions.functions import Column, col, lit, when

RAISE_EPOCH = f"Set /controller_epoch above every epoch in use, then {RE_ELECT}."
# The first version of the registration that only releases with a cluster id write.
_REGISTRATION_WITH_CLUSTER_ID = 4
# The first version of the registration that only releases from 2.7 write.
MODERN_REGISTRATION = 5
_MAX_BLOCK_SIZE = 2**31 - 1


def get_controller_registration() -> Column:
    return f.get(f.filter("registrations", lambda broker: broker["broker"] == col("controller")), 0)


def is_paired() -> Column:
    """Return whether one transaction created /controller and raised the epoch, as from Kafka 2.1."""
    return col("controller_znode.czxid") == col("epoch_znode.mzxid")


@check(
    "cluster-down",
    CLUSTER,
    Kind.HEALTH,
    critical=True,
    harm="Nothing is served.",
    migration_harm="Partitions cannot be judged until there is a controller.",
    remedy="Start the brokers. If they are running, check that they can reach ZooKeeper.",
    migrating=Variant(
        "Start the brokers. If they are running, they may have moved to KRaft: set allow_migration and "
        "bootstrap_server for the cluster."
    ),
    kraft=Variant("Start the brokers. If they are running, check that they can reach the controllers."),
    tags=(Tag.HIDES_BLOCKERS, Tag.OUTAGE, Tag.NEEDS_LIVE_BROKERS),
    root_cause=RootCause(4, (*BROKER_SYMPTOM_TAGS, Tag.CONTROLLER_SYMPTOM, Tag.NEEDS_LIVE_BROKERS)),
    parameter="allow_migration",
    needs=LIVENESS,
)
def cluster_down() -> Violation:
    """No broker is registered.

    A stopped cluster can still name a leader for each partition, and is reported this once. Brokers
    that move to KRaft during a migration count as live.
    """
    return Violation(
        when=~is_non_empty("live"),
        message=lit("no broker is registered"),
        path=lit("/brokers/ids"),
    )


@check(
    "controller-missing",
    CLUSTER,
    Kind.STUCK,
    critical=True,
    requires=(Capability.ZNODES,),
    harm="No leader is elected when a broker fails, and no admin request is served.",
    migration_harm="Partitions cannot be judged until there is a controller.",
    remedy="Read controller.log on the brokers for why the election fails.",
    yields_to=("cluster-down",),
    tags=(Tag.HIDES_BLOCKERS, Tag.OUTAGE, Tag.NEEDS_LIVE_BROKERS),
    root_cause=RootCause(5, (Tag.CONTROLLER_SYMPTOM, Tag.STALE_METADATA)),
)
def controller_missing() -> Violation:
    """Brokers are registered, but none is the controller.

    It is normal for a moment during each election.
    """
    return Violation(
        when=~col("controller_exists"),
        message=format_message("there is no controller among brokers %s", "registered"),
        episode=col("epoch"),
        path=lit("/controller"),
    )


@check(
    "controller-not-live",
    CLUSTER,
    Kind.STUCK,
    critical=True,
    requires=(Capability.ZNODES,),
    harm="No leader is elected when a broker fails, and no other broker can take over.",
    remedy=f"Start that broker. If it does not exist or cannot start, {RE_ELECT}.",
    migrating=UNEXPECTED_MIGRATION,
    tags=(Tag.BROKER_SYMPTOM, Tag.NEEDS_LIVE_BROKERS, Tag.UNHANDLED_DEPARTURE),
    parameter="allow_migration",
    needs=LIVENESS,
)
def controller_not_live() -> Violation:
    """The controller is not a registered broker.

    During a migration it is a KRaft node. Up to 1.0 a broker could win just before it registered.
    """
    return Violation(
        when=col("controller_exists") & ~f.array_contains("live", col("controller")),
        message=format_message("controller %s is not among the live brokers %s", "controller", "live"),
        brokers=f.array("controller"),
        episode=col("controller_znode.czxid"),
        path=lit("/controller"),
    )


@check(
    "controller-session-mismatch",
    CLUSTER,
    Kind.STUCK,
    requires=(Capability.ZNODES,),
    harm="The broker may not know that it is the controller.",
    remedy=f"Read that broker's controller.log, then {RE_ELECT}.",
    migrating=UNEXPECTED_MIGRATION,
    needs=LIVENESS,
)
def controller_session_mismatch() -> Violation:
    """/controller belongs to another session than its broker's registration.

    The nodes of an expired session can linger for a moment.
    """
    own, registered = (
        col("controller_znode.ephemeral_owner"),
        get_controller_registration()["znode"]["ephemeral_owner"],
    )
    is_live = col("controller_exists") & f.array_contains("live", col("controller"))
    return Violation(
        when=is_live & (own != 0) & (registered != 0) & (own != registered),
        message=format_message(
            "/controller is held by session 0x%s, but broker %s is registered by 0x%s",
            *(f.lower(f.hex(own)), "controller", f.lower(f.hex(registered))),
        ),
        episode=col("controller_znode.czxid"),
        path=lit("/controller"),
    )


@check(
    "controller-epoch-missing",
    CLUSTER,
    Kind.CORRUPTION,
    requires=(Capability.ZNODES,),
    harm="The next controller starts again at epoch 1, and brokers reject it.",
    remedy=RAISE_EPOCH,
    migrating=HOLD_MIGRATION,
)
def controller_epoch_missing() -> Violation:
    """/controller_epoch is gone, although a controller or partition states exist.

    Before 2.1 the very first election wrote /controller a moment before the epoch.
    """
    has_states = col("highest_stamp").isNotNull()
    return Violation(
        when=~col("epoch_exists") & (has_states | col("controller_exists")),
        message=when(
            has_states, format_message("there is no epoch, but states go up to %s", "highest_stamp")
        ).otherwise("there is a controller, but no epoch"),
        # A cluster that is created during the capture has states that its first round could not see.
        transient=~coalesce_false(col("controller_exists") & col("modern")),
        path=lit("/controller_epoch"),
    )


@check(
    "controller-epoch-unpaired",
    CLUSTER,
    Kind.CORRUPTION,
    requires=(Capability.ZNODES,),
    harm="ZooKeeper refuses the controller's writes once the epoch's version has moved.",
    remedy=f"Find what wrote the epoch, then {RE_ELECT}.",
    migrating=HOLD_MIGRATION,
    tags=(Tag.AFFECTS_ROLLBACK,),
    needs="a registration from Kafka 2.7 or later, as proof that elections are one transaction",
    yields_to=("controller-epoch-regressed", "controller-changed-without-epoch", "controller-not-live"),
)
def controller_epoch_unpaired() -> Violation:
    """/controller_epoch was last written by something other than the current controller's election.

    Before 2.1 an election took two writes.
    """
    is_modern = col("migrating") | coalesce_false(
        get_controller_registration()["version"] >= MODERN_REGISTRATION
    )
    both_exist = col("controller_exists") & col("epoch_exists")
    return Violation(
        when=both_exist & ~is_paired() & when(is_modern & col("epoch").isNotNull(), True),
        message=format_message(
            "epoch %s was not written by the election of controller %s", "epoch", "controller"
        ),
        transient=col("migrating"),
        path=lit("/controller_epoch"),
    )


@check(
    "controller-epoch-version-skew",
    CLUSTER,
    Kind.HYGIENE,
    requires=(Capability.ZNODES,),
    harm="None by itself. It hints that the epoch was edited or the tree was copied.",
    remedy="Find out whether someone repaired the epoch or copied the tree.",
    yields_to=("controller-epoch-regressed", "controller-changed-without-epoch"),
)
def controller_epoch_version_skew() -> Violation:
    """The controller epoch does not match the number of writes to its znode.

    They are equal in a cluster born on 2.1 or later, and differ by one in older ones.
    """
    return Violation(
        when=col("epoch_exists") & ~(col("epoch").cast("bigint") - col("epoch_znode.version")).isin(0, 1),
        message=format_message(
            "the epoch is %s, but its znode's version is %s", "epoch", "epoch_znode.version"
        ),
        path=lit("/controller_epoch"),
    )


@check(
    "cluster-id-missing",
    CLUSTER,
    Kind.CORRUPTION,
    requires=(Capability.ZNODES,),
    harm="The next broker to start invents a new id, and the others then refuse to start.",
    remedy="Restart no broker until /cluster/id is restored from cluster.id in a broker's meta.properties.",
    migrating=HOLD_MIGRATION,
    tags=(Tag.FORBIDS_RESTART,),
    needs="a registration that tells whether the brokers are 0.10.1 or later",
)
def cluster_id_missing() -> Violation:
    """Brokers are registered, but the cluster has no id.

    Releases before 0.10.1 have none.
    """
    newest = f.array_max("registrations.version")
    had_one = col("before.marks.cluster_id_changed.last").isNotNull() & ~col("replaced")
    should_have = when(had_one | (newest >= _REGISTRATION_WITH_CLUSTER_ID), True).when(newest <= 2, False)
    return Violation(
        when=~col("cluster_id_exists") & is_non_empty("registered") & should_have,
        message=lit("brokers are registered, but there is no cluster id"),
        path=lit("/cluster/id"),
    )


@check(
    "producer-block-invalid",
    CLUSTER,
    Kind.CORRUPTION,
    requires=(Capability.ZNODES,),
    harm="Idempotent and transactional producers cannot get an id.",
    remedy="Write a block that starts above the highest producer id in use.",
    migrating=HOLD_MIGRATION,
)
def producer_block_invalid() -> Violation:
    """The latest block of producer ids starts below zero, ends before it starts, or holds billions.

    The znode is empty until the first block is handed out.
    """
    is_used = col("block_exists") & ~col("block_is_empty")
    fits = f.try_subtract("block_end", "block_start").between(0, _MAX_BLOCK_SIZE - 1)
    return Violation(
        when=is_used & ((col("block_start") < 0) | (col("block_end") < 0) | ~fits),
        message=format_message("the block runs from %s to %s", "block_start", "block_end"),
        path=lit("/latest_producer_id_block"),
    )
