"""A JVM that cannot outlive the Python process that started it."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from kafka_audit.runtime.child_process import ProcessWatchdog
from kafka_audit.runtime.java import find_java
from tests.support.lab.waiting import TIMEOUT_SECONDS, LabError

_FAST_STARTUP_OPTIONS = (
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-Djava.net.preferIPv4Stack=true",
    "-Dzookeeper.sasl.client=false",
    # Old ZooKeeper servers register MBeans that reload4j has dropped.
    "-Dzookeeper.jmx.log4j.disable=true",
    f"-Dlog4j.configuration={Path(__file__).with_name('log4j.properties').resolve().as_uri()}",
)


def get_java_executable() -> str:
    return find_java().executable


def write_properties(path: Path, settings: Mapping[str, object]) -> Path:
    """Write a Java properties file, leaving out the settings that are None."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items() if value is not None))
    return path


class Jvm:
    """One run of a Java program, with its output appended to `log`."""

    def __init__(self, jars: Sequence[Path], arguments: Sequence[object], log: Path, heap_mb: int = 256):
        self.log = log
        command = [get_java_executable(), *_FAST_STARTUP_OPTIONS, "-Xms64m", f"-Xmx{heap_mb}m"]
        command += ["-cp", os.pathsep.join(map(str, jars)), *map(str, arguments)]
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        self._watchdog = ProcessWatchdog(self._process.pid)

    def output(self) -> str:
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def require_alive(self) -> None:
        if self._process.poll() is not None:
            self._watchdog.cancel()
            raise self._build_error(f"exited with {self._process.returncode}")

    def join(self) -> None:
        """Wait for a program that exits by itself, and require that it succeeds."""
        if self._wait():
            raise self._build_error(f"exited with {self._process.returncode}")

    def stop(self) -> None:
        self._process.terminate()
        self.resume()
        self._wait()

    def kill(self) -> None:
        self._process.kill()
        self._wait()

    def pause(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def _wait(self) -> int:
        try:
            return self._process.wait(TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise self._build_error("did not end") from None
        finally:
            self._process.kill()
            self._process.wait()
            self._watchdog.cancel()

    def _build_error(self, reason: str) -> LabError:
        return LabError(f"{self.log.stem} {reason}; its log ends:\n{self.output()[-4000:]}")


class Server:
    """A program that is started and stopped many times over one directory."""

    def __init__(self, jars: Sequence[Path], directory: Path):
        self.jars = jars
        self.directory = directory
        self.data = directory / "data"
        self.log = directory / f"{directory.name}.log"
        self._jvm: Jvm | None = None

    @property
    def running(self) -> bool:
        """Started, and neither stopped nor killed since."""
        return self._jvm is not None

    @property
    def jvm(self) -> Jvm:
        if self._jvm is None:
            raise LabError(f"{self.directory.name} is not running")
        return self._jvm

    def stop(self) -> None:
        jvm, self._jvm = self._jvm, None
        if jvm:
            jvm.stop()

    def kill(self) -> None:
        jvm, self._jvm = self._jvm, None
        if jvm:
            jvm.kill()

    def pause(self) -> None:
        self.jvm.pause()

    def resume(self) -> None:
        self.jvm.resume()

    def _launch(self, *arguments: object, heap_mb: int = 256) -> None:
        if self.running:
            raise LabError(f"{self.directory.name} is already running")
        self._jvm = Jvm(self.jars, arguments, self.log, heap_mb)
