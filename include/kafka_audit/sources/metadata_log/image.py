"""A cluster's metadata, rebuilt from records as Kafka's MetadataDelta does."""

from collections import defaultdict
from dataclasses import dataclass, field
from uuid import UUID

from kafka_audit.model.errors import AuditError
from kafka_audit.sources.metadata_log.batches import Record
from kafka_audit.sources.metadata_log.records import Fields, RecordType
from kafka_audit.sources.zookeeper.redaction import scrub_log_entry

TOPIC_RESOURCE, BROKER_RESOURCE = 2, 4
_NO_LEADER_CHANGE = -2


@dataclass
class Image:
    """A broker's or a partition's fields are replaced and never modified, so a caller can keep old ones."""

    brokers: dict[int, Fields] = field(default_factory=dict)
    topic_names: dict[UUID, str] = field(default_factory=dict)
    partitions: dict[UUID, dict[int, Fields]] = field(default_factory=dict)
    # By resource type and name, with secrets redacted. The default for all brokers has the name "".
    configs: defaultdict[tuple[int, str], dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    features: dict[str, int] = field(default_factory=dict)
    leader: int | None = None
    migration_state: int = 0

    def apply_record(self, record: Record) -> None:
        try:
            self._apply_fields(record.kind, record.fields)
        except KeyError as error:
            raise AuditError(
                f"The record at offset {record.offset} changes a broker, topic or partition that does not "
                "exist, so the files are not from one log; copy the directory again."
            ) from error

    def _apply_fields(self, kind: RecordType, fields: Fields) -> None:
        match kind:
            case RecordType.LEADER_CHANGE:
                self.leader = fields["leader"]
            case RecordType.REGISTER_BROKER:
                self.brokers[fields["broker"]] = fields
            case RecordType.UNREGISTER_BROKER:
                self.brokers.pop(fields["broker"], None)
            case RecordType.FENCE_BROKER | RecordType.UNFENCE_BROKER:
                self._change_broker(fields | {"fenced": 1 if kind is RecordType.FENCE_BROKER else -1})
            case RecordType.BROKER_CHANGE:
                self._change_broker(fields)
            case RecordType.TOPIC:
                self.topic_names[fields["topic_id"]] = fields["topic"]
                self.partitions[fields["topic_id"]] = {}
            case RecordType.REMOVE_TOPIC:
                del self.partitions[fields["topic_id"]]
                self.configs.pop((TOPIC_RESOURCE, self.topic_names.pop(fields["topic_id"])), None)
            case RecordType.PARTITION:
                self.partitions[fields["topic_id"]][fields["partition"]] = fields
            case RecordType.PARTITION_CHANGE:
                self._change_partition(fields)
            case RecordType.CLEAR_ELIGIBLE:
                self._clear_eligible_replicas(fields["topic"])
            case RecordType.CONFIG if fields["resource_type"] in (TOPIC_RESOURCE, BROKER_RESOURCE):
                self._change_config(fields)
            case RecordType.FEATURE_LEVEL:
                self.features[fields["name"]] = fields["level"]
            case RecordType.MIGRATION_STATE:
                self.migration_state = fields["state"]

    def _change_broker(self, fields: Fields) -> None:
        changes = {flag: fields[flag] == 1 for flag in ("fenced", "stopping") if fields.get(flag)}
        if fields.get("log_dirs"):
            changes["log_dirs"] = fields["log_dirs"]
        self.brokers[fields["broker"]] = self.brokers[fields["broker"]] | changes

    def _change_partition(self, fields: Fields) -> None:
        partitions = self.partitions[fields["topic_id"]]
        old = partitions[fields["partition"]]
        changes = {name: value for name, value in fields.items() if value not in (None, _NO_LEADER_CHANGE)}
        # Any leader in a change raises the epoch, even the present one.
        changes["leader_epoch"] = old["leader_epoch"] + ("leader" in changes)
        partitions[fields["partition"]] = old | changes

    def _clear_eligible_replicas(self, topic: str | None) -> None:
        """An empty `topic` stands for all topics."""
        for topic_id, partitions in self.partitions.items():
            if not topic or self.topic_names[topic_id] == topic:
                partitions |= {
                    index: old | {"eligible": [], "last_known": []} for index, old in partitions.items()
                }

    def _change_config(self, fields: Fields) -> None:
        config = self.configs[fields["resource_type"], fields["resource"]]
        key, value = scrub_log_entry(
            fields["key"], fields["value"], is_topic=fields["resource_type"] == TOPIC_RESOURCE
        )
        if value is None:
            config.pop(key, None)
        else:
            config[key] = value
