import json

import pytest

from tests.support.builder.cluster import Cluster


@pytest.fixture
def kafka(sessions):
    return Cluster(sessions)


@pytest.fixture
def config(tmp_path):
    """Writes a config file. A cluster is a builder's `Cluster`, or a pair of one and further keys."""

    def write(clusters, **settings):
        pairs = {name: entry if isinstance(entry, tuple) else (entry, {}) for name, entry in clusters.items()}
        entries = {name: {"zookeeper": getattr(c, "address", c), **keys} for name, (c, keys) in pairs.items()}
        path = tmp_path / "audit.yaml"
        path.write_text(json.dumps({"store": "store", "clusters": entries, **settings}))
        return path

    return write
