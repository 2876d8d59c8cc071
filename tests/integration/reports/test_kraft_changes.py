"""`changes` on KRaft, whose rows have no stat, and across the move to it."""

import pytest

from kafka_audit_spark.contract.snapshot import Outcome
from kafka_audit_spark.engine.session import open_connect_session
from kafka_audit_spark.queries.changes.rollup import ChangeFilter, aggregate_changes
from kafka_audit_spark.queries.changes.versions import StoredAudit
from tests.checks.cases.test_lost_records import report_log
from tests.support.builder import Cluster
from tests.support.builder.batch import Batch
from tests.support.builder.brokers import Brokers

TOPICS = ("orders", "reverted", "phoenix", "doomed", "denied", "unclean", "eligible", "unproven")


@pytest.fixture(scope="module")
def changes(sessions, spark_url, tmp_path_factory):
    """The changes of two steps: from ZooKeeper to KRaft, and then on KRaft."""
    batch = Batch(tmp_path_factory.mktemp("store"))
    kafka = Cluster(sessions, (1, 2, 3, 4), topics={name: [[1, 2, 3]] for name in TOPICS})
    brokers = Brokers(kafka, kraft=True)
    brokers.configs["denied"] = {"retention.ms": "5"}
    on_zookeeper = batch.capture(kafka)
    for topic in ("unclean", "eligible"):
        brokers.set_leader(-1, [], topic)
        brokers.eligible[topic, 0] = [1]
    brokers.set_leader(1, [1], "unproven")
    first_on_kraft = batch.capture(brokers, on_zookeeper)
    brokers.eligible = {}
    for topic, leader in (("unclean", 2), ("eligible", 1), ("unproven", 2)):
        brokers.set_leader(leader, [leader], topic)
    brokers.live = [1, 2, 3]
    brokers.set_leader(2, [1, 2, 3])
    brokers.set_leader(1, [1, 2, 3], "reverted", times=2)
    brokers.recreate_topic("phoenix")
    del brokers.topics["doomed"]
    brokers.configs |= {"orders": {"retention.ms": "9"}, "denied": Outcome.DENIED}
    batch.capture(brokers, first_on_kraft)
    return list_changes(batch, spark_url)


def list_changes(batch, spark_url):
    with open_connect_session(spark_url) as spark:
        batch.run(spark)
        audits = [
            StoredAudit(step.audit.id, [*map(batch.store.get_spark_url, step.checked.receipt.tables)])
            for step in batch.steps
        ]
        groups = aggregate_changes(spark, audits, ChangeFilter(0, 2**62), 100)
    return [change | group for group in groups for change in group["changes"]]


def test_lost_records_prove_unclean_election_that_no_audit_saw(sessions, spark_url, tmp_path):
    batch, brokers = Batch(tmp_path), Brokers(Cluster(sessions), kraft=True)
    brokers.set_leader(1, [1, 3])
    earlier = batch.capture(report_log(brokers, 4, 150))
    brokers.set_leader(2, [2, 1, 3], times=2)
    batch.capture(report_log(brokers, 6, 900, earlier_epoch=(4, 4, 100)), earlier)
    (change,) = list_changes(batch, spark_url)
    assert (change["kind"], change["cause"]) == ("unclean-leader", "Leaders were elected uncleanly")
    assert "50 committed offsets are gone" in change["message"]


def test_move_to_kraft_lists_only_what_was_edited(changes):
    assert sorted((c["subject"], c["kind"]) for c in changes if c["step"] == 1 and c["topic"]) == [
        ("denied", "config"),
        ("eligible-0", "leader"),
        ("unclean-0", "leader"),
        ("unproven-0", "isr"),
    ]


def test_changes_on_kraft_are_listed_without_times(changes):
    on_kraft = [change for change in changes if change["step"] == 2]
    assert sorted((change["subject"], change["kind"], change["cause"]) for change in on_kraft) == [
        ("broker 4", "broker-left", "Broker 4 left"),
        ("doomed", "topic-deleted", "Topics were deleted"),
        ("eligible-0", "leader", "Eligible leader replicas were elected"),
        ("orders", "config", "Topic configs changed"),
        ("orders-0", "leader", "Leaders changed"),
        ("phoenix", "topic-recreated", "Topics were deleted and created again"),
        ("reverted-0", "state-rewritten", "Something changed and changed back"),
        ("unclean-0", "unclean-leader", "Leaders were elected uncleanly"),
        ("unproven-0", "leader", "Replicas from outside the ISR became leaders, possibly uncleanly"),
    ]
    assert {(change["time"], change["zxid"]) for change in on_kraft} == {(None, None)}
