import json
import logging

import pytest

from benchmarks.trees import encode_json
from kafka_audit_spark.contract.snapshot import Role
from tests.integration.zookeeper_source.chroot import get_payloads, round_trip_snapshot

SECRET = "s3cr3t-Marker"
CONFIG_PATHS = [
    "/config/users/ana",
    "/config/users/ana/clients/app",
    "/config/clients/app",
    "/config/brokers/1",
    "/config/topics/orders",
]
PAYLOADS = {
    "scram": encode_json(version=1, config={"SCRAM-SHA-512": f"salt={SECRET},iterations=4096"}),
    "password": encode_json(version=1, config={"listener.name.a.ssl.key.password": SECRET}),
    "truncated": f'{{"version":1,"config":{{"sasl.jaas.config":"{SECRET}'.encode(),
    "not UTF-8": b"\xff password=" + SECRET.encode(),
    "UTF-16": json.dumps({"config": {"ssl.key.password": SECRET}}).encode("utf-16"),
    "escaped key": b'{"config":{"ssl.key.\\u0070assword":"%s"}}' % SECRET.encode(),
    "nested": encode_json(version=1, config={"a.password": {"value": SECRET}}),
    "nested under a safe key": encode_json(version=1, config={"min.insync.replicas": {"password": SECRET}}),
    "beside the config": encode_json(version=1, config={}, password=SECRET),
    "after the JSON": encode_json(version=1, config={}) + f" password={SECRET}".encode(),
    "in a key": encode_json(version=1, config={f"password={SECRET}": ""}),
    "a list": json.dumps(["password", SECRET]).encode(),
    "deep": b"[" * 100_000 + f'"password {SECRET}"'.encode(),
}


def contains_secret(found):
    manifest, rows = round_trip_snapshot(found)
    return SECRET in repr([manifest, rows]).replace("\\x00", "")


@pytest.mark.parametrize("payload", PAYLOADS.values(), ids=PAYLOADS)
def test_no_config_node_leaks_secret(kafka, payload):
    for path in CONFIG_PATHS:
        kafka.put(path, payload)
    found = kafka.capture()
    assert set(CONFIG_PATHS) <= {row.path for row in found.rows}
    assert not contains_secret(found)


def test_broker_config_keeps_only_allowlisted_values(kafka):
    allowed = {"min.insync.replicas": "2", "log.cleaner.delete.retention.ms": "5"}
    kafka.put("/config/brokers/1", encode_json(version=1, config=allowed | {"plugin.x": SECRET}))
    (kept,) = get_payloads(kafka.capture(), Role.BROKER_CONFIG).values()
    assert json.loads(kept)["config"] == allowed | {"plugin.x": "[redacted]"}


@pytest.mark.parametrize(("digits", "parses"), [(1000, True), (1001, False)])
def test_scrubbed_node_is_invalid_beyond_number_length_limit(kafka, digits, parses):
    kafka.put("/config/brokers/1", b'{"version":%s,"config":{}}' % (b"9" * digits))
    (kept,) = get_payloads(kafka.capture(), Role.BROKER_CONFIG).values()
    assert kept == (encode_json(version=1, config={}) if parses else b"[redacted]")


@pytest.mark.parametrize(("depth", "parses"), [(1000, True), (1001, False), (100_000, False)])
@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_scrubbed_node_is_invalid_beyond_jacksons_nesting_limit(kafka, depth, parses, opening, closing):
    nested = opening * (depth - 1) + b"0" + closing * (depth - 1)
    kafka.put("/config/users/ana", b'{"version":%s,"version":1,"config":{}}' % nested)
    (kept,) = get_payloads(kafka.capture(), Role.ENTITY_CONFIG).values()
    assert kept == (encode_json(version=1, config={}) if parses else b"[redacted]")


@pytest.mark.parametrize(
    "payload",
    [
        encode_json(a='\\"' + "[" * 2000, b="\\", c="{" * 2000, config={}),
        encode_json(config={}) + b"[" * 2000,
        encode_json(a=[[]] * 2000, config={}),
    ],
    ids=["in strings", "after the value", "siblings"],
)
def test_brackets_that_do_not_nest_are_within_limit(kafka, payload):
    kafka.put("/config/users/ana", payload)
    assert [*get_payloads(kafka.capture(), Role.ENTITY_CONFIG).values()] == [
        encode_json(version=1, config={})
    ]


def test_delegation_tokens_and_their_ids_are_not_stored(kafka):
    kafka.put(f"/delegation_token/tokens/{SECRET}", encode_json(tokenId=SECRET))
    kafka.put("/delegation_token/token_changes/token_change_0000000001", SECRET.encode())
    kafka.put(f"/kafka-acl/DelegationToken/{SECRET}", b"{}")
    kafka.put(f"/kafka-acl-extended/prefixed/DelegationToken/{SECRET}", b"{}")
    kafka.put("/kafka-acl-changes/acl_changes_0000000001", f"DelegationToken:{SECRET}".encode())
    assert not contains_secret(kafka.capture())


def test_debug_logging_shows_no_payload_or_password(kafka, caplog):
    kafka.put("/config/users/ana", PAYLOADS["scram"])
    with caplog.at_level(1):
        logging.getLogger("kazoo").debug("listening")
        kafka.capture(security={"auth": "digest", "username": "ana", "password": SECRET})
    assert "listening" in caplog.text
    assert SECRET not in caplog.text
