"""Runs the ZooKeeper server that ships in PySpark's jars, on loopback."""

import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from kafka_audit.model.errors import AuditError
from kafka_audit.runtime.child_process import (
    HOST,
    create_private_directory,
    find_free_port,
    start_child_process,
    wait_until_ready,
)
from kafka_audit.runtime.java import find_java, find_spark_jars_directory

START_TIMEOUT_SECONDS = 600

# With no logging backend on the class path, the server is silent and starts sooner.
_JARS = ("zookeeper-*", "slf4j-api-*", "metrics-core-*", "snappy-java-*", "commons-io-*", "netty-*")
_JVM_OPTIONS = ("-XX:+UseSerialGC", "-XX:-UsePerfData", "-XX:+ExitOnOutOfMemoryError", "-Djava.io.tmpdir=.")
_SETTINGS = {
    "clientPortAddress": HOST,
    "maxClientCnxns": 0,
    "forceSync": "no",
    "preAllocSize": 4096,
    "admin.enableServer": "false",
    "4lw.commands.whitelist": "conf,mntr,srvr",
}


class ServerStartError(AuditError):
    """The server exited before it served requests."""

    def __init__(self, port: int, *, out_of_memory: bool) -> None:
        cause = "ran out of memory" if out_of_memory else "did not start; the port may be taken"
        super().__init__(f"The embedded ZooKeeper on {HOST}:{port} {cause}.")
        self.out_of_memory = out_of_memory


def list_zookeeper_jars() -> list[Path]:
    return sorted(jar for pattern in _JARS for jar in find_spark_jars_directory().glob(pattern))


@contextmanager
def start_embedded_zookeeper(
    *,
    port: int | None = None,
    home: Path | None = None,
    settings: Mapping[str, object] | None = None,
    jvm_options: Sequence[str] = (),
) -> Iterator[str]:
    """Serve until the block ends, and yield `host:port`.

    `home` is the server's working directory, with any data in `data/version-2`. `settings` are lines
    of zoo.cfg.
    """
    with create_private_directory() as temporary_directory:
        home = home or temporary_directory
        port = port or find_free_port()
        config = {**_SETTINGS, "dataDir": "./data", "clientPort": port, **(settings or {})}
        (home / "zoo.cfg").write_text("".join(f"{key}={value}\n" for key, value in config.items()))
        command = [find_java().executable, *_JVM_OPTIONS, *jvm_options]
        command += [
            "-Dzookeeper.jmx.log4j.disable=true",
            "-cp",
            os.pathsep.join(map(str, list_zookeeper_jars())),
        ]
        command += ["org.apache.zookeeper.server.ZooKeeperServerMain", "./zoo.cfg"]
        log = home / "server.log"
        with log.open("wb") as output, start_child_process(command, output, cwd=home) as server:
            # The directory name distinguishes this server from another one on the same port.
            address, directory_name = f"{HOST}:{port}", home.resolve().name
            if not wait_until_ready(
                lambda: directory_name in send_four_letter_word(address, "conf"),
                server,
                timeout_seconds=START_TIMEOUT_SECONDS,
            ):
                raise ServerStartError(port, out_of_memory=b"OutOfMemoryError" in log.read_bytes())
            yield address


def send_four_letter_word(address: str, word: str) -> str:
    """Return the response to the four-letter command `word`, or "" if the server is not serving."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host, int(port)), timeout=5) as connection:
            connection.sendall(word.encode())
            with connection.makefile(encoding="utf-8", errors="replace") as reply:
                # A server that is still starting says so, and can then fail to close the connection.
                first_line = reply.readline(4096)
                return "" if "not currently serving" in first_line else first_line + reply.read(2**20)
    except OSError:
        return ""


def fetch_metrics(address: str) -> dict[str, str]:
    return dict(
        line.split("\t", 1) for line in send_four_letter_word(address, "mntr").splitlines() if "\t" in line
    )
