"""Opens a session on a Spark Connect server. The only module that uses a private PySpark API."""

import gc
import re
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from pyspark.errors import PySparkException
from pyspark.errors import utils as error_context
from pyspark.sql import SparkSession
from pyspark.sql.connect.client.retries import DefaultPolicy

Session = SparkSession

# An isolated session has a class loader of its own, for which all generated code is compiled anew. The job
# uploads no code, so it needs none. A session reads these at its first call, so only a clone applies them.
_ISOLATION_KEYS = (
    "spark.sql.artifact.isolation.enabled",
    "spark.sql.artifact.isolation.alwaysApplyClassloader",
)
_FILE_ERROR_PATTERN = re.compile(
    r"PATH_NOT_FOUND|FAILED_READ_FILE|FileNotFound|Mkdirs failed|Permission denied|No space left|S3A|\.s3a\."
)


class SparkError(Exception):
    """Spark failed. The message is one line."""

    def __init__(self, cause: str, *, is_timeout: bool = False) -> None:
        text = cause.strip()
        is_unreachable = "UNAVAILABLE" in text or "RETRIES_EXCEEDED" in text
        self.is_about_server = is_unreachable or is_timeout
        if is_unreachable:
            text = "the server does not answer"
        super().__init__(text.partition("\n")[0].partition(" SQLSTATE")[0][:400].rstrip("."))
        self.is_about_files = bool(_FILE_ERROR_PATTERN.search(text.partition("JVM stacktrace")[0]))


@contextmanager
def open_connect_session(url: str, deadline_seconds: float = 3600) -> Iterator[SparkSession]:
    """Yield a dedicated session on a Spark Connect server. Raises `SparkError`."""
    # Private API (docs/performance.md has the gain). Otherwise each column operation records its call site.
    # The public setting, spark.python.sql.dataFrameDebugging.enabled, is static on the server.
    error_context._enable_debugging_cache = False  # type: ignore[assignment]
    started = time.monotonic()
    try:
        with _pause_garbage_collection(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\[RETRIES_EXCEEDED\]")
            with _open_session(url, started + deadline_seconds) as parent_session:
                for key in _ISOLATION_KEYS:
                    parent_session.conf.set(key, "false")
                # A checkpoint belongs to the active session, so the clone gets its own connection.
                parent_session.cloneSession(clone_id := str(uuid4())).client.close()
            address, _, parameters = url.partition("/;")
            clone_url = ";".join(
                filter(None, [address.rstrip("/") + "/", parameters, f"session_id={clone_id}"])
            )
            with _open_session(clone_url, started + deadline_seconds) as spark:
                yield spark
    except Exception as error:
        if time.monotonic() - started >= deadline_seconds:
            message = (
                f"the job took over {deadline_seconds:g} s; look for free executors, or raise spark_deadline"
            )
            raise SparkError(message, is_timeout=True) from error
        if isinstance(error, PySparkException):
            raise SparkError(str(error)) from error
        raise


@contextmanager
def _open_session(url: str, deadline: float) -> Iterator[Any]:
    spark: Any = SparkSession.Builder().remote(url).create()
    # By default PySpark waits ten minutes for an unreachable server.
    spark.client.set_retry_policies([DefaultPolicy(max_retries=4, max_backoff=1500, jitter=0)])
    # Closing the client aborts any call. The server then cancels the abandoned job.
    watchdog = threading.Timer(deadline - time.monotonic(), spark.client.close)
    watchdog.daemon = True
    watchdog.start()
    try:
        yield spark
    except Exception:
        spark.client.set_retry_policies([])
        raise
    finally:
        watchdog.cancel()
        spark.stop()


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """A checkpoint calls the server when it is freed, which is not safe in the middle of another call."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
