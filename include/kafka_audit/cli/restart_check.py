"""`kafka-audit restart-check`."""

import json
from pathlib import Path
from time import monotonic
from typing import Annotated

import typer

from kafka_audit.cli.options import Format, FormatOption
from kafka_audit.cli.source import choose_source
from kafka_audit.cli.source_options import SourceOptions
from kafka_audit.config.fields import parse_duration
from kafka_audit.model.errors import AuditError
from kafka_audit.model.result import EXAMPLES_PER_CHECK
from kafka_audit.runtime.spark import prestart_spark

DEFAULT_TIMEOUT = "30m"
_MAX_INT = 2**31 - 1

BrokersArgument = Annotated[
    list[int] | None,
    typer.Argument(metavar="BROKER", min=0, max=_MAX_INT, help="The ids that would stop together."),
]
RackOption = Annotated[
    str | None, typer.Option("--rack", metavar="RACK", help="Every broker with this broker.rack.")
]
MinIsrOption = Annotated[
    int | None,
    typer.Option(
        "--min-insync-replicas", metavar="N", min=1, max=_MAX_INT, help="Its value in server.properties."
    ),
]
ExcludeTopicOption = Annotated[
    list[str] | None,
    typer.Option("--exclude-topic", metavar="PATTERN", help="Topics that may fail. Can be repeated."),
]
WaitOption = Annotated[
    bool, typer.Option("--wait", help="Ask again until it is safe or recovered, unless it never can be.")
]
TimeoutOption = Annotated[
    str | None,
    typer.Option("--timeout", metavar="DURATION", help=f"How long to --wait; {DEFAULT_TIMEOUT} by default."),
]
AllOption = Annotated[bool, typer.Option("--all", help="List every partition, not only the first few.")]
SaveStateOption = Annotated[
    Path | None,
    typer.Option("--save-state", metavar="FILE", help="Save the brokers' state, for --recovered-since."),
]
RecoveredSinceOption = Annotated[
    Path | None,
    typer.Option(
        "--recovered-since",
        metavar="FILE",
        help="Ask instead whether the brokers of this --save-state file have restarted and are in sync.",
    ),
]


def restart_check(
    given: SourceOptions,
    brokers: BrokersArgument = None,
    rack: RackOption = None,
    min_isr: MinIsrOption = None,
    excluded: ExcludeTopicOption = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    save_path: SaveStateOption = None,
    saved_path: RecoveredSinceOption = None,
    show_all: AllOption = False,
    output: FormatOption = Format.TEXT,
) -> None:
    started_at = monotonic()
    if saved_path and (brokers or rack is not None or save_path):
        raise AuditError(
            "--recovered-since reads the brokers from its file; give no id, --rack or --save-state."
        )
    if not saved_path and bool(brokers) == (rack is not None):
        raise AuditError("Say what would stop: either broker ids or --rack RACK.")
    timeout_seconds = _parse_timeout(wait, timeout, is_copy=given.from_path is not None)
    source = choose_source(given)
    source.require_single_cluster()
    prestart_spark(source.pipeline.spark_settings)
    # PySpark loads while the JVM starts.
    from kafka_audit.cli import advice_text, restart_polling  # noqa: PLC0415

    examples = None if show_all else EXAMPLES_PER_CHECK
    poller = restart_polling.RestartPoller(
        source, started_at, timeout_seconds, min_isr, excluded or [], examples
    )
    answer = (
        poller.poll_recovery(saved_path) if saved_path else poller.poll_safety(brokers or [], rack, save_path)
    )
    if output is Format.JSON:
        typer.echo(json.dumps({"clusters": [answer.model_dump(mode="json")]}))
    else:
        advice_text.print_restart(answer, show_all)
    raise typer.Exit(answer.verdict.verdict.exit_code)


def _parse_timeout(wait: bool, timeout: str | None, is_copy: bool) -> float | None:
    """Return the timeout in seconds, or None without --wait."""
    if not wait:
        if timeout is not None:
            raise AuditError("--timeout goes with --wait.")
        return None
    if is_copy:
        raise AuditError("--wait needs a live cluster, because a copy never changes.")
    try:
        return parse_duration(DEFAULT_TIMEOUT if timeout is None else timeout).total_seconds()
    except ValueError as error:
        raise AuditError(f"--timeout: {error}.") from error
