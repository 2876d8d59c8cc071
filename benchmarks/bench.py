"""The servers that all measurements share, and the way a command is timed."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile

import psutil
from kazoo.client import KazooClient

from benchmarks.living import load_live_tree
from benchmarks.trees import Entry, generate_kafka_tree
from kafka_audit.runtime.child_process import create_private_directory
from kafka_audit.runtime.embedded_zookeeper import list_zookeeper_jars, start_embedded_zookeeper
from kafka_audit.runtime.java import find_java
from tests.support.servers.connect import run_default_connect_server

COMMAND = str(Path(sys.executable).with_name("kafka-audit"))


@dataclass(frozen=True)
class Timing:
    seconds: float
    # Peak resident memory in MB: of the largest Python process, and of the JVM if the command started one.
    python_mb: int
    jvm_mb: int
    output: str


class Bench(ExitStack):
    def __init__(self, repeats: int) -> None:
        super().__init__()
        self.repeats = repeats
        self.directory = self.enter_context(create_private_directory())
        self.zookeeper = self.enter_context(start_embedded_zookeeper(jvm_options=["-Xms2g", "-Xmx6g"]))
        self._session = KazooClient(self.zookeeper, timeout=60)
        self._session.start()
        self.callback(self._session.stop)

    def load_tree(self, name: str, entries: Iterable[Entry], failing: float = 0) -> str:
        load_live_tree(self._session, f"{self.zookeeper}/{name}", entries, failing)
        return f"{self.zookeeper}/{name}"

    @cached_property
    def large_tree(self) -> str:
        return self.load_tree("large", generate_kafka_tree(10_000, 20))

    @cached_property
    def small_tree(self) -> str:
        return self.load_tree("small", generate_kafka_tree(50, 20))

    @cached_property
    def baseline_seconds(self) -> float:
        """Return the main baseline: the Java client's time to read the large tree like Kafka's controller."""
        return self.time_java_client("pipelined")

    def time_java_client(self, mode: str) -> float:
        command = [find_java().executable, "-cp", os.pathsep.join(map(str, list_zookeeper_jars()))]
        command += [str(Path(__file__).with_name("Baseline.java")), self.large_tree, mode]
        outputs = [run_timed(command).output.split() for _ in range(max(2, self.repeats))]
        assert {reads for _, reads in outputs} == {"220000"}
        # The first run also warms the server up.
        return median(float(seconds) for seconds, _ in outputs[1:])

    @cached_property
    def warm_environment(self) -> Mapping[str, str]:
        """Return the environment for a Spark Connect server with stock settings that has run five audits."""
        environment = {
            "KAFKA_AUDIT_SPARK_URL": self.enter_context(run_default_connect_server(self.directory))
        }
        for source in (self.small_tree, *[self.large_tree] * 4):
            run_timed(
                self.build_command("check", self.write_config("warming", {"warming" + source[-5:]: source})),
                environment,
            )
        return environment

    def write_config(self, name: str, clusters: Mapping[str, str], **settings: object) -> Path:
        entries = {key: {"zookeeper": source, "min_insync_replicas": 2} for key, source in clusters.items()}
        path = self.directory / f"{name}.yaml"
        path.write_text(json.dumps({"store": f"store-{name}", "clusters": entries, **settings}))
        return path

    def build_command(self, subcommand: str, config: Path, *arguments: str) -> list[str]:
        return [COMMAND, subcommand, "--config", str(config), "--format", "json", *arguments]

    def time_command(
        self, command: list[str], environment: Mapping[str, str] | None = None, prime: bool = False
    ) -> Timing:
        """Return the median timing. With `prime`, an untimed run comes first to create a history."""
        timings = [run_timed(command, environment) for _ in range(prime + self.repeats)][prime:]
        return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]

    def print_row(self, label: str, seconds: float, note: str = "") -> None:
        print(f"| {label} | {seconds:.2f} s | {seconds / self.baseline_seconds:.2f} R | {note} |", flush=True)


def run_timed(command: list[str], environment: Mapping[str, str] | None = None) -> Timing:
    """Time `command`. For kafka-audit, exit codes 0 to 2 are results; 3 (`unknown`) raises."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("KAFKA_AUDIT_")}
    peaks = {"python": 0, "java": 0}
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=output, stderr=errors, env=inherited | dict(environment or {})
        )
        while process.poll() is None:
            _record_peak_memory(process.pid, peaks)
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - start
        output.seek(0), errors.seek(0)
        text = output.read()
        if process.returncode not in ((0, 1, 2) if command[0] == COMMAND else (0,)):
            raise RuntimeError(
                f"{command[:2]} exited {process.returncode}: {text[:2000]} {errors.read()[-2000:]}"
            )
    return Timing(seconds, peaks["python"] >> 20, peaks["java"] >> 20, text)


def _record_peak_memory(pid: int, peaks: dict[str, int]) -> None:
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children()):
            kind = "java" if process.name() == "java" else "python"
            peaks[kind] = max(peaks[kind], process.memory_info().rss)
