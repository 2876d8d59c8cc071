"""`kafka-audit metrics`."""

from pathlib import Path
from typing import Annotated

import typer
from prometheus_client import CollectorRegistry, generate_latest, write_to_textfile

from kafka_audit.cli.options import ClusterOption, ConfigOption, StoreOption
from kafka_audit.config.settings import ConfigError, load_settings
from kafka_audit.model.errors import AuditError
from kafka_audit.pipeline.config_recovery import cache_config, is_config_known, recover_settings
from kafka_audit.reports.metrics import LedgerState, build_registry, read_ledger_state
from kafka_audit.storage.ledger.database import LedgerError

OutputOption = Annotated[
    Path | None,
    typer.Option(
        "--output",
        metavar="FILE",
        help="Replace this file atomically, for node_exporter's textfile collector.",
    ),
]


def metrics(
    config: ConfigOption = None,
    store: StoreOption = None,
    cluster: ClusterOption = None,
    output: OutputOption = None,
) -> None:
    is_config_broken = False
    try:
        settings = load_settings(config, store=store)
        cache_config(settings)
    except ConfigError as error:
        if config is None or not is_config_known(config):
            raise
        typer.echo(f"kafka-audit: {error}", err=True)
        settings, is_config_broken = recover_settings(config, store=store), True
    if cluster and settings.cluster_names:
        settings.require_cluster_name(cluster)
    try:
        state, ledger_error = read_ledger_state(settings), None
    except LedgerError as error:
        # The output is still replaced, or Prometheus would go on reading the last verdict.
        state, ledger_error = LedgerState(), error
    clusters = [cluster] if cluster else settings.cluster_names or list(state.latest)
    unauditable = clusters if is_config_broken else settings.cluster_problems
    _write_metrics(build_registry(state, clusters, unauditable), output)
    if ledger_error and not is_config_broken:
        raise ledger_error


def _write_metrics(registry: CollectorRegistry, output: Path | None) -> None:
    if output is None:
        typer.echo(generate_latest(registry).decode(), nl=False)
        return
    try:
        write_to_textfile(str(output), registry)
    except OSError as error:
        raise AuditError(f"Cannot write {output}: {error.strerror}.") from error
