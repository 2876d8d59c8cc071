from kafka_audit_spark.contract.snapshot import Capability, Response
from tests.checks.harness import cannot_tell, fails, for_each, passes, scenario
from tests.support.builder.brokers import Brokers

CHECKS = ("group-offset-beyond-end", "group-offset-before-start", "group-records-expiring")
BEYOND_END, BEFORE_START, EXPIRING = (f"{check} group billing, orders-0" for check in CHECKS)
ONE_PARTITION = {"topics": {"orders": [[1, 2, 3]]}}


def report_group(brokers, offset, start=0, end=1000, expiry=0, has_size_limit=False, **group):
    """Set the brokers' replies for a stable group that has committed `offset` in orders-0."""
    key = {"topic": "orders", "partition": 0}
    log = {"partition": 0, "leader_epoch": 0, "start_offset": start, "high_watermark": end}
    row = {"group": "billing", "type": "classic", "state": "Stable", "assigned_topics": ["orders"]}
    consumed = {"log_end_offset": end, "expiry_offset": expiry, "has_size_limit": has_size_limit}
    brokers.collected = {
        Capability.OFFSETS: {Response.OFFSETS: [{"topic": "orders", "partitions": [log]}]},
        Capability.CONSUMER_GROUPS: {
            Response.CONSUMER_GROUP: [row | {"commits": [key | {"offset": offset}]} | group],
            Response.CONSUMED: [key | consumed],
        },
    }
    return brokers


@fails("group-offset-beyond-end", **ONE_PARTITION)
def test_offset_beyond_log_end(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=report_group(brokers, 1000))
    says = "the committed offset is 1001, but the log ends at 1000"
    kafka.expect(BEYOND_END, says=says, tree=report_group(brokers, 1001))


@fails("group-offset-before-start", **ONE_PARTITION)
def test_offset_before_log_start_on_zookeeper_brokers(kafka):
    brokers = Brokers(kafka)
    kafka.expect(tree=report_group(brokers, 300, start=300))
    says = "offsets 100 to 299 were deleted"
    kafka.expect(BEFORE_START, says=says, tree=report_group(brokers, 100, start=300, state="Empty"))


@fails("group-records-expiring", **ONE_PARTITION)
def test_stalled_group_is_reached_by_time_retention(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=report_group(brokers, 100, expiry=100))
    says = "offsets 100 to 149 expire soon, and the group is at offset 100 of 1000"
    kafka.expect(EXPIRING, says=says, tree=report_group(brokers, 100, expiry=150))


@scenario(**ONE_PARTITION)
def test_size_retention_counts_once_log_has_reached_its_limit(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=report_group(brokers, 50, has_size_limit=True))
    kafka.expect(tree=report_group(brokers, 50, start=40, end=1040))
    report_group(brokers, 50, start=40, end=1040, has_size_limit=True)
    kafka.expect(EXPIRING, says="offsets 50 to 139 expire soon", tree=brokers)


@scenario(**ONE_PARTITION)
def test_consumer_without_membership_is_active_while_it_commits(kafka):
    brokers = Brokers(kafka, kraft=True)
    standalone = {"state": "Empty", "assigned_topics": None}
    kafka.expect(tree=report_group(brokers, 100, expiry=150, **standalone))
    kafka.expect(EXPIRING, tree=report_group(brokers, 110, expiry=200, **standalone))


@for_each(["abandoned", "unsubscribed", "transaction marker", "deleted topic"], **ONE_PARTITION)
def test_old_offset_of_no_reader_is_not_expiring(kafka, cause):
    group = {
        "abandoned": {"offset": 100, "state": "Empty", "assigned_topics": None},
        "unsubscribed": {"offset": 100, "assigned_topics": ["clicks"]},
        "transaction marker": {"offset": 999},
        "deleted topic": {"offset": 0, "commits": [{"topic": "deleted", "partition": 0, "offset": 5}]},
    }[cause]
    step = kafka.expect(tree=report_group(Brokers(kafka, kraft=True), expiry=1000, **group))
    yield
    assert step.unchecked.isdisjoint(CHECKS)


@passes(*CHECKS, **ONE_PARTITION)
def test_backfill_that_gains_on_retention(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=report_group(brokers, 0, expiry=100, state="Empty"))
    kafka.expect(tree=report_group(brokers, 50, expiry=110))


@passes(*CHECKS, **ONE_PARTITION)
def test_group_that_keeps_up_with_old_timestamps(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=report_group(brokers, 1000, expiry=None))
    kafka.expect(tree=report_group(brokers, 1900, end=2000, expiry=2000))


@cannot_tell(*CHECKS, **ONE_PARTITION)
def test_denied_group_is_not_checked(kafka):
    denied = {"commits": None, "problem": "GroupAuthorizationFailedError"}
    kafka.expect(tree=report_group(Brokers(kafka, kraft=True), 0, **denied))


@cannot_tell("group-records-expiring", **ONE_PARTITION)
def test_unknown_retention_is_not_checked(kafka):
    kafka.expect(tree=report_group(Brokers(kafka, kraft=True), 100, expiry=None, has_size_limit=None))
