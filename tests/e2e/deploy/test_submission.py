"""The input validation and the exit codes of `spark-job`, `spark-conf` and the standalone job."""

import json
import runpy
import sys

import pytest

from kafka_audit.cli.main import run_cli
from kafka_audit.config.settings import Settings
from kafka_audit.runtime.spark import open_spark_session
from kafka_audit_spark import __main__ as job
from tests.support.builder.cluster import Cluster, get_topic_path
from tests.support.builder.tree import Sessions


@pytest.fixture
def kafka(shared_zookeeper):
    with Sessions(shared_zookeeper) as sessions:
        yield Cluster(sessions)


class ConnectBuilder:
    """Gives the job a session on the shared Spark server, instead of the JVM of spark-submit."""

    def __init__(self, spark_url):
        self._settings = Settings(spark_url=spark_url)

    def appName(self, _name):
        return self

    def getOrCreate(self):
        return open_spark_session(self._settings)


def run_failing_command(capsys, *arguments):
    code = run_cli(list(map(str, arguments)))
    out, err = capsys.readouterr()
    assert (code, out, err.count("\n")) == (3, "", 1)
    return err


def test_partial_snapshot_is_not_submitted(kafka, capsys, tmp_path):
    kafka.deny(get_topic_path())

    stderr = run_failing_command(
        capsys, "spark-job", tmp_path / "job", "--zookeeper", kafka.address, "--store", tmp_path
    )

    assert f"ZooKeeper denied {get_topic_path()}" in stderr
    assert not (tmp_path / "job").exists()


def test_unwritable_job_directory_gives_one_line_error(kafka, capsys, tmp_path):
    (tmp_path / "job").touch()

    stderr = run_failing_command(
        capsys, "spark-job", tmp_path / "job", "--zookeeper", kafka.address, "--store", tmp_path
    )

    assert f"Cannot write to {tmp_path / 'job'}" in stderr


def test_spark_conf_rejects_local_store(capsys, tmp_path):
    assert "Give an s3:// URL" in run_failing_command(capsys, "spark-conf", tmp_path)


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [(None, "cannot read"), ("{", "Invalid JSON"), ("[{}]", "id: Field required"), ("[]", "at least one")],
)
def test_job_rejects_invalid_audits_before_starting_spark(
    content, expected_error, capsys, monkeypatch, tmp_path
):
    audits = tmp_path / "audits.json"
    if content:
        audits.write_text(content)
    monkeypatch.setattr(sys, "argv", ["job.py", str(audits), str(tmp_path / "output")])

    with pytest.raises(SystemExit, match="3"):
        runpy.run_path(job.__file__, run_name="__main__")

    assert expected_error in capsys.readouterr().err


@pytest.mark.parametrize(
    ("state", "expected"),
    [({}, (0, "pass")), ({"isr": [1, 2]}, (1, "warn")), ({"isr": [2, 3]}, (2, "fail"))],
)
def test_job_exits_with_its_verdict(kafka, cli, spark_url, capsys, monkeypatch, tmp_path, state, expected):
    kafka.state(**state)
    printed = cli("spark-job", tmp_path / "job", "--zookeeper", kafka.address, "--store", tmp_path).out
    monkeypatch.setattr(sys, "argv", printed.split()[-3:])
    monkeypatch.setattr(job.SparkSession, "builder", ConnectBuilder(spark_url))

    code = job.main()

    assert (code, json.loads(capsys.readouterr().out)["verdict"]) == expected


def test_job_on_unexpected_cluster_exits_as_unknown(kafka, cli, spark_url, capsys, monkeypatch, tmp_path):
    config = tmp_path / "audit.yaml"
    config.write_text(
        json.dumps({"clusters": {"prod": {"zookeeper": kafka.address, "cluster_id": "-other"}}})
    )
    printed = cli("spark-job", tmp_path / "job", "--config", config).out
    monkeypatch.setattr(sys, "argv", printed.split()[-4:])
    monkeypatch.setattr(job.SparkSession, "builder", ConnectBuilder(spark_url))

    assert job.main() == 3
    assert "but the config expects -other" in capsys.readouterr().out


def test_job_that_crashes_exits_as_unknown(kafka, cli, spark_url, monkeypatch, tmp_path):
    printed = cli("spark-job", tmp_path / "job", "--zookeeper", kafka.address, "--store", tmp_path).out
    next(tmp_path.rglob("snapshot.parquet")).unlink()
    monkeypatch.setattr(sys, "argv", printed.split()[-3:])
    monkeypatch.setattr(job.SparkSession, "builder", ConnectBuilder(spark_url))

    assert job.main() == 3
