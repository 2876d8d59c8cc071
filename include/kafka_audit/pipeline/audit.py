"""Runs the stages one after the other, for the command line."""

from collections.abc import Sequence

from kafka_audit.model.run import CompletedAudit, RunRef
from kafka_audit.pipeline.capture_pool import StatusCallback
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.pipeline.stage_worker import run_final_stages_in_worker, start_worker
from kafka_audit.runtime.spark import prestart_spark


def start_background_processes(pipeline: Pipeline) -> None:
    """Start Spark and the stage worker, so that they initialise during the capture."""
    prestart_spark(pipeline.spark_settings)
    start_worker()


def run_remaining_stages(
    pipeline: Pipeline, runs: Sequence[RunRef], status: StatusCallback
) -> list[CompletedAudit]:
    """Run the check, gate, report and alert stages for `runs`."""
    status("Checking in Spark")
    runs = pipeline.check_runs(runs)
    status("Applying the gates")
    return run_final_stages_in_worker(pipeline, runs)
