import json
from collections import defaultdict
from functools import cache

from benchmarks.trees import encode_json, generate_kafka_tree
from kafka_audit_spark.contract.snapshot import Outcome, Role
from tests.integration.zookeeper_source.chroot import Chroot, get_payloads, round_trip_snapshot
from tests.integration.zookeeper_source.writer import ALL_VERSIONS_MASK, Writer

CONTEXT_ROLES = {Role.CONTROLLER, Role.CONTROLLER_EPOCH, Role.REASSIGNMENT, Role.ELECTION, Role.BROKER}


def build_large_tree():
    """Many small topics, and first in order one that is too large for a single request."""
    large = generate_kafka_tree(1, 600, brokers=6, seed=1)
    renamed = [(path.replace("/topics/", "/topics/a-"), data) for path, data in large if "/topics/" in path]
    return [*generate_kafka_tree(40, 8, brokers=6), *renamed]


def get_row_value(row):
    return getattr(row.reply, "data", row.reply)


def assert_capture_consistent(found, writer):
    """Each state, its assignment, its topic's config and marker, and its round held at one moment."""
    moments = cache(writer.get_version_mask)
    rounds = defaultdict(lambda: ALL_VERSIONS_MASK)
    for row in found.rows:
        if row.role in CONTEXT_ROLES:
            rounds[row.round] &= moments(row.path, get_row_value(row))
        elif row.role is Role.LIVE_BROKERS:
            rounds[row.round] &= moments("live", row.children)
    assert all(rounds.values())
    rounds = dict(rounds)
    nodes = get_payloads(found, Role.TOPIC_CONFIG) | get_payloads(found, Role.DELETION)

    def head(path, data):
        others = [
            path.replace("/brokers/topics", root) for root in ("/config/topics", "/admin/delete_topics")
        ]
        config, marker = (moments(other, nodes.get(other, "absent")) for other in others)
        return moments(path, data) & config & marker

    assignments = {
        (row.path, row.reply.mzxid): get_row_value(row)
        for row in found.rows
        if row.role in (Role.TOPIC, Role.EARLIER_TOPIC)
    }
    states = get_payloads(found, Role.STATE)
    for row in found.rows:
        if row.role is Role.STATE:
            topic = row.path.partition("/partitions/")[0]
            held = moments(row.path, get_row_value(row)) & head(topic, assignments[topic, row.basis])
            assert held & rounds[row.round], row
        elif row.role is Role.TOPIC:
            assert head(row.path, get_row_value(row)) & rounds[row.round], row
            assigned = json.loads(get_row_value(row))["partitions"]
            assert all(f"{row.path}/partitions/{partition}/state" in states for partition in assigned)
    assert found.unsettled == []
    assert {f"/brokers/topics/{name}" for name in writer.permanent_topics} <= get_payloads(
        found, Role.TOPIC
    ).keys()


def test_capture_is_consistent_under_concurrent_writes(any_address):
    with Chroot(any_address, build_large_tree()) as kafka, Writer(kafka, seed=1).running() as writer:
        captures = []
        while (len(captures) < 15 or writer.writes < 2000) and not writer.work.done():
            captures.append(kafka.capture())
    for found in captures:
        assert_capture_consistent(found, writer)
    assert any(row.round for found in captures for row in found.rows)


def test_changed_state_is_reread_with_its_assignment(kafka):
    state = min(kafka.states)
    topic = state.partition("/partitions/")[0]
    generation = iter(range(10, 10_000))

    def move(_):
        broker = next(generation)
        change = kafka.client.transaction()
        change.set_data(topic, encode_json(partitions={"0": [broker], "1": [1], "2": [1]}))
        change.set_data(state, encode_json(isr=[broker]))
        change.commit()

    found = kafka.capture(move)
    (row,) = [row for row in found.rows if row.path == state]
    (basis,) = [each for each in found.rows if each.path == topic and each.reply.mzxid == row.basis]
    assert json.loads(get_row_value(row))["isr"] == json.loads(get_row_value(basis))["partitions"]["0"]


def test_continuously_growing_topic_is_unsettled(kafka):
    sizes = iter(range(1, 10_000))

    def grow(_):
        kafka.put("/brokers/topics/growing", encode_json(partitions=dict.fromkeys(range(next(sizes)), (1,))))

    found = kafka.capture(grow)
    assert round_trip_snapshot(found)[0].unsettled_examples == ["growing"]
    assert get_payloads(found, Role.STATE) == kafka.states


def test_continuously_rebalancing_group_is_unsettled_without_partial_rows(kafka):
    kafka.put("/consumers/stable/owners/t/0", b"c-0")
    kafka.put("/consumers/busy/owners/t/0", b"c-0")
    found = kafka.capture(lambda _: kafka.put("/consumers/busy/owners/t/0", b"c-1"))
    assert get_payloads(found, Role.GROUP) == {
        "/consumers/stable": None,
        "/consumers/busy": Outcome.UNSETTLED,
    }
    assert get_payloads(found, Role.OWNER) == {"/consumers/stable/owners/t/0": b"c-0"}
