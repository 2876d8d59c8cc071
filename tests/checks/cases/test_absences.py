from unittest.mock import patch

from kafka_audit.sources.zookeeper.cut import read_cut
from kafka_audit_spark.contract.request import Acceptance
from kafka_audit_spark.contract.tables import BROKERS, PARTITIONS, TOPICS
from tests.checks.harness import cannot_tell, fails, for_each, passes, scenario
from tests.support.builder import Cluster
from tests.support.builder.brokers import Brokers
from tests.support.builder.cluster import get_config_path, get_topic_path

ALL_BROKERS = [1, 2, 3]
TWO_TOPICS = {"orders": [ALL_BROKERS], "clicks": [ALL_BROKERS]}
THREE_TOPICS = TWO_TOPICS | {"views": [ALL_BROKERS]}
TOPIC_LOSS_CHECKS = ("topic-vanished", "topic-removed-manually")
VANISHED, REMOVED, DELETED = (f"{check} orders" for check in (*TOPIC_LOSS_CHECKS, "topic-deleted"))
EPOCH_REGRESSED_LABEL = "leader-epoch-regressed orders-0"


def remove_with_config(kafka, *topics):
    kafka.delete(*map(get_topic_path, topics), *map(get_config_path, topics))


@fails("topic-vanished", topics=TWO_TOPICS)
def test_vanished_topic_persists_after_orphan_config_is_removed(kafka):
    kafka.expect()
    kafka.delete(get_topic_path())
    kafka.delete_topic("clicks")
    kafka.expect(VANISHED, "topic-deleted clicks", says="Kafka did not delete it", grace=None)
    kafka.delete(get_config_path())
    kafka.expect(VANISHED, grace=None)


@fails("topic-vanished", topics=TWO_TOPICS)
def test_all_topics_and_configs_are_removed(kafka):
    kafka.expect()
    remove_with_config(kafka, *TWO_TOPICS)
    kafka.expect(VANISHED, "topic-vanished clicks", says="every topic is gone")


@fails("topic-vanished", topics={"__consumer_offsets": [ALL_BROKERS], "orders": [ALL_BROKERS]})
def test_internal_topic_and_config_are_removed(kafka):
    kafka.expect()
    remove_with_config(kafka, "__consumer_offsets")
    kafka.expect("topic-vanished __consumer_offsets")


@fails("topic-vanished", topics={"__consumer_offsets": [ALL_BROKERS], "orders": [ALL_BROKERS]})
def test_every_topic_is_gone_during_a_migration(kafka):
    kafka.migrate()
    kafka.expect()
    remove_with_config(kafka, "__consumer_offsets", "orders")
    kafka.expect(VANISHED, "topic-vanished __consumer_offsets", says="including the internal ones")


@fails("topic-vanished")
def test_zookeeper_rewound_to_before_topic_creation(kafka):
    kafka.expect(tree=Cluster(kafka.sessions, cluster_id=kafka.cluster_id, topics=TWO_TOPICS))
    kafka.expect("zookeeper-rewound cluster", "topic-vanished clicks")


@fails("topic-removed-manually", topics=TWO_TOPICS)
def test_deleting_short_lived_topic_does_not_explain_manual_removal(kafka):
    kafka.expect()
    kafka.create_topic("temporary", ALL_BROKERS)
    kafka.delete_topic("temporary")
    remove_with_config(kafka, "orders")
    for _ in range(2):
        kafka.expect(REMOVED, says="topics removed: 2; deleted through Kafka: 1", grace=None)


@scenario(topics=THREE_TOPICS)
def test_acceptance_ends_finding_for_its_topic(kafka):
    kafka.expect()
    kafka.delete(get_topic_path(), get_topic_path("clicks"))
    others = ("config-orphan orders", "topic-vanished clicks")
    kafka.expect(VANISHED, "topic-vanished clicks", acceptances=[Acceptance()])
    kafka.expect(*others, acceptances=[Acceptance("topic-vanished", "orders")])
    kafka.expect(*others)


@passes(*TOPIC_LOSS_CHECKS, topics=TWO_TOPICS)
def test_deletion_through_kafka_is_shown_once(kafka):
    kafka.expect()
    for topic in TWO_TOPICS:
        kafka.delete_topic(topic)
    kafka.expect(DELETED, "topic-deleted clicks")
    kafka.expect()


@fails("topic-deleted", topics=TWO_TOPICS)
def test_deletion_observed_at_start_or_end(kafka):
    kafka.mark_for_deletion("clicks")
    kafka.expect("deletion-stuck clicks (pending)", grace=None)
    kafka.delete_topic("clicks")
    kafka.mark_for_deletion()
    kafka.delete(get_topic_path())
    kafka.expect(DELETED, "topic-deleted clicks", "deletion-stuck orders (pending)", grace=None)


@for_each(["before the cut", "after the cut"], topics=TWO_TOPICS)
def test_deletion_during_capture_is_no_manual_removal(kafka, moment):
    def read_cut_and_delete(reader):
        if moment == "before the cut":
            kafka.delete_topic()
        found = read_cut(reader)
        if moment == "after the cut":
            kafka.delete_topic()
        return found

    first, second = ([DELETED], []) if moment == "before the cut" else ([], [DELETED])
    kafka.expect()
    with patch("kafka_audit.sources.zookeeper.tree.read_cut", read_cut_and_delete):
        kafka.expect(*first)
    kafka.delete_topic("clicks")
    kafka.expect(*second, "topic-deleted clicks")


@cannot_tell("topic-vanished")
def test_unsettled_topic_is_not_absent(kafka):
    def read_cut_without_topic(reader):
        found = read_cut(reader)
        found.rows, found.unsettled = [row for row in found.rows if "orders" not in row.path], ["orders"]
        return found

    kafka.expect()
    with patch("kafka_audit.sources.zookeeper.tree.read_cut", read_cut_without_topic):
        kafka.expect()


@fails("topic-deleted")
def test_deleted_topic_is_being_created_again(kafka):
    kafka.expect()
    kafka.delete_topic()
    kafka.configure({})
    kafka.expect(DELETED, "config-orphan orders")


@scenario(topics=TWO_TOPICS)
def test_kraft_controller_deletes_without_marker_but_leaves_no_config(kafka):
    kafka.migrate()
    kafka.expect()
    remove_with_config(kafka, "clicks")
    kafka.delete(get_topic_path())
    kafka.expect(VANISHED, "topic-deleted clicks")


@passes(*TOPIC_LOSS_CHECKS, "topic-deleted")
def test_exact_restore_clears_finding_and_leaves_no_evidence(kafka):
    kafka.expect()
    copy = kafka.copy_topic()
    kafka.delete(get_topic_path())
    kafka.expect(VANISHED)
    kafka.write_all(copy)
    kafka.expect()


@scenario()
def test_vanished_topic_that_is_created_again_stays_vanished_until_accepted(kafka):
    kafka.set_leader(1, ALL_BROKERS, times=7)
    kafka.expect()
    kafka.delete(get_topic_path())
    kafka.expect(VANISHED)
    kafka.create_topic("orders", ALL_BROKERS)
    kafka.expect(VANISHED, says="created again with another id")
    kafka.expect(acceptances=[Acceptance("topic-vanished", "orders")])


@scenario(topics=TWO_TOPICS)
def test_manually_removed_topic_that_is_created_again_stays_reported(kafka):
    kafka.expect()
    remove_with_config(kafka, "orders")
    kafka.expect(REMOVED)
    kafka.create_topic("orders", ALL_BROKERS)
    for _ in range(2):
        kafka.expect(REMOVED)


@scenario(version=4)
def test_vanished_topic_without_id_counts_as_restored_and_can_be_deleted(kafka):
    kafka.expect()
    kafka.delete(get_topic_path())
    kafka.expect(VANISHED)
    kafka.create_topic("orders", ALL_BROKERS)
    kafka.expect()
    kafka.delete_topic()
    kafka.expect(DELETED)


@scenario()
def test_old_copy_is_regression(kafka):
    copy = kafka.copy_topic()
    kafka.set_leader(1, ALL_BROKERS, times=7)
    kafka.expect()
    kafka.delete(get_topic_path())
    kafka.write_all(copy)
    for _ in range(2):
        kafka.expect(EPOCH_REGRESSED_LABEL, says="from 7 to 0")
    kafka.set_leader(1, ALL_BROKERS, times=8)
    kafka.expect()


@scenario(topics=TWO_TOPICS)
def test_old_copy_is_regression_after_audit_saw_topic_vanished(kafka):
    copy = kafka.copy_topic()
    kafka.set_leader(1, ALL_BROKERS, times=7)
    kafka.expect()
    remove_with_config(kafka, "orders")
    absent = [kafka.expect(REMOVED) for _ in range(2)]
    kafka.write_all(copy)
    kafka.expect(EPOCH_REGRESSED_LABEL, says="from 7 to 0")
    yield
    for checked in (step.checked for step in absent):
        assert (checked.read_cluster_row()["topic_count"], checked.read_cluster_row()["partition_count"]) == (
            1,
            1,
        )
        assert [checked.read_table(table)["topic"].to_pylist() for table in (TOPICS, PARTITIONS)] == [
            ["clicks"]
        ] * 2
        assert checked.read_table(BROKERS)["replicas"].to_pylist() == [1, 1, 1]
    assert [step.unchecked for step in absent] == [set(), set()]


@cannot_tell(*TOPIC_LOSS_CHECKS, "topic-deleted")
def test_topic_becomes_unreadable(kafka):
    kafka.expect()
    kafka.deny(get_topic_path())
    kafka.expect()


@for_each(["denied", "hidden", "lagging"], topics=TWO_TOPICS)
def test_unreadable_topic_keeps_open_regression(kafka, cause):
    brokers = None if cause == "denied" else Brokers(kafka, kraft=True)
    (brokers or kafka).set_leader(1, ALL_BROKERS, times=7)
    kafka.expect(tree=brokers)
    if brokers:
        brokers.sync_from_tree()
    else:
        kafka.state(leader_epoch=0)
    kafka.expect(EPOCH_REGRESSED_LABEL, tree=brokers)
    if cause == "denied":
        kafka.deny(get_topic_path())
    elif cause == "hidden":
        brokers.hidden = {"orders"}
    else:
        brokers.is_current = False
        del brokers.topics["orders"]
    kafka.expect(tree=brokers)
    kafka.allow(get_topic_path())
    kafka.expect(EPOCH_REGRESSED_LABEL, says="from 7 to 0", tree=brokers and Brokers(kafka, kraft=True))


@scenario(topics=TWO_TOPICS)
def test_absent_kraft_topic_is_deleted_unless_log_rewound(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=brokers)
    del brokers.topics["clicks"]
    kafka.expect("topic-deleted clicks", tree=brokers)
    del brokers.topics["orders"]
    brokers.update_quorum(offset=50)
    kafka.expect(VANISHED, "metadata-log-rewound quorum", tree=brokers)
    brokers.update_quorum(offset=200)
    kafka.expect(VANISHED, tree=brokers)


@cannot_tell("broker-metadata-stale")
def test_brokers_that_hide_topic_of_tree_are_not_stale(kafka):
    brokers = Brokers(kafka)
    brokers.hidden = {"orders"}
    kafka.expect(tree=brokers)
