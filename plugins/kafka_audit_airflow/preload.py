"""Imports the stages in LocalExecutor's fork server, for `[scheduler] mp_forkserver_preload`."""

import gc
import logging
from importlib import import_module

_STAGES = ("snapshot", "check", "gate", "alert", "report")

logging.getLogger("great_expectations").setLevel(logging.WARNING)
for _module in (
    "airflow.executors.local_executor",
    "airflow.dag_processing.dagbag",
    "airflow.sdk.execution_time.task_runner",
    "kafka_audit_airflow.dags",
    *(f"kafka_audit.pipeline.stages.{stage}" for stage in _STAGES),
):
    import_module(_module)
# The gate is not warmed up: Great Expectations' progress bar creates a lock that all tasks would share.
import_module("kafka_audit.pipeline.stages.report").warm_up()
# Without this, each task's first garbage collection copies every memory page of the parent.
gc.freeze()
