"""Kafka's own command-line tools, and a shell that has them on its PATH."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from tests.support.lab.cluster import Cluster
from tests.support.lab.jars import fetch_release_jars
from tests.support.lab.jvm import get_java_executable
from tests.support.lab.waiting import LabError

SCRIPT_TIMEOUT_SECONDS = 300

# The broker's jars hold all that these tools depend on.
_MODULE = """<ivy-module version="2.0">
  <info organisation="kafka-audit" module="tools"/>
  <dependencies defaultconf="default->default">
    <dependency org="org.apache.kafka" name="kafka-tools" rev="{release.version}" transitive="false"/>
  </dependencies>
</ivy-module>
"""
_CLASSES = {
    "kafka-acls.sh": "org.apache.kafka.tools.AclCommand",
    "kafka-cluster.sh": "org.apache.kafka.tools.ClusterTool",
    "kafka-features.sh": "org.apache.kafka.tools.FeatureCommand",
    "kafka-configs.sh": "kafka.admin.ConfigCommand",
    "kafka-consumer-groups.sh": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "kafka-leader-election.sh": "org.apache.kafka.tools.LeaderElectionCommand",
    "kafka-log-dirs.sh": "org.apache.kafka.tools.LogDirsCommand",
    "kafka-metadata-quorum.sh": "org.apache.kafka.tools.MetadataQuorumCommand",
    "kafka-reassign-partitions.sh": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
    "kafka-transactions.sh": "org.apache.kafka.tools.TransactionsCommand",
}
_JVM_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m")


def fetch_tool_jars(cluster: Cluster) -> list:
    return [*fetch_release_jars(cluster.release, _MODULE), *fetch_release_jars(cluster.release)]


def install_script(cluster: Cluster, name: str, body: str) -> Path:
    """Put a shell script on the PATH of `run_tool`, and return its directory."""
    script = cluster.directory / "bin" / name
    script.parent.mkdir(exist_ok=True)
    script.write_text(f"#!/bin/sh\n{body}\n")
    script.chmod(0o755)
    return script.parent


def start_shell(
    cluster: Cluster, script: str, variables: Mapping[str, str] | None = None
) -> subprocess.Popen:
    """Start `script` in `sh`, in the cluster's directory, with Kafka's tools and `kafka-audit`."""
    jvm = shlex.join(
        [get_java_executable(), *_JVM_OPTIONS, "-cp", os.pathsep.join(map(str, fetch_tool_jars(cluster)))]
    )
    # 4.4 has moved ConfigCommand from the broker's jar to the tools' jar.
    moved = (
        {"kafka-configs.sh": "org.apache.kafka.tools.ConfigCommand"}
        if cluster.release.is_at_least(4, 4)
        else {}
    )
    for name, main_class in (_CLASSES | moved).items():
        bin_directory = install_script(cluster, name, f'exec {jvm} {main_class} "$@"')
    path = os.pathsep.join([str(bin_directory), str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.Popen(
        ["sh", "-c", script],
        cwd=cluster.directory,
        env={**os.environ, "PATH": path, **(variables or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_tool(cluster: Cluster, command: str, variables: Mapping[str, str] | None = None) -> str:
    """Run shell lines, require that each succeeds, and return their output."""
    with start_shell(cluster, f"set -e\n{command}", variables) as shell:
        try:
            output, _ = shell.communicate(timeout=SCRIPT_TIMEOUT_SECONDS)
        finally:
            shell.kill()
    if shell.returncode:
        raise LabError(f"`{command}` exited with {shell.returncode}; its output ends:\n{output[-4000:]}")
    return output
