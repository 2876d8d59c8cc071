"""States that are harmless on ZooKeeper but affect a migration. Only `migration-check` evaluates these."""

from collections.abc import Callable

from kafka_audit_spark.checks.assignment import build_config_path, build_topic_path, is_in_use
from kafka_audit_spark.checks.controller import MODERN_REGISTRATION
from kafka_audit_spark.checks.declaration import Violation, check
from kafka_audit_spark.contract.enums import Kind, Tag
from kafka_audit_spark.contract.snapshot import UNUSABLE, Capability, Outcome, Role
from kafka_audit_spark.contract.tables import CLUSTER, GROUPS, PARTITIONS, TOPICS, Table
from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import format_message, is_non_empty, parse_integer
from kafka_audit_spark.expressions.functions import Column, col, lit, when

# Parsed znodes of these roles, which no decoded table holds.
ENTRIES = Table("entries", "znode")
ENTRY_ROLES = (
    *(Role.BROKER, Role.FEATURE, Role.MIGRATION, Role.PRODUCER_BLOCK),
    *(Role.TOPIC_CONFIG, Role.BROKER_CONFIG, Role.ENTITY_CONFIG, Role.ACL),
)
_REMOVED_IN_4_0 = (
    "message.format.version",
    "message.timestamp.difference.max.ms",
    "message.downconversion.enable",
)
_PASSWORD_SETTINGS = (
    r"(ssl\.(key|keystore|truststore)\.password|ssl\.keystore\.(key|certificate\.chain)"
    r"|ssl\.truststore\.certificates|sasl\.jaas\.config)\z"
)


def _filter_config_keys(predicate: Callable[[Column, Column], Column]) -> Column:
    return f.map_keys(f.map_filter("config.config", predicate))


@check(
    "protocol-too-old",
    ENTRIES,
    Kind.HEALTH,
    harm="A broker refuses to start with migration enabled.",
    remedy="Upgrade every broker to 3.9, then set inter.broker.protocol.version=3.9 and restart them again.",
    tags=(Tag.MIGRATION_HAZARD, Tag.BLOCKS_MIGRATION),
)
def protocol_too_old() -> Violation:
    """The brokers' inter.broker.protocol.version is too low for a migration."""
    before_2_7 = (col("registration.version") < MODERN_REGISTRATION) | (col("feature.status") == 0)
    return Violation(
        when=before_2_7 | (col("feature.version") == 1),
        message=format_message(
            "written with a protocol version below %s", when(before_2_7, "2.7").otherwise("3.3")
        ),
    )


@check(
    "quota-invalid",
    ENTRIES,
    Kind.HEALTH,
    harm="The copy aborts, and leaves the cluster without a controller.",
    remedy="Set or delete each setting with kafka-configs.sh. If it refuses, edit or delete the znode.",
    tags=(Tag.MIGRATION_HAZARD, Tag.BLOCKS_MIGRATION),
)
def quota_invalid() -> Violation:
    """A quota is not a number, a SCRAM credential is malformed, or a name is not percent-encoded."""
    # Only a user's own znode may hold a credential.
    is_user = col("path").rlike(r"\A/config/users/[^/]+\z")
    unusable = _filter_config_keys(
        lambda key, value: (value.cast("string") == UNUSABLE) | (key.startswith("SCRAM") & ~is_user)
    )
    is_misnamed = col("path").rlike("%(?![0-9A-Fa-f]{2})")
    return Violation(
        when=(col("role") == Role.ENTITY_CONFIG.value) & (is_misnamed | is_non_empty(unusable)),
        message=when(is_misnamed, "the name is not percent-encoded").otherwise(
            format_message("the value of %s cannot be converted", f.array_join(unusable, ", "))
        ),
    )


@check(
    "broker-config-misnamed",
    ENTRIES,
    Kind.HEALTH,
    harm="The copy aborts, and leaves the cluster without a controller.",
    remedy="Delete the znode. No broker reads it.",
    tags=(Tag.MIGRATION_HAZARD, Tag.BLOCKS_MIGRATION),
)
def broker_config_misnamed() -> Violation:
    """A child of /config/brokers is named neither by a broker id nor <default>."""
    is_child = (col("role") == Role.BROKER_CONFIG.value) & (col("path") != "/config/brokers")
    return Violation(
        when=is_child & (col("name") != "<default>") & parse_integer("name").isNull(),
        message=lit("the name is neither a broker id nor <default>"),
    )


@check(
    "acl-wildcard-prefix",
    ENTRIES,
    Kind.HEALTH,
    harm="The star is an ordinary character there, so the ACL grants or denies nothing.",
    remedy="Replace it with a literal `*` or with a real prefix before relying on it under KRaft.",
    tags=(Tag.MIGRATION_HAZARD, Tag.AFFECTS_MIGRATION),
)
def acl_wildcard_prefix() -> Violation:
    """A prefixed ACL has a `*` in its prefix."""
    return Violation(
        when=col("path").startswith("/kafka-acl-extended/prefixed/") & col("name").contains("*"),
        message=lit("the prefix holds a *"),
    )


@check(
    "broker-password-encrypted",
    ENTRIES,
    Kind.HEALTH,
    harm="A controller without the brokers' secret copies the encrypted text as if it were the password.",
    remedy="Give the KRaft controllers the brokers' password.encoder.* settings.",
    tags=(Tag.MIGRATION_HAZARD, Tag.AFFECTS_MIGRATION),
)
def broker_password_encrypted() -> Violation:
    """A dynamic broker config holds a password."""
    passwords = _filter_config_keys(lambda key, _: key.rlike(_PASSWORD_SETTINGS))
    return Violation(
        when=(col("role") == Role.BROKER_CONFIG.value) & is_non_empty(passwords),
        message=format_message("%s is stored encrypted", f.array_join(passwords, ", ")),
    )


@check(
    "znode-unread",
    ENTRIES,
    Kind.HEALTH,
    harm="It may hide a blocker.",
    remedy="Give the cluster the brokers' identity under `security`. After an election, ask again.",
    tags=(Tag.MIGRATION_HAZARD, Tag.HIDES_BLOCKERS),
)
def znode_unread() -> Violation:
    """A znode that the migration reads could not be read."""
    return Violation(
        when=~col("outcome").isin(Outcome.READ.value, Outcome.ABSENT.value),
        message=when(col("outcome") == Outcome.DENIED.value, "access was denied").otherwise(
            "it changed while it was read"
        ),
    )


@check(
    "topic-setting-removed",
    TOPICS,
    Kind.HEALTH,
    requires=(Capability.ZNODES,),
    harm="It is copied unchecked, and can make later changes to the topic's config fail.",
    remedy="Delete the setting with kafka-configs.sh before upgrading to 4.0.",
    tags=(Tag.MIGRATION_HAZARD, Tag.AFFECTS_MIGRATION),
)
def topic_setting_removed() -> Violation:
    """A topic has a setting that Kafka 4.0 no longer knows."""
    removed = f.array_intersect(f.map_keys("config"), lit(list(_REMOVED_IN_4_0)))
    return Violation(
        when=is_in_use() & is_non_empty(removed),
        message=format_message("Kafka 4.0 does not know %s", f.array_join(removed, ", ")),
        path=build_config_path(),
    )


@check(
    "reassignment-open",
    PARTITIONS,
    Kind.HEALTH,
    requires=(Capability.ZNODES,),
    harm="The move changes hands midway, and early releases leave stray replicas behind.",
    remedy="Let it finish, or cancel it with kafka-reassign-partitions.sh.",
    tags=(Tag.MIGRATION_HAZARD, Tag.AFFECTS_MIGRATION),
)
def reassignment_open() -> Violation:
    """A partition is being moved."""
    return Violation(
        when=col("reassigning"),
        message=format_message("%s is moving to %s", "subject", "target"),
        path=build_topic_path(),
    )


@check(
    "zookeeper-consumers",
    GROUPS,
    Kind.HEALTH,
    harm="They find brokers and keep offsets in ZooKeeper, and neither is there after the migration.",
    remedy="Move them to a consumer that keeps its offsets in Kafka.",
    tags=(Tag.MIGRATION_HAZARD, Tag.AFFECTS_MIGRATION),
)
def zookeeper_consumers() -> Violation:
    """Consumers that coordinate through ZooKeeper are running."""
    return Violation(
        when=is_non_empty("members"), message=format_message("%s has members in ZooKeeper", "subject")
    )


@check(
    "quorum-epoch-ahead",
    CLUSTER,
    Kind.HEALTH,
    requires=(Capability.ZNODES,),
    harm="After a rollback the controller elects no leader for the partitions that KRaft has written.",
    remedy="Once the KRaft controllers have stopped, and before deleting /controller, set /controller_epoch "
    "to the quorum's last epoch or higher. Setting it while they run stops the mirror.",
    tags=(Tag.MIGRATION_HAZARD, Tag.BLOCKS_ROLLBACK),
)
def quorum_epoch_ahead() -> Violation:
    """KRaft stamps states with an epoch that the next ZooKeeper controller would not reach."""
    highest = f.greatest("kraft_epoch", "highest_stamp")
    return Violation(
        when=col("migrating") & (highest - 1 > col("epoch")),
        message=format_message(
            "KRaft writes states in epoch %s, but /controller_epoch is %s", highest, "epoch"
        ),
        path=lit("/controller_epoch"),
    )
