import time

from tests.checks.harness import DAY, cannot_tell, fails, passes
from tests.support.builder.brokers import Brokers

CONFIG_CHECKS = ("broker-config-drift", "min-isr-shadowed", "broker-throttle-leftover")
THROTTLES = ["leader.replication.throttled.rate"]


def set_defaults(brokers, broker, values):
    brokers.facts[broker]["topic_defaults"] = [{"key": key, "value": value} for key, value in values.items()]


def set_certificate(brokers, broker, age_days, remaining_days):
    issued_at, expires_at = (int((time.time() + days * DAY) * 1000) for days in (-age_days, remaining_days))
    brokers.facts[broker] |= {
        "uses_tls": True,
        "certificate": {"issued_at": issued_at, "expires_at": expires_at},
    }


@fails("broker-fenced")
def test_fenced_broker_holds_replica(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.live, brokers.fenced = [1, 2], {3}
    brokers.set_leader(1, [1, 2])
    labels = ("broker-fenced broker 3", "replica-broker-absent orders-0", "under-replicated orders-0")
    kafka.expect(*labels, says="is fenced, and holds 1 replica", tree=brokers)


@fails("broker-ghost")
def test_fenced_broker_without_replicas_leaves_no_check_undecided(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.fenced, brokers.facts[9]["uses_tls"] = {9}, True
    step = kafka.expect("broker-ghost broker 9", tree=brokers)
    yield
    assert step.unchecked == set()


@passes("broker-fenced", "broker-ghost", "certificate-expiring", *CONFIG_CHECKS, brokers=(1, 2, 3, 4))
def test_empty_live_broker_raised_min_isr_and_timely_certificates_are_legal(kafka):
    brokers = Brokers(kafka, kraft=True)
    for broker in brokers.live:
        set_defaults(
            brokers, broker, {"min.insync.replicas": "2", "retention.ms": "5" if broker > 1 else None}
        )
        brokers.facts[broker]["static_min_isr"] = 1
    set_certificate(brokers, 1, age_days=0.5, remaining_days=0.5)
    set_certificate(brokers, 2, age_days=3000, remaining_days=22)
    kafka.expect(tree=brokers)


@cannot_tell("broker-fenced", "broker-ghost", "certificate-expiring", *CONFIG_CHECKS)
def test_older_release_denied_configs_and_unverified_certificate(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.facts[1] = dict.fromkeys(["is_fenced", "topic_defaults", "throttles"]) | {"uses_tls": True}
    kafka.expect(tree=brokers)


@fails("broker-config-drift")
def test_minority_default_is_reported_for_both_sources(kafka):
    for is_kraft in (False, True):
        brokers = Brokers(kafka, kraft=is_kraft)
        for broker in brokers.live:
            set_defaults(brokers, broker, {"retention.ms": "5" if broker == 1 else "9"})
        kafka.expect("broker-config-drift broker 1", says="retention.ms is 5, not 9", tree=brokers)


@fails("min-isr-shadowed")
def test_dynamic_default_lowers_static_min_isr(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.facts[2]["static_min_isr"] = 2
    kafka.expect("min-isr-shadowed broker 2", says="to 2, but the dynamic value 1 applies", tree=brokers)


@fails("broker-throttle-leftover")
def test_throttle_without_move_is_reported(kafka):
    brokers = Brokers(kafka)
    brokers.facts[2]["throttles"] = THROTTLES
    kafka.expect("broker-throttle-leftover broker 2", says=THROTTLES[0], tree=brokers)


@passes("broker-throttle-leftover")
def test_throttle_during_move_is_legal(kafka):
    kafka.create_topic("moving", [1, 2, 3], adding_replicas={"0": [3]})
    kafka.set_leader(1, [1, 2], topic="moving")
    brokers = Brokers(kafka)
    brokers.facts[2]["throttles"] = THROTTLES
    kafka.expect(tree=brokers)


@fails("certificate-expiring")
def test_long_lived_and_short_lived_certificates_near_expiry(kafka):
    brokers = Brokers(kafka)
    set_certificate(brokers, 1, age_days=345, remaining_days=20)
    set_certificate(brokers, 2, age_days=0.9, remaining_days=0.1)
    labels = ("certificate-expiring broker 1", "certificate-expiring broker 2")
    expiry_date = time.strftime("%Y-%m-%d", time.gmtime(brokers.facts[1]["certificate"]["expires_at"] / 1000))
    kafka.expect(*labels, says=f"at kafka-1.test:9092 expires at {expiry_date}", tree=brokers)
