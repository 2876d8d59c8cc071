"""The Spark cluster and the ledger of docker-compose.yaml, with the store in S3."""

import json
import os
import subprocess
from types import SimpleNamespace

import httpx
import pyarrow.parquet as pq
import pytest

from kafka_audit.demo.cluster import start_demo_cluster
from kafka_audit.demo.damage import EDITS
from kafka_audit.runtime.child_process import kill_session
from kafka_audit.runtime.spark_server import start_spark_server
from kafka_audit.storage.store import Store
from tests.e2e.deploy.compose import generate_secrets, load_services
from tests.e2e.deploy.installation import BIN_DIRECTORY, run_check_command, run_checked
from tests.e2e.deploy.stack import Stack
from tests.support.lab.ports import HOST
from tests.support.servers.s3 import SECRET_KEY

pytestmark = pytest.mark.system

FIELDS = ("check", "severity", "status", "topic", "partition", "message")
HISTORY_CHECK = "leader-epoch-regressed"


def normalize_findings(findings):
    return sorted(tuple(finding[field] for field in FIELDS) for finding in findings)


@pytest.fixture(scope="module")
def spark(s3, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stack")
    generate_secrets(directory / "env").check_returncode()
    services = load_services(directory / "env")
    selected_services = {
        name: service for name, service in services.items() if not name.startswith("airflow")
    }
    with (
        Stack(selected_services, directory, BIN_DIRECTORY, s3.environment) as stack,
        pytest.MonkeyPatch.context() as patch,
    ):
        s3.apply(patch)
        stack.create()
        connect = stack["spark-connect"]
        with connect.paths["/srv/spark-connect.conf"].open("a") as properties:
            properties.write(run_checked(BIN_DIRECTORY / "kafka-audit", "spark-conf", s3.create_store()))
        stack.up()
        settings = services["airflow-scheduler"]["environment"]
        yield SimpleNamespace(
            stack=stack,
            master=connect.translate_addresses("spark://spark-master:7077"),
            connect=connect.translate_addresses(settings["KAFKA_AUDIT_SPARK_URL"]),
            ledger=connect.translate_addresses(settings["KAFKA_AUDIT_LEDGER_URL"]),
        )


@pytest.fixture
def kafka():
    with start_demo_cluster() as cluster:
        yield cluster


def get_applications_by_worker(spark):
    pages = (
        worker.translate_addresses("http://0.0.0.0:8091/json/")
        for worker in spark.stack.containers["spark-worker"]
    )
    states = [httpx.get(page, trust_env=False, timeout=60).json() for page in pages]
    return [
        {e["appdesc"]["name"] for e in state["executors"] + state["finishedexecutors"]} for state in states
    ]


def test_connect_and_spark_submit_on_s3_match_local_findings(
    spark, kafka, cli, s3_store, monkeypatch, tmp_path
):
    source = ("--zookeeper", kafka.zookeeper, "--cluster", "demo", "--grace", "0")
    remote = {"STORE": s3_store, "LEDGER_URL": spark.ledger, "SPARK_URL": spark.connect}

    def run_command(*arguments, **settings):
        with monkeypatch.context() as patch:
            for name, value in settings.items():
                patch.setenv(f"KAFKA_AUDIT_{name}", value)
            return cli(*arguments, *source)

    def run_audit(**settings):
        return run_command("check", "--format", "json", **settings).clusters["demo"]

    assert [(r["verdict"], r["problem"]) for r in (run_audit(), run_audit(**remote))] == [("pass", None)] * 2
    kafka.break_invariants()
    local, connected = run_audit(), run_audit(**remote)

    assert local["counts"] == dict.fromkeys(EDITS, 1)
    assert (connected["verdict"], connected["problem"], connected["errors"]) == ("fail", None, [])
    assert normalize_findings(connected["findings"]) == normalize_findings(local["findings"])
    assert connected["not_checked"] == local["not_checked"]
    store = Store(s3_store)
    assert HISTORY_CHECK.encode() in store.read(connected["report"].removeprefix(f"{s3_store}/"))

    line = run_command("spark-job", tmp_path / "a job", "--master", spark.master, **remote).out
    process = subprocess.run(line, shell=True, cwd=tmp_path, env=spark.stack.environment, capture_output=True)
    assert process.returncode == 2, process.stderr[-4000:]
    printed = json.loads(process.stdout)

    submitted = pq.read_table(printed["findings"].removeprefix("s3a://"), filesystem=store.files).to_pylist()
    assert normalize_findings(submitted) == normalize_findings(
        f for f in local["findings"] if f["check"] != HISTORY_CHECK
    )
    assert list(printed["counts"].values()) == [dict.fromkeys(EDITS.keys() - {HISTORY_CHECK}, 1)]
    assert get_applications_by_worker(spark) == [{"kafka-audit-connect", "kafka-audit"}] * 2
    assert not any(SECRET_KEY in file.read_text() for file in (tmp_path / "a job").iterdir())


@pytest.mark.chaos
@pytest.mark.parametrize("where", ["local", "standalone"])
def test_audit_launched_spark_needs_only_aws_variables(spark, kafka, s3_store, where):
    url = spark.master if where == "standalone" else "local[*]"
    settings = {"KAFKA_AUDIT_SPARK_URL": url, "KAFKA_AUDIT_LEDGER_URL": spark.ledger}
    kafka.break_invariants()

    arguments = ("--zookeeper", kafka.zookeeper, "--store", s3_store)
    code, result = run_check_command(
        BIN_DIRECTORY, *arguments, env=os.environ | settings | {"SPARK_LOCAL_IP": HOST}
    )

    assert (code, result["problem"]) == (2, None)
    assert result["counts"] == dict.fromkeys(EDITS.keys() - {HISTORY_CHECK}, 1)


@pytest.mark.chaos
def test_server_without_s3a_is_unknown_with_setup_hint(spark, kafka, s3_store):
    with start_spark_server() as server:
        settings = {"KAFKA_AUDIT_SPARK_URL": server.wait_for_url(), "KAFKA_AUDIT_LEDGER_URL": spark.ledger}
        arguments = ("--zookeeper", kafka.zookeeper, "--store", s3_store)
        code, result = run_check_command(BIN_DIRECTORY, *arguments, env=os.environ | settings)

    assert (code, result["verdict"]) == (3, "unknown")
    assert "kafka-audit spark-conf" in result["problem"]


@pytest.mark.chaos
def test_audit_passes_with_one_worker_and_is_unknown_with_none(spark, kafka, s3_store):
    """Comes last, because it leaves the cluster without workers."""
    settings = {"KAFKA_AUDIT_SPARK_URL": spark.connect, "KAFKA_AUDIT_LEDGER_URL": spark.ledger}
    outcomes = []
    for worker, deadline in zip(spark.stack.containers["spark-worker"], ("4m", "5s"), strict=True):
        kill_session(worker.process.pid)
        environment = os.environ | settings | {"KAFKA_AUDIT_SPARK_DEADLINE": deadline}
        outcomes.append(
            run_check_command(
                BIN_DIRECTORY, "--zookeeper", kafka.zookeeper, "--store", s3_store, env=environment
            )
        )

    assert [code for code, _ in outcomes] == [0, 3]
    assert "look for free executors" in outcomes[1][1]["problem"]
