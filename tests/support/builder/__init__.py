"""Writes small Kafka trees to a real ZooKeeper, and audits many of them in few Spark jobs."""

from tests.support.builder.cluster import Cluster
from tests.support.builder.tree import Sessions

__all__ = ["Cluster", "Sessions"]
