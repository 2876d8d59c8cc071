"""A killed run, or one with corrupt files, loses neither history nor an alert."""

import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from kafka_audit.config.settings import load_settings
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.storage.check_output import CheckOutputReader
from kafka_audit.storage.store import Store
from tests.integration.audits.test_faults import truncate_file
from tests.support.builder.cluster import Cluster

KILL_DURING_WRITE_SCRIPT = """
import os, signal, sys
from kafka_audit.storage.store import Store
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
Store(sys.argv[1]).write("run/result.json", b"new")
"""


def test_sigkill_during_write_keeps_old_file(tmp_path):
    store = Store(str(tmp_path))
    store.write("run/result.json", b"old")
    assert subprocess.call([sys.executable, "-c", KILL_DURING_WRITE_SCRIPT, tmp_path]) == -signal.SIGKILL
    assert store.read("run/result.json") == b"old"


def corrupt_parquet_body(path):
    """Zero the body and keep the footer, as a power loss before all blocks are written can."""
    content = Path(path).read_bytes()
    footer = len(content) - pq.read_metadata(path).serialized_size - 8
    Path(path).write_bytes(content[:4] + bytes(footer - 4) + content[footer:])


@pytest.fixture
def fleet(sessions, config, slack, spark_url):
    """Four clusters, each with a partition that has one replica in sync, and their settings."""
    clusters = {name: Cluster(sessions) for name in ("unalerted", "corrupt", "tables", "findings")}
    for kafka in clusters.values():
        kafka.state(isr=[1])
    return clusters, load_settings(config(clusters, slack_webhook_url=slack.webhook_url, spark_url=spark_url))


def test_unclean_election_alert_survives_crashed_run(fleet, slack):
    clusters, settings = fleet
    store = Store(settings.store)

    def capture_and_check():
        return {
            run.cluster: run
            for run in Pipeline(settings).check_runs(
                [Pipeline(settings).take_snapshot(name) for name in clusters]
            )
        }

    def get_first_file(name, part):
        return store.get_path(getattr(CheckOutputReader(store, name, runs[name].id).receipt, part)[0])

    def audit_fleet():
        results = [
            Pipeline(settings).run_final_stages([run])[0].result for run in capture_and_check().values()
        ]
        return [(result.verdict, result.firing, result.pending) for result in results]

    # The partition with one in-sync replica is within its grace period throughout.
    only_pending = [("warn", {}, {"under-replicated": 1})] * 4
    assert audit_fleet() == only_pending
    for kafka in clusters.values():
        kafka.set_leader(-1, [1])
        kafka.set_leader(2, [2])

    runs = capture_and_check()
    # These two become baselines, and die before their alert.
    assert [Pipeline(settings).gate_run(runs[name])[1].verdict for name in ("unalerted", "corrupt")] == [
        "fail"
    ] * 2
    corrupt_parquet_body(get_first_file("corrupt", "tables"))
    corrupt_parquet_body(get_first_file("corrupt", "findings"))
    for part in ("tables", "findings"):
        truncate_file(get_first_file(part, part))
        assert Pipeline(settings).run_final_stages([runs[part]])[0].result.verdict == "unknown"
    assert ["cannot see the cluster" in text for text in slack.texts] == [True, True]

    audit_fleet()
    assert audit_fleet() == only_pending
    alerted_names = [
        name for name in clusters for text in slack.texts if f" {name}:" in text and "unclean-e" in text
    ]
    assert alerted_names == list(clusters)
