"""Reads a run's stored result."""

from pydantic import ValidationError

from kafka_audit.model.result import ClusterResult
from kafka_audit.model.run import RESULT, build_run_key
from kafka_audit.storage.store import Store, StoreError


def read_result(store: Store, cluster: str, run_id: str) -> ClusterResult:
    key = build_run_key(cluster, run_id, RESULT)
    try:
        return ClusterResult.model_validate_json(store.read(key))
    except ValidationError as error:
        raise StoreError(f"{store.get_url(key)} is damaged.") from error
