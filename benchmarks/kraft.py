"""Compares the Kafka protocol source with `kafka-topics` on a three-node Kafka 4 cluster."""

import json

from benchmarks.bench import Bench
from benchmarks.peers import build_describe_command
from tests.support.lab.kraft import KRaftCluster
from tests.support.lab.operations import build_round_robin_assignment

_TOPICS, _PARTITIONS = 100, 20


def measure_kraft(bench: Bench) -> None:
    warm, size = bench.warm_environment, f"{_TOPICS * _PARTITIONS:,} on KRaft"
    with KRaftCluster() as kafka:
        for number in range(_TOPICS):
            kafka.admin.create_topic(f"topic-{number}", build_round_robin_assignment(_PARTITIONS, 3))
        kafka.wait_healthy()
        describe = build_describe_command(kafka)
        described = bench.time_command(describe, prime=True)
        assert described.output.count("Leader:") == _TOPICS * _PARTITIONS
        bench.print_row(f"`kafka-topics --describe`, {size}", described.seconds)

        config = bench.directory / "kraft.yaml"
        clusters = {"kraft": {"bootstrap_server": kafka.bootstrap}}
        config.write_text(json.dumps({"store": "store-kraft", "clusters": clusters}))
        for subcommand, label in (("snapshot", "`snapshot`"), ("check", "`check`, warm")):
            timing = bench.time_command(bench.build_command(subcommand, config), warm, prime=True)
            assert json.loads(timing.output)["clusters"][0]["partitions"] == _TOPICS * _PARTITIONS
            bench.print_row(f"{label}, {size}", timing.seconds)
