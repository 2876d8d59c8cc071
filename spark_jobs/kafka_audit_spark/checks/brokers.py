"""Each broker's registration, and its share of the load."""

from kafka_audit_spark.checks.availability import LIVENESS
from kafka_audit_spark.checks.declaration import LONG_GRACE, Variant, Violation, check
from kafka_audit_spark.checks.remedy_steps import MOVE_COST
from kafka_audit_spark.contract.enums import Action, Kind, Tag
from kafka_audit_spark.contract.tables import BROKERS
from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import coalesce_false, format_message, is_non_empty
from kafka_audit_spark.expressions.functions import Column, col, when

_DEFAULT_IMBALANCE_PERCENTAGE = 10


def _is_live() -> Column:
    return f.array_contains("live", col("broker"))


def _get_addresses(endpoints: Column) -> Column:
    addresses = f.transform(endpoints, lambda endpoint: f.lower(f.substring_index(endpoint, "://", -1)))
    return f.filter(addresses, lambda address: ~address.startswith(":"))


@check(
    "endpoint-duplicate",
    BROKERS,
    Kind.HEALTH,
    harm="Requests for one broker reach the other.",
    remedy="Correct advertised.listeners on one of them.",
)
def endpoint_duplicate() -> Violation:
    """Two registered brokers advertise the same host and port.

    A null host with port -1 only means that there is no plaintext listener. A replaced broker's
    session can linger for some seconds.
    """
    own_value = _get_addresses(col("endpoints"))
    conflicting_brokers = f.filter(
        "peers",
        lambda peer: (
            (peer["broker"] != col("broker")) & f.arrays_overlap(own_value, _get_addresses(peer["endpoints"]))
        ),
    )
    return Violation(
        when=col("registered") & when(col("endpoints").isNotNull(), is_non_empty(conflicting_brokers)),
        message=format_message(
            "shares an address in %s with broker %s", "endpoints", conflicting_brokers["broker"]
        ),
    )


@check(
    "broker-rack-missing",
    BROKERS,
    Kind.HEALTH,
    grace=LONG_GRACE,
    harm="Replicas cannot be spread over racks. Kafka's reassignment tool refuses to generate a plan, and "
    "brokers without KRaft refuse to place new topics and partitions.",
    remedy="Set broker.rack on that broker, and restart it once that is safe for its partitions.",
)
def broker_rack_missing() -> Violation:
    """A broker has no rack, although others have.

    A cluster without racks is legal. It is normal during the rolling restart that introduces them.
    """
    has_no_rack = when(col("endpoints").isNotNull(), col("rack").isNull() & (col("rack_count") > 0))
    return Violation(
        when=col("registered") & has_no_rack,
        message=format_message(
            "has no rack, but others are on %s", f.array_distinct(f.array_compact(f.map_values("racks")))
        ),
        brokers=f.array("broker"),
    )


@check(
    "preferred-leader-imbalance",
    BROKERS,
    Kind.HEALTH,
    grace=LONG_GRACE,
    harm="Other brokers carry its load.",
    remedy="Run a preferred leader election, which loses no acknowledged record.",
    actions=(Action.ELECT_PREFERRED,),
    kraft=Variant(needs="metadata that can be read and parsed"),
    tags=(Tag.MAINTENANCE, Tag.NEEDS_LIVE_BROKERS),
    parameter="leader_imbalance_percentage",
    needs="the brokers' leader.imbalance.per.broker.percentage, for an imbalance below Kafka's default of "
    "10%: set leader_imbalance_percentage for the cluster. During a migration it also needs bootstrap_server",
)
def preferred_leader_imbalance() -> Violation:
    """A broker leads too few of the partitions that prefer it.

    It is normal after a restart, until the controller's next rebalance. Only partitions that the
    broker could lead now are counted.
    """
    percentage = f.try_divide(col("displaced") * 100, "preferred")
    # A KRaft controller has no threshold for this, so there is none that the audit could be missing.
    kraft_percentage = when(col("audit_settings.is_kraft"), _DEFAULT_IMBALANCE_PERCENTAGE)
    configured_percentage = f.coalesce("audit_settings.leader_imbalance_percentage", kraft_percentage)
    is_over = when(configured_percentage.isNotNull(), percentage > configured_percentage).when(
        percentage > _DEFAULT_IMBALANCE_PERCENTAGE, True
    )
    return Violation(
        when=_is_live() & col("expects_controller") & (col("displaced") > 0) & is_over,
        message=format_message(
            "does not lead %s of the %s partitions that prefer it", "displaced", "preferred"
        ),
        brokers=f.array("broker"),
    )


@check(
    "broker-skew",
    BROKERS,
    Kind.HYGIENE,
    harm="The broker fills up or saturates before the others.",
    remedy=f"Reassign some of its partitions to other brokers. {MOVE_COST}",
    actions=(Action.DESCRIBE_LOG_DIRS,),
    needs=LIVENESS,
)
def broker_skew() -> Violation:
    """A broker has over 1.5 times the mean number of replicas or leaders, and at least ten more.

    It is normal while partitions are being moved, and after a broker was added.
    """

    def is_high(load: str) -> Column:
        own_value, mean = col(f"counted_{load}"), col(f"mean_{load}")
        return (own_value > mean * 1.5) & (own_value >= mean + 10)

    return Violation(
        when=_is_live()
        & ~coalesce_false(col("any_reassigning"))
        & (is_high("replicas") | is_high("leaders")),
        message=format_message(
            "has %s replicas and %s leaders, against means of %s and %s",
            *("counted_replicas", "counted_leaders", f.round("mean_replicas", 1), f.round("mean_leaders", 1)),
        ),
    )
