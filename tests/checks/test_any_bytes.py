import os
import subprocess
from base64 import b64encode
from itertools import zip_longest
from pathlib import Path

import pytest

from tests.checks.harness import MAX_STEPS, for_each, scenario
from tests.checks.mangling import build_edge_case_samples, build_invalid_samples, generate_mutated_samples
from tests.support.builder.cluster import (
    ELECTION_PATH,
    PRODUCER_ID_BLOCK_PATH,
    REASSIGNMENT_PATH,
    get_config_path,
    get_state_path,
    get_topic_path,
)
from tests.support.lab.jars import fetch_release_jars
from tests.support.lab.jvm import get_java_executable
from tests.support.lab.releases import KAFKA_3_9

SINGLETON_PATHS = {
    "controller": "/controller",
    "epoch": "/controller_epoch",
    "identity": "/cluster/id",
    "block": PRODUCER_ID_BLOCK_PATH,
    "feature": "/feature",
    "migration": "/migration",
    "reassignment": REASSIGNMENT_PATH,
    "election": ELECTION_PATH,
}
MULTI_INSTANCE_KINDS = ("state", "assignment", "config", "user", "acl", "registration", "old-registration")
INVALID_PAYLOAD_CHECKS = {
    "payload-invalid",
    "admin-request-invalid",
    "assignment-empty",
    "producer-block-invalid",
}


def write_znode(kafka, kind, number, data):
    """Write `data` to a znode of this kind, and return its path."""
    name = f"n{number}"
    path = SINGLETON_PATHS.get(kind) or {
        "state": get_state_path(name),
        "assignment": get_topic_path(name),
        "config": get_config_path(name),
        "user": f"/config/users/{name}",
        "acl": f"/kafka-acl/Topic/{name}",
    }.get(kind, f"/brokers/ids/{number + 10}")
    if kind in ("state", "assignment", "config"):
        kafka.create_topic(name, [1, 2])
    kafka.write(path, data, "broker 1" if kind.endswith("registration") else None)
    return path


@for_each([*SINGLETON_PATHS, *MULTI_INSTANCE_KINDS])
def test_invalid_payload_is_reported_only_for_its_znode(kafka, kind):
    check = "admin-request-invalid" if kind in ("reassignment", "election") else "payload-invalid"
    samples, steps = list(enumerate(build_invalid_samples(kind))), []
    for group in [[sample] for sample in samples] if kind in SINGLETON_PATHS else [samples]:
        paths = [write_znode(kafka, kind, number, sample.data) for number, sample in group]
        steps.append((kafka.batch.capture(kafka, grace_seconds=0), paths))
    yield
    for step, paths in steps:
        assert sorted((f.check, f.path) for f in step.findings) == [(check, path) for path in paths]


@scenario(topics={"orders": [[1, 2, 3]] * 2})
def test_extreme_numeric_values_do_not_overflow(kafka):
    previous = None
    for small, big in [(2**31 - 1, 2**63 - 1), (-(2**31), -(2**63))] * 2:
        kafka.write("/controller_epoch", str(small))
        kafka.edit("/controller", brokerid=small)
        kafka.start(small)
        kafka.state(leader=small, leader_epoch=small, controller_epoch=small, isr=[small, -1])
        kafka.assign([small, 1], partition=small, adding=[small])
        kafka.configure({"min.insync.replicas": str(small)})
        kafka.allocate_producer_ids(-big - 1, big)
        kafka.write_migration_state(big, small)
        kafka.request_reassignment([small], partition=small)
        kafka.join("ann", {"orders": 1000})
        kafka.commit(big)
        previous = kafka.batch.capture(kafka, previous, grace_seconds=0)
    yield
    assert "controller-epoch-regressed cluster" in previous.labels
    assert "leader-epoch-regressed orders-0" in previous.labels
    assert "offset-regressed group billing, orders-0" in previous.labels


@scenario()
def test_arbitrary_consumer_and_notification_data_is_at_most_unusual(kafka):
    samples = [*build_edge_case_samples("config"), *generate_mutated_samples("config", 20)]
    for number, (_, data) in enumerate(samples):
        kafka.write(f"/consumers/g{number}/ids/ann", data)
        kafka.write(f"/consumers/g{number}/owners/orders/x", data)
        kafka.write(f"/consumers/g{number}/offsets/orders/0", data)
    kafka.write("/log_dir_event_notification/%s", b"\xff")
    step = kafka.batch.capture(kafka, grace_seconds=0)
    yield
    assert {finding.check for finding in step.findings} == {"payload-unusual"}
    assert sum(finding.path.endswith("/ann") for finding in step.findings) == len(samples)


def is_read_by_kafka(pairs):
    lines = (f"{kind} {'-' if data is None else b64encode(data).decode()}\n" for kind, data in pairs)
    class_path = os.pathsep.join(map(str, fetch_release_jars(KAFKA_3_9)))
    command = [
        get_java_executable(),
        "-XX:TieredStopAtLevel=1",
        "-cp",
        class_path,
        Path(__file__).with_name("KafkaParser.java"),
    ]
    done = subprocess.run(command, input="".join(lines), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return [verdict == "read" for verdict in done.stdout.split()]


def may_be_stricter(kind, sample):
    """What Kafka happens to read, but no Kafka writes and other tools refuse."""
    is_coerced = kind == "reassignment" and sample.how in ("retyped", "overridden")
    # Kafka reads only those entries of adding_replicas and removing_replicas that name a partition.
    is_passed_over = kind == "assignment" and sample.how == "extended"
    return is_coerced or is_passed_over or sample.how in ("UTF-16", "binary tail", "shadowed")


@pytest.mark.slow
@scenario()
def test_znode_is_reported_exactly_when_kafka_cannot_read_it(kafka):
    audited_samples, step = [], None
    for samples in zip_longest(
        *(build_edge_case_samples(kind) + generate_mutated_samples(kind, 50) for kind in SINGLETON_PATHS)
    ):
        selected_samples = [
            (kind, sample) for kind, sample in zip(SINGLETON_PATHS, samples, strict=True) if sample
        ]
        paths = [write_znode(kafka, kind, 0, sample.data) for kind, sample in selected_samples]
        step = kafka.batch.capture(kafka, step if step and step.depth + 1 < MAX_STEPS else None)
        audited_samples += [(*pair, path, step) for pair, path in zip(selected_samples, paths, strict=True)]
    selected_samples = [
        (kind, sample)
        for kind in MULTI_INSTANCE_KINDS
        for sample in build_edge_case_samples(kind) + generate_mutated_samples(kind, 200)
    ]
    paths = [
        write_znode(kafka, kind, number, sample.data)
        for number, (kind, sample) in enumerate(selected_samples)
    ]
    step = kafka.batch.capture(kafka)
    audited_samples += [(*pair, path, step) for pair, path in zip(selected_samples, paths, strict=True)]
    verdicts = is_read_by_kafka((kind, sample.data) for kind, sample, *_ in audited_samples)
    yield
    disagreements = []
    for (kind, sample, path, step), is_read in zip(audited_samples, verdicts, strict=True):
        is_reported = any(f.path == path and f.check in INVALID_PAYLOAD_CHECKS for f in step.findings)
        if is_reported == is_read and not (is_read and may_be_stricter(kind, sample)):
            disagreements.append(f"Kafka {'reads' if is_read else 'refuses'} the {kind} {sample}")
    assert not disagreements, "\n".join(disagreements)
    assert 0.1 < sum(verdicts) / len(verdicts) < 0.9
