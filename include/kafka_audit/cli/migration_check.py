"""`kafka-audit migration-check`."""

import json
from typing import Annotated

import typer

from kafka_audit.cli.options import Format, FormatOption
from kafka_audit.cli.source import choose_source, show_progress
from kafka_audit.cli.source_options import SourceOptions
from kafka_audit.model.result import EXAMPLES_PER_CHECK, Verdict
from kafka_audit.runtime.spark import prestart_spark

RollbackOption = Annotated[bool, typer.Option("--rollback", help="Judge the way back to ZooKeeper instead.")]
AllOption = Annotated[bool, typer.Option("--all", help="List every znode, not only the first few.")]


def migration_check(
    given: SourceOptions,
    rollback: RollbackOption = False,
    show_all: AllOption = False,
    output: FormatOption = Format.TEXT,
) -> None:
    source = choose_source(given)
    prestart_spark(source.pipeline.spark_settings)
    # PySpark loads while the JVM starts.
    from kafka_audit.advice import migration, query_runner  # noqa: PLC0415
    from kafka_audit.cli.advice_text import print_migration  # noqa: PLC0415

    with (
        show_progress() as status,
        query_runner.delete_runs_on_exit(
            source.pipeline.storage, source.capture_clusters(status, tracked=False)
        ) as runs,
    ):
        status("Asking Spark")
        answers = migration.assess_migration(source.pipeline, runs, None if show_all else EXAMPLES_PER_CHECK)
    if output is Format.JSON:
        typer.echo(json.dumps({"clusters": [answer.model_dump(mode="json") for answer in answers]}))
    else:
        for answer in answers:
            print_migration(answer, rollback, show_all)
    outcomes = (
        (answer.rollback if rollback else answer.comparison or answer.migration).outcome for answer in answers
    )
    raise typer.Exit(Verdict.select_worst(outcomes).exit_code)
