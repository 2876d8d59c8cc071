"""`kafka-audit check`."""

import json
import sys
from typing import Annotated, Any

import typer

from kafka_audit.cli.options import Format, FormatOption, GraceOption
from kafka_audit.cli.source import Source, choose_source, show_progress
from kafka_audit.cli.source_options import SourceOptions
from kafka_audit.cli.tables import create_console, print_result
from kafka_audit.config.settings import ConfigError, VariableError
from kafka_audit.model.errors import AuditError
from kafka_audit.model.result import Verdict
from kafka_audit.model.run import CompletedAudit
from kafka_audit.pipeline.audit import run_remaining_stages, start_background_processes
from kafka_audit.pipeline.config_failure import report_config_failure
from kafka_audit.pipeline.config_recovery import is_config_known, recover_settings
from kafka_audit.pipeline.stages.outcome import load_outcome
from kafka_audit.verdict.summary import select_first_findings

AllOption = Annotated[
    bool, typer.Option("--all", help="Show every finding, not only the first few of each check.")
]


def check(
    given: SourceOptions,
    grace: GraceOption = None,
    everything: AllOption = False,
    output: FormatOption = Format.TEXT,
) -> None:
    try:
        source = choose_source(given, grace)
    except ConfigError as error:
        _report_config_failure(given, error)
        raise
    audits, store = run_audits(source), source.pipeline.storage.settings.store
    if everything:
        _load_all_findings(source, audits)
    if output is Format.JSON:
        typer.echo(json.dumps({"store": store, "clusters": [*map(_serialize_audit, audits)]}))
    else:
        for audited in audits:
            print_result(
                create_console(), audited.result, everything, source.pipeline.get_context(audited.run.cluster)
            )
        typer.echo(f"History is kept in {store}")
    errors = dict.fromkeys(message for audited in audits for message in audited.errors)
    for message in errors:
        typer.echo(f"kafka-audit: {message}", err=True)
    # A run that cannot deliver its alerts must not exit with 0.
    verdicts = [audited.result.verdict for audited in audits] + [Verdict.UNKNOWN] * len(errors)
    raise typer.Exit(Verdict.select_worst(verdicts).exit_code)


def _report_config_failure(given: SourceOptions, config_error: ConfigError) -> None:
    # A run on a copy never alerts.
    if given.config is None or given.from_path or not is_config_known(given.config):
        return
    # A mistyped variable in an interactive shell does not affect the scheduled runs.
    if isinstance(config_error, VariableError) and sys.stderr.isatty():
        return
    settings = recover_settings(given.config, store=given.store)
    clusters = [given.cluster] if given.cluster in settings.cluster_names and given.cluster else None
    try:
        report_config_failure(settings, config_error, clusters)
    except AuditError as error:
        typer.echo(f"kafka-audit: {error}", err=True)


def run_audits(source: Source) -> list[CompletedAudit]:
    start_background_processes(source.pipeline)
    with show_progress() as status:
        return run_remaining_stages(source.pipeline, source.capture_clusters(status, tracked=True), status)


def _load_all_findings(source: Source, audits: list[CompletedAudit]) -> None:
    for audited in audits:
        _, findings = load_outcome(source.pipeline.get_context(audited.run.cluster), audited.run)
        audited.result.findings = select_first_findings(findings, None)


def _serialize_audit(audited: CompletedAudit) -> dict[str, Any]:
    result = audited.result.model_dump(mode="json", exclude={"audited", "last_acceptance"})
    return result | {"alerts": audited.messages, "errors": audited.errors}
