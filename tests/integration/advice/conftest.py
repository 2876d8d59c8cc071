import pytest

from kafka_audit.config.settings import Settings
from kafka_audit.pipeline.pipeline import Pipeline


@pytest.fixture(scope="session")
def capture(spark_url, tmp_path_factory):
    """Return a function that snapshots `trees`, with `entries` as their settings, by cluster name."""

    def capture(trees, entries=None, store=None):
        clusters = {n: {"zookeeper": tree.address, **(entries or {}).get(n, {})} for n, tree in trees.items()}
        store = str(store or tmp_path_factory.mktemp("store"))
        settings = Settings(store=store, spark_url=spark_url, clusters=clusters)
        return settings, [Pipeline(settings).take_snapshot(name, tracked=False) for name in trees]

    return capture
