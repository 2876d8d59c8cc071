"""Open transactions, beyond whose first offset a read_committed consumer cannot read."""

from kafka_audit_spark.checks.declaration import Violation, check
from kafka_audit_spark.contract.enums import Action, Kind
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.contract.tables import TRANSACTIONS
from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import coalesce_false, format_message, is_non_empty
from kafka_audit_spark.expressions.functions import Column, col, when

_HARM = "Consumers with isolation.level=read_committed get no newer record, and compaction stops there."
_ABORT = "Aborting a transaction discards its records, so ask the producer's owners first."
# A coordinator aborts a transaction that timed out only on its next periodic scan.
_TIMEOUT_FACTOR = 1.1


def _exceeds_max_timeout(since: Column) -> Column:
    return col("now") - since > col("max_timeout_ms") * _TIMEOUT_FACTOR


@check(
    "transaction-hanging",
    TRANSACTIONS,
    Kind.STUCK,
    requires=(Capability.STABLE_OFFSETS, Capability.PRODUCERS),
    harm=_HARM,
    remedy=f"No coordinator will end it. Confirm it with find-hanging, then abort it. {_ABORT}",
    actions=(Action.FIND_HANGING_TRANSACTIONS, Action.ABORT_TRANSACTION),
    needs="Read on the topic, and an answer from the partition's leader",
)
def transaction_hanging() -> Violation:
    """A partition has an open transaction that no coordinator knows of.

    It is checked only with `describe_producers: true`, because the request needs Read on the topic. A
    transaction that was written to within transaction.max.timeout.ms is no finding.
    """
    hanging = f.filter(
        "transactions", lambda each: ~each["has_coordinator"] & _exceeds_max_timeout(each["last_write_ms"])
    )
    first = f.array_min(
        f.transform(
            hanging, lambda each: f.struct(each["start_offset"].alias("start"), each.alias("transaction"))
        )
    )["transaction"]
    return Violation(
        when=is_non_empty(hanging),
        message=format_message(
            "producer %s has left a transaction open from offset %s",
            first["producer_id"],
            first["start_offset"],
        ),
        episode=first["start_offset"],
    )


@check(
    "stable-offset-stuck",
    TRANSACTIONS,
    Kind.STUCK,
    requires=(Capability.STABLE_OFFSETS,),
    harm=_HARM,
    remedy="If a partition of __transaction_state is offline, start with it. Otherwise look for a hanging "
    f"transaction, and abort it. {_ABORT}",
    actions=(Action.FIND_HANGING_TRANSACTIONS, Action.ABORT_TRANSACTION),
    needs="an answer from the partition's leader",
    remembers="struct<offset:bigint,incarnation:bigint,since:bigint>",
    yields_to=("transaction-hanging",),
)
def stable_offset_stuck(mark: Column) -> Violation:
    """A transaction has blocked a partition's read_committed consumers for longer than any may last.

    The limit is the brokers' transaction.max.timeout.ms, 15 minutes by default. A transaction that is open
    for less, and a series of overlapping ones, is no finding.
    """
    offset = col("stable_offset")
    is_same = coalesce_false((mark["offset"] == offset) & mark["incarnation"].eqNullSafe(col("incarnation")))
    since = when(is_same, mark["since"]).otherwise(col("now"))
    return Violation(
        when=when(offset.isNotNull(), _exceeds_max_timeout(since)),
        message=format_message(
            "the stable offset has stayed at %s for %s minutes, and the high watermark is %s",
            *(offset, f.floor((col("now") - since) / 60_000), "high_watermark"),
        ),
        since=since,
        episode=offset,
        remember=when(offset.isNotNull(), f.struct(offset, "incarnation", since)),
    )
