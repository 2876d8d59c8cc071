"""Installs the project outside the checkout, with nothing but what it declares."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.e2e.deploy.compose import ROOT

BIN_DIRECTORY = Path(sys.executable).parent


def run_checked(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, f"{process.stdout[-2000:]}{process.stderr[-4000:]}"
    return process.stdout


def build_context(directory):
    """Copy the files that .dockerignore includes in the image to `directory`, and return it."""
    directory.mkdir()
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!") and (source := ROOT / line[1:]).is_dir():
            shutil.copytree(source, directory / source.name, ignore=shutil.ignore_patterns("__pycache__"))
        elif line.startswith("!"):
            shutil.copy(source, directory)
    return directory


def build_wheel(directory):
    run_checked(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory, cwd=ROOT)
    (wheel,) = directory.glob("*.whl")
    return wheel


def create_git_repository(directory):
    """Return the URL of a new repository, so that uncommitted work is tested too."""
    repository = build_context(directory / "repository")
    shutil.copy(ROOT / ".gitignore", repository)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    environment = {"PATH": os.environ["PATH"]}
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Everything"]):
        run_checked("git", *step, cwd=repository, env=environment)
    return f"git+{repository.as_uri()}"


def install_in_venv(directory, *arguments, locked=True):
    """Create a virtual environment, and return its bin directory."""
    run_checked(find_uv_bin(), "venv", "--python", sys.executable, directory, cwd=directory.parent)
    command = [find_uv_bin(), "pip", "install", "--python", directory, *arguments]
    command += ["-c", ROOT / "requirements.txt"] if locked else []
    # `make setup` left the lock's packages in uv's cache. Online, uv may build PySpark's wheel again.
    if not locked or subprocess.run([*command, "--offline"], capture_output=True).returncode:
        run_checked(*command, cwd=directory.parent)
    return directory / "bin"


def run_check_command(bin_directory, *arguments, **options):
    """Run `kafka-audit check` in a subprocess; return its exit code and its only cluster's result."""
    command = [bin_directory / "kafka-audit", "check", "--grace", "0", "--format", "json", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.stderr == "", f"{process.stderr}{process.stdout[:1000]}"
    (cluster,) = json.loads(process.stdout)["clusters"]
    return process.returncode, cluster
