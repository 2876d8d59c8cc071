"""Changes to broker configs and ACLs, which are in the snapshots and in no table.

An audit that could not read a value is skipped, so a change is bounded by the two nearest audits that could.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from kafka_audit.model.topic_defaults import BROKER_KEYS
from kafka_audit.model.topic_names import matches_any_pattern
from kafka_audit.storage.manifest import Manifest
from kafka_audit.storage.store import Store
from kafka_audit_spark.contract.snapshot import Capability, Response


class SettingChange(NamedTuple):
    # The indexes of the two audits that differ.
    earlier: int
    later: int
    cause: str
    kind: str
    subject: str
    message: str
    broker: int | None = None
    # The name or prefix in a topic's ACL.
    topic: str | None = None
    is_prefix: bool = False

    def matches_topics(self, patterns: Sequence[str]) -> bool:
        """Return whether this is an ACL that can apply to a topic that one of `patterns` matches."""
        if self.topic is None:
            return False
        covers_pattern = self.is_prefix and any(pattern.startswith(self.topic) for pattern in patterns)
        return self.topic == "*" or covers_pattern or matches_any_pattern(self.topic, patterns)


def find_broker_config_changes(manifests: Sequence[Manifest]) -> Iterator[SettingChange]:
    last_read: dict[int, int] = {}
    for later, manifest in enumerate(manifests):
        for broker, new in manifest.brokers.broker_configs.items():
            if not new:
                continue
            earlier, last_read[broker] = last_read.get(broker, later), later
            old = manifests[earlier].brokers.broker_configs[broker]
            # Format 1 asked only for the defaults of topic settings.
            keys = BROKER_KEYS if manifests[earlier].format_version == 1 else sorted(old | new)
            edits = ", ".join(
                f"{key} {old.get(key, 'unset')} -> {new.get(key, 'unset')}"
                for key in keys
                if old.get(key) != new.get(key)
            )
            if edits:
                cause = "Broker configs changed"
                yield SettingChange(earlier, later, cause, "broker-config", f"broker {broker}", edits, broker)


def find_acl_changes(
    store: Store, snapshot_keys: Sequence[str], manifests: Sequence[Manifest]
) -> Iterator[SettingChange]:
    previous: tuple[int, pa.Table] | None = None
    for later, (key, manifest) in enumerate(zip(snapshot_keys, manifests, strict=True)):
        if Capability.ACLS not in manifest.capabilities:
            continue
        with store.open(key) as file:
            new = (
                pq.ParquetFile(file, page_checksum_verification=True).read([Response.ACL_BINDING]).drop_null()
            )
        # The rows are sorted, so unchanged ACLs are never converted to Python objects.
        if previous and not previous[1].equals(new):
            earlier, old_acls, new_acls = previous[0], _index_acls(previous[1]), _index_acls(new)
            for verb, acls, others in (("removed", old_acls, new_acls), ("added", new_acls, old_acls)):
                for identity in acls.keys() - others.keys():
                    yield _describe_acl_change(earlier, later, verb, acls[identity])
        previous = later, new


def _index_acls(rows: pa.Table) -> dict[tuple[str, ...], dict[str, str]]:
    return {tuple(acl.values()): acl for column in rows.columns for acl in column.to_pylist()}


def _describe_acl_change(earlier: int, later: int, verb: str, acl: Mapping[str, str]) -> SettingChange:
    is_prefix, resource_type = acl["pattern_type"] == "PREFIXED", acl["resource_type"].lower()
    return SettingChange(
        *(earlier, later, "ACLs changed", f"acl-{verb}"),
        subject=f"{resource_type} {acl['name']}{'*' * is_prefix}",
        message="{} {permission} {operation} for {principal} from host {host}".format(verb, **acl),
        topic=acl["name"] if resource_type == "topic" else None,
        is_prefix=is_prefix,
    )
