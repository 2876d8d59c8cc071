from kafka_audit_spark.contract.request import Silence
from tests.checks.harness import cannot_tell, fails, passes, scenario
from tests.support.builder.brokers import Brokers
from tests.support.builder.cluster import get_config_path

MIN_ISR = "min.insync.replicas"
FOUR_BROKERS = (1, 2, 3, 4)


@cannot_tell("under-min-isr", "min-isr-unreachable")
def test_min_isr_is_never_assumed(kafka):
    kafka.state(isr=[1])
    kafka.expect("under-replicated orders-0", min_insync_replicas=None)


@cannot_tell("under-min-isr", "min-isr-unreachable")
def test_unreadable_config_may_override_min_isr(kafka):
    kafka.deny(get_config_path())
    kafka.expect()


@fails("under-replicated")
def test_replica_lags(kafka):
    kafka.state(isr=[1, 3])
    kafka.expect("under-replicated orders-0", says="replica [2]")


@fails("under-replicated", "under-min-isr", brokers=FOUR_BROKERS)
def test_removing_replica_counts_until_replacement_is_in_sync(kafka):
    kafka.assign([1, 4, 2], adding=[4], removing=[2])
    kafka.set_leader(1, [1])
    kafka.expect("under-replicated orders-0", "under-min-isr orders-0", min_insync_replicas=2)


@passes("under-replicated", "under-min-isr", brokers=FOUR_BROKERS)
def test_reassignment_phases_are_not_under_replicated(kafka):
    kafka.assign([1, 2, 4, 3], adding=[4], removing=[3])
    kafka.expect(min_insync_replicas=3)
    kafka.state(isr=[1, 2, 3, 4])
    kafka.set_leader(1, [1, 2, 4])
    kafka.expect("reassignment-stalled orders-0 (pending)", grace=None, min_insync_replicas=3)


@passes("under-replicated", brokers=FOUR_BROKERS, version=4)
def test_old_release_records_reassignment_only_in_request(kafka):
    kafka.request_reassignment([1, 2, 4])
    kafka.assign([1, 2, 4, 3])
    kafka.expect()


@fails("under-min-isr")
def test_min_isr_precedence_is_topic_then_leader_then_default(kafka):
    lagging, short = "under-replicated orders-0", "under-min-isr orders-0"
    kafka.state(isr=[1, 2])
    kafka.expect(lagging, short, min_insync_replicas=3)
    kafka.configure({MIN_ISR: "2"}, "brokers/<default>")
    kafka.configure({MIN_ISR: "3"}, "brokers/2")
    kafka.expect(lagging, min_insync_replicas=3)
    kafka.configure({MIN_ISR: "3"}, "brokers/1")
    kafka.configure({MIN_ISR: " 2"})
    kafka.expect(lagging)
    kafka.configure({})
    kafka.expect(lagging, short, says="min.insync.replicas 3")


@passes("under-min-isr", "min-isr-unreachable")
def test_min_isr_equals_replica_count(kafka):
    kafka.configure({MIN_ISR: "3"})
    kafka.expect()


@fails("min-isr-unreachable")
def test_min_isr_exceeds_replica_count(kafka):
    kafka.configure({MIN_ISR: "4"})
    kafka.expect("min-isr-unreachable orders-0", says="acks=all writes fail before Kafka 3.7")


@scenario()
def test_maintenance_does_not_hide_last_isr_member_with_unknown_min_isr(kafka):
    label = "under-replicated orders-0"
    maintenance = {"silences": [Silence(["under-replicated"], brokers=[2, 3])]}
    kafka.state(isr=[1, 2])
    kafka.expect(f"{label} (silenced)", min_insync_replicas=None, **maintenance)
    kafka.state(isr=[1])
    kafka.expect(label, says="acks=all writes fail unless", min_insync_replicas=None, **maintenance)
    kafka.expect(f"{label} (silenced)", min_insync_replicas=1, **maintenance)
    kafka.expect(f"{label} (silenced)", min_insync_replicas=None, silences=[Silence(["under-replicated"])])


@fails("min-isr-refuses-writes")
def test_leader_before_3_7_does_not_cap_minimum(kafka):
    kafka.configure({MIN_ISR: "4"})
    brokers = Brokers(kafka)
    brokers.brokers_before_3_7 = [1]
    kafka.expect("min-isr-refuses-writes orders-0", "min-isr-unreachable orders-0", tree=brokers)


@passes("min-isr-refuses-writes")
def test_leader_from_3_7_caps_minimum(kafka):
    kafka.configure({MIN_ISR: "4"})
    kafka.expect("min-isr-unreachable orders-0", brokers_before_3_7=[2, 3])


@cannot_tell("min-isr-refuses-writes")
def test_old_leader_has_unknown_minimum(kafka):
    kafka.expect(min_insync_replicas=None, brokers_before_3_7=[1])
