from kafka_audit_spark.contract.request import Override
from tests.checks.harness import MINUTE, cannot_tell, explained, fails, passes, scenario
from tests.support.builder.brokers import Brokers
from tests.support.builder.cluster import get_state_path

STALE_METADATA_LABEL = "broker-metadata-stale orders-0"


@fails("broker-not-answering")
def test_registered_broker_does_not_respond(kafka):
    brokers = Brokers(kafka)
    brokers.silent = {3}
    kafka.expect("broker-not-answering broker 3", says="kafka-3.test:9092 refused", tree=brokers)


@passes("broker-not-answering", "broker-controller-stale", "broker-metadata-stale", "leader-claimed-twice")
def test_isr_order_is_ignored_in_comparison(kafka):
    brokers = Brokers(kafka)
    brokers.partition().isr_nodes = [3, 1, 2]
    kafka.expect(tree=brokers)


@explained("broker-not-answering")
def test_stopped_broker_is_not_expected_to_respond(kafka):
    kafka.stop(3)
    kafka.set_leader(1, [1, 2])
    brokers = Brokers(kafka)
    brokers.silent = {3}
    overrides = [Override("under-replicated", enabled=False)]
    kafka.expect("replica-broker-absent orders-0", tree=brokers, overrides=overrides)


@fails("broker-controller-stale")
def test_broker_reports_previous_controller(kafka):
    kafka.elect(2)
    brokers = Brokers(kafka)
    brokers.controllers = {3: 1}
    kafka.expect(
        "broker-controller-stale broker 3", says="takes 1 for the controller, which is 2", tree=brokers
    )


@passes("broker-controller-stale")
def test_brokers_may_report_any_controller_during_migration(kafka):
    kafka.migrate()
    brokers = Brokers(kafka)
    brokers.controllers = {1: 2, 2: 3, 3: 3}
    kafka.expect(tree=brokers)


@cannot_tell("broker-controller-stale")
def test_unresponsive_broker_reports_no_controller(kafka):
    brokers = Brokers(kafka)
    brokers.silent = {2}
    kafka.expect("broker-not-answering broker 2", tree=brokers)


@fails("broker-metadata-stale", topics={"orders": [[1, 2, 3]] * 3})
def test_broker_has_stale_leader_isr_and_epoch(kafka):
    brokers = Brokers(kafka)
    brokers.freeze(3)
    kafka.set_leader(2, [1, 2, 3])
    kafka.state(partition=1, isr=[1, 3])
    kafka.set_leader(1, [1, 2, 3], partition=2)
    brokers.sync_from_tree()
    step = kafka.expect(
        *(f"broker-metadata-stale orders-{n}" for n in range(3)),
        "under-replicated orders-1",
        says="broker [3] has leader 1, epoch 0, ISR [1, 2, 3], not leader 2, epoch 1, ISR [1, 2, 3]",
        tree=brokers,
    )
    yield
    assert {(*f.brokers,) for f in step.findings if f.check == "broker-metadata-stale"} == {(3,)}


@fails("broker-metadata-stale", topics={"orders": [[1]], "gone": [[1]]})
def test_broker_missed_topic_creation_deletion_and_recreation(kafka):
    brokers = Brokers(kafka)
    brokers.freeze(2)
    kafka.delete_topic("gone")
    kafka.delete_topic()
    for topic in ("orders", "new"):
        kafka.create_topic(topic, [1])
    brokers.sync_from_tree()
    step = kafka.expect(
        STALE_METADATA_LABEL, "broker-metadata-stale gone-0", "broker-metadata-stale new-0", tree=brokers
    )
    yield
    messages = {finding.topic: finding.message for finding in step.findings}
    assert messages["gone"] == "broker [2] serves this partition, which does not exist"
    assert messages["new"] == "broker [2] does not know the partition"
    assert messages["orders"].startswith("broker [2] has topic id ")


@passes("broker-metadata-stale")
def test_topic_pending_deletion_is_absent_from_brokers(kafka):
    brokers = Brokers(kafka)
    kafka.mark_for_deletion()
    del brokers.topics["orders"]
    kafka.expect("deletion-stuck orders", tree=brokers)


@passes("broker-metadata-stale")
def test_brokers_report_no_leader_when_leader_is_down(kafka):
    kafka.assign([1, 3])
    kafka.set_leader(3, [3, 1])
    kafka.stop(3)
    brokers = Brokers(kafka)
    brokers.partition().leader_id = -1
    kafka.expect("leader-not-live orders-0", "replica-broker-absent orders-0", tree=brokers)


@cannot_tell("broker-metadata-stale", "leader-claimed-twice")
def test_unparsable_state_is_not_compared(kafka):
    brokers = Brokers(kafka)
    kafka.write(get_state_path(), "{")
    kafka.expect(f"payload-invalid {get_state_path()}", tree=brokers)


@scenario()
def test_only_unchanged_mismatch_fires_after_grace(kafka):
    brokers = Brokers(kafka)
    for _ in range(2):
        brokers.freeze(3)
        kafka.set_leader(1, [1, 2, 3])
        brokers.sync_from_tree()
        kafka.expect(f"{STALE_METADATA_LABEL} (pending)", tree=brokers, grace=None, after=5 * MINUTE)
    kafka.expect(STALE_METADATA_LABEL, tree=brokers, grace=None, after=5 * MINUTE)


@fails("leader-claimed-twice")
def test_former_leader_missed_election(kafka):
    brokers = Brokers(kafka)
    brokers.freeze(1)
    kafka.set_leader(2, [1, 2, 3])
    brokers.sync_from_tree()
    step = kafka.expect("leader-claimed-twice orders-0", says="[1, 2] each claim", tree=brokers)
    yield
    assert step.findings[0].brokers == [1]


@scenario(topics={"orders": [[1, 2, 3], [2, 3, 1]]})
def test_min_isr_comes_from_partition_leader(kafka):
    kafka.state(partition=0, isr=[1])
    kafka.state(partition=1, isr=[2])
    brokers = Brokers(kafka)
    brokers.min_isr = {1: 1, 2: 2, 3: 1}
    lagging = ("under-replicated orders-0", "under-replicated orders-1")
    kafka.expect(*lagging, "under-min-isr orders-1", tree=brokers, min_insync_replicas=None)


@scenario()
def test_brokers_determine_liveness_during_migration(kafka):
    kafka.migrate()
    kafka.set_leader(1, [1, 2])
    brokers = Brokers(kafka)
    kafka.stop(1, 2, 3)
    brokers.live = [1, 2]
    step = kafka.expect("replica-broker-absent orders-0", "under-replicated orders-0", tree=brokers)
    yield
    assert sorted(step.checked.read_cluster_row()["live"]) == [1, 2]
