"""The topics that a capture takes from earlier snapshots, and how it names them."""

from kafka_audit.config.settings import Settings
from kafka_audit.model.run import SNAPSHOT
from kafka_audit.model.topic_names import format_topic_names
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.storage.store import Store
from kafka_audit.storage.topic_history import load_topic_history
from tests.support.builder import Cluster


def test_history_skips_failed_runs_damaged_snapshots_and_other_clusters(sessions, tmp_path):
    store = Store(str(tmp_path))

    def take_snapshot(cluster_id, topics):
        entry = {"zookeeper": Cluster(sessions, topics=topics, cluster_id=cluster_id).address}
        return Pipeline(Settings(store=store.location, clusters={"c": entry})).take_snapshot(
            "c", tracked=False
        )

    assert load_topic_history(store, "c", "ours").get_topic_names() == set()
    take_snapshot("ours", {"old": [[1]]})
    take_snapshot("ours", {"orders": [[1, 2], [2, 3]]})
    take_snapshot("theirs", {"foreign": [[1]]})
    store.write(take_snapshot("ours", {"damaged": [[1]]}).build_key(SNAPSHOT), b"PAR1")
    store.write("clusters/c/99990101T000000.000Z-0000/result.json", b"{}")
    history = load_topic_history(store, "c", "ours")
    assert (history.get_topic_names(), history.get_broker_ids("orders")) == ({"orders"}, {1, 2, 3})


def test_long_topic_name_list_is_truncated_with_count():
    assert format_topic_names(["a", "b"]) == "2 topics: a, b"
    assert format_topic_names(["x" * 249] * 1500) == f"1,500 topics: {'x' * 249} and 1,499 more"
