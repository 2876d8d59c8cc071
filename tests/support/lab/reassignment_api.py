"""AlterPartitionReassignments (KIP-455), which librdkafka lacks and Kafka's tool needs a JVM for."""

import socket
from collections.abc import Mapping, Sequence

from confluent_kafka import KafkaError, KafkaException
from kafka.protocol.admin import AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse

_TIMEOUT_SECONDS = 10

Targets = Mapping[int, Sequence[int] | None]


def alter_reassignments(controller: tuple[str, int], topic: str, targets: Targets) -> None:
    """Move each partition to its target; None cancels the partition's move."""
    with socket.create_connection(controller, timeout=2 * _TIMEOUT_SECONDS) as connection:
        connection.sendall(_encode_request(topic, targets))
        with connection.makefile("rb") as stream:
            size = int.from_bytes(stream.read(4))
            frame = stream.read(size)
    if not frame or len(frame) < size:
        raise ConnectionError("the controller closed the connection")
    reply = AlterPartitionReassignmentsResponse.decode(frame, version=0, header=True)
    for outcome in (reply, *(partition for each in reply.responses for partition in each.partitions)):
        if outcome.error_code:
            raise KafkaException(KafkaError(outcome.error_code, outcome.error_message or ""))


def _encode_request(topic: str, targets: Targets) -> bytes:
    kind = AlterPartitionReassignmentsRequest.ReassignableTopic
    moves = [kind.ReassignablePartition(partition_index=n, replicas=target) for n, target in targets.items()]
    request = AlterPartitionReassignmentsRequest(
        version=0, timeout_ms=_TIMEOUT_SECONDS * 1000, topics=[kind(name=topic, partitions=moves)]
    )
    request.with_header(1, "lab")
    return request.encode(framed=True, header=True)
