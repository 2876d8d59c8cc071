"""The NODES table: every znode, parsed once, with its parse error if Kafka would reject it."""

from collections.abc import Collection, Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as f

from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.contract.snapshot import COLUMNS, HEAD_ROLES, LEAF_ROLES, Outcome, Role
from kafka_audit_spark.decode.zookeeper.payloads import PAYLOADS, Payload
from kafka_audit_spark.expressions.columns import format_message, parse_integer

# Nearly all znodes are heads, states or leaves. Parsed separately, their rows stay narrow.
OTHER_ROLES = tuple(role for role in Role if role not in (*HEAD_ROLES, Role.STATE, *LEAF_ROLES))
_RETAINED_COLUMNS = (
    "role",
    "path",
    "outcome",
    "round",
    "basis",
    "children",
    "num_children",
    "cversion",
    "pzxid",
)
_TOPIC_ROLES = (*HEAD_ROLES, Role.STATE)
_CONSUMER_ROLES = (Role.GROUP, Role.MEMBER, Role.OWNER, Role.OFFSET)


def is_role(*roles: Role) -> Column:
    return f.col("role").isin(*(role.value for role in roles))


def is_outcome(outcome: Outcome) -> Column:
    return f.col("outcome") == outcome.value


def read_nodes(spark: SparkSession, audits: Sequence[Audit]) -> DataFrame:
    """Return every znode, with the topic, partition and group that its path names."""
    schema = ", ".join(f"{name} {payload_type}" for name, payload_type in COLUMNS.items())
    snapshots = spark.read.schema(schema).parquet(*(audit.snapshot for audit in audits))
    return (
        snapshots.withColumn("parts", f.split("path", "/"))
        .select("*", *_build_identity_columns())
        .drop("parts")
    )


def parse_nodes(nodes: DataFrame, roles: Collection[Role]) -> DataFrame:
    """Parse the znodes of `roles`. Each payload column is null unless the znode has its role and is valid."""
    payloads = {
        name: payload_type for name, payload_type in PAYLOADS.items() if {*payload_type.roles} & {*roles}
    }
    rows = nodes.where(is_role(*roles)).withColumn("text", f.try_validate_utf8(f.col("data").cast("string")))
    parsed = rows.select(
        "*",
        *(
            f.when(is_role(*payload_type.roles), payload_type.parse(_get_json_text(payload_type))).alias(name)
            for name, payload_type in payloads.items()
        ),
    )
    validated = parsed.withColumns(
        {
            "znode": _build_znode_struct(),
            "empty": f.when(is_outcome(Outcome.READ), f.coalesce(f.length("data"), f.lit(0)) == 0),
            "owner": f.when(is_role(Role.OWNER), f.col("text")),
            "number": f.when(is_role(Role.OFFSET), parse_integer("text", "bigint")).when(
                is_role(Role.CONTROLLER_EPOCH, Role.CONTROLLER), parse_integer("text")
            ),
            **{name: _get_valid_payload(name, payload_type) for name, payload_type in payloads.items()},
        }
    ).drop("text", *(name for name in COLUMNS if name not in _RETAINED_COLUMNS))
    return validated.withColumn(
        "problem", f.when(is_outcome(Outcome.READ), _describe_parse_problem(payloads))
    )


def _get_json_text(payload_type: Payload) -> Column:
    # Jackson skips a byte order mark.
    text = f.ltrim("text", f.lit("\ufeff"))
    if Role.ACL in payload_type.roles:
        # Releases before 1.0.1 left the backslashes in TLS principals unescaped.
        return f.regexp_replace(text, r'(\\["\\])|\\', "$1")
    return text


def _get_valid_payload(name: str, payload_type: Payload) -> Column:
    payload = f.col(name)
    return f.when(payload.isNotNull() & payload["corrupt"].isNull() & payload_type.is_valid(payload), payload)


def _build_identity_columns() -> list[Column]:
    def get_path_segment(index: int) -> Column:
        return f.get("parts", index)

    in_group = is_role(Role.OWNER, Role.OFFSET)
    number = f.when(is_role(Role.STATE) | in_group, get_path_segment(5))
    return [
        f.col("snapshot").alias("audit"),
        f.element_at("parts", -1).alias("name"),
        f.when(is_role(*_TOPIC_ROLES), get_path_segment(3))
        .when(in_group, get_path_segment(4))
        .alias("topic"),
        # Kafka reads partition 1 from `1` alone, so `01` is some other node.
        f.when(number.try_cast("int").cast("string") == number, number.try_cast("int")).alias("partition"),
        f.when(is_role(*_CONSUMER_ROLES), get_path_segment(2)).alias("group"),
    ]


def _build_znode_struct() -> Column:
    stat = ("czxid", "mzxid", "version", "ctime", "mtime", "ephemeral_owner")
    return f.when(is_outcome(Outcome.READ), f.struct(*stat, f.crc32("data").alias("digest")))


def _describe_parse_problem(payloads: dict[str, Payload]) -> Column:
    expected = f.when(is_role(Role.BROKER) & parse_integer("name").isNull(), "named by a broker id")
    expected = expected.when(
        is_role(Role.CONTROLLER_EPOCH, Role.OFFSET) & f.isnull("number"), "a bare integer"
    )
    for name, payload_type in payloads.items():
        is_invalid = is_role(*payload_type.roles) & f.isnull(name)
        expected = expected.when(
            is_invalid & ~f.col("empty") if payload_type.may_be_empty else is_invalid, payload_type.expected
        )
    return f.concat(f.when(f.col("empty"), "is empty, but must be ").otherwise("is not "), expected)


def build_nodes_table(nodes: DataFrame) -> DataFrame:
    # Spark would move a filter below the parsing, and then parse each payload once for each of its fields.
    return nodes.select(f.inline(f.when(_is_checked_node(), f.array(_build_node_row()))))


def collect_nodes() -> Column:
    """Return an aggregate that collects the group's rows of the NODES table."""
    return f.collect_list(f.when(_is_checked_node(), _build_node_row()))


def _is_checked_node() -> Column:
    """Return whether the znode gets a NODES row. Context znodes are checked in round 0 only."""
    is_about_topic = is_role(*_TOPIC_ROLES)
    unread = is_outcome(Outcome.DENIED)
    is_always_checked = is_role(Role.BROKER, Role.CONTROLLER, Role.NOTIFICATION, Role.CHANGE_LOG)
    return (
        (f.isnotnull("problem") | unread | (is_always_checked & is_outcome(Outcome.READ)))
        & ~is_role(Role.EARLIER_TOPIC, Role.REASSIGNMENT, Role.ELECTION)
        & (is_about_topic | (f.col("round") == 0))
    )


def _build_node_row() -> Column:
    return f.struct(
        *("audit", "topic", "partition", "group", "path", "role", "znode", "problem", "num_children"),
        f.lit(0).alias("round"),
        # The names of these nodes are users and clients, which do not belong in an alert.
        f.when(
            is_role(Role.ENTITY_CONFIG, Role.ACL),
            format_message("an entry under %s", f.substring_index("path", "/", 3)),
        )
        .otherwise(f.col("path"))
        .alias("subject"),
        is_outcome(Outcome.DENIED).alias("unread"),
        (is_role(Role.CONTROLLER) & f.isnotnull("number")).alias("is_bare_controller"),
        is_role(Role.NOTIFICATION, *_CONSUMER_ROLES).alias("is_informal"),
        is_role(Role.BROKER).alias("is_registration"),
        is_role(Role.CONTROLLER).alias("is_controller"),
        (is_role(Role.NOTIFICATION) & f.col("name").rlike(r"\d\z")).alias("is_notification"),
        is_role(Role.NOTIFICATION).alias("is_queue"),
        is_role(Role.CHANGE_LOG).alias("is_change_log"),
    )
