"""`make` refuses a wrong toolchain in one sentence, before it installs anything."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.specifiers import SpecifierSet

from kafka_audit.cli.main import main
from kafka_audit.runtime.java import REQUIRED_VERSION
from tests.e2e.deploy.compose import ROOT


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def checkout(tmp_path):
    for name in ("Makefile", ".python-version", "requirements.txt", "pyproject.toml", "deploy/create-venv"):
        (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "checkout" / name)
    return tmp_path / "checkout"


@pytest.mark.parametrize(
    ("java_version", "expected"),
    [
        (None, "is missing"),
        ("21.0.4+7", "is 21.0.4+7"),
        (f"{REQUIRED_VERSION}.0.3+9", "Python 3.14 is required"),
        (f"{REQUIRED_VERSION}+36", "Python 3.14 is required"),
    ],
)
def test_wrong_toolchain_is_refused_before_install(checkout, tmp_path, java_version, expected):
    if java_version:
        write_program(tmp_path / "jdk/bin/java", f"echo 'openjdk full version \"{java_version}\"' >&2")
    other_python = write_program(tmp_path / "python", "exit 1")
    environment = os.environ | {"JAVA_HOME": str(tmp_path / "jdk")}

    command = ["make", "demo", f"PYTHON={other_python}"]
    process = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)

    assert process.returncode != 0
    assert expected in process.stderr.splitlines()[0]
    assert not (checkout / ".venv").exists()


def test_requires_python_matches_test_interpreter():
    bounds = SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    accepted = [f"3.{minor}" for minor in range(9, 20) if f"3.{minor}.0" in bounds]
    assert accepted == [(ROOT / ".python-version").read_text().strip()] == [f"3.{sys.version_info.minor}"]


def test_command_refuses_another_python_release(monkeypatch, capsys):
    monkeypatch.setattr(sys, "version_info", (3, 15, 1))
    with pytest.raises(SystemExit, match="3"):
        main()
    assert capsys.readouterr().err == "kafka-audit: Python 3.14 is required.\n"
