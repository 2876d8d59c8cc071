import logging

import pytest

from kafka_audit.model.errors import AuditError, SparkFailureError
from kafka_audit.model.logs import configure_logging, log_stage
from kafka_audit.model.run import RunRef


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://audit:hunter2@db/audit",
        "postgresql://audit:p@hunter2@db/audit",
        "sc://localhost:15002/;token=hunter2;user_id=a",
        "https://slack.test/services/T0/B0/hunter2",
        "Bearer xoxb-12-hunter2",
        "login failed for from-environment-hunter2",
    ],
)
def test_logged_exception_holds_no_secret(text, capsys, monkeypatch):
    monkeypatch.setenv("KAFKA_AUDIT_BROKER_PASSWORD", "from-environment-hunter2")
    configure_logging()
    logging.getLogger("kafka_audit.pipeline").error("The stage failed.", exc_info=ValueError(text))
    logged = capsys.readouterr().err
    assert "[redacted]" in logged
    assert "hunter2" not in logged


@pytest.mark.parametrize(("value", "is_logged"), [("", False), ("0", False), ("1", True)])
def test_stage_is_logged_only_when_verbose(value, is_logged, capsys, monkeypatch):
    monkeypatch.setenv("KAFKA_AUDIT_VERBOSE", value)
    configure_logging()
    log_stage("gate", "prod", 0.256, verdict="pass")
    assert ("stage=gate cluster=prod seconds=0.26 verdict=pass" in capsys.readouterr().err) is is_logged


def test_first_failure_decides_whether_spark_is_blamed():
    spark_error, other_error = SparkFailureError("Spark died."), AuditError("No route.")
    run = RunRef.new("prod")
    assert run.mark_failed(spark_error).mark_failed(other_error).build_unknown_result().is_spark_failure
    assert not run.mark_failed(other_error).mark_failed(spark_error).build_unknown_result().is_spark_failure
