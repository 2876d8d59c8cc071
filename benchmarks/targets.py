"""The commands that have a performance target."""

import json
from pathlib import Path

from benchmarks.bench import Bench, run_timed
from tests.support.lab.waiting import wait_until


def measure_core(bench: Bench) -> None:
    bench.print_row("R: the Java client, pipelined", bench.baseline_seconds)
    bench.print_row("The Java client, read-only multi", bench.time_java_client("multi"))
    large, small = (
        bench.write_config("large", {"large": bench.large_tree}),
        bench.write_config("small", {"small": bench.small_tree}),
    )
    snapshot_timing = bench.time_command(bench.build_command("snapshot", large))
    (entry,) = json.loads(snapshot_timing.output)["clusters"]
    size = Path(entry["snapshot"]).stat().st_size / entry["partitions"]
    bench.print_row("`snapshot`, 200,000", snapshot_timing.seconds, f"{size:.1f} bytes a partition")
    for label, config in (("200,000", large), ("1,000", small)):
        timing = bench.time_command(bench.build_command("check", config), bench.warm_environment, prime=True)
        assert json.loads(timing.output)["clusters"][0]["verdict"] == "pass"
        bench.print_row(f"`check`, {label}, warm", timing.seconds)
    bench.print_row(
        "`restart-check`, 200,000, warm",
        bench.time_command(bench.build_command("restart-check", large, "1"), bench.warm_environment).seconds,
    )


def measure_cold_start(bench: Bench) -> None:
    large, small = (
        bench.write_config("large", {"large": bench.large_tree}),
        bench.write_config("small", {"small": bench.small_tree}),
    )
    cache = {"XDG_CACHE_HOME": str(bench.directory / "cache")}
    for label in ("first run ever", "second run, which trains the AOT cache"):
        bench.print_row(
            f"`check`, 1,000, own JVM, {label}", run_timed(bench.build_command("check", small), cache).seconds
        )
    wait_until(lambda: any((bench.directory / "cache").rglob("*.aot")), "the AOT cache", 300)
    bench.print_row(
        "`check`, 1,000, own JVM", bench.time_command(bench.build_command("check", small), cache).seconds
    )
    timing = bench.time_command(bench.build_command("check", large), cache, prime=True)
    memory = f"Python {timing.python_mb} MB, JVM {timing.jvm_mb} MB"
    bench.print_row("`check`, 200,000, own JVM", timing.seconds, memory)


def measure_fleet(bench: Bench) -> None:
    """The ten clusters are one tree under ten names, which costs the audit the same."""
    one = bench.time_command(
        bench.build_command("check", bench.write_config("one", {"one": bench.large_tree})),
        bench.warm_environment,
        prime=True,
    )
    ten = bench.build_command(
        "check", bench.write_config("ten", {f"large-{n}": bench.large_tree for n in range(10)})
    )
    run_timed(ten, bench.warm_environment)
    timing = run_timed(ten, bench.warm_environment)
    note = f"{timing.seconds / one.seconds:.1f} times one; Python {timing.python_mb} MB"
    bench.print_row("`check`, 10 clusters of 200,000, warm", timing.seconds, note)
