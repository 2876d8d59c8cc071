"""The ledger's queries for retention. Runs, incidents, silences and acceptances are never deleted."""

import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from kafka_audit.storage.ledger.ledger import Ledger
from kafka_audit.storage.ledger.tables import Announcement, Post, Run, RunSequence

# Databases limit the values in one statement.
_BATCH_SIZE = 500


def is_started_before(run_id: str, horizon: datetime) -> bool:
    """Return whether the timestamp in `run_id` precedes `horizon`, or False if it is not a run id."""
    return (
        bool(re.match(r"\d{8}T\d{6}\.\d{3}Z-", run_id))
        and run_id < f"{horizon.astimezone(UTC):%Y%m%dT%H%M%S}"
    )


def list_run_ids(ledger: Ledger, cluster: str) -> tuple[set[str], set[str]]:
    """Return the ids of the runs whose files are kept, and of those whose files were deleted."""
    with ledger.database.open_transaction() as session:
        rows = session.execute(select(Run.run_id, Run.thinned).filter_by(cluster=cluster)).all()
    return {run for run, thinned in rows if not thinned}, {run for run, thinned in rows if thinned}


def get_jobs_by_run(ledger: Ledger) -> dict[str, str]:
    """Map the directory of each kept run, of any cluster, to the directory of its Spark job."""
    with ledger.database.open_transaction() as session:
        rows = session.execute(select(Run.cluster, Run.run_id, Run.job).where(~Run.thinned))
        return {f"clusters/{cluster}/{run_id}": job for cluster, run_id, job in rows if job}


def list_baseline_ids(ledger: Ledger, cluster: str, horizon: datetime) -> set[int]:
    """Return the baselines of the runs that started at or after `horizon`."""
    with ledger.database.open_transaction() as session:
        sequences = session.execute(
            select(RunSequence.run_id, RunSequence.baseline).filter_by(cluster=cluster)
        )
        return {
            baseline for run_id, baseline in sequences if baseline and not is_started_before(run_id, horizon)
        }


def prune_rows(
    ledger: Ledger, cluster: str, expired_run_ids: Collection[str], horizon: datetime, *, dry_run: bool
) -> int:
    """Mark `expired_run_ids` as thinned, delete unused sequence rows and posts, and return their count."""
    kept = list_run_ids(ledger, cluster)[0].difference(expired_run_ids)
    with ledger.database.acquire_lock(f"incidents {cluster}"), ledger.database.open_transaction() as session:
        sequences = session.execute(select(RunSequence.id, RunSequence.run_id).filter_by(cluster=cluster))
        expired_ids = {
            RunSequence: [
                sequence_id
                for sequence_id, run_id in sequences
                if run_id not in kept and is_started_before(run_id, horizon)
            ],
            Post: _list_expired_posts(session, cluster, horizon),
        }
        if not dry_run:
            for batch in _iter_batches(list(expired_run_ids)):
                statement = update(Run).where(Run.cluster == cluster, Run.run_id.in_(batch))
                session.execute(statement.values(thinned=True, report=None))
            for table, ids in expired_ids.items():
                for id_batch in _iter_batches(ids):
                    session.execute(delete(table).where(table.id.in_(id_batch)))
    return sum(map(len, expired_ids.values()))


def _list_expired_posts(session: Session, cluster: str, horizon: datetime) -> list[int]:
    """Return the posts sent before `horizon` that nothing will reply to or edit."""
    referenced_ids = set(session.scalars(select(Announcement.post_id).filter_by(cluster=cluster)))
    referenced_ids.update(session.scalars(select(Post.parent).filter_by(cluster=cluster, sent_at=None)))
    sent = session.scalars(select(Post.id).where(Post.cluster == cluster, Post.sent_at < horizon))
    return [post for post in sent if post not in referenced_ids]


def _iter_batches[T](values: list[T]) -> Iterator[list[T]]:
    return (values[start : start + _BATCH_SIZE] for start in range(0, len(values), _BATCH_SIZE))
