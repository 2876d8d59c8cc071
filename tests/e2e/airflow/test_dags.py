import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from kafka_audit.model.errors import AuditError
from kafka_audit_airflow.dags import audit_dags
from kafka_audit_airflow.fleet import Fleet
from kafka_audit_airflow.schedules import get_previous_period
from tests.support.paths import PROJECT_ROOT

ROOT = PROJECT_ROOT
VALID_ENTRY = {"zookeeper": "127.0.0.1:1"}

PARSE_DAGS_SCRIPT = """
import json, sys
from airflow import plugins_manager
from airflow.dag_processing.dagbag import DagBag
from airflow.providers_manager import ProvidersManager

network = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and network.append(event))
bag = DagBag()
heavy = {"pyspark", "great_expectations", "kazoo", "pyarrow", "pandas"} & sys.modules.keys()
print(json.dumps({
    "dags": len(bag.dags),
    "errors": bag.import_errors | plugins_manager.get_import_errors(),
    "heavy": sorted(heavy),
    "network": network,
    "plugins": [each["name"] for each in plugins_manager.get_plugin_info()],
    "hook": ProvidersManager().hooks["zookeeper"].hook_name,
}))
"""


def test_100_cluster_dags_parse_without_heavy_imports_or_network(config, tmp_path):
    environment = {
        "KAFKA_AUDIT_CONFIG": str(config({f"c{n}": {"connection_id": f"zk{n}"} for n in range(100)})),
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(ROOT / "plugins"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    }
    printed = subprocess.check_output(
        [sys.executable, "-c", PARSE_DAGS_SCRIPT], env=os.environ | environment, text=True
    )
    assert json.loads(printed.splitlines()[-1]) == {
        "dags": 102,
        "errors": {},
        "heavy": [],
        "network": [],
        "plugins": ["kafka_audit"],
        "hook": "ZooKeeper",
    }


SCHEDULER_VIEW = """
import json
from types import SimpleNamespace
from airflow.sdk import DAG
from airflow.serialization.serialized_objects import DagSerialization
from kafka_audit_airflow.dags import audit_dags

dags = audit_dags(default_args={"depends_on_past": True, "wait_for_downstream": True}) | {"site": DAG("site")}
dags = {dag_id: DagSerialization.from_dict(DagSerialization.to_dict(dag)) for dag_id, dag in dags.items()}
tasks = dags["kafka_audit__a"].tasks
print(json.dumps({
    "failure_limits": {dag_id: dag.max_consecutive_failed_dag_runs for dag_id, dag in dags.items()},
    "weights": {task.task_id: task.weight_rule.get_weight(SimpleNamespace(task=task)) for task in tasks},
    "blocked_by_past": [task.task_id for task in tasks if task.depends_on_past or task.wait_for_downstream],
}))
"""


def test_alert_has_the_highest_priority_and_red_runs_never_stop_the_audits(config, tmp_path):
    environment = {
        "KAFKA_AUDIT_CONFIG": str(config({"a": VALID_ENTRY})),
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__MAX_CONSECUTIVE_FAILED_DAG_RUNS_PER_DAG": "3",
    }
    command = [sys.executable, "-c", SCHEDULER_VIEW]
    view = json.loads(subprocess.check_output(command, env=os.environ | environment).splitlines()[-1])
    weights = view["weights"]
    assert weights["snapshot"] < weights["check"] < weights["gate"] < weights["report"]
    assert weights.pop("alert") > max(weights.values())
    assert view["failure_limits"].pop("site") == 3
    assert set(view["failure_limits"].values()) == {0}
    assert view["blocked_by_past"] == []


def test_missing_config_gives_no_dags():
    assert audit_dags() == {}


def test_default_schedule_is_five_minutes_and_overridable(config):
    dags = audit_dags(config({"a": VALID_ENTRY, "b": VALID_ENTRY | {"schedule": "@hourly"}}))
    schedules = [dags[f"kafka_audit__{name}"].timetable.expression for name in "ab"]
    assert schedules == ["*/5 * * * *", "0 * * * *"]
    assert all(dag.doc_md and "kafka-audit" in dag.tags and not dag.catchup for dag in dags.values())


def test_dag_options_apply_without_enabling_verdict_retries(config):
    dags = audit_dags(config({"a": VALID_ENTRY}), default_args={"owner": "sre", "retries": 5}, tags=["kafka"])
    dag = dags["kafka_audit__a"]
    assert dag.tags == {"kafka-audit", "kafka-cluster", "kafka"}
    assert {task.owner for task in dag.tasks} == {"sre"}
    assert {task.task_id for task in dag.tasks if task.retries} == {"alert", "report"}


@pytest.mark.parametrize(
    ("name", "entry", "cause"),
    [
        ("bad", {"zookeper": "a"}, "did you mean 'zookeeper'"),
        ("bad", None, "needs zookeeper"),
        ("bad", "zk1:2181", "clusters.bad"),
        ("bad", VALID_ENTRY | {"schedule": "often"}, "'often' is not a schedule"),
        ("bad", VALID_ENTRY | {"schedule": "0 0 31 2 *"}, "is not a schedule"),
        ("prod eu/../x", VALID_ENTRY, "a cluster name has"),
    ],
)
def test_invalid_entry_keeps_dag_and_affects_no_other_cluster(config, name, entry, cause):
    path = config({"good": VALID_ENTRY, name: entry})
    fleet = Fleet.read(path)
    [bad] = fleet.file_settings.cluster_problems
    with pytest.raises(AuditError, match=cause):
        fleet.file_settings.get_cluster(bad)
    assert list(fleet.resolve_settings().clusters) == ["good"]
    assert {"kafka_audit__good", f"kafka_audit__{bad}"} < audit_dags(path).keys()


def test_invalid_report_schedule_does_not_stop_audits(config):
    assert "kafka_audit__a" in audit_dags(config({"a": VALID_ENTRY}, report_schedule="weekly"))


@pytest.mark.parametrize(("clusters", "keys"), [(["a"], {}), ({"a": VALID_ENTRY}, {"stor": "x"})])
def test_error_outside_the_entries_gives_one_unpaused_dag_that_names_the_file(config, clusters, keys):
    [dag] = audit_dags(config(clusters, **keys)).values()
    assert (dag.dag_id, dag.task_ids, dag.is_paused_upon_creation) == ("kafka_audit_config", ["alert"], False)
    assert "kafka-audit.yaml: " in dag.description


@pytest.mark.parametrize(("day", "days"), [(2, 3), (3, 1)])
def test_weekday_report_covers_weekend_on_monday(day, days):
    assert get_previous_period("0 8 * * 1-5", datetime(2026, 3, day, 8, tzinfo=UTC)) == timedelta(days=days)
