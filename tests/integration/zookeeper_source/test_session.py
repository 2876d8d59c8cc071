import time

import pytest

from kafka_audit.config.cluster_settings import ClusterSettings
from kafka_audit.sources.zookeeper import session
from tests.support.lab.releases import KAFKA_1_1
from tests.support.lab.zookeeper import ZooKeeper


@pytest.mark.slow
def test_session_always_resumes_after_old_server_rejects_multi(tmp_path, monkeypatch):
    """A close request that races with the server's disconnect would end about one session in a hundred."""
    monkeypatch.setattr(session, "diagnose_connection_error", lambda error, _: pytest.fail(repr(error)))
    with ZooKeeper(KAFKA_1_1, tmp_path) as server:
        cluster = ClusterSettings(zookeeper=server.address)
        for _ in range(400):
            with session.open_reader(cluster, time.monotonic() + 30, None) as reader:
                assert not reader.has_multi
