"""The demo's settings, which isolate it from the user's Slack, store, ledger and credentials."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import mkdtemp

from pydantic import ValidationError

from kafka_audit.config.fields import format_validation_error
from kafka_audit.config.settings import Settings
from kafka_audit.model.errors import AuditError

_SPARK_URL_VARIABLE = "KAFKA_AUDIT_SPARK_URL"


@contextmanager
def create_demo_settings(zookeeper: str) -> Iterator[Settings]:
    """Yield settings with a new store, kept for its reports unless the block raises.

    Only the Spark URL is inherited from the environment.
    """
    store = mkdtemp(prefix="kafka-audit-demo-")
    try:
        yield _build_settings(zookeeper, store)
    except BaseException:
        shutil.rmtree(store, ignore_errors=True)
        raise


def _build_settings(zookeeper: str, store: str) -> Settings:
    # Without a `security` of its own, a cluster authenticates with KAFKA_AUDIT_ZOOKEEPER_*.
    cluster = {"zookeeper": zookeeper, "security": {}, "min_insync_replicas": 1}
    spark = {"spark_url": url} if (url := os.environ.get(_SPARK_URL_VARIABLE)) else {}
    try:
        # Two of the five faults are legal transiently, and would stay pending for a minute.
        return Settings.model_validate({"store": store, "grace": 0, "clusters": {"demo": cluster}, **spark})
    except ValidationError as error:
        raise AuditError(f"{_SPARK_URL_VARIABLE}: {format_validation_error(error)}") from None
