"""Runs every command on a restored release, and lists its exit codes, JSON keys and metrics."""

import csv
import io
import json
from contextlib import redirect_stdout

from prometheus_client.parser import text_string_to_metric_families

from kafka_audit.cli.main import run_cli as run_command
from tests.support.builder import Cluster
from tests.support.lab.ports import HOST, find_free_port

# The keys of these objects are data, such as check ids.
_MAPS = {"counts", "firing", "pending", "silenced", "tolerated", "not_checked", "checks_versions", "unfixed"}


def list_json_paths(value, path=""):
    """Yield the dotted path of every key in `value`. `[]` stands for the items of a list."""
    if isinstance(value, list):
        for item in value:
            yield from list_json_paths(item, f"{path}[]")
    elif isinstance(value, dict) and path.rpartition(".")[2] not in _MAPS:
        for key, child in value.items():
            yield f"{path}.{key}".removeprefix(".")
            yield from list_json_paths(child, f"{path}.{key}")


class OutputRecorder:
    """Collects the sections of a contract, each a set of names."""

    def __init__(self, config_path):
        self.config_options = ("--config", config_path)
        self.sections = {"exit codes": set()}

    def add_names(self, section, names):
        self.sections.setdefault(section, set()).update(names)

    def run_text(self, case, *arguments):
        """Record the exit code under the name `case`, and return the standard output."""
        with redirect_stdout(io.StringIO()) as output:
            exit_code = run_command([str(argument) for argument in arguments])
        self.add_names("exit codes", [f"{case}: {exit_code}"])
        return output.getvalue()

    def run_json(self, command, case, *arguments, config=True):
        options = [*(self.config_options if config else ()), "--format", "json"]
        document = json.loads(self.run_text(f"{command}, {case}", *command.split(), *arguments, *options))
        self.add_names(f"JSON of {command}", list_json_paths(document))
        return document


def record_outputs(release, work_directory):
    """Return the contract's sections. Audits and modifies `release`'s `zookeeper` cluster."""
    recorder = OutputRecorder(release.config_path)
    _record_catalogue(recorder)
    _record_audits(recorder, release, work_directory)
    _record_history(recorder, release, work_directory)
    _record_advice(recorder, release, work_directory)
    return recorder.sections


def _record_catalogue(recorder):
    checks = recorder.run_json("explain", "all checks", config=False)["checks"]
    recorder.add_names("check ids", (check["id"] for check in checks))
    recorder.run_text("--version", "--version")
    recorder.run_text("explain, unknown check", "explain", "no-such-check")
    recorder.run_text("check, unknown option", "check", "--no-such-option")


def _record_audits(recorder, release, work_directory):
    damaged = release.clusters["zookeeper"]
    # The period report lists this under `controller_changes`.
    damaged.elect(2)
    recorder.run_json("check", "corrupt cluster", "--cluster", "zookeeper")
    recorder.run_json("snapshot", "reachable cluster", "--cluster", "zookeeper")
    job_options = (work_directory / "job", *recorder.config_options, "--cluster", "zookeeper")
    recorder.run_text("spark-job, reachable cluster", "spark-job", *job_options)


def _record_history(recorder, release, work_directory):
    scope = ("--cluster", "zookeeper", *release.period_options)
    exports = {name: work_directory / f"{name}.csv" for name in ("findings", "audits")}
    recorder.run_json(
        "report", "failed audits", *scope, *(f"--{name}={path}" for name, path in exports.items())
    )
    for name, path in exports.items():
        recorder.add_names(
            f"columns of report --{name}", next(csv.reader(path.read_text("utf-8-sig").split()))
        )
    recorder.run_json("report --run latest", "failed audit", *scope[:2], "--findings", exports["findings"])
    recorder.run_json("changes", "audits span part of the period", *scope)
    recorder.run_json("changes", "no audits", *scope[:2], "--since", "2020-01-01", "--until", "2020-01-02")
    recorder.run_json("silence list", "one silence")
    recorder.run_json("prune", "dry run", "--dry-run")
    metrics = recorder.run_text("metrics, failed audits", "metrics", *recorder.config_options)
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            # A new label would change the identity of a series, so the labels are recorded as one name.
            recorder.add_names(
                "metrics", [f"{family.type} {sample.name}{{{','.join(sorted(sample.labels))}}}"]
            )
            choices = sample.labels.keys() - {"cluster", "check"}
            recorder.add_names("metrics", (f"{sample.name} {key}={sample.labels[key]}" for key in choices))


def _record_advice(recorder, release, work_directory):
    cluster = Cluster(release.clusters["zookeeper"].sessions)
    source = ("--zookeeper", cluster.address, "--cluster", "new")
    recorder.run_json("check", "healthy cluster", *source)
    recorder.run_json("migration-check", "healthy cluster", *source)
    recorder.run_json("restart-check", "redundant broker", 3, *source, "--min-insync-replicas", 1)
    cluster.set_leader(2, [2, 3])
    recorder.run_json("check", "under-replicated partition", *source, "--grace", 0)
    recorder.run_json("restart-check", "last in-sync replicas", 2, 3, *source, "--min-insync-replicas", 1)
    cluster.create_topic("repeated", [1, 1, 2])
    recorder.run_json("fixes", "repeated replica", *source, "--output", work_directory / "fixes")
    cluster.write("/brokers/topics/orders/partitions/0/state", "not JSON")
    recorder.run_json("migration-check", "unparsable state", *source)

    config_path = work_directory / "unreachable.yaml"
    entry = {"zookeeper": f"{HOST}:{find_free_port()}", "deadline": "1s"}
    config_path.write_text(
        json.dumps(json.loads(release.config_path.read_text()) | {"clusters": {"unreachable": entry}})
    )
    for command, *arguments in (["check"], ["snapshot"], ["restart-check", 1], ["migration-check"]):
        recorder.run_json(command, "unreachable cluster", *arguments, "--config", config_path, config=False)
