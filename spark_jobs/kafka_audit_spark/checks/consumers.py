"""Groups of the old consumer, which keeps members, owners and offsets in ZooKeeper."""

from kafka_audit_spark.checks.declaration import Variant, Violation, check
from kafka_audit_spark.checks.remedy_steps import ACCEPT, NO_ZOOKEEPER_EDITS
from kafka_audit_spark.contract.enums import Action, Kind, Tag
from kafka_audit_spark.contract.tables import CONSUMPTION, GROUPS
from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import coalesce_false, format_message, is_non_empty
from kafka_audit_spark.expressions.functions import Column, col, when

NEEDS_STABLE_GROUP = (
    "a group that can be read, does not rebalance during the capture, and subscribes to topics by name"
)
# How `TopicAndPartition` prints itself: up to 0.10.1, and from 0.10.2.
_PARTITION_FORMATS = ("[%s,%s]", "%s-%s")


def _build_offset_path() -> Column:
    return format_message("/consumers/%s/offsets/%s/%s", "group", "topic", "partition")


def _is_member(owner: Column) -> Column:
    """Return whether `owner` is a member's id, with or without a thread number."""
    member = f.regexp_replace(owner, r"-\d+\z", "")
    return f.array_contains("members", member) | f.array_contains("members", owner)


def _compute_java_hash(text: Column) -> Column:
    """Return `String.hashCode`, shifted by 2^31 so that it sorts as the signed value does."""
    unsigned = f.aggregate(
        f.split(text, ""),
        f.lit(0).cast("bigint"),
        lambda total, character: (total * 31 + f.ascii(character)) % 2**32,
    )
    return (unsigned + 2**31) % 2**32


def _is_round_robin(key_format: str) -> Column:
    def hash_claim(claim: Column) -> Column:
        return f.struct(
            _compute_java_hash(format_message(key_format, claim["topic"], claim["partition"])),
            claim["owner"].alias("owner"),
        )

    threads = f.get("thread_lists", 0)
    matches_thread = f.transform(
        f.sort_array(f.transform("claims", hash_claim)),
        lambda claim, index: claim["owner"] == f.get(threads, index % f.size(threads)),
    )
    return f.array_min(matches_thread)


@check(
    "owner-not-member",
    CONSUMPTION,
    Kind.STUCK,
    harm="The group cannot rebalance.",
    remedy="Stop the consumer process that owns the partition.",
    needs=NEEDS_STABLE_GROUP,
)
def owner_not_member() -> Violation:
    """A partition's owner is not a member of its group.

    It is normal for a moment when a member stops or its session changes. Third-party clients may
    not register at all.
    """
    return Violation(
        when=when(col("members").isNotNull(), col("owner").isNotNull() & ~_is_member(col("owner"))),
        message=format_message("owner %s is not a member of the group", "owner"),
        episode=col("owned_at_zxid"),
    )


@check(
    "partition-unowned",
    CONSUMPTION,
    Kind.STUCK,
    harm="Nobody consumes the partition.",
    remedy="Restart the group's members.",
    needs=NEEDS_STABLE_GROUP,
)
def partition_unowned() -> Violation:
    """A partition that a live member subscribes to has no owner.

    A rebalance releases every partition for a moment. Empty groups and wildcard subscriptions are
    left alone.
    """
    is_unowned = col("subscribed") & col("owner").isNull()
    return Violation(
        when=~col("down") & when(col("members").isNotNull() & (is_unowned | col("is_static")), is_unowned),
        message=f.lit("the group subscribes to it, but no member owns it"),
    )


@check(
    "owner-unexpected",
    GROUPS,
    Kind.HYGIENE,
    harm="The members' load is uneven.",
    remedy="Restart the group's members, unless they use an assignor of their own.",
    needs=NEEDS_STABLE_GROUP,
)
def owner_unexpected() -> Violation:
    """A group's owners match neither the range nor the round-robin assignor.

    It is normal during a rebalance. Threads without a partition are normal.
    """
    is_round_robin = _is_round_robin(_PARTITION_FORMATS[0]) | _is_round_robin(_PARTITION_FORMATS[1])
    # A missing owner, or one that is no member, is reported for its partition.
    all_are_members = (col("unowned") == 0) & f.forall("claims.owner", _is_member)
    is_off_range = coalesce_false((col("off_range") > 0) & all_are_members)
    # Round-robin has no single outcome when members subscribe to different topics.
    is_unexpected = is_off_range & when(f.size("thread_lists") == 1, ~is_round_robin)
    return Violation(
        when=is_non_empty("members") & when(col("members").isNotNull() & col("is_static"), is_unexpected),
        message=format_message(
            "%s owners differ from the range assignor's, and they are not round-robin", "off_range"
        ),
    )


@check(
    "offset-regressed",
    CONSUMPTION,
    Kind.HEALTH,
    harm="Records are processed again.",
    remedy=f"Ask the group's owners whether they reset it. {ACCEPT}",
    actions=(Action.ACCEPT,),
    remembers="struct<offset:bigint,incarnation:bigint>",
    tags=(Tag.REGRESSION,),
)
def offset_regressed(mark: Column) -> Violation:
    """A group's offset is lower than it was.

    Operators reset offsets on purpose, and a topic that was created again starts from zero.
    """
    same_topic = coalesce_false(mark["incarnation"] == col("incarnation"))
    return Violation(
        when=col("has_offset") & same_topic & (col("offset") < mark["offset"]),
        message=format_message("the offset fell from %s to %s", mark["offset"], "offset"),
        # An offset that outlived its topic says nothing about the next topic of that name.
        remember=when(
            col("offset").isNotNull(),
            f.struct("offset", when(col("committed_at_zxid") > col("incarnation"), col("incarnation"))),
        ),
        path=_build_offset_path(),
    )


@check(
    "offset-orphan",
    CONSUMPTION,
    Kind.HYGIENE,
    harm="If the topic is created again, the group starts at the wrong place.",
    remedy="If the topic is gone for good, delete the offset znode, which loses the group's position.",
    migrating=Variant(f"{NO_ZOOKEEPER_EDITS} This does no harm to the migration, so leave it.", ()),
    tags=(Tag.REPAIRED_BY_DELETION,),
)
def offset_orphan() -> Violation:
    """A group has an offset for a partition that does not exist.

    Deleting a topic leaves its offsets behind. An offset without an owner is normal.
    """
    return Violation(
        when=col("has_offset") & col("incarnation").isNull(),
        message=f.lit("there is an offset, but no such partition"),
        path=_build_offset_path(),
    )
