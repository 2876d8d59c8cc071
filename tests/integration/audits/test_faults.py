"""Whatever breaks, the verdict is never green, someone is told, and the next run recovers."""

import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from kafka_audit.config.settings import load_settings
from kafka_audit.model.run import SNAPSHOT
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.storage.check_output import CheckOutputReader
from kafka_audit.storage.store import Store
from tests.support.builder.cluster import Cluster
from tests.support.lab.ports import find_free_port
from tests.support.lab.waiting import wait_until

COMMAND = str(Path(sys.executable).with_name("kafka-audit"))


def truncate_file(path):
    Path(path).write_bytes(Path(path).read_bytes()[:200])


def test_history_survives_interrupts_corrupt_files_and_clock_rollback(
    cli, sessions, config, slack, monkeypatch
):
    names = ["after-snapshot", "after-check", "after-gate", "cut-baseline", "cut-snapshot", "clock", "twice"]
    clusters = {name: Cluster(sessions) for name in names}
    for kafka in clusters.values():
        kafka.set_leader(1, [1, 2, 3], times=5)
    path = config(clusters, slack_webhook_url=slack.webhook_url)
    assert cli("check", "--config", path).code == 0
    settings = load_settings(path)
    store = Store(settings.store)
    for kafka in clusters.values():
        kafka.state(leader_epoch=2)

    # Each stage ends by replacing one file, so a run that is killed is a run that stops between two.
    runs = {name: Pipeline(settings).take_snapshot(name) for name in names[:5]}
    truncate_file(store.get_path(runs["cut-snapshot"].build_key(SNAPSHOT)))
    del runs["after-snapshot"]
    runs = {run.cluster: run for run in Pipeline(settings).check_runs(list(runs.values()))}
    assert "is damaged" in runs["cut-snapshot"].problem
    assert Pipeline(settings).gate_run(runs["cut-snapshot"])[1].verdict == "unknown"
    for name in ("after-gate", "cut-baseline"):
        assert Pipeline(settings).gate_run(runs[name])[1].verdict == "fail"
    truncate_file(
        store.get_path(CheckOutputReader(store, "cut-baseline", runs["cut-baseline"].id).receipt.tables[0])
    )
    assert slack.messages == []

    last = [Pipeline(settings).take_snapshot(name) for name in [*names[:5], "twice", "twice"]]
    with monkeypatch.context() as patch:
        for module in ("kafka_audit.model.run", "kafka_audit.pipeline.stages.snapshot"):
            patch.setattr(f"{module}.datetime", _TenMinutesAgo)
        last.append(Pipeline(settings).take_snapshot("clock"))
    with ThreadPoolExecutor(2) as pool:
        halves = pool.map(lambda part: Pipeline(settings).check_runs(part), [last[:6], last[6:]])
    audits = [Pipeline(settings).run_final_stages([run])[0] for half in halves for run in half]

    assert [(a.result.verdict, a.result.counts) for a in audits] == [
        ("fail", {"leader-epoch-regressed": 1})
    ] * 8
    assert "Skipped baseline run" in audits[3].result.notes[0]
    assert sorted(name for name in names for text in slack.texts if f" {name}:" in text) == sorted(names)


class _TenMinutesAgo(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(UTC) - timedelta(minutes=10)


def test_unreadable_cluster_does_not_affect_other_verdicts(cli, kafka, config, slack):
    clusters = {
        "well": kafka,
        "refused": (f"127.0.0.1:{find_free_port()}", {"deadline": 1}),
        "wrong-chroot": f"{kafka.address}/brokers",
    }
    done = cli("check", "--config", config(clusters, slack_webhook_url=slack.webhook_url), "--format", "json")

    assert done.code == 3
    assert [result["verdict"] for result in done.clusters.values()] == ["pass", "unknown", "unknown"]
    assert "no Kafka tree" in done.clusters["wrong-chroot"]["problem"]
    assert len(slack.messages) == 2


def test_corrupt_ledger_never_passes_and_still_alerts(cli, sessions, config, slack, tmp_path):
    well, corrupt = Cluster(sessions), Cluster(sessions)
    corrupt.state(isr=[2, 3])
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / "ledger.db").write_bytes(b"no database" * 100)
    path = config({"well": well, "corrupt": corrupt}, slack_webhook_url=slack.webhook_url)

    done = cli("check", "--config", path, "--format", "json")

    assert [result["verdict"] for result in done.clusters.values()] == ["unknown", "fail"]
    assert all("The ledger is unavailable" in text for text in slack.texts)
    assert ["leader-not-in-isr" in text for text in slack.texts] == [False, True]


def test_full_disk_is_unknown_alerts_and_leaves_no_partial_file(kafka, config, slack, tmp_path):
    path = config({"prod": kafka}, slack_webhook_url=slack.webhook_url, spark_url="sc://127.0.0.1:1")

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    command = [COMMAND, "check", "--config", path]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, preexec_fn=fill_the_disk)

    assert done.returncode == 3
    assert "File too large" in done.stdout
    assert "Traceback" not in done.stderr
    assert len(slack.messages) == 1
    assert [file for file in (tmp_path / "store" / "clusters").rglob("*") if file.is_file()] == []


@pytest.mark.parametrize(("listens", "complaint"), [(False, "does not answer"), (True, "took over 2 s")])
def test_unreachable_or_unresponsive_spark_server_is_unknown(
    cli, kafka, config, monkeypatch, listens, complaint
):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        monkeypatch.setenv("KAFKA_AUDIT_SPARK_URL", f"sc://localhost:{server.getsockname()[1]}/;token=hush")
        done = cli("check", "--config", config({"prod": kafka}, spark_deadline=2 if listens else 60))

    assert done.code == 3
    assert complaint in done.out
    assert "hush" not in done.out + done.err


@pytest.mark.parametrize(
    ("answer", "complaint"), [(None, "There is no java"), ('openjdk full version "11.0.2+9"', "is Java 11")]
)
def test_missing_or_wrong_java_gives_install_hint(kafka, tmp_path, answer, complaint):
    if answer:
        (tmp_path / "java").write_text(f"#!/bin/sh\necho '{answer}' >&2\n")
        (tmp_path / "java").chmod(0o755)
    command = [COMMAND, "check", "--zookeeper", kafka.address, "--store", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": str(tmp_path)})

    assert (done.returncode, done.stderr) == (3, "")
    assert complaint in done.stdout
    assert "install Java 25" in done.stdout


def start_with_own_spark(kafka, store, **environment):
    command = [COMMAND, "check", "--zookeeper", kafka.address, "--store", store]
    audit = psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    )

    def listening_jvm():
        jvms = [child for child in audit.children() if child.name() == "java"]
        return next(
            (jvm for jvm in jvms if any(c.status == "ESTABLISHED" for c in jvm.net_connections())), None
        )

    wait_until(listening_jvm, "Spark to be at work")
    return audit, listening_jvm() or audit.children()[0]


@pytest.mark.slow
def test_spark_driver_crash_is_unknown(kafka, tmp_path):
    audit, jvm = start_with_own_spark(kafka, tmp_path)
    jvm.kill()
    out, err = audit.communicate()
    assert (audit.returncode, err) == (3, "")
    assert "Spark's driver died" in out
    log = tmp_path / "state/kafka-audit/logs/spark-failure.log"
    assert f"Spark's log is in {log}" in out
    assert "Spark Connect server started" in log.read_text()


@pytest.mark.slow
def test_sigkill_leaves_no_process_and_next_audit_passes_on_loopback(kafka, tmp_path):
    audit, _ = start_with_own_spark(kafka, tmp_path)
    children = audit.children(recursive=True)
    audit.kill()
    audit.communicate()
    wait_until(lambda: not any(is_alive(child) for child in children), "the audit's processes to end")

    audit, _ = start_with_own_spark(kafka, tmp_path)
    addresses = set()
    while audit.poll() is None:
        with suppress(psutil.Error):
            for process in (audit, *audit.children(recursive=True)):
                addresses |= {end.ip for c in process.net_connections() for end in (c.laddr, c.raddr) if end}
        threading.Event().wait(0.05)
    out, err = audit.communicate()
    assert (audit.returncode, err) == (0, "")
    assert "PASS" in out
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
