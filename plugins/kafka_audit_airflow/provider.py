"""The provider's metadata. Every Airflow process imports this module, so it has no dependencies."""

from typing import Any


def _build_field(label: str, description: str, **schema: Any) -> dict[str, Any]:
    return {"label": label, "description": description, "schema": {"type": ["string", "null"], **schema}}


# Each is the key of the same name in a cluster's `security`.
EXTRA_FIELDS = {
    "auth": _build_field(
        "Authentication",
        "With a password, the default is sasl (DIGEST-MD5), which Kafka's brokers use.",
        enum=["sasl", "digest", "kerberos"],
    ),
    "kerberos_service": _build_field("Kerberos service", "The default is zookeeper."),
    "tls": _build_field("TLS", "Also turned on by a CA or a client certificate.", type=["boolean", "null"]),
    "tls_verify": _build_field(
        "TLS verification",
        "The default, full, checks the certificate and the host name.",
        enum=["full", "certificate", "none"],
    ),
    "tls_ca": _build_field("CA file", "The path of a PEM file on the workers."),
    "tls_cert": _build_field("Client certificate file", "For mutual TLS."),
    "tls_key": _build_field("Client key file", "If the key is not in the certificate's file."),
    "tls_key_password": _build_field("Client key password", "If the key is encrypted.", format="password"),
}


def provider_info() -> dict[str, Any]:
    return {
        "package-name": "kafka-audit",
        "name": "Kafka audit",
        "description": "Read-only audits of Kafka's metadata, on KRaft or ZooKeeper",
        "connection-types": [
            {
                "connection-type": "zookeeper",
                "hook-class-name": "kafka_audit_airflow.hook.ZooKeeperHook",
                "hook-name": "ZooKeeper",
                "conn-fields": EXTRA_FIELDS,
                "ui-field-behaviour": {
                    "hidden-fields": ["port", "schema"],
                    "relabeling": {"host": "Hosts and chroot", "login": "Username"},
                    "placeholders": {"host": "zk1:2181,zk2:2181/kafka"},
                },
            }
        ],
        "extra-links": ["kafka_audit_airflow.links.ReportLink"],
    }
