"""Simulated DescribeLogDirs responses, converted to rows by the capture's own code."""

from types import SimpleNamespace

from kafka_audit.sources.kafka.log_dirs import build_log_dir_rows
from kafka_audit_spark.contract.snapshot import Capability

GB = 10**9


def report_log_dirs(brokers, *, free_gb=None, size_gb=None, failed=None, refused=(), total_gb=1000):
    """Give each live broker a directory `/data` with all its replicas, and return `brokers`.

    `free_gb` and `size_gb`, the size of each replica, are by broker id. `failed` maps a broker id to the
    topics that are in its offline directory `/failed` instead.
    """

    def describe_broker(broker):
        failed_topics = (failed or {}).get(broker)
        size = (size_gb or {}).get(broker, 100) * GB
        topics = [
            SimpleNamespace(
                name=name,
                partitions=[
                    SimpleNamespace(
                        partition_index=p.partition_index, partition_size=size, is_future_key=False
                    )
                    for p in topic.partitions
                    if broker in p.replica_nodes
                ],
            )
            for name, topic in brokers.topics.items()
            if name not in (failed_topics or ())
        ]
        online = _build_directory("/data", 0, topics, total_gb * GB, (free_gb or {}).get(broker, 500) * GB)
        return [online] if failed_topics is None else [online, _build_directory("/failed", 56, [], -1, -1)]

    directories = {broker: None if broker in refused else describe_broker(broker) for broker in brokers.live}
    brokers.collected[Capability.LOG_DIRS] = build_log_dir_rows(directories, [*brokers.topics.values()])
    return brokers


def _build_directory(path, error_code, topics, total_bytes, usable_bytes):
    return SimpleNamespace(
        log_dir=path,
        error_code=error_code,
        topics=topics,
        total_bytes=total_bytes,
        usable_bytes=usable_bytes,
        is_cordoned=False,
    )
