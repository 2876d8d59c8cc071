"""`kafka-audit changes`."""

from collections import Counter
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from kafka_audit.alerts.silences import parse_scope
from kafka_audit.cli.history import open_existing_ledger, require_single_cluster, select_clusters
from kafka_audit.cli.options import ClusterOption, ConfigOption, Format, FormatOption, StoreOption
from kafka_audit.cli.period import SinceOption, UntilOption, ZoneOption, parse_period, parse_time_zone
from kafka_audit.cli.source_options import COPY_CLUSTER_NAME
from kafka_audit.config.cluster_settings import validate_cluster_name
from kafka_audit.config.settings import load_settings
from kafka_audit.model.formatting import format_count, format_time, sanitize_text
from kafka_audit.reports.change_report import Cause, ChangeQuery, Changes
from kafka_audit.runtime.spark import prestart_spark
from kafka_audit.storage.context import ClusterContext
from kafka_audit_spark.contract.request import Silence

_DEFAULT_PERIOD = timedelta(hours=1)
_MAX_EXAMPLES = {Format.TEXT: 3, Format.JSON: 100}

TopicOption = Annotated[
    list[str] | None, typer.Option("--topic", metavar="PATTERN", help="Only these topics; * and ? match.")
]
BrokerOption = Annotated[
    list[str] | None, typer.Option("--broker", metavar="ID", help="Only what these brokers had a part in.")
]
LogOption = Annotated[
    Path | None,
    typer.Option(
        "--from", metavar="PATH", help="A copy of a KRaft log directory, to read instead of audits."
    ),
]
AllOption = Annotated[bool, typer.Option("--all", help="Show every change, not only the first of each kind.")]


def changes(
    since: SinceOption = None,
    until: UntilOption = None,
    time_zone: ZoneOption = "UTC",
    topic: TopicOption = None,
    broker: BrokerOption = None,
    from_path: LogOption = None,
    config: ConfigOption = None,
    cluster: ClusterOption = None,
    store: StoreOption = None,
    everything: AllOption = False,
    output: FormatOption = Format.TEXT,
) -> None:
    zone, scope = (
        parse_time_zone(time_zone),
        parse_scope([], topic or [], broker or []) if topic or broker else Silence(),
    )
    examples = None if everything else _MAX_EXAMPLES[output]
    build_query = partial(
        ChangeQuery, zone=zone, topics=scope.topics, brokers=scope.brokers, examples=examples
    )
    if from_path:
        # Each branch loads a slow library that the other does not need: kafka-python, or PySpark.
        from kafka_audit.reports.log_changes import find_log_changes  # noqa: PLC0415

        name = validate_cluster_name(cluster or COPY_CLUSTER_NAME)
        report = find_log_changes(
            from_path,
            lambda start, end: build_query(name, *_parse_log_period(since, until, zone, start, end)),
        )
    else:
        settings, period = (
            load_settings(config, store=store),
            parse_period(since, until, zone, _DEFAULT_PERIOD),
        )
        with open_existing_ledger(settings) as ledger:
            name = require_single_cluster(select_clusters(cluster, settings, ledger.list_clusters()))
            # The JVM starts while PySpark is imported.
            prestart_spark(settings)
            from kafka_audit.reports.changes import find_changes  # noqa: PLC0415

            report = find_changes(ClusterContext.build(settings, name), settings, build_query(name, *period))
    if output is Format.JSON:
        typer.echo(report.model_dump_json())
    else:
        _print_changes(report, zone, is_log=from_path is not None)
    raise typer.Exit(report.verdict.exit_code)


def _parse_log_period(
    since: str | None, until: str | None, zone: ZoneInfo, log_start: datetime, log_end: datetime
) -> tuple[datetime, datetime]:
    """Return the whole log by default. A time ago and a clock time count back from its end."""
    start, end = parse_period(since, until, zone, _DEFAULT_PERIOD, now=log_end)
    return start if since or end < log_start else log_start, end


def _print_changes(report: Changes, zone: ZoneInfo, *, is_log: bool) -> None:
    period = f"from {format_time(report.since, zone)} to {format_time(report.until, zone)}, in {zone}"
    source = "the metadata log" if is_log else format_count(report.audits, "audit")
    typer.echo(f"{typer.style(report.name, bold=True)}: changes {period} ({source})")
    for line in filter(None, [report.problem and f"UNKNOWN: {report.problem}", *report.notes]):
        typer.echo(sanitize_text(line, 1000))
    for cause in report.causes:
        _print_cause(cause, zone)
    if not report.problem:
        last = format_time(report.compared_until or report.until, zone)
        end = last if is_log else f"the audit at {last}"
        typer.echo(f"\n{'Compared' if report.causes else 'No change,'} up to {end}.")


def _print_cause(cause: Cause, zone: ZoneInfo) -> None:
    def format_clock_time(time: datetime | None) -> str:
        if time:
            return f"{time.astimezone(zone):%H:%M:%S.%f}"[:-3]
        return "-".join(f"{bound.astimezone(zone):%H:%M:%S}" for bound in (cause.after, cause.before))

    start = format_time(cause.first or cause.after, zone)
    end = format_time(cause.last or cause.before, zone).removeprefix(start[:11])
    span = start if start.endswith(end) else f"{start} to {end}"
    typer.echo(f"\n{typer.style(cause.cause, bold=True)}  ({'' if cause.first else 'some time from '}{span})")
    width = min(max(len(change.subject) for change in cause.changes), 40)
    time_width = max(len(format_clock_time(change.time)) for change in cause.changes)
    has_positions = cause.zxid is not None or any(change.offset is not None for change in cause.changes)
    for change in cause.changes:
        offset = "" if change.offset is None else change.offset
        position = offset if change.zxid is None else f"{change.zxid:#x}"
        position_column = f"{position:>11}  " if has_positions else ""
        line = f"  {format_clock_time(change.time):{time_width}}  {position_column}{change.subject:{width}}"
        typer.echo(sanitize_text(f"{line}  {change.message}", 1000))
    if omitted_counts := Counter(cause.counts) - Counter(change.kind for change in cause.changes):
        summary = ", ".join(f"{count:,} {kind}" for kind, count in omitted_counts.items())
        typer.echo(f"  and more: {summary} (--all shows them)")
