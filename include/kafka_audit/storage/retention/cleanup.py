"""Deletes a cluster's expired runs, and the files that crashed and untracked runs left in the store."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from posixpath import dirname

import humanize

from kafka_audit.config.sections import RetentionSettings
from kafka_audit.model.formatting import format_count
from kafka_audit.model.run import CHECKED, RESULT
from kafka_audit.storage.check_output import CheckOutputReader, get_job_directory
from kafka_audit.storage.context import Storage
from kafka_audit.storage.ledger import retention_queries
from kafka_audit.storage.ledger.ledger import Ledger
from kafka_audit.storage.results import read_result
from kafka_audit.storage.retention.policy import select_expired_runs
from kafka_audit.storage.store import Store, StoreError

# Newer files may belong to a run in progress, or to one that Airflow will retry.
MIN_AGE = timedelta(days=1)


@dataclass
class RetentionResult:
    """What retention removed, or with `dry_run` would remove."""

    cluster: str
    dry_run: bool = False
    kept: int = 0
    runs: int = 0
    # Runs that crashed, or that came from `snapshot` or `--from`.
    leftovers: int = 0
    jobs: int = 0
    size: int = 0
    ledger_rows: int = 0
    # Audits that are not in this ledger, for example because another ledger recorded them.
    strangers: int = 0

    def __str__(self) -> str:
        files = {"old audit": self.runs, "leftover run": self.leftovers, "unused job folder": self.jobs}
        parts = [format_count(n, noun) for noun, n in (files | {"ledger row": self.ledger_rows}).items() if n]
        removed = f"{', '.join(parts)} ({humanize.naturalsize(self.size)})" if parts else "nothing"
        verbs = ("Would remove", "keep") if self.dry_run else ("Removed", "kept")
        text = f"{verbs[0]} {removed}, and {verbs[1]} {format_count(self.kept, 'audit')}."
        if self.strangers:
            audits = format_count(self.strangers, "audit")
            text += f" Left alone, because this ledger does not know them: {audits}."
        return text


def apply_retention(
    storage: Storage,
    settings: RetentionSettings,
    cluster: str,
    *,
    dry_run: bool = False,
    now: datetime | None = None,
) -> RetentionResult:
    """Apply the retention policy. Safe during audits and after a crash. Raises `AuditError`."""
    now = now or datetime.now(UTC)
    horizon = now - max(settings.keep_all, MIN_AGE)
    pruner = _StorePruner(storage.store, RetentionResult(cluster, dry_run))
    # List directories before reading the ledger, so that a run recorded in between is found in it.
    stored_run_ids = pruner.store.list_names(f"clusters/{cluster}")
    ledger = storage.ledger
    expired_run_ids = select_expired_runs(ledger, settings, cluster, horizon, now)
    kept, thinned = retention_queries.list_run_ids(ledger, cluster)
    pruner.result.kept = len(kept - expired_run_ids)
    # Update the ledger first, so that no reader selects a run whose files are being deleted.
    pruner.result.ledger_rows = retention_queries.prune_rows(
        ledger, cluster, expired_run_ids, horizon, dry_run=dry_run
    )
    for run_id in stored_run_ids:
        if run_id in expired_run_ids or run_id in thinned:
            pruner.remove_run(run_id)
            pruner.result.runs += 1
        elif run_id not in kept and retention_queries.is_started_before(run_id, horizon):
            pruner.remove_leftover(run_id)
    pruner.remove_unused_jobs(ledger, now - MIN_AGE)
    return pruner.result


class _StorePruner:
    def __init__(self, store: Store, result: RetentionResult) -> None:
        self.store, self.result = store, result
        # A dry run must treat these directories as deleted.
        self._removed: set[str] = set()
        self._counted: set[str] = set()

    def remove_leftover(self, run_id: str) -> None:
        if self._is_history(run_id):
            self.result.strangers += 1
        else:
            self.remove_run(run_id)
            self.result.leftovers += 1

    def _is_history(self, run_id: str) -> bool:
        """Return whether another ledger recorded the run, or it had findings while the ledger was down."""
        if RESULT not in self.store.list_names(f"clusters/{self.result.cluster}/{run_id}"):
            return False
        try:
            stored = read_result(self.store, self.result.cluster, run_id)
        except StoreError:
            return True
        return stored.audited or bool(stored.problem and stored.firing)

    def remove_run(self, run_id: str) -> None:
        """Remove the run's files in its Spark job's directory, and then the run's own directory."""
        # The files of a damaged manifest are removed later, with the job's directory.
        with suppress(StoreError):
            receipt = CheckOutputReader(self.store, self.result.cluster, run_id).receipt
            for directory in {dirname(key) for key in (*receipt.tables, *receipt.findings)}:
                part = directory.split("/")[-2]
                if directory == f"{get_job_directory(directory)}/{part}/audit={receipt.snapshot_id}":
                    self._remove_directory(directory)
        self._remove_directory(f"clusters/{self.result.cluster}/{run_id}")

    def remove_unused_jobs(self, ledger: Ledger, before: datetime) -> None:
        """Remove the job directories that no run of any cluster refers to."""
        jobs = {f"checked/{name}" for name in self.store.list_names("checked")}
        known = retention_queries.get_jobs_by_run(ledger)
        jobs -= {job for run, job in known.items() if run not in self._removed}
        if not jobs:
            return
        try:
            jobs -= set(self._iter_unrecorded_jobs(known))
        except StoreError:
            # An unreadable manifest could refer to any of them.
            return
        for job in sorted(jobs):
            contents = self.store.list_recursively(job)
            if contents and all(entry.mtime is None or entry.mtime < before for entry in contents):
                self._remove_directory(job)
                self.result.jobs += 1

    def _iter_unrecorded_jobs(self, known: dict[str, str]) -> Iterator[str]:
        for cluster in self.store.list_names("clusters"):
            for run_id in self.store.list_names(f"clusters/{cluster}"):
                directory = f"clusters/{cluster}/{run_id}"
                if (
                    directory not in known
                    and directory not in self._removed
                    and CHECKED in self.store.list_names(directory)
                ):
                    yield from map(
                        get_job_directory, CheckOutputReader(self.store, cluster, run_id).receipt.tables
                    )

    def _remove_directory(self, directory: str) -> None:
        files = {entry.path: entry.size for entry in self.store.list_recursively(directory) if entry.is_file}
        self.result.size += sum(size for path, size in files.items() if path not in self._counted)
        self._counted.update(files)
        self._removed.add(directory)
        if not self.result.dry_run:
            self.store.delete(directory)
