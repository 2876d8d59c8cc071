"""Classifies each difference as an event, with its write time and its most likely cause."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as f

from kafka_audit_spark.checks.partition_history import unclean_election
from kafka_audit_spark.decode.zookeeper.topics import is_same_setting
from kafka_audit_spark.expressions.columns import (
    build_empty_broker_array,
    coalesce_false,
    format_message,
    is_non_empty,
)

_MAX_MESSAGE_LENGTH = 500
_REASSIGNMENT = "Partitions were reassigned"
_REVERTED = "Something changed and changed back"
_UNCHANGED = "Znodes were rewritten without a change"
_REPLACED = "ZooKeeper's data was replaced or rewound"


@dataclass(frozen=True)
class _Event:
    kind: Column | str
    when: Column
    cause: Column | str
    message: Column | str
    # The znode whose stat dates the event; None for a deletion.
    znode: Column | None = None
    # Whether to use the znode's creation zxid and time, and not those of its last write.
    created: bool = False
    # Whether earlier writes in the same step are hidden behind the last.
    hides: Column | None = None
    brokers: Column | None = None


def build_events(differences: DataFrame) -> DataFrame:
    events = [
        *_build_cluster_events(),
        *_build_broker_events(),
        *_build_topic_events(),
        *_build_partition_events(),
    ]
    subject = f.coalesce(
        f.concat("topic", f.lit("-"), f.col("partition").cast("string")),
        "topic",
        f.concat(f.lit("broker "), f.col("broker").cast("string")),
        f.lit("cluster"),
    )
    return _add_step_context(differences).select(
        *("step", "topic", "partition", subject.alias("subject")),
        f.inline(f.array_compact(f.array(*map(_build_event_struct, events)))),
    )


def _build_event_struct(event: _Event) -> Column:
    zxid, time = ("czxid", "ctime") if event.created else ("mzxid", "mtime")
    write_time = f.lit(None).cast("bigint") if event.znode is None else event.znode[time]
    fields = {
        "kind": f.lit(event.kind),
        "cause": f.lit(event.cause),
        "message": f.substring(f.lit(event.message), 1, _MAX_MESSAGE_LENGTH),
        # Format 1 stored a KRaft topic's incarnation as its czxid, without a time.
        "zxid": write_time if event.znode is None else f.when(write_time.isNotNull(), event.znode[zxid]),
        "time": write_time,
        "hides": f.lit(False) if event.hides is None else coalesce_false(event.hides),
        "brokers": build_empty_broker_array() if event.brokers is None else f.array_compact(event.brokers),
    }
    return f.when(event.when, f.struct(*(value.alias(name) for name, value in fields.items())))


def _get_old_and_new(table: str) -> tuple[Column, Column]:
    return f.col(f"old.{table}"), f.col(f"new.{table}")


def _has_changed(table: str, *names: str) -> Column:
    old, new = _get_old_and_new(table)
    same = f.struct(*(old[name] for name in names)).eqNullSafe(f.struct(*(new[name] for name in names)))
    return old.isNotNull() & new.isNotNull() & ~same


def _count_writes(table: str, znode: str = "znode") -> Column:
    old, new = (side[znode] for side in _get_old_and_new(table))
    return f.when(old["czxid"] == new["czxid"], new["version"] - old["version"])


def _is_on_kraft(table: str, name: str) -> Column:
    """Return whether either side has the column `name` from KRaft, which gives no stat to date or count."""
    old, new = (side[name].isNotNull() & side["znode"]["mzxid"].isNull() for side in _get_old_and_new(table))
    return old | new


def _format_transition(table: str, name: str, label: str) -> Column:
    """Return text such as `ISR [1, 2] -> [1]`, or null if the value is unchanged."""
    old, new = (f.coalesce(side[name].cast("string"), f.lit("none")) for side in _get_old_and_new(table))
    return f.when(old != new, format_message(f"{label} %s -> %s", old, new))


def _format_write_count(writes: Column) -> Column:
    return f.when(writes > 1, format_message("in %s writes", writes))


def _add_step_context(differences: DataFrame) -> DataFrame:
    """Add columns for the other changes in the same step, to the brokers and to the row's topic."""
    old, new = _get_old_and_new("brokers")
    verb = (
        f.when(old.isNull(), "joined")
        .when(new.isNull(), "left")
        .when(old["znode"]["czxid"] != new["znode"]["czxid"], "bounced")
    )
    marked = differences.withColumn("verb", f.when(f.isnotnull("broker"), verb))
    step, topic = Window.partitionBy("step"), Window.partitionBy("step", "topic")
    broker_event = f.when(
        f.isnotnull("verb"), f.struct("broker", format_message("Broker %s %s", "broker", "verb"))
    )
    return marked.withColumns(
        {
            "broker_events": f.map_from_entries(f.collect_list(broker_event).over(step)),
            "rewound": f.bool_or(_is_replaced()).over(step),
            "assignment": f.first("new.topics.znode", ignorenulls=True).over(topic),
            "assignment_writes": f.max(_count_writes("topics")).over(topic),
            "any_reassigned": f.bool_or(_is_reassigned()).over(topic),
        }
    )


def _is_replaced() -> Column:
    old, new = _get_old_and_new("cluster")
    return coalesce_false((new["zxid"] < old["zxid"]) | (new["cluster_id"] != old["cluster_id"]))


def _build_cluster_events() -> list[_Event]:
    old, new = _get_old_and_new("cluster")
    elections = _count_writes("cluster", "epoch_znode")
    elected = f.when(_has_changed("cluster", "epoch_znode"), new["epoch_znode"])
    zxid_regression = f.when(
        new["zxid"] < old["zxid"], f.format_string("zxid %#x -> %#x", old["zxid"], new["zxid"])
    )
    return [
        _Event(
            "tree-replaced",
            _is_replaced(),
            _REPLACED,
            f.concat_ws(", ", _format_transition("cluster", "cluster_id", "cluster id"), zxid_regression),
        ),
        _Event(
            "controller",
            _has_changed("cluster", "controller", "epoch"),
            f.coalesce(f.col("broker_events")[old["controller"]], f.lit("The controller changed")),
            f.concat_ws(
                ", ",
                f.coalesce(
                    _format_transition("cluster", "controller", "controller"),
                    format_message("controller %s again", new["controller"]),
                ),
                _format_transition("cluster", "epoch", "epoch"),
                f.when(elections > 1, format_message("in %s elections", elections)),
            ),
            elected,
            hides=elections > 1,
            brokers=f.array(old["controller"], new["controller"]),
        ),
    ]


def _build_broker_events() -> list[_Event]:
    new, verb, broker_ids = f.col("new.brokers"), f.col("verb"), f.array("broker")
    cause = f.col("broker_events")[f.col("broker")]
    edits = [_format_transition("brokers", name, name) for name in ("rack", "endpoints")]
    joined = f.concat_ws(" in rack ", format_message("registered at %s", new["endpoints"]), new["rack"])
    return [
        _Event("broker-left", verb == "left", cause, "is no longer registered", brokers=broker_ids),
        _Event(
            "broker-joined", verb == "joined", cause, joined, new["znode"], created=True, brokers=broker_ids
        ),
        _Event(
            "broker-bounced",
            verb == "bounced",
            cause,
            f.concat_ws(", ", f.lit("registered again"), *edits),
            new["znode"],
            created=True,
            hides=f.lit(True),
            brokers=broker_ids,
        ),
        _Event(
            "registration",
            verb.isNull()
            & f.when(
                _is_on_kraft("brokers", "broker"), _has_changed("brokers", "rack", "endpoints")
            ).otherwise(_has_changed("brokers", "znode")),
            "Brokers changed their registration",
            f.concat_ws(", ", f.lit("rewritten"), *edits),
            new["znode"],
            brokers=broker_ids,
        ),
    ]


def _build_topic_events() -> list[_Event]:
    old, new = _get_old_and_new("topics")
    same = f.coalesce(old["znode"]["czxid"], old["incarnation"]) == f.coalesce(
        new["znode"]["czxid"], new["incarnation"]
    )
    topic_layout = f.concat_ws(
        ", ",
        format_message("partitions %s", new["partitions"]),
        format_message("replication factor %s", new["replication_factor"]),
    )
    created, deleted, writes = "Topics were created", "Topics were deleted", _count_writes("topics")
    unexplained = (writes > 0) & ~_has_changed("topics", "partitions") & ~f.col("any_reassigned")
    appeared, disappeared = old.isNull() & new.isNotNull(), old.isNotNull() & new.isNull()
    was_hidden, is_hidden = f.col("was_hidden"), f.col("is_hidden")
    is_vanished = f.isnotnull("new.vanished")
    return [
        _Event("topic-created", appeared & ~was_hidden, created, topic_layout, new["znode"], created=True),
        _Event("topic-visible", appeared & was_hidden, "Hidden topics became visible", topic_layout),
        _Event("topic-deleted", disappeared & ~is_hidden & ~is_vanished, deleted, "is gone"),
        _Event(
            "topic-vanished",
            disappeared & is_vanished,
            "Topics vanished",
            "is gone, and Kafka did not delete it",
        ),
        _Event("topic-hidden", disappeared & is_hidden, "ACLs hid topics", "is denied to the audit's user"),
        _Event(
            "topic-deleting",
            new["deleting"] & ~coalesce_false(old["deleting"]),
            deleted,
            "is marked for deletion",
        ),
        _Event(
            "topic-recreated",
            ~same,
            "Topics were deleted and created again",
            topic_layout,
            new["znode"],
            created=True,
            hides=f.lit(True),
        ),
        _Event(
            "partition-count",
            same & _has_changed("topics", "partitions"),
            "Partition counts changed",
            _format_transition("topics", "partitions", "partitions"),
            new["znode"],
            hides=writes > 1,
        ),
        _build_rewrite_event("assignment", unexplained, writes, new["znode"]),
        *_build_config_events(same),
    ]


def _build_rewrite_event(node_kind: str, when: Column, writes: Column, znode: Column) -> _Event:
    """Build the event for a znode with an unchanged value. A reverted change needs two writes."""
    return _Event(
        f"{node_kind}-rewritten",
        when,
        f.when(writes > 1, _REVERTED).otherwise(_UNCHANGED),
        f.concat_ws(", ", f.lit(f"{node_kind} ends as it began"), _format_write_count(writes)),
        znode,
        hides=writes > 1,
    )


def _build_config_events(same_topic: Column) -> list[_Event]:
    old, new = (
        f.coalesce(f.map_from_entries(side["config"]), f.create_map().cast("map<string,string>"))
        for side in _get_old_and_new("topics")
    )

    def format_edit(key: Column, before: Column, after: Column) -> Column:
        shown = (f.coalesce(value, f.lit("default")) for value in (before, after))
        is_same = before.eqNullSafe(after) | (
            _is_on_kraft("topics", "topic") & is_same_setting(before, after)
        )
        return f.when(~is_same, format_message("%s %s -> %s", key, *shown))

    edits = f.sort_array(f.array_compact(f.map_values(f.map_zip_with(old, new, format_edit))))
    writes, znode = _count_writes("topics", "config_znode"), f.col("new.topics.config_znode")
    # An unreadable config has neither a znode nor a value, and must not be compared as an empty one.
    was_read, is_read = (
        side["config_znode"].isNotNull() | side["config"].isNotNull() for side in _get_old_and_new("topics")
    )
    both_read = same_topic & was_read & is_read
    message = f.concat_ws(", ", edits, _format_write_count(writes))
    return [
        _Event(
            "config",
            both_read & is_non_empty(edits),
            "Topic configs changed",
            message,
            znode,
            hides=writes > 1,
        ),
        _build_rewrite_event("config", both_read & ~is_non_empty(edits) & (writes > 0), writes, znode),
    ]


def _is_same_partition() -> Column:
    return f.col("old.partitions.incarnation") == f.col("new.partitions.incarnation")


def _is_reassigned() -> Column:
    return coalesce_false(_is_same_partition() & _has_changed("partitions", "replicas", "adding", "removing"))


def _is_unclean_election() -> Column:
    """Return whether the later audit found one, or found lost records under a leader that was out of sync."""
    old, new = _get_old_and_new("partitions")
    is_outside_isr = ~f.array_contains(old["isr"], new["leader"])
    is_eligible = coalesce_false(f.array_contains(old["eligible"], new["leader"]))
    is_found = f.array_contains("new.events.check", unclean_election.id)
    return is_found | (f.isnotnull("new.events") & is_outside_isr & ~is_eligible)


def _get_symmetric_difference(name: str) -> Column:
    old, new = (f.coalesce(side[name], build_empty_broker_array()) for side in _get_old_and_new("partitions"))
    return f.concat(f.array_except(old, new), f.array_except(new, old))


def _build_partition_events() -> list[_Event]:
    old, new = _get_old_and_new("partitions")
    moved, writes = _has_changed("partitions", "leader"), _count_writes("partitions")
    changed = moved | is_non_empty(_get_symmetric_difference("isr"))
    leaders = f.when(moved, f.array(old["leader"], new["leader"])).otherwise(build_empty_broker_array())
    involved = f.when(changed, f.array_union(_get_symmetric_difference("isr"), leaders)).otherwise(
        new["replicas"]
    )
    epochs = _format_transition("partitions", "leader_epoch", "leader epoch")
    message = f.concat_ws(
        ", ",
        f.when(~changed, format_message("leader %s and ISR %s end as they began", new["leader"], new["isr"])),
        _format_transition("partitions", "leader", "leader"),
        f.when(changed, _format_transition("partitions", "isr", "ISR")),
        f.when(~changed | (writes > 1) | (new["leader_epoch"] < old["leader_epoch"]), epochs),
        _format_write_count(writes),
    )
    state_differs = _has_changed("partitions", "leader", "leader_epoch", "isr")
    is_rewritten = ~_is_on_kraft("partitions", "leader") & _has_changed("partitions", "znode")
    written = _is_same_partition() & (state_differs | is_rewritten)
    assignment = [_format_transition("partitions", name, name) for name in ("replicas", "adding", "removing")]
    return [
        _Event(
            f.when(_is_unclean_election(), "unclean-leader")
            .when(moved, "leader")
            .when(changed, "isr")
            .otherwise("state-rewritten"),
            written,
            _find_state_change_cause(moved, changed, involved),
            f.concat_ws("; ", message, f.get("new.events.message", 0)),
            new["znode"],
            hides=writes > 1,
            brokers=involved,
        ),
        _Event(
            "assignment",
            _is_reassigned(),
            _REASSIGNMENT,
            f.concat_ws(", ", *assignment),
            f.col("assignment"),
            hides=f.col("assignment_writes") > 1,
            brokers=f.array_union(old["replicas"], new["replicas"]),
        ),
    ]


def _find_state_change_cause(moved: Column, changed: Column, involved: Column) -> Column:
    old, new = _get_old_and_new("partitions")
    broker_events = f.col("broker_events")
    causing_broker = f.get(f.filter(involved, lambda broker: f.map_contains_key(broker_events, broker)), 0)
    lost, gained = (f.array_min(f.array_except(a["isr"], b["isr"])) for a, b in ((old, new), (new, old)))
    had_no_state, has_no_state = (side["znode"].isNull() & side["leader"].isNull() for side in (old, new))
    return (
        f.when(f.col("rewound"), _REPLACED)
        .when(had_no_state | has_no_state, "Partition states appeared or vanished")
        .when(_is_unclean_election(), "Leaders were elected uncleanly")
        .when(causing_broker.isNotNull(), broker_events[causing_broker])
        .when(_is_reassigned() | old["reassigning"] | new["reassigning"], _REASSIGNMENT)
        .when(
            moved & f.array_contains(old["eligible"], new["leader"]), "Eligible leader replicas were elected"
        )
        # The new leader may have caught up before the old ISR failed. Only a finding proves otherwise.
        .when(
            moved & (new["leader"] >= 0) & ~f.arrays_overlap(old["isr"], new["isr"]),
            "Replicas from outside the ISR became leaders, possibly uncleanly",
        )
        .when(lost.isNotNull(), format_message("Broker %s fell out of sync", lost))
        .when(gained.isNotNull(), format_message("Broker %s caught up", gained))
        .when(moved & (new["leader"] == f.get(new["replicas"], 0)), "Preferred leaders were elected")
        .when(changed, "Leaders changed")
        .when(new["leader_epoch"] < old["leader_epoch"], "Leader epochs fell")
        .when((_count_writes("partitions") > 1) | _is_on_kraft("partitions", "leader"), _REVERTED)
        .otherwise(_UNCHANGED)
    )
