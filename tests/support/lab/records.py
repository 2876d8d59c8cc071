"""A producer that records what was acknowledged, and a consumer that reads back what survived."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from uuid import uuid4

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, Producer, TopicPartition

from tests.support.lab.clients import build_client_settings
from tests.support.lab.cluster import Cluster
from tests.support.lab.waiting import TIMEOUT_SECONDS, LabError, wait_until

# Record values by offset.
Log = dict[int, bytes]


def _build_settings(cluster: Cluster) -> dict[str, object]:
    return build_client_settings(
        [cluster.brokers[broker].address for broker in cluster.get_running_brokers()]
    )


class RecordingProducer:
    """Writes unique values to partition 0, all under one key."""

    def __init__(self, cluster: Cluster):
        self._cluster = cluster
        self.acknowledged: dict[str, Log] = defaultdict(dict)

    def produce(self, topic: str, count: int) -> None:
        producer, errors = self._create_producer(), []
        for _ in range(count):
            self._send_record(producer, topic, errors)
        if producer.flush(TIMEOUT_SECONDS) or errors:
            raise LabError(f"could not produce to {topic}: {errors[:1]}")

    @contextmanager
    def produce_in_background(self, topics: Sequence[str]) -> Iterator[None]:
        producer, stopped = self._create_producer(), threading.Event()

        def produce_until_stopped() -> None:
            while not stopped.wait(0.1):
                for topic in topics:
                    self._send_record(producer, topic, [])
                producer.poll(0)

        thread = threading.Thread(target=produce_until_stopped)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()
            producer.flush(10)

    def _create_producer(self) -> Producer:
        return Producer({**_build_settings(self._cluster), "acks": "all", "linger.ms": 1})

    def _send_record(self, producer: Producer, topic: str, errors: list[KafkaError]) -> None:
        def record_outcome(error: KafkaError | None, message: Message) -> None:
            if error:
                errors.append(error)
            else:
                self.acknowledged[topic][message.offset()] = message.value()

        producer.produce(topic, uuid4().hex, "key", partition=0, on_delivery=record_outcome)


def read_log(cluster: Cluster, topic: str) -> Log:
    """Return the committed records of partition 0."""
    settings = {"group.id": "read-back", "enable.auto.commit": False, "enable.partition.eof": True}
    # Retention can pass the consumer's position.
    settings |= {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 10}
    log: Log = {}
    with closing(Consumer(_build_settings(cluster) | settings)) as consumer:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])

        def has_reached_end() -> bool:
            messages = consumer.consume(10_000, 0.1)
            log.update({each.offset(): each.value() for each in messages if not each.error()})
            return any(each.error() and each.error().code() == KafkaError._PARTITION_EOF for each in messages)

        wait_until(has_reached_end, f"the end of {topic}")
    return log
