"""Finds the chroots of an ensemble that hold a Kafka tree."""

from kafka_audit.model.errors import AuditError
from kafka_audit.sources.zookeeper.reader import Reader
from kafka_audit_spark.contract.snapshot import Outcome

_REQUIRED_PATHS = ["/brokers/ids", "/brokers/topics"]
_MAX_CHILDREN = 200
_MAX_PATHS_PER_LEVEL = 5000


def require_kafka(reader: Reader) -> None:
    required_nodes = reader.get(_REQUIRED_PATHS)
    chroot_path = reader.chroot
    if Outcome.DENIED in required_nodes:
        raise AuditError(
            f"ZooKeeper denies reading {chroot_path}/brokers; give credentials that may read it."
        )
    if Outcome.ABSENT in required_nodes:
        candidates = find_chroots(reader, [chroot_path, ""], depth=1)[:3]
        advice = (
            f"try the chroot {' or '.join(candidates)}"
            if candidates
            else "use the brokers' zookeeper.connect"
        )
        raise AuditError(f"There is no Kafka tree at {chroot_path or '/'} in this ZooKeeper; {advice}.")


def find_chroots(reader: Reader, parents: list[str], depth: int) -> list[str]:
    """Search `parents` and `depth` levels below them, using only listings. Clears `reader.chroot`."""
    reader.chroot = ""
    chroots: list[str] = []
    level = parents
    for remaining in range(depth, -1, -1):
        listings = zip(level, reader.list_children([f"{path}/brokers" for path in level]), strict=True)
        chroots += [path for path, names in listings if {"ids", "topics"} <= set(names)]
        level = [path for path in level if remaining and (not path or path not in chroots)]
        level = [
            f"{parent}/{name}"
            for parent, names in zip(level, reader.list_children(level), strict=True)
            if not isinstance(names, Outcome)
            for name in names[:_MAX_CHILDREN]
        ][:_MAX_PATHS_PER_LEVEL]
    return sorted({path or "/" for path in chroots})
