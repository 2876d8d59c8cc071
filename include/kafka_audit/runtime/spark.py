"""Gives a session on the configured Spark, and turns its failures into one sentence."""

import atexit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from kafka_audit.config.sections import SparkSettings
from kafka_audit.model.errors import AuditError, SparkFailureError
from kafka_audit.runtime import s3a
from kafka_audit.runtime.spark_server import SparkServer, start_spark_server
from kafka_audit.storage import s3

if TYPE_CHECKING:
    from kafka_audit_spark.engine.session import Session, SparkError

_servers: dict[str, SparkServer] = {}
_at_exit = ExitStack()
atexit.register(_at_exit.close)


class SparkJobError(SparkFailureError):
    """The job failed on a working server, so one cluster's data or files may be the cause."""


def prestart_spark(settings: SparkSettings) -> None:
    """Start the JVM now if one will be needed. `open_spark_session` reports what goes wrong."""
    with suppress(AuditError):
        _get_embedded_server(settings)


def _get_embedded_server(settings: SparkSettings) -> SparkServer | None:
    url = settings.spark_url.get_secret_value()
    if url.startswith("sc://"):
        return None
    if url not in _servers or _servers[url].process.poll() is not None:
        server = start_spark_server(url, s3a.build_spark_options(settings.store), brief=True)
        _servers[url] = _at_exit.enter_context(server)
    return _servers[url]


@contextmanager
def open_spark_session(settings: SparkSettings) -> Iterator[Session]:
    """Raises `SparkFailureError` for whatever Spark raises inside the block."""
    # `prestart_spark` must start the JVM before PySpark loads.
    from kafka_audit_spark.engine.session import SparkError, open_connect_session  # noqa: PLC0415

    try:
        server = _get_embedded_server(settings)
    except AuditError as error:
        raise SparkFailureError(str(error)) from error
    url = server.wait_for_url() if server else settings.spark_url.get_secret_value()
    try:
        with open_connect_session(url, settings.spark_deadline.total_seconds()) as session:
            yield session
    except SparkError as error:
        # The cause can quote the URL with its token.
        raise _describe_failure(settings, server, error) from None
    if server:
        server.aot_cache.is_trained = True


def _describe_failure(
    settings: SparkSettings, server: SparkServer | None, error: SparkError
) -> SparkFailureError:
    # What follows the address can hold a token.
    address = settings.spark_url.get_secret_value().partition("/;")[0]
    log_note = server.save_log() if server else ""
    if server and server.process.poll() is not None:
        return SparkFailureError(f"Spark's driver died: {server.read_last_error()}.{log_note}")
    if error.is_about_server:
        return SparkFailureError(f"Spark at {address} failed: {error}.{log_note}")
    if error.is_about_files:
        cause = s3.describe_s3_error(str(error)) if s3.is_s3(settings.store) else error
        return SparkJobError(f"Spark at {address} cannot use the store {settings.store}: {cause}.{log_note}")
    return SparkJobError(f"Spark at {address} failed: {error}.{log_note}")
