"""`kafka-audit prune`."""

import json
from typing import Annotated

import typer

from kafka_audit.cli.history import select_clusters
from kafka_audit.cli.options import ClusterOption, ConfigOption, Format, FormatOption, StoreOption
from kafka_audit.config.settings import load_settings
from kafka_audit.model.formatting import sanitize_text
from kafka_audit.storage.context import Storage
from kafka_audit.storage.retention.cleanup import RetentionResult, apply_retention

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")]


def prune(
    config: ConfigOption = None,
    cluster: ClusterOption = None,
    store: StoreOption = None,
    dry_run: DryRunOption = False,
    output: FormatOption = Format.TEXT,
) -> None:
    settings = load_settings(config, store=store)
    storage = Storage(settings)
    stored = [name for name in storage.store.list_names("clusters") if not name.startswith(".")]
    # A cluster that has left the config, or came from --from, has only this command to clear it.
    names = select_clusters(cluster, settings, stored)
    results = []
    for name in names if cluster else sorted({*names, *stored}):
        results.append(apply_retention(storage, settings, name, dry_run=dry_run))
        if output is Format.TEXT:
            typer.echo(sanitize_text(f"{name}: {results[-1]}"))
    if output is Format.JSON:
        typer.echo(json.dumps({"store": settings.store, "clusters": [*map(_format_json, results)]}))


def _format_json(result: RetentionResult) -> dict[str, object]:
    return {
        "cluster": result.cluster,
        "dry_run": result.dry_run,
        "kept": result.kept,
        "runs": result.runs,
        "leftovers": result.leftovers,
        "jobs": result.jobs,
        "size": result.size,
        "ledger_rows": result.ledger_rows,
        "strangers": result.strangers,
    }
