"""`kafka-audit fixes`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import humanize
import typer

from kafka_audit.cli.options import Format, FormatOption
from kafka_audit.cli.source import choose_source, show_progress
from kafka_audit.cli.source_options import SourceOptions
from kafka_audit.model.errors import AuditError
from kafka_audit.model.formatting import format_count, sanitize_text
from kafka_audit.runtime.spark import prestart_spark

if TYPE_CHECKING:
    from kafka_audit.advice.plan_files import WrittenFix

DEFAULT_THROTTLE_RATE = 10_000_000

OutputDirectoryOption = Annotated[
    Path, typer.Option("--output", metavar="DIR", help="Where to write the files.")
]
ThrottleRateOption = Annotated[
    int,
    typer.Option(
        "--throttle", metavar="BYTES", min=1, max=2**63 - 1, help="Bytes per second that a broker may copy."
    ),
]
RetiredOption = Annotated[
    list[int] | None,
    typer.Option("--retired", metavar="ID", min=0, help="A broker that is gone for good. Can be repeated."),
]


def write_fixes(
    given: SourceOptions,
    output_directory: OutputDirectoryOption,
    throttle_rate: ThrottleRateOption = DEFAULT_THROTTLE_RATE,
    retired: RetiredOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    source = choose_source(given)
    name = source.require_single_cluster()
    prestart_spark(source.pipeline.spark_settings)
    # PySpark loads while the JVM starts.
    from kafka_audit.advice import fixes, plan_files, query_runner  # noqa: PLC0415

    try:
        for note in plan_files.retire_current_plans(output_directory):
            typer.echo(note, err=True)
        with show_progress() as status:
            (run,) = source.capture_clusters(status, tracked=False)
            status("Checking in Spark")
            plan = fixes.build_fix_plan(source.pipeline, run, retired or [])
        written = plan_files.write_plans(output_directory.resolve(), run.id, plan, throttle_rate)
    except OSError as error:
        raise AuditError(f"Cannot write to {output_directory}: {error.strerror}.") from error
    notes = [*query_runner.list_run_notes(source.pipeline.storage.store, run), *plan.notes]
    if output is Format.JSON:
        entries = [fix.model_dump() for fix in written]
        answer = {"name": name, "fixes": entries, "unfixed": plan.unfixed, "notes": notes}
        typer.echo(json.dumps({"clusters": [answer]}))
    else:
        _print_script(written, plan.unfixed, notes)


def _print_script(written: list[WrittenFix], unfixed: dict[str, int], notes: list[str]) -> None:
    """A fix that loses or moves data is commented out, so that pasting the whole output does not run it."""
    lines = [f"# {note}" for note in notes]
    for fix in written:
        size = "" if fix.copy_bytes is None else f", {humanize.naturalsize(fix.copy_bytes)} to copy"
        lines.append(f"# {format_count(fix.partitions, 'partition')}{size}. {fix.purpose}")
        steps = [*fix.throttle_commands, fix.command] if fix.command else [f"# {fix.file}"]
        if fix.throttle_commands:
            lines.append("# Set the throttle with the first two commands, then start the move:")
        if fix.verify_command:
            steps += ["Repeat this until no move is open, when it removes the throttle:", fix.verify_command]
        if fix.cancel_command:
            steps += ["To abandon the move, run this and then --verify:", fix.cancel_command]
        prefix = "# " if fix.command and (fix.loses_data or fix.moves_data) else ""
        lines += [*(prefix + step for step in steps), ""]
    if not written:
        lines.append("# There is nothing that Kafka's tools can fix from a file.")
    if unfixed:
        left = ", ".join(f"{check} ({count:,})" for check, count in unfixed.items())
        lines.append(f"# No file for {left}. See kafka-audit explain.")
    typer.echo("\n".join(sanitize_text(line, 10_000) for line in lines))
