"""Whether each partition has a live leader and a true ISR."""

from kafka_audit_spark.checks.declaration import Variant, Violation, check
from kafka_audit_spark.checks.partition_state import has_leader, is_assigned
from kafka_audit_spark.checks.remedy_steps import (
    CONTROLLER_FAILOVER,
    FAIL_OVER,
    RE_ELECT,
    RESYNC_MIRROR,
    UNCLEAN_ELECTION,
)
from kafka_audit_spark.contract.enums import Action, Kind, Tag
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.contract.tables import PARTITIONS
from kafka_audit_spark.expressions.columns import build_empty_broker_array, format_message, is_non_empty
from kafka_audit_spark.expressions.functions import (
    Column,
    array,
    array_contains,
    array_except,
    array_intersect,
    coalesce,
    col,
    concat,
    size,
    when,
)

LIVENESS = "metadata that parses and, during a migration, bootstrap_server for the list of live brokers"

# What else fails while a partition of one of these topics refuses writes.
INTERNAL_TOPIC_EFFECTS = {
    "__consumer_offsets": "consumer groups on those partitions cannot commit offsets",
    "__transaction_state": "transactional producers on those partitions cannot commit",
}

_ELECT_THROUGH_KRAFT = Variant(
    "Look for a failed disk on that broker. If there is none, run a preferred leader election. If it "
    f"stays: {FAIL_OVER}",
    (Action.DESCRIBE_LOG_DIRS, Action.ELECT_PREFERRED),
)


def is_expected_online() -> Column:
    """Return whether the partition should be served: not in a stopped cluster or a topic being deleted."""
    return is_assigned() & ~col("deleting") & ~col("down")


def is_managed_by_controller() -> Column:
    """Return whether a controller should update the state. `controller-missing` reports its absence."""
    return is_expected_online() & col("expects_controller")


def find_non_live_brokers(brokers: str) -> Column:
    """Return the non-live brokers of the column `brokers`: `replicas`, `isr` or `target`.

    It uses the precomputed column `gone`, because searching `live` for each broker is slow.
    """
    empty_array = when(col(brokers).isNotNull() & col("gone").isNotNull(), build_empty_broker_array())
    return when(is_non_empty("gone"), array_intersect(brokers, "gone")).otherwise(empty_array)


def find_failed_replicas(brokers: Column) -> Column:
    """Return those of `brokers` whose replica is known to be in an offline log directory."""
    return coalesce(array_intersect(brokers, "failed_replicas"), build_empty_broker_array())


def _has_no_leader() -> Column:
    return col("has_state") & (col("leader") == -1)


def _find_electable_replicas() -> Column:
    return array_intersect(array_intersect("isr", "replicas"), "live")


def _find_unclean_candidates() -> Column:
    """Return the last known leader of a partition without ISR or, if that was cleared, every replica."""
    return (
        when(is_non_empty("last_known"), col("last_known"))
        .when(size("last_known") == 0, col("replicas"))
        .otherwise(build_empty_broker_array())
    )


def is_caught_up() -> Column:
    """Return whether the target of a reassignment is in sync, or null if there is no reassignment."""
    return ~is_non_empty(array_except("target", concat("isr", "observers")))


@check(
    "leader-not-live",
    PARTITIONS,
    Kind.STUCK,
    critical=True,
    harm="The partition takes no reads or writes.",
    remedy=f"Start that broker. If it stays down, the controller missed its departure: {RE_ELECT}.",
    actions=(Action.DESCRIBE_TOPIC,),
    migrating=CONTROLLER_FAILOVER,
    kraft=CONTROLLER_FAILOVER,
    tags=(
        Tag.REFUSES_WRITES,
        Tag.OFFLINE,
        Tag.BROKER_ABSENCE,
        Tag.CONTROLLER_SYMPTOM,
        Tag.UNHANDLED_DEPARTURE,
    ),
    needs=LIVENESS,
)
def leader_not_live() -> Violation:
    """A partition's leader is not a registered broker.

    It is normal for the moment between a broker's death and the election.
    """
    return Violation(
        when=is_managed_by_controller() & has_leader() & ~array_contains("live", col("leader")),
        message=format_message("leader %s is not registered", "leader"),
        brokers=array("leader"),
        since=col("unwritable.since"),
        episode=col("leader_epoch"),
    )


@check(
    "isr-member-not-live",
    PARTITIONS,
    Kind.STUCK,
    critical=True,
    harm="The ISR overstates how many copies there are.",
    remedy=f"Start that broker. If it stays down, the controller missed its departure: {RE_ELECT}.",
    actions=(Action.DESCRIBE_TOPIC,),
    migrating=CONTROLLER_FAILOVER,
    kraft=CONTROLLER_FAILOVER,
    tags=(Tag.BROKER_ABSENCE, Tag.CONTROLLER_SYMPTOM, Tag.UNHANDLED_DEPARTURE),
    needs=LIVENESS,
    yields_to=("partition-offline", "state-value-invalid"),
)
def isr_member_not_live() -> Violation:
    """A follower in the ISR is not a registered broker.

    It is normal during a failover. Kafka keeps the last ISR member on purpose, even when it is dead.
    """
    dead = array_except(find_non_live_brokers("isr"), array("leader"))
    return Violation(
        when=is_managed_by_controller()
        & col("has_state")
        & (size("isr") > 1)
        & is_non_empty(find_non_live_brokers("isr"))
        & is_non_empty(dead),
        message=format_message("ISR %s has %s, which is not registered", "isr", dead),
        brokers=dead,
        episode=col("leader_epoch"),
    )


@check(
    "partition-offline",
    PARTITIONS,
    Kind.HEALTH,
    critical=True,
    harm="The partition takes no reads or writes.",
    remedy="Start a broker that is in the ISR, which loses nothing. Do not reassign the partition: a move "
    f"cannot finish without a leader. {UNCLEAN_ELECTION}",
    actions=(Action.DESCRIBE_TOPIC, Action.ELECT_UNCLEAN),
    kraft=Variant(
        "Start a broker that is in the ISR or is eligible, or else the last known leader. Do not reassign "
        "the partition: a move cannot finish without a leader. Do not change min.insync.replicas, which "
        f"clears the eligible replicas. {UNCLEAN_ELECTION}"
    ),
    tags=(Tag.REFUSES_WRITES, Tag.OFFLINE, Tag.BROKER_ABSENCE),
)
def partition_offline() -> Violation:
    """A partition has no leader, and no in-sync replica is alive.

    A topic that is being deleted loses its leaders on purpose.
    """
    # Eligible leader replicas (KIP-966) have left the ISR, but can take over. Only KRaft has them.
    eligible, last_known = (coalesce(name, build_empty_broker_array()) for name in ("eligible", "last_known"))
    awaited = when(is_non_empty(eligible), eligible).otherwise(_find_unclean_candidates())
    return Violation(
        when=is_expected_online()
        & _has_no_leader()
        & (col("migrating") | ~is_non_empty(_find_electable_replicas())),
        message=when(
            is_non_empty(eligible),
            format_message("no leader, and none of the eligible replicas %s can take over", eligible),
        )
        .when(
            is_non_empty(last_known),
            format_message("no leader and no eligible replica; the last leader was %s", last_known),
        )
        .otherwise(format_message("no leader, and no member of ISR %s can take over", "isr")),
        brokers=concat(
            find_non_live_brokers("isr"),
            array_except(awaited, "live"),
            find_failed_replicas(concat("isr", awaited)),
        ),
        since=col("unwritable.since"),
        transient=col("migrating"),
    )


@check(
    "no-clean-candidate",
    PARTITIONS,
    Kind.HEALTH,
    critical=True,
    requires=(Capability.QUORUM,),
    harm="The partition takes no reads or writes, and its next election can lose acknowledged records.",
    remedy="Copy the logs of all its replicas, then start the last known leader, which is the most likely to "
    "have every record. Kafka elects it as soon as it returns, and records that it lacks are lost. If no "
    f"last leader is known, start every replica. {UNCLEAN_ELECTION}",
    actions=(Action.DESCRIBE_TOPIC, Action.ELECT_UNCLEAN),
    tags=(Tag.BROKER_SYMPTOM,),
    needs="a partition whose leader epoch does not change during the capture",
    grouped_under="partition-offline",
)
def no_clean_candidate() -> Violation:
    """A partition has no leader, no in-sync replica and no eligible leader replica.

    No legal restart causes this. An unclean shutdown removes a broker from the eligible replicas, and any
    change of min.insync.replicas clears them.
    """
    has_empty_isr = col("audit_settings.is_kraft") & _has_no_leader() & ~is_non_empty("isr")
    return Violation(
        when=is_expected_online() & has_empty_isr & ~is_non_empty("eligible"),
        message=format_message(
            "no replica is known to be complete; the candidates are %s", _find_unclean_candidates()
        ),
        brokers=array_except(_find_unclean_candidates(), "live"),
        since=col("unwritable.since"),
    )


@check(
    "leader-not-elected",
    PARTITIONS,
    Kind.STUCK,
    critical=True,
    harm="The partition takes no reads or writes.",
    remedy=f"Look for a failed disk on that broker. If there is none, {RE_ELECT}.",
    actions=(Action.DESCRIBE_TOPIC, Action.DESCRIBE_LOG_DIRS),
    migrating=_ELECT_THROUGH_KRAFT,
    kraft=_ELECT_THROUGH_KRAFT,
    tags=(Tag.REFUSES_WRITES, Tag.OFFLINE, Tag.BROKER_SYMPTOM, Tag.CONTROLLER_SYMPTOM),
    needs=LIVENESS,
)
def leader_not_elected() -> Violation:
    """A partition has no leader, although an in-sync replica is alive.

    It is normal while that broker starts.
    """
    return Violation(
        when=is_managed_by_controller() & _has_no_leader() & is_non_empty(_find_electable_replicas()),
        message=format_message("no leader, although %s is live and in sync", _find_electable_replicas()),
        brokers=find_failed_replicas(col("isr")),
        since=col("unwritable.since"),
        episode=col("leader_epoch"),
    )


@check(
    "state-missing",
    PARTITIONS,
    Kind.STUCK,
    critical=True,
    requires=(Capability.ZNODES,),
    harm="The partition cannot be used.",
    migration_harm="KRaft declares every replica in sync and the first one leader, whatever they hold.",
    remedy=f"If the partition is new, start its replicas; if they run, {RE_ELECT}. If it has ever held "
    "records, do neither yet: the controller would declare every live replica in sync, and records that "
    "the new leader lacks would be lost. First compare the replicas' logs, and create the state with the "
    "longest as leader and only ISR member, and a leader_epoch above any in their leader-epoch-checkpoint "
    "files.",
    actions=(Action.DESCRIBE_LOG_DIRS,),
    migrating=RESYNC_MIRROR,
    tags=(Tag.REFUSES_WRITES, Tag.BROKER_SYMPTOM, Tag.CONTROLLER_SYMPTOM),
)
def state_missing() -> Violation:
    """An assigned partition has no state znode.

    Creating a topic or adding partitions writes the assignment first, and a deletion removes it last.
    """
    return Violation(
        when=~col("has_state") & is_managed_by_controller(),
        message=format_message("assigned to %s, but has no state", "replicas"),
        since=col("unwritable.since"),
    )
