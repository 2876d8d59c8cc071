"""The "Test" button of a ZooKeeper Connection."""

import time

from kazoo.exceptions import KazooException
from kazoo.handlers.threading import KazooTimeoutError

from kafka_audit.config.cluster_settings import ClusterSettings
from kafka_audit.model.errors import AuditError
from kafka_audit.sources.zookeeper.chroots import require_kafka
from kafka_audit.sources.zookeeper.session import open_reader

_TIMEOUT_SECONDS = 10


def probe_zookeeper(cluster: ClusterSettings) -> None:
    """Authenticate as an audit does, and raise `AuditError` unless Kafka's znodes exist."""
    try:
        with open_reader(cluster, time.monotonic() + _TIMEOUT_SECONDS, None) as reader:
            require_kafka(reader)
    except (KazooException, KazooTimeoutError, TimeoutError) as error:
        cause = type(error).__name__
        raise AuditError(f"ZooKeeper accepted the session, but a read ended in {cause}.") from error
