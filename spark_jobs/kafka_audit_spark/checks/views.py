"""Checks of each broker's responses."""

from datetime import timedelta

from kafka_audit_spark.checks.declaration import Variant, Violation, check
from kafka_audit_spark.checks.remedy_steps import RE_ELECT
from kafka_audit_spark.contract.enums import Action, Kind, Tag
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.contract.tables import REPLIES, VIEWS
from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import coalesce_false, format_message, is_non_empty
from kafka_audit_spark.expressions.functions import Column, col, when

NEEDS_COMPARABLE_VIEW = "permission to describe the topic, and an assignment and a state that parse"
_RECONNECT = "Check the network between the broker and the controller, then restart the broker."
# Before 2.7 a leader could take a minute to announce a change to its ISR.
_PROPAGATION_GRACE = timedelta(minutes=2)


def _hash_partition_state() -> Column:
    """Return a hash of the reference state. Each election changes it, which restarts the grace period."""
    return f.xxhash64("leader_epoch", "isr", f.coalesce("topic_id", f.array_min("views.topic_id")))


def _restrict_to_comparable(condition: Column) -> Column:
    return when(col("is_comparable").isNotNull(), col("is_comparable") & condition)


def _is_view_different(view: Column) -> Column:
    # A broker gives -1 for a leader that it knows to be down.
    misses_leader = (view["leader"] == -1) & ~f.array_contains("live", col("leader"))
    return coalesce_false(
        ((view["leader"] != col("leader")) & ~coalesce_false(misses_leader))
        | (view["leader_epoch"] != col("leader_epoch"))
        | (view["isr"] != f.array_sort("isr"))
        | (view["topic_id"] != col("topic_id"))
        | ~col("exists")
    )


def _format_partition_state(leader: Column, epoch: Column, isr: Column) -> Column:
    return f.concat_ws(
        ", ",
        when(leader.isNotNull(), format_message("leader %s", leader)),
        when(epoch.isNotNull(), format_message("epoch %s", epoch)),
        format_message("ISR %s", isr),
    )


@check(
    "broker-not-answering",
    REPLIES,
    Kind.STUCK,
    critical=True,
    harm="Clients cannot use the partitions that it leads, and the controller sees no reason to move them.",
    remedy="Read its log, and restart it if it hangs. If clients reach it, fix the audit's own route to it.",
    tags=(Tag.BROKER_SYMPTOM,),
    needs="an answer from at least one broker",
)
def broker_not_answering() -> Violation:
    """A registered broker does not answer at the address that it advertises.

    It is normal while a broker starts, and from a crash until its session expires.
    """
    return Violation(
        when=col("registered") & col("failure").isNotNull(),
        message=format_message("is registered, but %s %s", "address", "failure"),
        brokers=f.array("broker"),
    )


@check(
    "broker-controller-stale",
    REPLIES,
    Kind.STUCK,
    grace=_PROPAGATION_GRACE,
    requires=(Capability.ZNODES,),
    harm="The broker does not hear the controller, and sends admin clients to the wrong broker.",
    remedy=f"{_RECONNECT} If several brokers differ, {RE_ELECT}.",
    migrating=Variant(_RECONNECT),
    tags=(Tag.STALE_METADATA,),
    needs="an answer from the broker",
)
def broker_controller_stale() -> Violation:
    """A broker names another controller than ZooKeeper does.

    It is normal for a moment after an election. Under a KRaft controller, brokers name a random broker.
    """
    is_elected = coalesce_false(f.array_contains("live", col("elected"))) & ~col("migrating")
    differs = when(col("failure").isNull(), coalesce_false(col("controller") != col("elected")))
    return Violation(
        when=is_elected & (col("registered") | col("failure").isNull()) & differs,
        message=format_message("takes %s for the controller, which is %s", "controller", "elected"),
        brokers=f.array("broker"),
        episode=col("epoch"),
    )


@check(
    "broker-metadata-stale",
    VIEWS,
    Kind.STUCK,
    grace=_PROPAGATION_GRACE,
    harm="Clients that ask this broker are sent to the wrong leader, or miss the partition.",
    remedy=f"{_RECONNECT} If all brokers differ from ZooKeeper, {RE_ELECT}.",
    actions=(Action.DESCRIBE_TOPIC,),
    migrating=Variant(_RECONNECT),
    kraft=Variant(_RECONNECT),
    tags=(Tag.STALE_METADATA,),
    needs=NEEDS_COMPARABLE_VIEW,
    yields_to=("leader-claimed-twice",),
)
def broker_metadata_stale() -> Violation:
    """A broker's leader, ISR, leader epoch or topic id for a partition is not the cluster's.

    Every change differs until it reaches the broker, and a topic that is being deleted leaves the brokers
    first. The reference is a broker with the whole metadata log on KRaft, and otherwise ZooKeeper.
    """
    differing_views = f.filter("views", _is_view_different)
    brokers_without_partition = when(col("exists"), f.array_except("viewers", f.flatten("views.brokers")))
    stale = f.concat(f.flatten(differing_views["brokers"]), f.coalesce(brokers_without_partition, f.array()))
    view = f.get(differing_views, 0)
    broker_state = _format_partition_state(view["leader"], view["leader_epoch"], view["isr"])
    return Violation(
        when=_restrict_to_comparable(is_non_empty(stale)),
        message=when(
            ~is_non_empty(differing_views),
            format_message("broker %s does not know the partition", brokers_without_partition),
        )
        .when(
            ~col("exists"),
            format_message("broker %s serves this partition, which does not exist", view["brokers"]),
        )
        .when(
            view["topic_id"] != col("topic_id"),
            format_message(
                "broker %s has topic id %s, not %s", view["brokers"], view["topic_id"], "topic_id"
            ),
        )
        .otherwise(
            format_message(
                "broker %s has %s, not %s",
                *(
                    view["brokers"],
                    broker_state,
                    _format_partition_state(col("leader"), col("leader_epoch"), col("isr")),
                ),
            )
        ),
        brokers=stale,
        episode=_hash_partition_state(),
    )


@check(
    "leader-claimed-twice",
    VIEWS,
    Kind.STUCK,
    critical=True,
    harm="Records that the former leader accepts with acks=1 are lost, and its consumers see no new ones.",
    remedy="Stop the former leader now. Records that only it holds are lost when it rejoins, so copy its "
    "log first if they matter. Check its network to the controller before starting it again.",
    tags=(Tag.STALE_METADATA,),
    needs=NEEDS_COMPARABLE_VIEW,
)
def leader_claimed_twice() -> Violation:
    """Two brokers each say that they lead one partition.

    It is normal for the moment that an election takes to reach both.
    """
    claims = f.filter("views", lambda view: f.array_contains(view["brokers"], view["leader"]))["leader"]
    return Violation(
        when=_restrict_to_comparable(f.size(claims) > 1),
        message=format_message(
            "brokers %s each claim to lead, and the elected leader is %s",
            *(f.array_sort(claims), f.coalesce("leader", f.lit(-1))),
        ),
        brokers=f.array_except(claims, f.array("leader")),
        episode=_hash_partition_state(),
    )
