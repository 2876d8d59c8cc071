"""Other tools that read or check the same tree."""

import os
import sys
from functools import cache
from pathlib import Path

from benchmarks.bench import Bench, run_timed
from kafka_audit.runtime.java import find_java
from tests.support.lab.cluster import Cluster
from tests.support.lab.operations import build_round_robin_assignment
from tests.support.lab.tools import fetch_tool_jars

_READ_TOPICS_SCRIPT = """
import sys, time
from kafka_utils.util.config import ClusterConfig
from kafka_utils.util.zookeeper import ZK
with ZK(ClusterConfig("bench", "bench", [], sys.argv[1])) as zk:
    start = time.perf_counter()
    topics = zk.get_topics()
    print(time.perf_counter() - start, sum(len(topic["partitions"]) for topic in topics.values()))
"""
_FILTERS = ("under-replicated", "unavailable", "under-min-isr", "at-min-isr")
_TOPICS, _PARTITIONS = 20, 50


@cache
def _install_kafka_utils(directory: Path) -> Path:
    """Install kafka-utils in a separate virtualenv, because its pins conflict with ours."""
    uv, home = str(Path(sys.executable).with_name("uv")), directory / "kafka-utils"
    run_timed([uv, "venv", "-q", "--python", sys.executable, str(home)])
    install = [uv, "pip", "install", "-q", "--python", str(home / "bin" / "python")]
    run_timed([*install, "kafka-utils==4.1.0", "setuptools<80"])
    return home / "bin"


def measure_kafka_utils(bench: Bench) -> None:
    python = _install_kafka_utils(bench.directory) / "python"
    seconds, partitions = run_timed([str(python), "-c", _READ_TOPICS_SCRIPT, bench.large_tree]).output.split()
    assert partitions == "200000"
    bench.print_row("kafka-utils `get_topics`, 200,000", float(seconds))


def build_describe_command(kafka: Cluster) -> list[str]:
    """Return the `kafka-topics --describe` command for the cluster's release."""
    java = [find_java().executable, "-cp", os.pathsep.join(map(str, fetch_tool_jars(kafka)))]
    return [*java, "org.apache.kafka.tools.TopicCommand", "--bootstrap-server", kafka.bootstrap, "--describe"]


def measure_real_brokers(bench: Bench) -> None:
    with Cluster() as kafka:
        for number in range(_TOPICS):
            kafka.admin.create_topic(f"topic-{number}", build_round_robin_assignment(_PARTITIONS, 3))
        kafka.wait_healthy()
        size = f"{_TOPICS * _PARTITIONS:,} on real brokers"
        describe = build_describe_command(kafka)
        seconds = sum(run_timed([*describe, f"--{name}-partitions"]).seconds for name in _FILTERS)
        bench.print_row(f"`kafka-topics --describe`, four filters, {size}", seconds)
        bench.print_row(f"`kafka-check`, three checks, {size}", _time_kafka_check(bench, kafka))
        command = bench.build_command("check", bench.write_config("brokers", {"real": kafka.zookeeper}))
        bench.print_row(
            f"`check`, warm, {size}", bench.time_command(command, bench.warm_environment, prime=True).seconds
        )


def _time_kafka_check(bench: Bench, kafka: Cluster) -> float:
    topology = f"clusters:\n  real:\n    broker_list: [{kafka.bootstrap}]\n    zookeeper: {kafka.zookeeper}\n"
    (bench.directory / "bench.yaml").write_text(topology + "local_config:\n  cluster: real\n")
    command = [str(_install_kafka_utils(bench.directory) / "kafka-check"), "--cluster-type", "bench"]
    command += ["--discovery-base-path", str(bench.directory)]
    checks = (["offline"], ["replica_unavailability"], ["min_isr", "--default-min-isr", "2"])
    return sum(run_timed([*command, *check]).seconds for check in checks)
