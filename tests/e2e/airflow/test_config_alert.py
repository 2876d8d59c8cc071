"""An audit's tasks on a worker whose config file is unusable, although the DAG processor's is valid."""

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from kafka_audit.storage.ledger.ledger import Ledger
from kafka_audit_airflow.dags import audit_dags
from kafka_audit_airflow.fleet import Fleet
from tests.e2e.airflow.recorded_audits import record_audit

ENTRY = {"zookeeper": "127.0.0.1:1"}


@pytest.fixture
def parse_for_task(monkeypatch, tmp_path):
    """Return a function that parses the DAGs as the process of one task does."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def parse_dags(config_path, dag_id, task_id):
        monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_DAG_ID", dag_id)
        monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_TASK_ID", task_id)
        return audit_dags(config_path)

    return parse_dags


def test_audit_posts_once_and_records_unknown_for_its_cluster(config, connection, slack, parse_for_task):
    connection("slack", conn_type="slackwebhook", password=slack.webhook_url)
    settings = Fleet.read(config({"a": ENTRY, "b": ENTRY})).resolve_settings()
    for cluster in "ab":
        record_audit(settings, cluster)
    config_path = config({"a": ENTRY, "b": ENTRY}, slack_connection_id="slack", remind_evry="1h")

    def run_task(task_id):
        parse_for_task(config_path, "kafka_audit__a", task_id)["kafka_audit__a"].get_task(task_id).execute({})

    for task_id in ("snapshot", "check", "gate", "alert", "alert", "report", "unknown"):
        with pytest.raises(AirflowFailException, match="remind_evry"):
            run_task(task_id)
    with pytest.raises(AirflowSkipException):
        run_task("fail")

    [message] = slack.texts
    assert "remind_evry" in message
    with Ledger.open(settings) as ledger:
        verdicts = {name: run.verdict for name, run in ledger.get_latest_runs().items()}
    assert verdicts == {"a": "unknown", "b": "pass"}


def test_audit_from_another_config_file_is_not_replaced(config, parse_for_task):
    config_path = config({"a": ENTRY}, remind_evry="1h")
    assert list(parse_for_task(config_path, "kafka_audit__other", "snapshot")) == ["kafka_audit_config"]
