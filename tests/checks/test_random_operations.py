from dataclasses import replace
from random import Random

from kafka_audit_spark.checks.catalogue import CHECKS
from kafka_audit_spark.contract.enums import Kind, Severity, Status
from tests.checks.controller_model import BROKERS, ControllerModel
from tests.checks.harness import MAX_STEPS, for_each
from tests.support.builder.cluster import generate_id, get_state_path, get_topic_path

WRITE_COUNT = 24

# Each takes a partition that is served and has two replicas in sync, its leader, and another broker.
CORRUPTIONS = {
    "leader-not-in-isr": lambda kafka, topic_partition, leader, other: kafka.state(
        *topic_partition, isr=[other]
    ),
    "state-value-invalid": lambda kafka, topic_partition, leader, other: kafka.state(
        *topic_partition, isr=[leader, other, other]
    ),
    "state-epoch-ahead": lambda kafka, topic_partition, *_: kafka.state(
        *topic_partition, controller_epoch=kafka.epoch + 1
    ),
    "leader-changed-without-epoch": lambda kafka, topic_partition, leader, other: kafka.state(
        *topic_partition, leader=other
    ),
    "leader-epoch-regressed": lambda kafka, topic_partition, *_: kafka.state(
        *topic_partition, leader_epoch=0
    ),
    "isr-outside-assignment": lambda kafka, topic_partition, leader, other: kafka.assign(
        [leader], *topic_partition
    ),
    "topic-id-changed": lambda kafka, topic_partition, *_: kafka.edit(
        get_topic_path(topic_partition[0]), topic_id=generate_id()
    ),
    "payload-invalid": lambda kafka, topic_partition, *_: kafka.state(*topic_partition, leader=...),
}


def get_critical_labels(step, *statuses):
    found = (f for f in step.findings if f.severity is Severity.CRITICAL and f.status in statuses)
    return {f"{finding.check} {finding.subject}" for finding in found}


def inject_corruption(model, check):
    """Bring every broker back, then damage one partition. Returns the steps before and after."""
    kafka = model.kafka
    while len(kafka.live) < len(BROKERS):
        list(model.start())
    if not model.list_online_partitions():
        list(model.create())
    topic_partition = model.list_online_partitions()[0]
    leader = model.state(topic_partition)[0]
    other = model.random.choice([broker for broker in BROKERS if broker != leader])
    kafka.assign([leader, other], *topic_partition)
    kafka.set_leader(leader, [leader, other], *topic_partition)
    before = kafka.batch.capture(kafka, grace_seconds=0)
    CORRUPTIONS[check](kafka, topic_partition, leader, other)
    subject = {
        "topic-id-changed": topic_partition[0],
        "payload-invalid": get_state_path(*topic_partition),
    }.get(check, "{}-{}".format(*topic_partition))
    return before, kafka.batch.capture(kafka, before, grace_seconds=0), f"{check} {subject}"


@for_each(CORRUPTIONS, brokers=BROKERS, topics={"orders": [[1, 2, 3], [4]], "clicks": [[2, 4]]})
def test_random_operations_report_only_outages_and_injected_corruption(kafka, check):
    model, captured_steps = ControllerModel(kafka, Random(check)), []
    # Any earlier snapshot can be the baseline, as when audits are far apart.
    baselines = {}

    def capture_step(**audit):
        recent = list(baselines)[-5:] if baselines else [None]
        previous, known_unclean = baselines.pop(model.random.choice(recent), (None, 0))
        step = kafka.batch.capture(kafka, previous, **audit)
        if step.depth + 1 < MAX_STEPS:
            baselines[len(captured_steps)] = step, len(model.unclean)
        unclean = {
            "unclean-election {}-{}".format(*topic_partition)
            for topic_partition in model.unclean[known_unclean:]
        }
        captured_steps.append((step, model.get_outage_labels(), unclean))

    while len(captured_steps) < WRITE_COUNT:
        count = len(captured_steps)
        for _ in model.run_random_operation():
            capture_step()
        if len(captured_steps) > count:
            # Once an operation is over, nothing needs a grace.
            captured_steps[-1][0].audit = replace(captured_steps[-1][0].audit, grace_seconds=0)
    before, after, label = inject_corruption(model, check)
    yield
    for step, outages, unclean in captured_steps:
        assert get_critical_labels(step, Status.FIRING) - unclean == outages, step.labels
        assert not [f for f in step.findings if CHECKS[f.check].kind is Kind.CORRUPTION], step.labels
    assert get_critical_labels(before, *Status) == set()
    assert get_critical_labels(after, *Status) == {label}
