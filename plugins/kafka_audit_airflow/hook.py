"""The ZooKeeper connection type."""

import re
from typing import Any

from airflow.sdk import BaseHook

from kafka_audit.config.cluster_settings import ClusterSettings
from kafka_audit.model.errors import AuditError
from kafka_audit_airflow.connections import get_connection, validate_cluster_values


class ZooKeeperHook(BaseHook):
    """Supplies a cluster's hosts and credentials. It exposes no client, because a client could write."""

    conn_name_attr = "zookeeper_conn_id"
    default_conn_name = "zookeeper_default"
    conn_type = "zookeeper"
    hook_name = "ZooKeeper"

    def __init__(self, zookeeper_conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.zookeeper_conn_id = zookeeper_conn_id

    def get_cluster_settings(self, entry: ClusterSettings | None = None) -> ClusterSettings:
        """Return `entry` with its hosts and credentials overridden by the Connection's."""
        connection = get_connection(self.zookeeper_conn_id)
        values: dict[str, Any] = dict(entry or {})
        if connection.host:
            values["zookeeper"] = _build_connect_string(connection.host, connection.port, connection.schema)
        elif not values.get("zookeeper"):
            raise AuditError(f"The Airflow Connection {self.zookeeper_conn_id!r} has no hosts.")
        security = {"username": connection.login, "password": connection.password, **connection.extra_dejson}
        # The form also saves empty fields, and an untouched TLS switch as false.
        if security := {key: value for key, value in security.items() if value}:
            values["security"] = ({"auth": "sasl"} if connection.password else {}) | security
        return validate_cluster_values(self.zookeeper_conn_id, values)

    def test_connection(self) -> tuple[bool, str]:
        # DAG parsing does not need kazoo.
        from kafka_audit_airflow.zookeeper_probe import probe_zookeeper  # noqa: PLC0415

        try:
            probe_zookeeper(cluster := self.get_cluster_settings())
        except AuditError as error:
            return False, str(error)
        return True, f"Found Kafka's tree at {cluster.zookeeper}."


def _build_connect_string(host: str, port: int | None, schema: str | None) -> str:
    """Return HOSTS/CHROOT. A Connection defined by a URI has its port and chroot in separate fields."""
    hosts, _, chroot = host.partition("/")
    addresses = [address.strip() for address in hosts.split(",")]
    addresses = [
        f"{address}:{port}" if port and not re.search(r":\d+$", address) else address for address in addresses
    ]
    return f"{','.join(addresses)}/{chroot or schema or ''}"
