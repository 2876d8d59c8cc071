"""docker-compose.yaml, as Compose itself reads it. `config` needs no Docker engine."""

import json
import os
import shutil
import subprocess
from functools import cache

from tests.support.paths import PROJECT_ROOT

ROOT = PROJECT_ROOT


@cache
def _find_compose_command():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and _run(*command, "version").returncode == 0:
            return command
    raise RuntimeError("Docker Compose 2.20 or later is not installed; .ci/run shows where to get it.")


def _run(*command):
    # Any other variable could mask one that is missing from the env file.
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def generate_secrets(file):
    return _run(ROOT / "deploy" / "new-secrets", file)


def read_secrets(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines())


def run_compose_config(secrets, *options):
    return _run(*_find_compose_command(), "--env-file", secrets, *options, "config", "--format", "json")


def load_services(secrets, *options):
    process = run_compose_config(secrets, *options)
    assert (process.returncode, process.stderr) == (0, "")
    # Compose prints a file that it could read again, so a dollar sign is still doubled.
    return json.loads(process.stdout.replace("$$", "$"))["services"]
