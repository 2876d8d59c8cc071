"""Runs a Spark Connect server on loopback, for this process alone.

An audit talks to Spark through Connect even when it starts the JVM itself. The JVM then comes up
while Python captures and imports, and there is one way to run the job wherever Spark is.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from secrets import token_hex

from platformdirs import user_state_path

from kafka_audit.model.errors import SparkFailureError
from kafka_audit.model.logs import redact_secrets
from kafka_audit.runtime.aot_cache import AotCache
from kafka_audit.runtime.child_process import (
    HOST,
    Process,
    create_private_directory,
    start_child_process,
    wait_until_ready,
)
from kafka_audit.runtime.java import find_java, find_spark_jars_directory
from kafka_audit.storage.store import Store, StoreError

START_TIMEOUT_SECONDS = 180

_OPTIONS = {
    "spark.connect.grpc.binding.address": HOST,
    # A port chosen in advance could be taken by the time that the server binds it.
    "spark.connect.grpc.binding.port": "0",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.ui.retainedJobs": "20",
    "spark.ui.retainedStages": "20",
    "spark.sql.ui.retainedExecutions": "5",
    "spark.sql.codegen.cache.maxEntries": "1000",
}
_LOCAL = {
    "spark.driver.bindAddress": HOST,
    "spark.driver.host": HOST,
    # Every join, sort and broadcast clears a page and a block, however few its rows.
    "spark.buffer.pageSize": "1m",
    "spark.broadcast.blockSize": "256k",
    "spark.broadcast.compress": "false",
}
# The JVM is started without spark-submit, whose launcher is a second JVM and rules out an AOT cache.
# These are the options of `org.apache.spark.launcher.JavaModuleOptions` that the job needs.
_OPENED_PACKAGES = (
    *("java.lang", "java.lang.invoke", "java.lang.reflect", "java.io", "java.net", "java.nio", "java.util"),
    *("java.util.concurrent", "java.util.concurrent.atomic", "jdk.internal.ref", "sun.nio.ch", "sun.nio.cs"),
    "sun.util.calendar",
)
_RUNTIME = (
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
    "--add-opens=java.security.jgss/sun.security.krb5=ALL-UNNAMED",
    "--sun-misc-unsafe-memory-access=allow",
    "--enable-native-access=ALL-UNNAMED",
    "-Dio.netty.tryReflectionSetAccessible=true",
    "-Dio.netty.allocator.type=pooled",
    "-Dio.netty.handler.ssl.defaultEndpointVerificationAlgorithm=NONE",
)
_HEAP = ("-XX:+UseParallelGC", "-Xms1400m", "-Xmx1400m", "-XX:MetaspaceSize=300m")
_HUGE_PAGES = ("-XX:+UseTransparentHugePages",) if sys.platform == "linux" else ()
# The optimising compiler does not pay for itself in one job.
_SHORT_LIVED_JVM_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=240m")
_LOGGING = """rootLogger.level = warn
rootLogger.appenderRef.out.ref = out
logger.start.name = org.apache.spark.sql.connect.service.SparkConnectServer
logger.start.level = info
appender.out.type = Console
appender.out.name = out
"""
_LISTENING = re.compile(r"Spark Connect server started at: \S+:(\d+)\s")


@dataclass(frozen=True)
class SparkServer:
    process: Process
    # Other users of this machine can reach the port, and Spark runs any code that it is sent.
    token: str
    scratch: Path
    aot_cache: AotCache

    def wait_for_url(self) -> str:
        """Wait until the server listens. PySpark sends a token without TLS only to `localhost`."""
        if listening := wait_until_ready(
            lambda: _LISTENING.search(self._read_log()), self.process, timeout_seconds=START_TIMEOUT_SECONDS
        ):
            return f"sc://localhost:{listening[1]}/;token={self.token}"
        raise SparkFailureError(f"Spark did not start: {self.read_last_error()}.{self.save_log()}")

    def save_log(self) -> str:
        """Replace the last failure's log with this server's, and return a sentence that says where it is."""
        store, key = Store(str(user_state_path("kafka-audit"))), "logs/spark-failure.log"
        try:
            store.write(key, redact_secrets(self._read_log().replace(self.token, "")).encode())
        except StoreError:
            return ""
        return f" Spark's log is in {store.get_url(key)}."

    def read_last_error(self) -> str:
        log = _LISTENING.split(self._read_log())[-1]
        lines = [line for line in log.splitlines() if line[:1].strip()]
        error_lines = [line for line in lines if "Exception" in line or "Error" in line]
        # The JVM gives its reason on the line after this one.
        error_lines = [line for line in error_lines if "initialization of VM" not in line]
        return (error_lines or lines or ["it gave no reason"])[-1][:300].rstrip(".")

    def _read_log(self) -> str:
        return (self.scratch / "spark.log").read_text(errors="replace")


@contextmanager
def start_spark_server(
    master: str = "local[*]", options: Mapping[str, str] | None = None, *, brief: bool = False
) -> Iterator[SparkServer]:
    """Returns at once. The server is killed when the block ends, or when this process dies."""
    java, jars = find_java(), sorted(find_spark_jars_directory().glob("*.jar"))
    class_path = ["-cp", os.pathsep.join(map(str, jars))]
    site_options = shlex.split(os.environ.get("SPARK_SUBMIT_OPTS", ""))
    aot_cache = AotCache.for_jvm((java, _HEAP, _RUNTIME, site_options), jars)
    token, is_local = token_hex(), master.startswith("local")
    environment = {"PYSPARK_PYTHON": sys.executable} | ({"SPARK_LOCAL_IP": HOST} if is_local else {})
    environment |= os.environ
    environment |= {
        "SPARK_HOME": str(find_spark_jars_directory().parent),
        "SPARK_CONNECT_AUTHENTICATE_TOKEN": token,
    }
    with create_private_directory() as scratch, (scratch / "spark.log").open("wb") as log:
        (scratch / "log4j2.properties").write_text(_LOGGING)
        own = {"spark.local.dir": str(scratch)}
        command = [
            *(java.executable, *_HEAP, *_HUGE_PAGES, *_RUNTIME, *(_SHORT_LIVED_JVM_OPTIONS if brief else ())),
            *(f"-Djava.io.tmpdir={scratch}", f"-Dlog4j2.configurationFile={scratch}/log4j2.properties"),
            *aot_cache.select_jvm_options(can_train=brief),
            *site_options,
            *class_path,
            *_build_submit_arguments(
                master, {**_OPTIONS, **(_LOCAL if is_local else {}), **own, **(options or {})}
            ),
        ]
        detach = partial(aot_cache.finish_training, scratch=scratch)
        with start_child_process(command, log, detach=detach, cwd=scratch, env=environment) as process:
            yield SparkServer(process, token, scratch, aot_cache)


def _build_submit_arguments(master: str, options: Mapping[str, str]) -> list[str]:
    return [
        *("org.apache.spark.deploy.SparkSubmit", "--master", master, "--name", "kafka-audit"),
        *(part for key, value in options.items() for part in ("--conf", f"{key}={value}")),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"),
    ]
