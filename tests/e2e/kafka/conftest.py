import pytest

from tests.support.lab import operations
from tests.support.lab.cluster import Cluster


@pytest.fixture(scope="module")
def kafka():
    """Kafka 3.9 with the standing topics."""
    with Cluster() as cluster:
        operations.create_standard_topics(cluster)
        yield cluster
