import pytest
from airflow.sdk._shared.secrets_masker import redact

from kafka_audit.config.cluster_settings import ClusterSettings
from kafka_audit.model.errors import AuditError
from kafka_audit.storage.ledger.database import LedgerError, resolve_ledger_url
from kafka_audit_airflow.connections import SLACK, SPARK
from kafka_audit_airflow.fleet import Fleet
from kafka_audit_airflow.hook import ZooKeeperHook
from tests.support.builder.cluster import Cluster
from tests.support.builder.tree import Sessions


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"host": "a:1, b/kafka"}, "a:1,b:2181/kafka"),
        ({"host": "a,b:1", "port": 2281, "schema": "kafka"}, "a:2281,b:1/kafka"),
        ({"uri": "zookeeper://a:2281/kafka/eu"}, "a:2281/kafka/eu"),
    ],
)
def test_hosts_and_chroot_come_from_form_or_uri(connection, fields, expected):
    connection("zk", conn_type="zookeeper", **fields)
    assert ZooKeeperHook("zk").get_cluster_settings().zookeeper == expected


def test_credentials_only_connection_ignores_empty_fields(connection):
    extra = {"auth": None, "tls": False, "tls_ca": "/ca.pem", "tls_cert": ""}
    connection("zk", conn_type="zookeeper", login="auditor", password="hunter22", extra=extra)
    cluster = ZooKeeperHook("zk").get_cluster_settings(ClusterSettings(zookeeper="a", min_insync_replicas=2))
    assert (cluster.zookeeper, cluster.min_insync_replicas) == ("a:2181", 2)
    security = cluster.security
    assert (security.auth, security.read_secret("password"), security.uses_tls) == ("sasl", "hunter22", True)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (None, "'zk' is missing"),
        ({}, "'zk' has no hosts"),
        ({"host": "a", "password": "hunter22"}, "needs username"),
        ({"host": "a", "extra": {"tls_cer": "x"}}, "did you mean 'tls_cert'"),
    ],
)
def test_invalid_connection_error_omits_password(connection, fields, cause):
    if fields is not None:
        connection("zk", conn_type="zookeeper", **fields)
    works, message = ZooKeeperHook("zk").test_connection()
    assert not works
    assert cause in message
    assert "hunter22" not in message


def test_connection_test_needs_server_and_kafka_tree(connection, shared_zookeeper):
    def answer(host):
        connection("zk", conn_type="zookeeper", host=host)
        return ZooKeeperHook("zk").test_connection()

    with Sessions(shared_zookeeper) as sessions:
        address = Cluster(sessions).address
        assert answer(address) == (True, f"Found Kafka's tree at {address}.")
    works, message = answer(f"{shared_zookeeper}/elsewhere")
    assert not works
    assert "no Kafka tree at /elsewhere" in message


@pytest.mark.parametrize(
    ("fields", "key", "expected"),
    [
        ({"conn_type": "slack", "password": "xoxb-1"}, "slack_token", "xoxb-1"),
        (
            {"conn_type": "generic", "password": "http://127.0.0.1/x"},
            "slack_webhook_url",
            "http://127.0.0.1/x",
        ),
        (
            {"conn_type": "slackwebhook", "host": "127.0.0.1/services", "password": "T/B/x"},
            "slack_webhook_url",
            "https://127.0.0.1/services/T/B/x",
        ),
    ],
)
def test_slack_settings_are_read_from_connection(config, connection, fields, key, expected):
    connection("s", **fields)
    settings = Fleet.read(config({}, slack_connection_id="s", slack_channel="#kafka")).resolve_settings(SLACK)
    assert getattr(settings, key).get_secret_value() == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"conn_type": "spark", "host": "local[2]"}, "local[2]"),
        ({"conn_type": "spark", "host": "localhost", "port": 7077}, "spark://localhost:7077"),
        ({"conn_type": "spark_connect", "host": "sc://a", "port": 15002}, "sc://a:15002"),
        (
            {"conn_type": "spark_connect", "host": "a", "password": "to;ken", "extra": {"use_ssl": True}},
            "sc://a/;token=to%3Bken;use_ssl=true",
        ),
    ],
)
def test_spark_url_is_read_from_connection(config, connection, fields, expected):
    connection("s", **fields)
    settings = Fleet.read(config({}, spark_connection_id="s")).resolve_settings(SPARK)
    assert settings.spark_url.get_secret_value() == expected


def test_ledger_url_is_read_from_connection_with_masked_password(config, connection):
    extra = {"sslmode": "require", "cursor": "dictcursor"}
    connection(
        "l", conn_type="postgres", host="db", schema="audit", login="u", password="p@ss/word", extra=extra
    )
    settings = Fleet.read(config({}, ledger_connection_id="l")).resolve_settings()
    assert resolve_ledger_url(settings).password == "p@ss/word"
    assert redact(settings.ledger_url.get_secret_value()) == "postgresql://u:***@db/audit?sslmode=require"


def test_missing_ledger_connection_never_falls_back_to_local_file(config):
    with pytest.raises(LedgerError, match="'gone'"):
        resolve_ledger_url(Fleet.read(config({}, ledger_connection_id="gone")).resolve_settings())


def test_missing_connection_stops_only_stage_that_needs_it(config):
    fleet = Fleet.read(config({}, spark_connection_id="gone"))
    assert fleet.resolve_settings(SLACK).store.endswith("store")
    with pytest.raises(AuditError, match="'gone' is missing"):
        fleet.resolve_settings(SPARK)
