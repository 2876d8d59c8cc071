"""Consumer groups at chosen offsets, records of a chosen age, and transactions that stay open."""

import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, Producer, TopicPartition
from kafka.protocol.producer import ProduceRequest, ProduceResponse
from kafka.record import MemoryRecordsBuilder

from tests.support.lab.clients import build_client_settings
from tests.support.lab.cluster import Cluster
from tests.support.lab.waiting import TIMEOUT_SECONDS, LabError

HANGING_PRODUCER_ID = 987_654
TRANSACTION_TIMEOUT_MS = 3000
TRANSACTION_SETTINGS = {
    "transaction.max.timeout.ms": TRANSACTION_TIMEOUT_MS,
    # The coordinator aborts nothing while a test runs.
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 3_600_000,
    # KIP-890 would reject the late write that makes a transaction hang.
    "transaction.partition.verification.enable": "false",
}


def _build_settings(cluster: Cluster) -> dict[str, object]:
    return build_client_settings(cluster.bootstrap.split(","))


def _get_timestamp_ms(age_hours: float) -> int:
    return int((time.time() - age_hours * 3600) * 1000)


def _send_records(producer: Producer, topic: str, count: int, age_hours: float) -> None:
    for _ in range(count):
        producer.produce(topic, b"x", partition=0, timestamp=_get_timestamp_ms(age_hours))
    if producer.flush(TIMEOUT_SECONDS):
        raise LabError(f"could not produce to {topic}")


def produce_records(cluster: Cluster, topic: str, count: int, age_hours: float = 0) -> None:
    _send_records(Producer(_build_settings(cluster)), topic, count, age_hours)


@contextmanager
def open_group(
    cluster: Cluster, group: str, offsets: dict[str, int], subscription: str | None, protocol: str = "classic"
) -> Iterator[None]:
    """Commit `offsets` for each topic's partition 0. With `subscription`, the group has one member."""
    settings = {"group.id": group, "group.protocol": protocol, "enable.auto.commit": False}
    with closing(Consumer(_build_settings(cluster) | settings)) as consumer:
        if subscription:
            consumer.subscribe([subscription])
            cluster.wait(lambda: (consumer.poll(0.1), consumer.assignment())[1], f"the assignment of {group}")
        commits = [TopicPartition(topic, 0, offset) for topic, offset in offsets.items()]
        consumer.commit(offsets=commits, asynchronous=False)
        yield


@contextmanager
def open_transaction(cluster: Cluster, topic: str) -> Iterator[None]:
    """Write an hour-old record in a transaction, and commit it on exit."""
    settings = {"transactional.id": f"{topic}-writer", "transaction.timeout.ms": TRANSACTION_TIMEOUT_MS}
    producer = Producer(_build_settings(cluster) | settings)
    producer.init_transactions(TIMEOUT_SECONDS)
    producer.begin_transaction()
    _send_records(producer, topic, 1, age_hours=1)
    yield
    producer.commit_transaction(TIMEOUT_SECONDS)


def write_hanging_transaction(cluster: Cluster, topic: str) -> None:
    """Write an hour-old transactional record that no coordinator knows of."""
    records = MemoryRecordsBuilder(
        2, 0, 1024, transactional=True, producer_id=HANGING_PRODUCER_ID, producer_epoch=0, base_sequence=0
    )
    records.append(_get_timestamp_ms(1), None, b"x")
    records.close()
    kind = ProduceRequest.TopicProduceData
    data = kind(name=topic, partition_data=[kind.PartitionProduceData(index=0, records=records.buffer())])
    request = ProduceRequest(
        version=7, transactional_id="late", acks=-1, timeout_ms=10_000, topic_data=[data]
    )
    request.with_header(1, "lab")
    host, port = cluster.brokers[cluster.tree.partitions(topic)[0].leader].address.split(":")
    with socket.create_connection((host, int(port)), timeout=20) as connection:
        connection.sendall(request.encode(framed=True, header=True))
        with connection.makefile("rb") as stream:
            reply = ProduceResponse.decode(
                stream.read(int.from_bytes(stream.read(4))), version=7, header=True
            )
    if error_code := reply.responses[0].partition_responses[0].error_code:
        raise LabError(f"could not produce to {topic}: error code {error_code}")
