"""Runs `kafka-audit restart-check`: once, or with --wait until its answer is final."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep

import typer

from kafka_audit.advice.query_runner import delete_runs_on_exit
from kafka_audit.advice.quorum import VOTER_SETTLE_SECONDS
from kafka_audit.advice.recovery import RecoveryAnswer, RecoveryTracker, SavedState
from kafka_audit.advice.restart import RestartAnswer, build_restart_answer, query_restart
from kafka_audit.cli.source import Source, show_progress
from kafka_audit.model.formatting import sanitize_text
from kafka_audit.model.run import RunRef
from kafka_audit.pipeline.capture_pool import StatusCallback
from kafka_audit.storage.manifest import read_run_manifest
from kafka_audit_spark.queries.answers import Answer
from kafka_audit_spark.queries.restart import StopRequest

POLL_INTERVAL_SECONDS = 5


@dataclass(frozen=True)
class RestartPoller:
    source: Source
    # The value of `time.monotonic` when the command started.
    started_at: float
    # None without --wait.
    timeout_seconds: float | None
    min_isr: int | None
    exclude_topics: list[str]
    examples: int | None

    def poll_safety(self, brokers: list[int], rack: str | None, save_path: Path | None) -> RestartAnswer:
        stop = StopRequest(tuple(set(brokers)), rack)

        def check_safety() -> RestartAnswer:
            query_result = self._query_cluster(stop, lists_hosted=bool(save_path))
            answer = build_restart_answer(self.source.names[0], stop, query_result)
            if save_path and not answer.problem:
                SavedState.from_answer(query_result, answer.brokers).write(save_path)
            return answer

        return _poll_until_ready(check_safety, self.timeout_seconds)

    def poll_recovery(self, saved_path: Path) -> RecoveryAnswer:
        tracker = RecoveryTracker(self.source.names[0], SavedState.read(saved_path))
        return _poll_until_ready(
            lambda: tracker.assess_capture(self._query_cluster(tracker.stop, lists_hosted=True)),
            self.timeout_seconds,
            # The broker that restarts can be the only bootstrap server.
            retries_first_problem=True,
        )

    def _query_cluster(self, stop: StopRequest, lists_hosted: bool) -> Answer:
        pipeline = self.source.pipeline
        has_brokers = pipeline.get_context(self.source.names[0]).settings.has_brokers
        if has_brokers and (delay := self.started_at + VOTER_SETTLE_SECONDS - monotonic()) > 0:
            sleep(delay)
        with (
            show_progress() as status,
            delete_runs_on_exit(pipeline.storage, _capture(self.source, status)) as runs,
        ):
            status("Asking Spark")
            return query_restart(
                pipeline,
                runs,
                stop,
                min_isr=self.min_isr,
                exclude_topics=self.exclude_topics,
                examples=self.examples,
                lists_hosted=lists_hosted,
            )[0]


def _capture(source: Source, status: StatusCallback) -> list[RunRef]:
    """Capture the one cluster; during a migration from its brokers, because ZooKeeper lags."""
    (run,) = runs = source.capture_clusters(status, tracked=False)
    context = source.pipeline.get_context(run.cluster)
    brokers = None if run.problem else read_run_manifest(context.store, run).brokers
    if not brokers or brokers.is_kraft or not brokers.has_quorum:
        return runs
    with delete_runs_on_exit(context.storage, runs):
        return [source.pipeline.take_snapshot(run.cluster, context.settings.select_brokers(), tracked=False)]


def _poll_until_ready[A: (RestartAnswer, RecoveryAnswer)](
    ask: Callable[[], A], timeout_seconds: float | None, retries_first_problem: bool = False
) -> A:
    """Call `ask` until its answer is final or `timeout_seconds` elapses; with None, call it once.

    A problem in the first answer is usually a configuration error, so by default only later ones are retried.
    """
    if timeout_seconds is None:
        return ask()
    deadline, reported = monotonic() + timeout_seconds, None
    answer = ask()
    while answer.worth_waiting or (answer.problem and (reported or retries_first_problem)):
        if (remaining := deadline - monotonic()) <= 0:
            answer.notes.append(f"Gave up waiting after {timeout_seconds:g} s.")
            break
        if reported != (reported := answer.obstacle):
            typer.echo(f"Waiting: {sanitize_text(reported, 1000)}", err=True)
        sleep(min(remaining, POLL_INTERVAL_SECONDS))
        answer = ask()
    return answer
