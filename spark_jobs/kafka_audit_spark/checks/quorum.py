"""The KRaft controllers."""

from datetime import timedelta

from kafka_audit_spark.checks.declaration import RootCause, Violation, check
from kafka_audit_spark.checks.remedy_steps import ACCEPT
from kafka_audit_spark.contract.enums import BROKER_SYMPTOM_TAGS, Action, Kind, Tag
from kafka_audit_spark.contract.tables import QUORUM
from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import coalesce_false, format_message, is_non_empty
from kafka_audit_spark.expressions.functions import Column, col, when

LEADER = "a quorum with a leader"
# A healthy voter catches up twice a second.
_MAX_LAG_MS = 5_000


def is_log_behind(mark: Column) -> Column:
    return (f.col("quorum_epoch") < mark["epoch"]) | (f.col("offset") < mark["offset"])


def find_lagging_voters() -> Column:
    return f.filter("voters", lambda voter: ~coalesce_false(voter["behind_ms"] <= _MAX_LAG_MS))["voter"]


@check(
    "quorum-leader-missing",
    QUORUM,
    Kind.STUCK,
    critical=True,
    harm="No leader is elected when a broker fails, no broker can join, and no admin request is served.",
    remedy="Start the controllers until a majority runs. If it does, check the network between them, and "
    "from the brokers to them.",
    tags=(Tag.OUTAGE,),
    # Without a quorum leader, brokers that stopped are not fenced.
    root_cause=RootCause(6, (Tag.CONTROLLER_SYMPTOM, Tag.STALE_METADATA, "broker-not-answering")),
)
def quorum_leader_missing() -> Violation:
    """The KRaft quorum has no leader among its voters, or none that the brokers can reach.

    It is normal during an election, and for a moment after the leader was removed from the voters.
    """
    return Violation(
        when=~coalesce_false(f.array_contains("voters.voter", col("leader"))),
        message=when(col("leader").isNull(), "the brokers reach no quorum leader").otherwise(
            format_message("quorum leader %s is not among the voters %s", "leader", "voters.voter")
        ),
    )


@check(
    "quorum-voter-lagging",
    QUORUM,
    Kind.HEALTH,
    harm="Fewer failures are needed to leave the cluster without a controller.",
    remedy="Start that controller. If it is up, check its disk and its network to the leader.",
    actions=(Action.DESCRIBE_QUORUM,),
    tags=(Tag.MAINTENANCE, Tag.BROKER_SYMPTOM),
    needs=LEADER,
)
def quorum_voter_lagging() -> Violation:
    """A KRaft voter has not had the whole metadata log for five seconds.

    It is normal while that controller restarts, and just after an election.
    """
    return Violation(
        when=when(col("leader").isNotNull(), is_non_empty(find_lagging_voters())),
        message=format_message(
            "voter %s of %s does not keep up with leader %s", find_lagging_voters(), "voters.voter", "leader"
        ),
        brokers=find_lagging_voters(),
    )


@check(
    "metadata-log-rewound",
    QUORUM,
    Kind.CORRUPTION,
    harm="Committed changes are lost, and brokers hold epochs that the controllers have forgotten.",
    remedy=f"Restart no broker. Find the node with the longest __cluster_metadata log, and copy it. {ACCEPT}",
    actions=(Action.DESCRIBE_QUORUM, Action.ACCEPT),
    tags=(Tag.FORBIDS_RESTART,),
    root_cause=RootCause(3, (Tag.REGRESSION, Tag.STALE_METADATA)),
    needs=LEADER,
    remembers="struct<epoch:int,offset:bigint>",
)
def metadata_log_rewound(mark: Column) -> Violation:
    """The quorum's epoch or its committed offset is lower than it was.

    A broker that lags is not: both come from the quorum's leader. A migration that is started again
    after a rollback has a new log.
    """
    return Violation(
        when=mark.isNotNull() & is_log_behind(mark),
        message=format_message(
            "the metadata log went from offset %s in epoch %s to offset %s in epoch %s",
            *(mark["offset"], mark["epoch"], "offset", "quorum_epoch"),
        ),
        remember=when(col("leader").isNotNull(), f.struct("quorum_epoch", "offset")),
    )


@check(
    "quorum-split",
    QUORUM,
    Kind.STUCK,
    critical=True,
    grace=timedelta(),
    harm="Two sets of controllers each elect leaders and accept changes, and their logs cannot be merged.",
    remedy="Restart no node, and make no admin change. Copy __cluster_metadata from both leaders, and "
    "compare the quorum settings of all nodes. Keep the quorum that holds the cluster's history; what was "
    "written under the other is lost when its nodes join.",
    actions=(Action.DESCRIBE_QUORUM,),
    tags=(Tag.FORBIDS_RESTART,),
    root_cause=RootCause(
        0, (Tag.REGRESSION, Tag.CONTROLLER_SYMPTOM, *BROKER_SYMPTOM_TAGS, "metadata-log-rewound")
    ),
    needs=LEADER,
)
def quorum_split() -> Violation:
    """Brokers with one cluster id report two different quorum leaders.

    An election between two requests looks the same, so leaders of different epochs that share a voter get
    a grace period of one minute. The second quorum is seen only if bootstrap_server, or a broker's metadata,
    names one of its brokers.
    """
    others = col("other_leaders")
    is_proven = f.exists(
        others,
        lambda other: (
            ((other["epoch"] == col("quorum_epoch")) & (other["leader"] != col("leader")))
            | ~f.arrays_overlap(other["voters"], "voters.voter")
        ),
    )
    other = f.get(others, 0)
    return Violation(
        when=when(col("leader").isNotNull(), is_non_empty(others)),
        message=format_message(
            "node %s leads voters %s in epoch %s, but the broker at %s reports "
            "node %s leading voters %s in epoch %s",
            *("leader", "voters.voter", "quorum_epoch"),
            *(other[name] for name in ("address", "leader", "voters", "epoch")),
        ),
        transient=~is_proven,
        episode=f.xxhash64(f.array_sort(f.array_append(others["epoch"], col("quorum_epoch")))),
    )


@check(
    "quorum-fragile",
    QUORUM,
    Kind.HYGIENE,
    harm="With one or two voters, one failure stops the quorum. An even number tolerates no more failures "
    "than one voter fewer.",
    remedy="Run three or five controllers. Adding a voter to a running quorum needs kraft.version 1.",
    actions=(Action.DESCRIBE_QUORUM, Action.DESCRIBE_FEATURES),
    needs=LEADER,
)
def quorum_fragile() -> Violation:
    """The KRaft quorum has one voter, or an even number of them.

    It is normal in development, and while a voter is being replaced.
    """
    voter_count = f.size("voters")
    return Violation(
        when=when(col("leader").isNotNull(), (voter_count == 1) | (voter_count % 2 == 0)),
        message=format_message("the voters are %s", "voters.voter"),
    )


@check(
    "quorum-observer-lagging",
    QUORUM,
    Kind.HEALTH,
    harm="The broker acts on old leaders, ISRs and configs.",
    remedy="Check that broker's metadata disk, and its network to the quorum's leader.",
    actions=(Action.DESCRIBE_QUORUM,),
    tags=(Tag.MAINTENANCE, Tag.STALE_METADATA),
    needs=LEADER,
)
def quorum_observer_lagging() -> Violation:
    """A live broker has not had the whole metadata log for five seconds.

    A stopped broker stays among the observers for five minutes, and is left alone. So is one that has not
    caught up since the last election.
    """
    lagging = f.filter("observers", lambda observer: observer["behind_ms"] > _MAX_LAG_MS)["observer"]
    brokers = f.array_except(f.array_intersect(lagging, "live"), "voters.voter")
    return Violation(
        when=when(col("leader").isNotNull(), is_non_empty(lagging) & is_non_empty(brokers)),
        message=format_message("broker %s does not keep up with quorum leader %s", brokers, "leader"),
        brokers=brokers,
    )


@check(
    "controller-not-voter",
    QUORUM,
    Kind.HEALTH,
    grace=timedelta(hours=1),
    harm="The quorum tolerates fewer failures than its number of controllers suggests.",
    remedy="Add that controller to the voters, or stop it if it was removed on purpose. If its disk was "
    "replaced, first remove the voter with its former directory id.",
    actions=(Action.DESCRIBE_QUORUM, Action.DESCRIBE_FEATURES),
    needs=f"{LEADER}, and Kafka 4.0 or later to tell a controller from a starting broker",
)
def controller_not_voter() -> Violation:
    """A controller follows the metadata log, but is not a voter.

    It is normal while a controller is being added or removed. A node that is a broker too cannot be told from
    a plain broker, unless a voter has its id.
    """
    current = f.filter("observers", lambda observer: observer["behind_ms"] <= _MAX_LAG_MS)["observer"]
    # A voter is identified by its id and its directory id, so it returns as an observer with a new disk.
    replaced = f.array_intersect(current, find_lagging_voters())
    unknown = f.array_except(current, f.concat("nodes.broker", "voters.voter"))
    lists_fenced = f.exists("nodes", lambda node: node["is_fenced"].isNotNull())
    return Violation(
        when=when(
            col("leader").isNotNull(),
            is_non_empty(replaced) | (is_non_empty(unknown) & when(lists_fenced, True)),
        ),
        message=format_message(
            "node %s only observes the quorum, whose voters are %s",
            f.concat(replaced, unknown),
            "voters.voter",
        ),
    )


@check(
    "upgrade-unfinished",
    QUORUM,
    Kind.HYGIENE,
    harm="The features of the installed release stay off, and a later release can refuse the old level.",
    remedy="Once every controller runs the new release too, and no rollback is planned, upgrade "
    "metadata.version. That often cannot be undone. A fenced broker of an older release blocks it.",
    actions=(Action.DESCRIBE_FEATURES,),
    needs="a broker in KRaft mode that reports its features",
)
def upgrade_unfinished() -> Violation:
    """Every broker supports a higher metadata.version than the cluster uses.

    It is normal while a rollback must stay possible. The releases of dedicated controllers and of stopped
    brokers are not seen.
    """
    level, supported = f.array_max("nodes.metadata_version"), f.array_min("nodes.max_metadata_version")
    return Violation(
        when=~col("migrating") & (level < supported),
        message=format_message(
            "metadata.version is at level %s, but every broker supports %s", level, supported
        ),
    )
