"""`kafka-audit snapshot`."""

import json
from typing import Any

import typer

from kafka_audit.cli.options import Format, FormatOption
from kafka_audit.cli.source import choose_source, show_progress
from kafka_audit.cli.source_options import SourceOptions
from kafka_audit.model.result import Verdict
from kafka_audit.model.run import SNAPSHOT, RunRef
from kafka_audit.storage.context import Storage
from kafka_audit.storage.manifest import read_run_manifest


def snapshot(given: SourceOptions, output: FormatOption = Format.TEXT) -> None:
    source = choose_source(given)
    with show_progress() as status:
        entries = [
            _describe_snapshot(source.pipeline.storage, run)
            for run in source.capture_clusters(status, tracked=False)
        ]
    if output is Format.JSON:
        typer.echo(json.dumps({"store": source.pipeline.storage.settings.store, "clusters": entries}))
    else:
        for entry in entries:
            if entry["snapshot"]:
                size = "" if entry["kraft"] else f"{entry['nodes']:,} znodes, "
                typer.echo(
                    f"{entry['name']}: {size}{entry['partitions']:,} partitions in {entry['snapshot']}"
                )
            if entry["problem"]:
                typer.echo("{name}: {problem}".format(**entry), err=True)
    if any(entry["problem"] for entry in entries):
        raise typer.Exit(Verdict.UNKNOWN.exit_code)


def _describe_snapshot(storage: Storage, run: RunRef) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": run.cluster, "run_id": run.id, "snapshot": None, "problem": run.problem}
    if run.problem:
        return entry
    store = storage.store
    manifest = read_run_manifest(store, run)
    entry |= {"problem": manifest.describe_gaps(), "kraft": manifest.brokers.is_kraft}
    facts = manifest.model_dump(mode="json", include={"captured_at", "zxid", "nodes", "partitions"})
    return entry | facts | {"snapshot": store.get_url(run.build_key(SNAPSHOT))}
