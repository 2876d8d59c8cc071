"""What Kafka accepts in each kind of znode. It follows `kafka.zk.ZkData` of 3.9."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import and_

from pyspark.sql import Column
from pyspark.sql import functions as f

from kafka_audit_spark.contract.snapshot import Role
from kafka_audit_spark.expressions.columns import parse_integer

# Spark's JSON reader allows these by default. Kafka's does not.
_STRICT_JSON_OPTIONS = {
    "allowSingleQuotes": "false",
    "allowNonNumericNumbers": "false",
    "columnNameOfCorruptRecord": "corrupt",
}
REPLICAS = "map<string,array<int>>"
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_ENDPOINT = r"\A.*://\[?[\w%.:-]*\]?:-?\d{1,9}\z"
MAX_CONSUMER_THREADS = 1000


@dataclass(frozen=True)
class Payload:
    """A JSON payload. Its strings are read as variants, because Spark turns any value into a string."""

    roles: tuple[Role, ...]
    fields: str
    is_valid: Callable[[Column], Column]
    expected: str
    may_be_empty: bool = False
    # Detects text that Kafka rejects but Spark's JSON reader accepts.
    is_refused: Callable[[Column], Column] | None = None

    def parse(self, text: Column) -> Column:
        admitted = f.when(~self.is_refused(text), text) if self.is_refused else text
        return f.from_json(admitted, f"{self.fields}, corrupt string", _STRICT_JSON_OPTIONS)


def _build_explicit_null_predicate(*names: str) -> Callable[[Column], Column]:
    """Return a predicate for a null in the fields `names`, which Kafka allows only to be absent."""
    return lambda text: text.contains("null") & text.rlike(rf'"({"|".join(names)})"\s*:\s*null')


def _is_unbindable(text: Column) -> Column:
    """Return whether a reassignment has a key, such as `log_dirs`, that makes the controller ignore it."""
    unknown = r'"(?!(version|partitions?|topic|replicas)")[^"]*"\s*:'
    odd_version = r'"version"\s*:\s*+(?!"?-?\d{1,9}\b|null)'
    return (f.col("role") == Role.REASSIGNMENT.value) & text.rlike(f"{unknown}|{odd_version}")


def get_variant_string(variant: Column) -> Column:
    return f.when(f.schema_of_variant(variant) == "STRING", variant.cast("string"))


def _is_string(variant: Column) -> Column:
    return get_variant_string(variant).isNotNull()


def _is_optional_string(variant: Column) -> Column:
    return variant.isNull() | f.is_variant_null(variant) | _is_string(variant)


def _has_fields(payload: Column, *names: str) -> Column:
    return reduce(and_, (payload[name].isNotNull() for name in names))


def _has_no_nulls(array: Column) -> Column:
    # An unsuccessful search returns null if the array has a null. Unlike a lambda, this is compiled.
    return f.array_contains(f.array_remove(array, 0), 0).isNotNull()


def _is_state(state: Column) -> Column:
    return _has_fields(state, "leader", "leader_epoch", "controller_epoch") & _has_no_nulls(state["isr"])


def _is_assignment(topic: Column) -> Column:
    maps = [topic[name] for name in ("partitions", "adding_replicas", "removing_replicas")]
    keys = f.coalesce(f.map_keys(topic["partitions"]), f.array())
    replicas = f.flatten(f.concat(*(f.coalesce(f.map_values(entries), f.array()) for entries in maps)))
    has_good_id = topic["topic_id"].isNull() | get_variant_string(topic["topic_id"]).rlike(
        r"\A[\w-]{22}(==)?\z"
    )
    # A cast alone would also take whitespace.
    is_numbered = _has_no_nulls(keys.try_cast("array<int>")) & ~f.array_join(keys, "").rlike(r"[^\d+-]")
    return is_numbered & _has_no_nulls(replicas) & has_good_id


def _has_listeners(broker: Column) -> Column:
    protocols = broker["listener_security_protocol_map"]
    names = f.coalesce(f.map_keys(protocols), f.array(*map(f.lit, _PROTOCOLS)))

    def is_endpoint(endpoint: Column) -> Column:
        name = f.upper(f.substring_index(endpoint, "://", 1))
        return endpoint.rlike(_ENDPOINT) & f.array_contains(names, name)

    are_known = protocols.isNull() | f.forall(f.map_values(protocols), lambda p: f.upper(p).isin(*_PROTOCOLS))
    return are_known & f.forall(f.transform(broker["endpoints"], get_variant_string), is_endpoint)


def _is_registration(broker: Column) -> Column:
    has_host = _is_string(broker["host"]) & parse_integer(f.to_json(broker["port"])).isNotNull()
    has_address = f.when(broker["version"] == 1, has_host).otherwise(_has_listeners(broker))
    has_ranges = broker["features"].isNull() | f.forall(
        f.map_values(broker["features"]),
        lambda levels: (
            levels["min_version"].between(0, levels["max_version"]) & _has_no_nulls(f.map_values(levels))
        ),
    )
    return (
        (broker["version"] >= 1)
        & _has_fields(broker, "jmx_port")
        & has_address
        & has_ranges
        & _is_optional_string(broker["rack"])
    )


def _is_config(config: Column) -> Column:
    return config["config"].isNull() | f.forall(f.map_values(config["config"]), _is_string)


def _is_producer_block(block: Column) -> Column:
    start, end = (
        parse_integer(get_variant_string(block[name]), "bigint") for name in ("block_start", "block_end")
    )
    return (block["broker"] >= -1) & start.isNotNull() & end.isNotNull()


def _is_feature(feature: Column) -> Column:
    def is_range(levels: Column) -> Column:
        lowest = f.when(feature["version"] == 1, levels["min_version_level"]).otherwise(1)
        return lowest.between(1, levels["max_version_level"])

    has_ranges = f.forall(f.map_values(feature["features"]), is_range)
    return feature["version"].between(1, 2) & feature["status"].between(0, 1) & has_ranges


def _is_acl(acl: Column) -> Column:
    def is_entry(entry: Column) -> Column:
        others = (_is_string(entry[name]) for name in ("permissionType", "operation", "host"))
        return reduce(and_, others, get_variant_string(entry["principal"]).contains(":"))

    return (acl["version"] == 1) & f.forall(acl["acls"], is_entry)


def _is_migration(migration: Column) -> Column:
    numbers = (
        "kraft_controller_id",
        "kraft_controller_epoch",
        "kraft_metadata_offset",
        "kraft_metadata_epoch",
    )
    return (migration["version"] == 0) & _has_fields(migration, *numbers)


def _is_request(request: Column) -> Column:
    def is_entry(entry: Column) -> Column:
        has_brokers = entry["replicas"].isNull() | _has_no_nulls(entry["replicas"])
        return _is_string(entry["topic"]) & _has_fields(entry, "partition") & has_brokers

    return f.forall(request["partitions"], is_entry)


def _is_member(member: Column) -> Column:
    counts = f.map_values(member["subscription"])
    return f.forall(counts, lambda threads: threads.between(1, MAX_CONSUMER_THREADS))


PAYLOADS = {
    "state": Payload(
        (Role.STATE,),
        "leader int, leader_epoch int, controller_epoch int, isr array<int>, leader_recovery_state int",
        _is_state,
        "JSON with the integers leader, leader_epoch and controller_epoch, and the integer list isr",
        is_refused=_build_explicit_null_predicate("leader_recovery_state"),
    ),
    "assignment": Payload(
        (Role.TOPIC, Role.EARLIER_TOPIC),
        f"topic_id variant, partitions {REPLICAS}, adding_replicas {REPLICAS}, "
        f"removing_replicas {REPLICAS}, observers variant",
        _is_assignment,
        "JSON whose partitions map numbers to lists of broker ids, with a well-formed topic_id if any",
        is_refused=_build_explicit_null_predicate("partitions", "adding_replicas", "removing_replicas"),
    ),
    "config": Payload(
        (Role.TOPIC_CONFIG, Role.BROKER_CONFIG, Role.ENTITY_CONFIG),
        "config map<string,variant>",
        _is_config,
        "JSON whose config maps names to strings",
        may_be_empty=True,
    ),
    "registration": Payload(
        (Role.BROKER,),
        "version int, jmx_port int, host variant, port variant, endpoints array<variant>, rack variant, "
        "listener_security_protocol_map map<string,string>, features map<string,map<string,int>>",
        _is_registration,
        "JSON with version, jmx_port, and either host and port or endpoints with known security protocols",
        is_refused=_build_explicit_null_predicate("listener_security_protocol_map"),
    ),
    "controller": Payload(
        (Role.CONTROLLER,),
        "brokerid int, kraftControllerEpoch int",
        lambda controller: _has_fields(controller, "brokerid"),
        "JSON with the integer brokerid",
        is_refused=_build_explicit_null_predicate("kraftControllerEpoch"),
    ),
    "identity": Payload(
        (Role.CLUSTER_ID,), "id variant", lambda cluster: _is_string(cluster["id"]), "JSON with the string id"
    ),
    "block": Payload(
        (Role.PRODUCER_BLOCK,),
        "broker int, block_start variant, block_end variant",
        _is_producer_block,
        "JSON with broker, and block_start and block_end as strings of digits",
        may_be_empty=True,
    ),
    "feature": Payload(
        (Role.FEATURE,),
        "version int, status int, features map<string,map<string,int>>",
        _is_feature,
        "JSON with version 1 or 2, status 0 or 1, and features with their levels",
    ),
    "migration": Payload(
        (Role.MIGRATION,),
        "version int, kraft_controller_id int, kraft_controller_epoch int, "
        "kraft_metadata_offset bigint, kraft_metadata_epoch int",
        _is_migration,
        "JSON with version 0 and the KRaft controller's id, epoch and offset",
        may_be_empty=True,
    ),
    "request": Payload(
        (Role.REASSIGNMENT, Role.ELECTION),
        "partitions array<struct<topic:variant,partition:int,replicas:array<int>>>",
        _is_request,
        "JSON whose partitions each have only a string topic, an integer partition and integer replicas",
        is_refused=_is_unbindable,
    ),
    "acl": Payload(
        (Role.ACL,),
        "version int, "
        "acls array<struct<principal:variant,permissionType:variant,operation:variant,host:variant>>",
        _is_acl,
        "JSON with version 1, and acls that each have a principal, permissionType, operation and host",
        may_be_empty=True,
    ),
    "notification": Payload(
        (Role.NOTIFICATION,),
        "version int",
        lambda notice: _has_fields(notice, "version"),
        "JSON with a version",
        True,
    ),
    "member": Payload(
        (Role.MEMBER,),
        "subscription map<string,int>, pattern string",
        _is_member,
        "JSON whose subscription maps topics to thread counts",
    ),
}
