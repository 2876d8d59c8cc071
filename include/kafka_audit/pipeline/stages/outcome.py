"""Stores a run's result, and loads it for the later stages."""

from contextlib import suppress

import pyarrow as pa

from kafka_audit.model.errors import AuditError
from kafka_audit.model.result import ClusterResult, Verdict
from kafka_audit.model.run import REPORT, RESULT, RunRef
from kafka_audit.storage.check_output import CheckOutputReader
from kafka_audit.storage.context import ClusterContext
from kafka_audit.storage.results import read_result
from kafka_audit.storage.store import StoreError


def store_result(context: ClusterContext, run: RunRef, result: ClusterResult) -> tuple[RunRef, ClusterResult]:
    """Put a result into the store and the ledger. One that cannot be stored becomes `unknown`.

    A repeated stage never replaces a stored result with one that saw less, and returns the stored one.
    """
    stored = find_stored_result(context, run)
    if stored and has_precedence(stored, result):
        run, result = run.model_copy(update={"problem": None}), stored
    else:
        try:
            _write_result(context, run, result)
        except StoreError as error:
            run = run.mark_failed(error)
            result = run.build_unknown_result()
    if run.tracked:
        # The alert stage meets the same failure, and reports it.
        with suppress(AuditError):
            context.ledger.record_result(result)
    return run, result


def has_precedence(stored: ClusterResult, new: ClusterResult) -> bool:
    if stored.verdict is Verdict.UNKNOWN:
        return stored.is_judged and not new.is_judged
    return not stored.problem or new.verdict is Verdict.UNKNOWN


def _write_result(context: ClusterContext, run: RunRef, result: ClusterResult) -> None:
    store = context.store
    result.schedule = context.entry.schedule if context.entry else None
    result.report = store.get_url(run.build_key(REPORT))
    store.write(run.build_key(RESULT), result.model_dump_json().encode())


def find_stored_result(context: ClusterContext, run: RunRef) -> ClusterResult | None:
    """Return the result of an earlier attempt at `run`, if there is a readable one."""
    with suppress(StoreError):
        return read_result(context.store, run.cluster, run.id)
    return None


def load_outcome(context: ClusterContext, run: RunRef) -> tuple[ClusterResult, pa.Table]:
    """A run's result and all its findings. If they cannot be read, the verdict is `unknown`."""
    try:
        result = read_result(context.store, run.cluster, run.id)
        if not result.counts:
            return result, pa.table({})
        return result, CheckOutputReader(context.store, run.cluster, run.id).read_findings()
    except StoreError as error:
        return run.mark_failed(error).build_unknown_result(), pa.table({})
