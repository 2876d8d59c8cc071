"""`kafka-audit spark-job` and `spark-conf`, for a Spark that kafka-audit does not start."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from kafka_audit.cli.options import GraceOption
from kafka_audit.cli.source import choose_source, show_progress
from kafka_audit.cli.source_options import SourceOptions
from kafka_audit.model.errors import AuditError
from kafka_audit.runtime import s3a
from kafka_audit.storage import s3

DirectoryArgument = Annotated[Path, typer.Argument(help="Receives audits.json, job.py and spark.conf.")]
MasterOption = Annotated[
    str | None, typer.Option("--master", metavar="URL", help="For spark-submit; by default, Spark's own.")
]
StoreArgument = Annotated[str, typer.Argument(metavar="STORE", help="An s3:// URL.")]


def spark_job(
    given: SourceOptions,
    folder: DirectoryArgument,
    grace: GraceOption = None,
    master: MasterOption = None,
) -> None:
    # This loads PySpark, which `--help` and `spark-conf` do not need.
    from kafka_audit.advice.submission import write_submission  # noqa: PLC0415

    source = choose_source(given, grace)
    with show_progress() as status:
        runs = source.capture_clusters(status, tracked=False)
        arguments = write_submission(source.pipeline, runs, folder.absolute())
    typer.echo(shlex.join(["spark-submit", *(["--master", master] if master else []), *arguments]))


def spark_conf(store: StoreArgument) -> None:
    if not s3.is_s3(store):
        raise AuditError(
            "Give an s3:// URL. A local directory needs no properties, only the same path everywhere."
        )
    typer.echo(s3a.format_properties(s3a.build_spark_options(store)), nl=False)
