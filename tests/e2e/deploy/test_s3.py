"""The store in S3, through pyarrow."""

import socket
from datetime import UTC, datetime, timedelta

import pytest

from kafka_audit.config.settings import load_settings
from kafka_audit.runtime.java import find_spark_jars_directory
from kafka_audit.runtime.s3a import HADOOP_VERSION
from kafka_audit.storage.context import Storage
from kafka_audit.storage.retention.cleanup import apply_retention
from kafka_audit.storage.s3 import describe_s3_error
from kafka_audit.storage.store import Store, StoreError
from tests.support.lab.ports import HOST
from tests.support.servers.s3 import SECRET_KEY


@pytest.fixture(params=["directory", "s3"])
def store(request, tmp_path):
    return Store(request.getfixturevalue("s3_store") if request.param == "s3" else str(tmp_path / "store"))


def test_write_replaces_file_and_stores_raw_bytes(store):
    store.write("a/file.gz", b"a longer first version")
    store.write("a/file.gz", b"second")

    assert store.read("a/file.gz") == b"second"
    assert store.list_names("a") == ["file.gz"]


def test_delete_keeps_sibling_with_same_prefix(store):
    for key in ("runs/1/audit=x/part", "runs/1/file", "runs/10/file"):
        store.write(key, b"123")
    assert [entry.size for entry in store.list_recursively("runs/1") if entry.is_file] == [3, 3]

    store.delete("runs/1")

    assert store.list_names("runs") == ["10"]
    assert store.read("runs/10/file") == b"123"


def test_missing_key_lists_empty_and_fails_on_read(store):
    store.delete("absent")

    assert store.list_names("absent") == store.list_recursively("absent") == []
    with pytest.raises(StoreError, match=r"absent/file: No such file or directory\.$"):
        store.read("absent/file")


def test_retention_deletes_submitted_job_output_after_one_day(store, tmp_path):
    settings = load_settings(store=store.location, ledger_url=f"sqlite:///{tmp_path}/ledger.db")
    store.write("checked/job/findings/audit=x/part.parquet", b"123")

    assert apply_retention(Storage(settings), settings, "demo").jobs == 0
    later = apply_retention(Storage(settings), settings, "demo", now=datetime.now(UTC) + timedelta(hours=25))

    assert (later.jobs, later.size, store.list_names("checked")) == (1, 3, [])


def get_write_error(location):
    with pytest.raises(StoreError) as raised:
        Store(location).write("file", b"")
    assert "\n" not in str(raised.value)
    assert SECRET_KEY not in str(raised.value)
    return str(raised.value)


@pytest.mark.usefixtures("s3_store")
def test_missing_bucket_is_not_created():
    assert get_write_error("s3://absent/kafka").endswith("create the bucket, or correct its name.")


def test_rejected_credentials_error_names_variables(s3, s3_store):
    with s3.reject_credentials():
        assert "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY" in get_write_error(s3_store)


def test_unreachable_server_error_names_endpoint_variable(s3_store, monkeypatch):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind((HOST, 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{non_listening_socket.getsockname()[1]}")

        assert get_write_error(s3_store).endswith("check AWS_ENDPOINT_URL and the network.")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_ENDPOINT_URL", "{address}"),
        ("AWS_ENDPOINT_URL", "http://user:{secret}@{address}"),
        ("AWS_ENDPOINT_URL_S3", "http://{address}/bucket"),
        ("AWS_REGION", "us-east-1\nspark.master local"),
    ],
)
def test_malformed_variable_error_omits_value(s3, s3_store, monkeypatch, name, value):
    monkeypatch.setenv(name, value.format(address=s3.endpoint.removeprefix("http://"), secret=SECRET_KEY))

    assert get_write_error(s3_store).startswith(f"{name} must be ")


@pytest.mark.usefixtures("s3_store")
def test_secret_key_is_masked_in_errors():
    assert describe_s3_error(f"no such key as {SECRET_KEY}") == "no such key as ***"


def test_s3a_version_matches_spark_hadoop_version():
    assert (find_spark_jars_directory() / f"hadoop-client-api-{HADOOP_VERSION}.jar").exists()
