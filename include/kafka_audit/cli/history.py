"""Opens the ledger that `check` wrote, and resolves a command's --cluster option."""

from kafka_audit.config.cluster_settings import validate_cluster_name
from kafka_audit.config.sections import StorageSettings
from kafka_audit.config.settings import Settings
from kafka_audit.model.errors import AuditError, format_unknown_name
from kafka_audit.storage.ledger.database import has_ledger
from kafka_audit.storage.ledger.ledger import Ledger


def open_existing_ledger(settings: StorageSettings) -> Ledger:
    """Open the ledger. Raise `AuditError` if it is missing, so that a mistyped store gets no new one."""
    if not has_ledger(settings):
        raise AuditError(
            f"No audit is recorded in {settings.store}; give the --store or --config of `check`."
        )
    return Ledger.open(settings)


def select_clusters(cluster: str | None, settings: Settings, stored: list[str]) -> list[str]:
    """Return `cluster` if given, else the configured clusters, else the `stored` ones."""
    known = sorted({*settings.cluster_names, *stored})
    if not known:
        raise AuditError(f"No audit is recorded in {settings.store}; run `kafka-audit check` first.")
    if cluster is not None and cluster not in known:
        raise AuditError(format_unknown_name("cluster", cluster, known))
    return [cluster] if cluster else settings.cluster_names or stored


def require_single_cluster(clusters: list[str]) -> str:
    if len(clusters) > 1:
        raise AuditError(f"Say which cluster, with --cluster NAME, such as {' or '.join(clusters[:3])}.")
    return clusters[0]


def resolve_cluster_name(cluster: str | None, settings: Settings, ledger: Ledger) -> str:
    """Return `cluster`, which need not have an audit yet, or else the only known cluster."""
    if cluster is None and (known := settings.cluster_names or ledger.list_clusters()):
        return require_single_cluster(known)
    if cluster is None:
        raise AuditError("Say which cluster, with --cluster NAME.")
    if settings.cluster_names:
        settings.require_cluster_name(cluster)
    return validate_cluster_name(cluster)
