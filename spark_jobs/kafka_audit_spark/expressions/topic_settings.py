"""The values that Kafka's LogConfig accepts for each topic setting, from release 1.1 to 3.9."""

from dataclasses import asdict, dataclass

from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import coalesce_false, parse_integer
from kafka_audit_spark.expressions.functions import Column
from kafka_audit_spark.expressions.site_settings import lookup_by_key

_INT_MAX = 2**31 - 1
_LONG_MIN, _LONG_MAX = -(2**63), 2**63 - 1
# What Java's String.trim removes.
_PADDING = r"\A[\x00-\x20]+|[\x00-\x20]+\z"


@dataclass(frozen=True)
class Setting:
    # Completes "must be ...".
    expected: str
    # For a number, the range that every release enforces.
    lowest: int | None = None
    highest: int | None = None
    # A higher minimum that Kafka 2.7 enforces, and one that only later releases do.
    lowest_from_2_7: int | None = None
    lowest_in_3_9: int | None = None
    is_fraction: bool = False
    # A regular expression for the value or, in a list, for each item.
    pattern: str | None = None
    is_list: bool = False


def _build_integer_setting(lowest: int, highest: int = _LONG_MAX, **later_minimums: int) -> Setting:
    strictest_minimum = max([lowest, *later_minimums.values()])
    bounds = [f" from {strictest_minimum}"] * (strictest_minimum > _LONG_MIN) + [f" to {highest}"] * (
        highest < _LONG_MAX
    )
    return Setting(
        f"an integer{''.join(bounds)}",
        lowest,
        highest,
        later_minimums.get("from_2_7"),
        later_minimums.get("in_3_9"),
    )


def _build_enum_setting(*names: str) -> Setting:
    return Setting(f"one of {', '.join(names)}", pattern="|".join(names))


_BOOLEAN = Setting("true or false", pattern="(?i:true|false)")
_REPLICAS = Setting("* or a list of PARTITION:BROKER", pattern=r"(\d+:\d+)?", is_list=True)
SETTINGS = {
    "cleanup.policy": Setting("a list of compact and delete", pattern="compact|delete", is_list=True),
    "compression.gzip.level": Setting("-1, or an integer from 1 to 9", pattern=r"-0*1|\+?0*[1-9]"),
    "compression.lz4.level": _build_integer_setting(1, 17),
    "compression.type": _build_enum_setting("uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"),
    "compression.zstd.level": _build_integer_setting(-131072, 22),
    "delete.retention.ms": _build_integer_setting(0),
    "file.delete.delay.ms": _build_integer_setting(0),
    "flush.messages": _build_integer_setting(0, in_3_9=1),
    "flush.ms": _build_integer_setting(0),
    "follower.replication.throttled.replicas": _REPLICAS,
    "index.interval.bytes": _build_integer_setting(0, _INT_MAX),
    "leader.replication.throttled.replicas": _REPLICAS,
    "local.retention.bytes": _build_integer_setting(-2),
    "local.retention.ms": _build_integer_setting(-2),
    "max.compaction.lag.ms": _build_integer_setting(1),
    "max.decompressed.message.bytes": _build_integer_setting(1, _INT_MAX - 8),
    "max.message.bytes": _build_integer_setting(0, _INT_MAX),
    "message.downconversion.enable": _BOOLEAN,
    "message.format.version": Setting(
        "a Kafka release, such as 2.8 or 0.10.2",
        pattern=r"(0\.(8\.[0-2]|9\.0|10\.[0-2]|11\.0)|1\.[01]|2\.[0-8]|3\.\d|4\.0)(-IV\d)?(\..*)?",
    ),
    "message.timestamp.after.max.ms": _build_integer_setting(0),
    "message.timestamp.before.max.ms": _build_integer_setting(0),
    "message.timestamp.difference.max.ms": _build_integer_setting(0),
    "message.timestamp.type": _build_enum_setting("CreateTime", "LogAppendTime"),
    "min.cleanable.dirty.ratio": Setting("a number from 0 to 1", 0, 1, is_fraction=True),
    "min.compaction.lag.ms": _build_integer_setting(0),
    "min.insync.replicas": _build_integer_setting(1, _INT_MAX),
    "preallocate": _BOOLEAN,
    "remote.log.copy.disable": _BOOLEAN,
    "remote.log.delete.on.disable": _BOOLEAN,
    "remote.storage.enable": _BOOLEAN,
    "retention.bytes": _build_integer_setting(_LONG_MIN),
    "retention.ms": _build_integer_setting(_LONG_MIN, from_2_7=-1),
    "segment.bytes": _build_integer_setting(14, _INT_MAX),
    "segment.index.bytes": _build_integer_setting(0, _INT_MAX, in_3_9=4),
    "segment.jitter.ms": _build_integer_setting(0),
    "segment.ms": _build_integer_setting(0, from_2_7=1),
    "unclean.leader.election.enable": _BOOLEAN,
}
_SETTING_TYPE = (
    "struct<expected:string,lowest:bigint,highest:bigint,lowest_from_2_7:bigint,lowest_in_3_9:bigint,"
    "is_fraction:boolean,pattern:string,is_list:boolean>"
)


def get_setting(name: Column) -> Column:
    """Return the rule for the setting `name`, or null for a name that Kafka ignores."""
    return lookup_by_key({key: asdict(setting) for key, setting in SETTINGS.items()}, _SETTING_TYPE, name)


def is_refused(setting: Column, value: Column) -> Column:
    """Return whether Kafka rejects `value`, or null if that depends on the release. Requires `modern`."""
    text = f.regexp_replace(value, _PADDING, "")
    pattern = f.concat(f.lit(r"\A(?:"), setting["pattern"], f.lit(r")\z"))
    has_valid_items = f.forall(f.split(text, r"\s*,\s*"), lambda item: f.regexp_like(item, pattern))
    is_wildcard = (setting["pattern"] == _REPLICAS.pattern) & text.rlike(r"\A[\s,]*\*[\s,]*\z")
    # NaN passes Kafka's range check, since it is neither below nor above a bound.
    is_fraction = text.try_cast("double").between(setting["lowest"], setting["highest"]) | (text == "NaN")
    number = parse_integer(text, "bigint")
    is_below_2_7, is_below_3_9 = (
        coalesce_false(number < setting[f"lowest_{r}"]) for r in ("from_2_7", "in_3_9")
    )
    return (
        f.when(setting.isNull() | value.startswith("[redacted"), False)
        .when(setting["is_list"], ~((text == "") | has_valid_items | is_wildcard))
        .when(setting["pattern"].isNotNull(), ~f.regexp_like(text, pattern))
        .when(setting["is_fraction"], ~coalesce_false(is_fraction))
        .when(~coalesce_false(number.between(setting["lowest"], setting["highest"])), True)
        .when(is_below_2_7 & f.col("modern"), True)
        .when(~is_below_2_7 & ~is_below_3_9, False)
    )
