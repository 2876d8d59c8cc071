"""The project, installed outside the checkout."""

import os
import re
from pathlib import Path
from zipfile import ZipFile

import pytest

from kafka_audit.demo.cluster import start_demo_cluster
from kafka_audit.demo.damage import EDITS
from tests.e2e.deploy.installation import (
    build_wheel,
    create_git_repository,
    install_in_venv,
    run_check_command,
    run_checked,
)

pytestmark = pytest.mark.slow


def assert_demo_and_check_work(bin_directory, directory, **variables):
    environment = os.environ | {"TMPDIR": str(directory), "XDG_STATE_HOME": str(directory)} | variables
    environment.pop("PYTHONPATH", None)
    process_options = {"cwd": directory, "env": environment}

    output = run_checked(bin_directory / "kafka-audit", "demo", **process_options)
    with start_demo_cluster() as cluster:
        EDITS["leader-not-in-isr"][1](cluster.client)
        code, result = run_check_command(bin_directory, "--zookeeper", cluster.zookeeper, **process_options)

    assert "demo: PASS" in output
    assert sorted(re.findall(r"(\S+) +\d+\sfiring", output)) == sorted(EDITS)
    assert (code, result["counts"]) == (2, {"leader-not-in-isr": 1})
    assert "orders-3" in Path(result["report"]).read_text()


def test_demo_and_check_work_from_wheel(tmp_path, spark_url):
    bin_directory = install_in_venv(tmp_path / "venv", build_wheel(tmp_path))

    assert_demo_and_check_work(bin_directory, tmp_path, KAFKA_AUDIT_SPARK_URL=spark_url)


def test_git_url_installs_same_files_as_wheel(tmp_path):
    install_in_venv(tmp_path / "venv", "--no-deps", create_git_repository(tmp_path))

    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    with ZipFile(build_wheel(tmp_path)) as archive:
        expected = {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}
    installed = {str(file.relative_to(packages)): file for file in packages.rglob("*") if file.is_file()}
    assert "kafka_audit_gates/suites/snapshot.json" in expected
    assert {name: installed[name].read_bytes() for name in expected} == expected


@pytest.mark.chaos
def test_unlocked_git_install_runs_demo_and_check_with_local_spark(tmp_path):
    bin_directory = install_in_venv(tmp_path / "venv", create_git_repository(tmp_path), locked=False)

    assert_demo_and_check_work(bin_directory, tmp_path)
