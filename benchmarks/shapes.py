"""Tree shapes that have no performance target, but must scale proportionally."""

import json
from itertools import chain

from benchmarks.bench import Bench, run_timed
from benchmarks.trees import generate_consumer_offsets, generate_kafka_tree


def measure_tree_shapes(bench: Bench) -> None:
    entries = list(generate_kafka_tree(500, 20))
    topics = [path.rpartition("/")[2] for path, _ in entries if path.startswith("/config/topics/")]
    trees = {
        "one topic of 50,000": (generate_kafka_tree(1, 50_000), 0.0),
        "100,000 topics of one": (generate_kafka_tree(100_000, 1), 0.0),
        "200,000 with 249-character names": (generate_kafka_tree(10_000, 20, name_length=249), 0.0),
        "200,000 on 300 brokers": (generate_kafka_tree(10_000, 20, brokers=300), 0.0),
        "a million consumer offsets": (chain(entries, generate_consumer_offsets(100, topics, 20)), 0.0),
        "200,000, a third failing": (generate_kafka_tree(10_000, 20), 1 / 3),
    }
    for number, (label, (tree, failing)) in enumerate(trees.items()):
        name = f"shape-{number}"
        _measure_second_check(bench, label, name, {name: bench.load_tree(name, tree, failing)})
    _measure_second_check(
        bench, "100 clusters of 1,000", "many", {f"small-{n}": bench.small_tree for n in range(100)}
    )


def _measure_second_check(bench: Bench, label: str, name: str, clusters: dict[str, str]) -> None:
    command = bench.build_command("check", bench.write_config(name, clusters))
    run_timed(command, bench.warm_environment)
    timing = run_timed(command, bench.warm_environment)
    verdicts = {cluster["verdict"] for cluster in json.loads(timing.output)["clusters"]}
    bench.print_row(
        f"`check`, {label}, warm", timing.seconds, f"{', '.join(verdicts)}; Python {timing.python_mb} MB"
    )
