"""Drives a real Airflow through its REST API."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx

from tests.support.lab.waiting import wait_until

AIRFLOW_TIMEOUT_SECONDS = 240


def wait_for_airflow(condition, description):
    # Faster polling would slow the API server, which the tasks need too.
    return wait_until(lambda: condition() or time.sleep(0.4), description, AIRFLOW_TIMEOUT_SECONDS)


class Airflow:
    def __init__(self, url, password, user="admin"):
        self.url = url
        self.password = password
        self.http = httpx.Client(base_url=url, timeout=60, trust_env=False)
        token = self.http.post("/auth/token", json={"username": user, "password": password})
        self.http.headers["Authorization"] = f"Bearer {token.raise_for_status().json()['access_token']}"

    def call_api(self, path, body=None, method=None, **parameters):
        method = method or ("GET" if body is None else "POST")
        response = self.http.request(method, f"/api/v2/{path}", json=body, params=parameters)
        assert response.is_success, response.text
        return response.json()

    def connect(self, connection_id, conn_type, **fields):
        self.call_api("connections", {"connection_id": connection_id, "conn_type": conn_type, **fields})

    def dags(self):
        return {dag["dag_id"]: dag for dag in self.call_api("dags")["dags"]}

    def reparse_dags(self):
        self.call_api(f"parseDagFile/{next(iter(self.dags().values()))['file_token']}", method="PUT")

    def runs(self, dag_id):
        response = self.http.get(f"/api/v2/dags/{dag_id}/dagRuns", params={"order_by": "id"})
        return [DagRun(self, dag_id, run["dag_run_id"]) for run in response.json().get("dag_runs", [])]

    def wait_for_first_run(self, dag_id):
        return wait_for_airflow(lambda: self.runs(dag_id), f"the scheduler to start {dag_id}")[0]

    def trigger(self, dag_id):
        return DagRun(
            self, dag_id, self.call_api(f"dags/{dag_id}/dagRuns", {"logical_date": None})["dag_run_id"]
        )


class DagRun:
    def __init__(self, airflow, dag_id, run_id):
        self.airflow = airflow
        self.dag_id = dag_id
        self.id = run_id
        self.path = f"dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"

    def get_details(self):
        return self.airflow.call_api(self.path)

    def wait_until_finished(self):
        wait_for_airflow(lambda: self.get_details()["state"] in ("success", "failed"), f"{self.path} to end")
        return self

    def tasks(self):
        return {
            task["task_id"]: task
            for task in self.airflow.call_api(f"{self.path}/taskInstances")["task_instances"]
        }

    def states(self):
        """Return the run's state, and each task's state by task id."""
        return self.get_details()["state"], {name: task["state"] for name, task in self.tasks().items()}

    def wait_for_task_state(self, name, state):
        def find_task():
            task_instance = self.tasks()[name]
            return task_instance if task_instance["state"] == state else None

        return wait_for_airflow(find_task, f"{name} of {self.path} to be {state}")

    def clear_tasks(self, *task_ids, include_downstream=True):
        """Clear `task_ids`, as the UI does, and return this run without waiting for it."""
        scope = {"dag_run_id": self.id, "task_ids": task_ids, "include_downstream": include_downstream}
        self.airflow.call_api(
            f"dags/{self.dag_id}/clearTaskInstances", scope | {"dry_run": False, "only_failed": False}
        )
        return self

    def delete_xcom(self, task_id, key):
        path = f"/api/v2/{self.path}/taskInstances/{task_id}/xcomEntries/{key}"
        self.airflow.http.delete(path).raise_for_status()

    def log(self, name, attempt=1):
        return json.dumps(
            self.airflow.call_api(f"{self.path}/taskInstances/{name}/logs/{attempt}")["content"]
        )

    def get_report_link(self, name):
        return self.airflow.call_api(f"{self.path}/taskInstances/{name}/links")["extra_links"]["Audit report"]


class LaunchedAirflow(Airflow):
    """A client for `make airflow`, configured from the launcher's output."""

    def __init__(self, process):
        self.process = process
        printed_values = {}
        for line in process.stdout:
            label, _, value = line.strip().partition(" ")
            printed_values[label] = value.strip()
            if "press Enter" in line:
                break
        assert "Config" in printed_values, "the launcher ended early"
        self.config = Path(printed_values["Config"])
        super().__init__(printed_values["Page"].partition("/plugin/")[0], printed_values["Password"])


@contextmanager
def run_launcher(**environment):
    command = [sys.executable, "-m", "kafka_audit_airflow.local"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, env=os.environ | environment
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
