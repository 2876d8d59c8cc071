"""Several clusters in one command. Above MAX_CONCURRENT_CAPTURES, a process pool captures them."""

import json
import socket
import subprocess
from contextlib import suppress

import psutil
import pytest

from kafka_audit.pipeline.capture_pool import MAX_CONCURRENT_CAPTURES
from kafka_audit_spark.engine import executor
from tests.integration.audits.test_faults import COMMAND, is_alive
from tests.integration.audits.test_gates import EXAMPLE_POLICY
from tests.support.builder.cluster import Cluster
from tests.support.lab.ports import HOST, find_free_port
from tests.support.lab.waiting import wait_until

NAMES = [f"cluster-{number}" for number in range(MAX_CONCURRENT_CAPTURES + 1)]


def test_each_cluster_gets_its_own_verdict_and_history(cli, kafka, config):
    clusters = {"refused": (f"{HOST}:{find_free_port()}", {"deadline": 1})} | dict.fromkeys(NAMES, kafka)
    kafka.set_leader(1, [1, 2, 3])
    cli("check", "--config", config(clusters))
    kafka.state(leader_epoch=0)
    done = cli("check", "--config", config(clusters), "--format", "json")

    assert list(done.clusters) == ["refused", *NAMES]
    assert done.clusters["refused"]["verdict"] == "unknown"
    assert [done.clusters[name]["counts"] for name in NAMES] == [{"leader-epoch-regressed": 1}] * len(NAMES)


def test_empty_cluster_is_evaluated_with_large_clusters(cli, sessions, kafka, config, monkeypatch):
    monkeypatch.setattr(executor, "CODEGEN_MIN_ROWS", 1)
    path = config({"large": kafka, "empty": Cluster(sessions, topics={})}, suites=str(EXAMPLE_POLICY))
    done = cli("check", "--config", path, "--format", "json")
    assert [(each["verdict"], each["errors"]) for each in done.clusters.values()] == [("pass", [])] * 2


@pytest.fixture
def blocked_snapshot(config, kafka):
    """Yield a `snapshot` process whose first cluster hangs, and a function that lists the blocked workers."""
    with socket.create_server((HOST, 0)) as unresponsive:
        address = unresponsive.getsockname()
        path = config({"silent": f"{HOST}:{address[1]}"} | dict.fromkeys(NAMES, kafka))
        command = [COMMAND, "snapshot", "--config", path, "--format", "json"]
        with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:

            def list_connected_workers():
                with suppress(psutil.Error):
                    return [
                        c for c in parent.children() if any(n.raddr == address for n in c.net_connections())
                    ]

            wait_until(list_connected_workers, "the capture to connect")
            yield parent, list_connected_workers


def test_repeatedly_killed_capture_worker_affects_only_its_cluster(blocked_snapshot):
    parent, list_connected_workers = blocked_snapshot
    for _ in range(2):
        wait_until(list_connected_workers, "the capture to connect")
        (worker,) = list_connected_workers()
        worker.kill()
        wait_until(lambda worker=worker: not is_alive(worker), "the reader to end")
    unresponsive, *others = json.loads(parent.communicate()[0])["clusters"]
    assert parent.returncode == 3
    assert "was killed" in unresponsive["problem"]
    assert [cluster["partitions"] for cluster in others] == [1] * len(NAMES)


def test_capture_workers_exit_when_command_is_killed(blocked_snapshot):
    parent, _ = blocked_snapshot
    children = parent.children()
    parent.kill()
    wait_until(lambda: not any(map(is_alive, children)), "the readers to end")
    assert len(children) > 1
