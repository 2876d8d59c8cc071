from kafka_audit_spark.contract.snapshot import Capability, Outcome, Response
from tests.checks.harness import cannot_tell, fails, for_each, passes, scenario
from tests.support.builder.brokers import Brokers

LOST = "records-lost orders-0"
ONE_PARTITION = {"topics": {"orders": [[1, 2, 3]]}}


def report_log(brokers, epoch, high_watermark, start=0, epoch_start=None, earlier_epoch=None, **topic):
    """Set the leader's replies. `earlier_epoch` is the requested epoch, the one found, and its end offset."""
    partition = {"partition": 0, "epoch_start_offset": epoch_start}
    if high_watermark is not None:
        partition |= {"leader_epoch": epoch, "start_offset": start, "high_watermark": high_watermark}
    if earlier_epoch:
        partition["earlier_epoch"] = dict(
            zip(("requested", "leader_epoch", "offset"), earlier_epoch, strict=True)
        )
    row = {"topic": "orders", "default_cleanup_policy": "delete", "partitions": [partition]} | topic
    brokers.collected[Capability.OFFSETS] = {Response.OFFSETS: [row]}
    return brokers


def audit_first_position(kafka, kraft=True, **position):
    """Audit 150 committed offsets in epoch 4."""
    brokers = Brokers(kafka, kraft=kraft)
    kafka.expect(tree=report_log(brokers, 4, 150, **position))
    return brokers


@fails("records-lost", **ONE_PARTITION)
def test_unclean_election_that_no_audit_saw_is_found_after_log_has_grown(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.set_leader(1, [1, 3])
    kafka.expect("under-replicated orders-0", tree=report_log(brokers, 4, 150))
    brokers.set_leader(2, [2, 1, 3], times=2)
    says = "50 committed offsets are gone, 100 to 149; likely cause: an unclean election of broker 2"
    kafka.expect(LOST, says=says, tree=report_log(brokers, 6, 900, earlier_epoch=(4, 4, 100)), grace=None)


@for_each(["zookeeper", "kraft"], **ONE_PARTITION)
def test_wiped_log_is_reported_once_without_expired_offsets(kafka, source):
    brokers = audit_first_position(kafka, source == "kraft", start=20)
    says = "130 committed offsets are gone, 20 to 149; likely cause: broker 1 returned with an empty log"
    kafka.expect(LOST, says=says, tree=report_log(brokers, 5, 10, earlier_epoch=(4, 4, 0)))
    kafka.expect(tree=report_log(brokers, 5, 10))


@fails("records-lost", **ONE_PARTITION)
def test_log_that_shrank_within_its_epoch(kafka):
    brokers = audit_first_position(kafka)
    says = "committed offset 149 is gone; likely cause: broker 1 lost the end of its log"
    kafka.expect(LOST, says=says, tree=report_log(brokers, 4, 149, earlier_epoch=(4, 4, 149)))


@scenario(**ONE_PARTITION)
def test_loss_is_reported_once_while_leader_gives_no_high_watermark(kafka):
    brokers = audit_first_position(kafka)
    report_log(brokers, 6, None, earlier_epoch=(4, 4, 100))
    kafka.expect(LOST, says="100 to 149", tree=brokers)
    kafka.expect(tree=brokers)


@for_each(["no answer", "refused", "other epoch requested"], **ONE_PARTITION)
def test_position_is_kept_until_it_is_compared(kafka, obstacle):
    brokers = audit_first_position(kafka)
    if obstacle == "refused":
        brokers.collected, brokers.refusals = {}, {Capability.OFFSETS: "a broker refused"}
    else:
        report_log(brokers, 6, None if obstacle == "no answer" else 200, earlier_epoch=(3, 3, 0))
    kafka.expect(tree=brokers)
    brokers.refusals = {}
    kafka.expect(LOST, says="100 to 149", tree=report_log(brokers, 6, 200, earlier_epoch=(4, 4, 100)))


@for_each(["delete", "compact", "compact by default", "denied"], **ONE_PARTITION)
def test_log_without_the_epoch_lost_it_unless_it_may_be_compacted(kafka, policy):
    brokers = audit_first_position(kafka, epoch_start=90)
    kafka.expect(tree=report_log(brokers, 4, 150))
    overrides = {"compact": {"cleanup.policy": "compact"}, "denied": Outcome.DENIED}
    brokers.configs["orders"] = overrides.get(policy, {})
    default = "compact,delete" if policy == "compact by default" else "delete"
    report_log(brokers, 6, 200, earlier_epoch=(4, 3, 170), default_cleanup_policy=default)
    if policy == "delete":
        kafka.expect(LOST, says="60 committed offsets are gone, 90 to 149", tree=brokers)
    else:
        kafka.expect(tree=brokers)


@passes("records-lost", **ONE_PARTITION)
def test_clean_failover_and_retention_lose_nothing(kafka):
    brokers = audit_first_position(kafka)
    kafka.expect(tree=report_log(brokers, 5, 150, epoch_start=150, earlier_epoch=(4, 4, 150)))
    # Nothing was written in epoch 5.
    kafka.expect(tree=report_log(brokers, 6, 160, earlier_epoch=(5, 4, 150)))
    kafka.expect(tree=report_log(brokers, 7, 900, start=800, earlier_epoch=(6, 6, 800)))


@passes("records-lost", **ONE_PARTITION)
def test_wiping_empty_log_loses_nothing(kafka):
    brokers = audit_first_position(kafka, start=150)
    kafka.expect(tree=report_log(brokers, 5, 0, earlier_epoch=(4, 4, 0)))


@passes("records-lost", **ONE_PARTITION)
def test_recreated_topic_loses_nothing(kafka):
    brokers = audit_first_position(kafka)
    brokers.recreate_topic()
    kafka.expect(tree=report_log(brokers, 4, 0, earlier_epoch=(4, 4, 0)))


@cannot_tell("records-lost", **ONE_PARTITION)
def test_offsets_of_other_topic_id_are_ignored(kafka):
    brokers = audit_first_position(kafka, kraft=False)
    kafka.expect(tree=report_log(brokers, 4, 0, earlier_epoch=(4, 4, 0), topic_id="other"))


@scenario(**ONE_PARTITION)
def test_unknown_epoch_is_not_checked_once(kafka):
    brokers = audit_first_position(kafka)
    unknown = kafka.expect(tree=report_log(brokers, 2, 10, earlier_epoch=(4, -1, -1)))
    settled = kafka.expect(tree=report_log(brokers, 2, 10))
    yield
    assert (unknown.unchecked, settled.unchecked) == ({"records-lost"}, set())


@for_each(["lost", "intact", "unknown"], **ONE_PARTITION)
def test_unclean_election_says_whether_records_were_lost(kafka, outcome):
    brokers = audit_first_position(kafka)
    brokers.set_leader(-1, [1])
    kafka.expect("leader-not-elected orders-0", tree=report_log(brokers, 5, None))
    brokers.set_leader(2, [2, 1, 3])
    end_offset, says = {
        "lost": (100, "(it was [1]); 50 committed offsets are gone, 100 to 149"),
        "intact": (150, "; nothing that an earlier audit saw committed is lost"),
        "unknown": (None, "; whether records were lost is not known"),
    }[outcome]
    report_log(brokers, 6, 200, earlier_epoch=end_offset and (4, 4, end_offset))
    kafka.expect("unclean-election orders-0", *[LOST] * (outcome == "lost"), says=says, tree=brokers)
