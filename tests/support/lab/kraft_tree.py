"""The interface of `Tree`, implemented on KRaft brokers, so that the same operations run on both."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from typing import Any

from kafka.protocol import admin
from kafka.protocol.metadata import MetadataRequest

from kafka_audit.sources.kafka.connection import Address, BrokerRequestError, Connection, ConnectionOptions
from tests.support.lab.tree import Partition
from tests.support.lab.waiting import wait_until

_RESOURCE_TYPES = {"topics": 2, "brokers": 4}
_OVERRIDE_CONFIG_SOURCES = (1, 2)


class KRaftTree:
    def __init__(self, addresses: Callable[[], Iterable[str]]):
        self._addresses = addresses

    def close(self) -> None:
        """Do nothing: each request closes its own connections."""

    def exists(self, path: str) -> bool:
        return path.removeprefix("/brokers/topics/") in self.topics()

    def read(self, path: str) -> dict[str, Any]:
        _, branch, kind, name = path.split("/")
        if branch == "config":
            return {"config": self._fetch_overrides(kind, name)}
        return {"adding_replicas": name in self.list_pending_requests()}

    def live_brokers(self) -> set[int]:
        return {broker.node_id for broker in self._fetch_metadata().brokers} if self._addresses() else set()

    def controller(self) -> int | None:
        topic = admin.DescribeQuorumRequest.TopicData
        log = topic(topic_name="__cluster_metadata", partitions=[topic.PartitionData(partition_index=0)])
        reply = self._try_send(admin.DescribeQuorumRequest(topics=[log]))
        states = [state for topic in (reply.topics if reply else []) for state in topic.partitions]
        return next((state.leader_id for state in states if not state.error_code), None)

    def topics(self) -> list[str]:
        return sorted(topic.name for topic in self._fetch_metadata().topics)

    def partitions(self, topic: str | None = None) -> list[Partition]:
        found = [
            Partition(each.name, p.partition_index, p.replica_nodes, p.isr_nodes, p.leader_id)
            for each in self._fetch_metadata().topics
            if topic in (None, each.name)
            for p in each.partitions
        ]
        return sorted(found, key=lambda partition: (partition.topic, partition.index))

    def assignment(self, topic: str) -> list[list[int]]:
        return [partition.replicas for partition in self.partitions(topic)]

    def list_pending_requests(self) -> list[str]:
        """The topics that are being moved."""
        return [
            topic.name
            for topic in self._send_with_retry(admin.ListPartitionReassignmentsRequest(topics=None)).topics
        ]

    def _fetch_overrides(self, kind: str, name: str) -> dict[str, str]:
        resource = admin.DescribeConfigsRequest.DescribeConfigsResource
        config_resource = resource(
            resource_type=_RESOURCE_TYPES[kind], resource_name=name, configuration_keys=None
        )
        for address in self._addresses() if kind == "brokers" else [None]:
            (result,) = self._send_with_retry(
                admin.DescribeConfigsRequest(resources=[config_resource]), address
            ).results
            if not result.error_code:
                return {
                    c.name: c.value for c in result.configs if c.config_source in _OVERRIDE_CONFIG_SOURCES
                }
        return {}

    def _fetch_metadata(self) -> Any:
        return self._send_with_retry(MetadataRequest(topics=None, allow_auto_topic_creation=False))

    def _send_with_retry(self, request: Any, address: str | None = None) -> Any:
        return wait_until(
            lambda: [reply] if (reply := self._try_send(request, address)) else [], request.name
        )[0]

    def _try_send(self, request: Any, address: str | None = None) -> Any:
        """Send `request` to the broker with the highest metadata log offset."""
        access = ConnectionOptions(timeout=3, deadline=time.monotonic() + 60)
        with ExitStack() as stack, suppress(BrokerRequestError):
            connections = [
                stack.enter_context(closing(Connection(Address.parse(each), access)))
                for each in ([address] if address else self._addresses())
            ]
            return max(
                connections, key=lambda each: each.fetch_api_versions().finalized_features_epoch
            ).send_request(request)
        return None
