import re
import tempfile
from pathlib import Path

import psutil
import pytest

from kafka_audit.demo.cluster import RECORDING_PATH, start_demo_cluster
from kafka_audit.demo.damage import EDITS


@pytest.fixture
def temporary(monkeypatch, tmp_path):
    """The directory in which the demo creates its store."""
    directory = tmp_path / "temporary"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.mark.slow
def test_demo_finds_five_faults_and_ignores_user_settings(cli, slack, monkeypatch, tmp_path, temporary):
    user_settings = {
        "SLACK_WEBHOOK_URL": slack.webhook_url,
        "SLACK_API_URL": slack.api_url,
        "SLACK_TOKEN": slack.token,
        "SLACK_CHANNEL": "#kafka",
        "STORE": tmp_path / "store",
        "LEDGER_URL": f"sqlite:///{tmp_path}/ledger.db",
        "CONFIG": tmp_path / "absent.yaml",
        "GRACE": "1h",
        "ZOOKEEPER_TLS": "true",
    }
    for name, value in user_settings.items():
        monkeypatch.setenv(f"KAFKA_AUDIT_{name}", str(value))

    result = cli("demo")

    assert (result.code, result.err) == (0, "")
    healthy, broken, message = re.split(r"demo: FAIL|\[CRITICAL\] demo: 5 ", result.out)
    assert "demo: PASS  (3 brokers, 3 topics, 12 partitions)" in healthy
    assert "firing" not in healthy
    assert sorted(re.findall(r"(\S+) +\d+\sfiring", broken)) == sorted(EDITS)
    assert all(f"{check} (1)" in message for check in EDITS)
    (report,) = re.findall(r"^/\S+\.html$", message, re.MULTILINE)
    assert all(check in Path(report).read_text() for check in EDITS)
    assert "check --zookeeper" in message
    assert slack.messages == slack.refused == []
    assert list(tmp_path.iterdir()) == [temporary]


def test_invalid_spark_url_stops_demo_and_leaves_no_files(cli, monkeypatch, temporary):
    monkeypatch.setenv("KAFKA_AUDIT_SPARK_URL", "yarn")

    result = cli("demo")

    assert (result.code, result.out) == (3, "")
    assert re.fullmatch(r"kafka-audit: KAFKA_AUDIT_SPARK_URL: .*must be local.*\n", result.err)
    assert list(temporary.iterdir()) == []


def test_demo_zookeeper_listens_only_on_loopback():
    existing_children = psutil.Process().children()
    with start_demo_cluster() as cluster:
        new_children = [child for child in psutil.Process().children() if child not in existing_children]
        sockets = [connection for child in new_children for connection in child.net_connections()]
    local_addresses = {
        f"{connection.laddr.ip.removeprefix('::ffff:')}:{connection.laddr.port}" for connection in sockets
    }
    assert local_addresses == {cluster.zookeeper}
    assert cluster.zookeeper.startswith("127.0.0.1:")


def test_demo_cluster_has_kafka_sessions_and_idempotent_faults():
    with start_demo_cluster() as cluster:
        stat = cluster.client.exists
        owners = [stat(f"/brokers/ids/{broker}").ephemeralOwner for broker in (1, 2, 3)]
        assert len(set(owners) - {0}) == 3
        assert stat("/controller").ephemeralOwner in owners
        assert stat("/controller").czxid == stat("/controller_epoch").mzxid

        paths = re.findall(r'"path":"([^"]+)"', RECORDING_PATH.read_text())
        cluster.break_invariants()
        once = [cluster.client.get(path)[0] for path in paths]
        cluster.break_invariants()
        assert [cluster.client.get(path)[0] for path in paths] == once
