from kafka_audit.model.topic_defaults import BROKER_SYNONYMS, FIXED_DEFAULTS
from kafka_audit_spark.contract.request import Override
from kafka_audit_spark.expressions.topic_settings import SETTINGS
from tests.checks.cases.test_assignment import THROTTLE
from tests.checks.harness import cannot_tell, fails, passes
from tests.support.builder.brokers import Brokers
from tests.support.builder.cluster import get_config_path, get_topic_path


@cannot_tell("config-orphan", "throttle-leftover")
def test_unreadable_topic_configs(kafka):
    kafka.configure({}, "topics/clicks")
    kafka.deny(get_config_path("clicks"))
    kafka.deny(get_config_path())
    kafka.expect()


@fails("config-orphan")
def test_manually_deleted_topic_leaves_config(kafka):
    kafka.delete(get_topic_path())
    kafka.expect("config-orphan orders")


@passes("config-orphan")
def test_config_is_deleted_after_topic_and_is_optional(kafka):
    kafka.create_topic("clicks", [1])
    kafka.delete(get_config_path("clicks"))
    kafka.mark_for_deletion()
    kafka.delete(get_topic_path())
    kafka.expect("deletion-stuck orders (pending)", grace=None)


@fails("throttle-leftover")
def test_leftover_throttle_is_reported_unless_empty(kafka):
    kafka.create_topic("clicks", [1], config=dict.fromkeys(THROTTLE, ""))
    kafka.configure(THROTTLE)
    kafka.expect("throttle-leftover orders")


@fails("internal-topic-not-compacted", brokers=(1, 2))
def test_delete_policy_of_internal_topic_is_reported_for_both_sources(kafka):
    kafka.create_topic("__consumer_offsets", [1, 2], config={"cleanup.policy": "delete"})
    kafka.create_topic("__transaction_state", [1, 2], config={"cleanup.policy": "compact, delete"})
    labels = [f"internal-topic-not-compacted __{name}" for name in ("consumer_offsets", "transaction_state")]
    for tree in (None, Brokers(kafka, kraft=True)):
        kafka.expect(*labels, says="cleanup.policy is 'compact, delete'", tree=tree)


@passes("internal-topic-not-compacted")
def test_compacted_internal_topic_and_delete_policy_of_other_topic_are_legal(kafka):
    kafka.create_topic("__consumer_offsets", [1, 2, 3], config={"cleanup.policy": "compact"})
    kafka.configure({"cleanup.policy": "delete"})
    for tree in (None, Brokers(kafka, kraft=True)):
        kafka.expect(tree=tree)


@cannot_tell("internal-topic-not-compacted")
def test_unreadable_config_of_internal_topic(kafka):
    kafka.create_topic("__consumer_offsets", [1, 2, 3], config={"cleanup.policy": "delete"})
    kafka.deny(get_config_path("__consumer_offsets"))
    kafka.expect()


REFUSED = {
    "cleanup.policy": ["Compact", "compact,", "delete;compact", "*"],
    "compression.gzip.level": ["0", "10"],
    "compression.type": ["none", "GZIP", ""],
    "leader.replication.throttled.replicas": ["0", "*,0:1", "0:1;1:2"],
    "message.format.version": ["latest", "2", "0.7.0"],
    "message.timestamp.type": ["EventTime", "createtime"],
    "min.cleanable.dirty.ratio": ["1.5", "-0.1", "half", "Infinity"],
    "min.insync.replicas": ["0", "two"],
    "preallocate": ["yes", "1"],
    "retention.bytes": ["1GB", "9223372036854775808"],
    "retention.ms": ["-2", "7d", "1.0", "1e3", ""],
    "segment.bytes": ["13", "2147483648"],
    "segment.ms": ["0"],
}
ACCEPTED = {
    "cleanup.policy": ["compact , delete", ""],
    "compression.gzip.level": ["-1", "9"],
    "compression.type": [" zstd\t"],
    "confluent.placement.constraints": ["{}"],
    "leader.replication.throttled.replicas": [",".join(f"{index}:1" for index in range(5000)), "*", "0:1,"],
    "message.format.version": ["0.10.2-IV0", "2.8.1", "3.0-IV1", "0.9.0.1"],
    "min.cleanable.dirty.ratio": [".5", "1", "1e-2", "0.5f"],
    "plugin.password": ["hunter2"],
    "preallocate": ["TRUE"],
    "retention.bytes": ["-5", "[redacted]"],
    "retention.ms": ["-1", "+5", "9223372036854775807"],
    "segment.bytes": ["14", "2147483647"],
}


def create_configured_topics(kafka, values):
    configs = [{key: value} for key, own in values.items() for value in own]
    for index, config in enumerate(configs):
        kafka.create_topic(f"topic{index}", [1, 2, 3], config=config)
    return [f"topic{index}" for index in range(len(configs))]


IGNORED = [Override(check, enabled=False) for check in ("throttle-leftover", "broker-skew")]


@fails("topic-config-invalid")
def test_each_invalid_config_value_is_reported(kafka):
    labels = (f"topic-config-invalid {topic}" for topic in create_configured_topics(kafka, REFUSED))
    message = "message.timestamp.type is 'EventTime', but must be one of CreateTime, LogAppendTime"
    kafka.expect(*labels, says=message, overrides=IGNORED)


@passes("topic-config-invalid")
def test_unusual_unknown_and_redacted_values_are_legal(kafka):
    create_configured_topics(kafka, ACCEPTED)
    kafka.expect(overrides=IGNORED)


@cannot_tell("topic-config-invalid", version=4)
def test_only_later_releases_refuse_value(kafka):
    kafka.configure({"retention.ms": "-2", "flush.messages": "0"})
    kafka.expect()


def test_validation_rules_reference_existing_kafka_settings():
    assert SETTINGS.keys() <= BROKER_SYNONYMS.keys() | FIXED_DEFAULTS.keys()
