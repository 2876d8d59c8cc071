import time

from kafka_audit_spark.contract.snapshot import Capability, Response
from tests.checks.harness import MINUTE, cannot_tell, fails, passes, scenario
from tests.support.builder.brokers import Brokers

HANGING, STUCK = "transaction-hanging orders-0", "stable-offset-stuck orders-0"
ONE_PARTITION = {"topics": {"orders": [[1, 2, 3]]}}


def report_stable_offset(brokers, offset, *transactions):
    """Set the leader's replies. With `transactions`, the producers were described."""
    key = {"topic": "orders", "partition": 0}
    row = key | {"stable_offset": offset, "high_watermark": 900, "max_timeout_ms": 15 * MINUTE * 1000}
    brokers.collected = {Capability.STABLE_OFFSETS: {Response.STABLE_OFFSET: [row]}}
    if transactions:
        brokers.collected[Capability.PRODUCERS] = {Response.PRODUCERS: [key | {"transactions": transactions}]}
    return brokers


def build_transaction(start_offset, idle_minutes, has_coordinator):
    return {
        "producer_id": 7000 + start_offset,
        "start_offset": start_offset,
        "last_write_ms": int(time.time() - idle_minutes * MINUTE) * 1000,
        "has_coordinator": has_coordinator,
    }


@fails("stable-offset-stuck", **ONE_PARTITION)
def test_stable_offset_outlasts_maximum_timeout(kafka):
    brokers = report_stable_offset(Brokers(kafka), 40)
    kafka.expect(tree=brokers, grace=None)
    kafka.expect(tree=brokers, after=15 * MINUTE, grace=None)
    says = "the stable offset has stayed at 40 for 20 minutes, and the high watermark is 900"
    kafka.expect(STUCK, says=says, tree=brokers, after=5 * MINUTE, grace=None)


@passes("stable-offset-stuck", **ONE_PARTITION)
def test_successive_transactions_are_not_stuck(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=report_stable_offset(brokers, 40))
    kafka.expect(tree=report_stable_offset(brokers, 41), after=20 * MINUTE)
    brokers.recreate_topic()
    kafka.expect(tree=brokers, after=20 * MINUTE)


@scenario(**ONE_PARTITION)
def test_unanswered_audit_keeps_stable_offset_age(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=report_stable_offset(brokers, 40))
    kafka.expect(tree=report_stable_offset(brokers, None), after=10 * MINUTE)
    kafka.expect(STUCK, tree=report_stable_offset(brokers, 40), after=10 * MINUTE)


@cannot_tell("stable-offset-stuck", **ONE_PARTITION)
def test_unanswered_stable_offset_is_not_checked(kafka):
    kafka.expect(tree=report_stable_offset(Brokers(kafka, kraft=True), None))


@fails("transaction-hanging", **ONE_PARTITION)
def test_oldest_hanging_transaction_explains_stuck_offset(kafka):
    hanging = [build_transaction(offset, 60, has_coordinator=False) for offset in (70, 40)]
    brokers = report_stable_offset(Brokers(kafka, kraft=True), 40, *hanging)
    kafka.expect(HANGING, says="producer 7040 has left a transaction open from offset 40", tree=brokers)
    kafka.expect(HANGING, tree=brokers, after=20 * MINUTE)


@passes("transaction-hanging", **ONE_PARTITION)
def test_coordinated_and_recent_transactions_are_not_hanging(kafka):
    transactions = (
        build_transaction(40, 60, has_coordinator=True),
        build_transaction(70, 1, has_coordinator=False),
    )
    kafka.expect(tree=report_stable_offset(Brokers(kafka, kraft=True), 40, *transactions))


@cannot_tell("transaction-hanging", **ONE_PARTITION)
def test_partition_with_denied_producers_is_not_checked(kafka):
    brokers = report_stable_offset(Brokers(kafka, kraft=True), 40)
    brokers.collected[Capability.PRODUCERS] = {Response.PRODUCERS: []}
    kafka.expect(tree=brokers)
