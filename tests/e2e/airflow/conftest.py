import atexit
import json
import os
import shutil
import tempfile

import pytest

# Importing Airflow reads its settings and writes into its home.
os.environ["AIRFLOW_HOME"] = tempfile.mkdtemp(prefix="airflow-home-")
os.environ["_AIRFLOW__AS_LIBRARY"] = "1"
atexit.register(shutil.rmtree, os.environ["AIRFLOW_HOME"], ignore_errors=True)
import airflow.sdk  # noqa: E402, F401

del os.environ["_AIRFLOW__AS_LIBRARY"]


@pytest.fixture
def config(tmp_path):
    """Return a function that writes a config file and returns its path."""

    def write_config(clusters, **keys):
        path = tmp_path / "kafka-audit.yaml"
        path.write_text(json.dumps({"store": "store", "clusters": clusters, **keys}))
        return path

    return write_config


@pytest.fixture
def connection(monkeypatch):
    def define_connection(name, **fields):
        monkeypatch.setenv(f"AIRFLOW_CONN_{name.upper()}", fields.pop("uri", None) or json.dumps(fields))

    return define_connection
