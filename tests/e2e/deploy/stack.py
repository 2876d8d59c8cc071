"""Runs Compose's services as plain processes, with their commands, variables, files and health checks.

Only addresses and paths change: hosts become loopback, ports free ports, and mounts directories.
PostgreSQL's image is replaced by the installed PostgreSQL, and Kafka's by the jars of its release.
"""

import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from kafka_audit.runtime.child_process import ProcessWatchdog, kill_session
from kafka_audit.runtime.maven import build_ivy_module
from tests.support.lab.jars import fetch_release_jars
from tests.support.lab.jvm import get_java_executable
from tests.support.lab.ports import HOST, find_free_port
from tests.support.lab.releases import Release
from tests.support.lab.waiting import LabError, wait_until
from tests.support.servers.postgres import Postgres

START_TIMEOUT_SECONDS = 240

_KAFKA_TOOLS = build_ivy_module(
    ["org.apache.kafka:kafka-tools:{release.version}"], ["org.apache.kafka:connect-runtime"]
)
_KAFKA_SCRIPTS = {
    "/opt/kafka/bin/kafka-server-start.sh": "kafka.Kafka",
    "/opt/kafka/bin/kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
    "/opt/kafka/bin/zookeeper-server-start.sh": "org.apache.zookeeper.server.quorum.QuorumPeerMain",
}
_KAFKA_DATA = "/var/lib/kafka/data"
_INIT_SCRIPTS = "/docker-entrypoint-initdb.d/"
# A dozen JVMs share this machine, and have no network of their own.
_SINGLE_HOST_ENVIRONMENT = {
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "SPARK_LOCAL_IP": HOST,
}


class Container:
    """One replica of a service."""

    def __init__(self, stack, name, replica):
        self.stack, self.name, self.service = stack, name, stack.services[name]
        self.home = stack.directory / f"{name}-{replica}"
        self.home.mkdir()
        self.log = self.home / "output.log"
        ports = [*self.service.get("expose", []), *(port["target"] for port in self.service.get("ports", []))]
        self.ports = {str(port): find_free_port() for port in ports}
        self.paths = {_KAFKA_DATA: self.home / "data"}
        for mount in self.service.get("volumes", []):
            is_shared = mount["type"] == "volume"
            local_path = (
                stack.directory / mount["source"] if is_shared else self.home / mount["target"].lstrip("/")
            )
            self.paths[mount["target"]] = local_path
        self.process = None

    def translate_addresses(self, text):
        replacements = {"0.0.0.0": HOST, **self.ports, **self.paths, **self.stack.get_address_map()}
        names = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
        return re.sub(rf"(?<![\w.-])({names})(?![\w.-])", lambda match: str(replacements[match[0]]), text)

    @property
    def environment(self):
        service_environment = {
            name: self.translate_addresses(value)
            for name, value in self.service.get("environment", {}).items()
        }
        return self.stack.environment | {"HOME": str(self.home)} | service_environment

    def mount(self):
        for mount in self.service.get("volumes", []):
            source, local_path = Path(mount["source"]), self.paths[mount["target"]]
            if mount["type"] == "volume":
                local_path.mkdir(exist_ok=True)
                continue
            for file in filter(Path.is_file, [source, *source.glob("*")]):
                copy = local_path / file.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(self.translate_addresses(file.read_text()))

    def start(self):
        for name, dependency in self.service.get("depends_on", {}).items():
            for other in self.stack.containers.get(name, []):
                other.wait_for_condition(dependency["condition"])
        self._launch()

    def _launch(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._build_command(),
                cwd=self.home,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        for step in (self.process.wait, ProcessWatchdog(self.process.pid).cancel):
            self.stack.callback(step)
        self.stack.callback(kill_session, self.process.pid)

    def _build_command(self):
        program, *arguments = map(self.translate_addresses, self.service["command"])
        if program not in _KAFKA_SCRIPTS:
            return [program, *arguments]
        release = Release(self.service["image"].removeprefix("apache/kafka:"), scala="2.13")
        jars = os.pathsep.join(
            map(str, [*fetch_release_jars(release), *fetch_release_jars(release, _KAFKA_TOOLS)])
        )
        options = [self.environment["KAFKA_HEAP_OPTS"], "-Dzookeeper.jmx.log4j.disable=true", "-cp", jars]
        return [get_java_executable(), *options, _KAFKA_SCRIPTS[program], *arguments]

    def wait_for_condition(self, condition):
        self.stack.started[self].result()
        predicates = {
            "service_healthy": self._is_healthy,
            "service_completed_successfully": self._has_completed,
        }
        wait_until(
            lambda: predicates[condition]() or time.sleep(0.5),
            f"{self.name}: {condition}",
            START_TIMEOUT_SECONDS,
        )

    def _is_healthy(self):
        if self.process and self.process.poll() is not None:
            raise self._build_exit_error()
        _, *command = map(self.translate_addresses, self.service["healthcheck"]["test"])
        return subprocess.run(command, env=self.environment, capture_output=True).returncode == 0

    def _has_completed(self):
        if self.process.poll():
            raise self._build_exit_error()
        return self.process.returncode == 0

    def _build_exit_error(self):
        log_tail = self.log.read_text(errors="replace")[-4000:]
        return LabError(f"{self.name} exited with {self.process.returncode}:\n{log_tail}")


class Database(Container):
    def __init__(self, stack, name, replica):
        super().__init__(stack, name, replica)
        self._server = stack.enter_context(Postgres())
        self.ports = dict.fromkeys(self.ports, self._server.port)

    def _launch(self):
        for target, script in self.paths.items():
            if target.startswith(_INIT_SCRIPTS):
                command = ["psql", "-v", "ON_ERROR_STOP=1", "-f", script, self._server.create_database()]
                subprocess.run(command, env=self.environment, check=True, stdout=subprocess.DEVNULL)


class Stack(ExitStack):
    """`bin_directory` has the image's commands, and `environment` is added to every service."""

    def __init__(self, services, directory, bin_directory, environment=None):
        super().__init__()
        self.services, self.directory = services, directory
        self.environment = {name: os.environ[name] for name in ("JAVA_HOME", "LANG") if name in os.environ}
        self.environment |= {"PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}"}
        self.environment |= _SINGLE_HOST_ENVIRONMENT | (environment or {})
        self.containers, self.started = {}, {}

    def __getitem__(self, name):
        return self.containers[name][0]

    def get_address_map(self):
        addresses = dict.fromkeys(self.containers, HOST)
        for name, (first, *_) in self.containers.items():
            addresses |= {
                f"{name}:{port}": f"{HOST}:{local_port}" for port, local_port in first.ports.items()
            }
            for port in first.service.get("ports", []):
                addresses[f"{HOST}:{port['published']}"] = addresses[f"{name}:{port['target']}"]
        return addresses

    def create(self):
        for name, service in self.services.items():
            container_class = Database if service.get("image", "").startswith("postgres:") else Container
            replicas = range(service.get("deploy", {}).get("replicas", 1))
            self.containers[name] = [container_class(self, name, replica) for replica in replicas]
        for container in self._list_containers():
            container.mount()

    def up(self):
        """As `docker compose up --wait`, except that nothing is restarted."""
        containers = sorted(
            self._list_containers(), key=lambda container: self._get_dependency_depth(container.name)
        )
        with ThreadPoolExecutor(len(containers)) as pool:
            for container in containers:
                self.started[container] = pool.submit(container.start)
        for container in containers:
            is_long_running = "healthcheck" in container.service
            container.wait_for_condition(
                "service_healthy" if is_long_running else "service_completed_successfully"
            )

    def _list_containers(self):
        return [container for replicas in self.containers.values() for container in replicas]

    def _get_dependency_depth(self, name):
        dependencies = self.services[name].get("depends_on", {}).keys() & self.services.keys()
        return 1 + max(map(self._get_dependency_depth, dependencies), default=0)
