"""Selects the earlier run that a new run is compared with, and notices when history was lost."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from kafka_audit.config.cluster_settings import build_default_cluster_name
from kafka_audit.model.run import RunRef
from kafka_audit.storage.check_output import CheckOutputReader
from kafka_audit.storage.context import ClusterContext
from kafka_audit.storage.ledger.tables import Run
from kafka_audit.storage.results import read_result
from kafka_audit.storage.snapshot_nodes import read_cluster_id
from kafka_audit.storage.store import Store, StoreError
from kafka_audit_spark.checks.catalogue import CHECKS
from kafka_audit_spark.contract.request import Acceptance, Audit, Baseline


@dataclass
class BaselineSelection:
    """`run_id` and `checked` are None if no earlier run is readable."""

    run_id: str | None = None
    checked: CheckOutputReader | None = None
    # The acceptances since the baseline, and the id of the newest one of all.
    acceptances: list[Acceptance] = field(default_factory=list)
    last_acceptance: int = 0
    # The checks with open findings whose last good values can no longer be read, and were not accepted.
    lost_checks: set[str] = field(default_factory=set)
    # Set if earlier runs exist and none is readable.
    problem: str | None = None
    notes: list[str] = field(default_factory=list)

    def apply_to(self, audit: Audit, store: Store) -> Audit:
        """Return `audit` with the baseline and the acceptances."""
        if self.checked is None:
            return replace(audit, acceptances=self.acceptances)
        stored = self.checked.receipt
        tables, findings = ([*map(store.get_spark_url, keys)] for keys in (stored.tables, stored.findings))
        baseline = Baseline(stored.snapshot_id, tables, findings, stored.nodes)
        return replace(audit, baseline=baseline, acceptances=self.acceptances)


def select_baseline(context: ClusterContext, run: RunRef) -> BaselineSelection:
    """Select the newest earlier audit whose files are intact. An untracked `run` writes no ledger row."""
    selection, skipped = BaselineSelection(), list[tuple[Run, StoreError]]()
    for earlier in _list_candidates(context, run):
        try:
            checked = CheckOutputReader(context.store, earlier.cluster, earlier.run_id)
            if not skipped:
                selection.lost_checks = set(checked.receipt.lost_checks)
            checked.verify_files()
        except StoreError as error:
            skipped.append((earlier, error))
            continue
        selection.run_id, selection.checked = earlier.run_id, checked
        selection.last_acceptance = earlier.last_acceptance
        if earlier.cluster != run.cluster:
            selection.notes.append(
                f"Compared with the last audit of {earlier.cluster}, which has the same cluster id. "
                f"To keep its incidents and silences too, give --cluster {earlier.cluster}."
            )
        break
    if skipped:
        _record_skipped_run(selection, *skipped[0])
    accepted = dict(context.ledger.list_acceptances(run.cluster, selection.last_acceptance))
    selection.acceptances = [*accepted.values()]
    selection.last_acceptance = max([selection.last_acceptance, *accepted])
    # Which topics had the lost findings is not known, so accepting one topic clears nothing.
    accepted_checks = {acceptance.check for acceptance in accepted.values() if acceptance.topic is None}
    selection.lost_checks = set() if None in accepted_checks else selection.lost_checks - accepted_checks
    return selection


def _record_skipped_run(selection: BaselineSelection, newest: Run, error: StoreError) -> None:
    selection.lost_checks |= _list_regressions(newest)
    if selection.run_id:
        selection.notes.append(f"Skipped baseline run {newest.run_id}: {error} Using run {selection.run_id}.")
    else:
        selection.last_acceptance = newest.last_acceptance
        selection.problem = (
            f"The history of this cluster was lost, so nothing was compared with earlier audits. {error}"
        )


def _list_candidates(context: ClusterContext, run: RunRef) -> Iterator[Run]:
    """Yield the audited runs before `run`, newest first."""
    ledger, store = context.ledger, context.store
    if run.tracked:
        earlier = ledger.find_baseline(run.cluster, run.id)
    else:
        # An audit that was captured after this snapshot would make it look like a rewind.
        earlier = ledger.find_newest_audited_run(run.cluster, Run.captured_at < run.started_at)
    if earlier:
        while earlier:
            yield earlier
            earlier = ledger.find_newest_audited_run(run.cluster, Run.id < earlier.id)
        return
    yield from _list_unrecorded_runs(store, run)
    cluster_id = read_cluster_id(store, run)
    earlier = ledger.find_run_under_other_name(run.cluster, cluster_id) if cluster_id else None
    if earlier and _is_renamed(context, earlier):
        yield earlier


def _is_renamed(context: ClusterContext, earlier: Run) -> bool:
    """Return whether the new cluster of `context` continues `earlier`, which has the same cluster id.

    A name that derives from the hosts changes with them. A chosen name may be that of a deliberate copy, so
    it takes the history over only where a regression would otherwise be dropped.
    """
    cluster = context.settings
    if context.name == build_default_cluster_name(cluster.zookeeper or cluster.bootstrap_server or ""):
        return True
    return earlier.cluster not in context.configured_names and bool(_list_regressions(earlier))


def _list_regressions(run: Run) -> set[str]:
    return {check for check in run.counts if check in CHECKS and CHECKS[check].remembers}


def _list_unrecorded_runs(store: Store, run: RunRef) -> Iterator[Run]:
    """Yield the audited runs that only the store has, because the ledger was deleted or replaced."""
    for run_id in reversed(store.list_names(f"clusters/{run.cluster}")):
        with suppress(StoreError):
            if run_id < run.id and (result := read_result(store, run.cluster, run_id)).audited:
                # The new ledger numbers its acceptances from 1.
                yield Run(cluster=run.cluster, run_id=run_id, counts=result.counts, last_acceptance=0)
