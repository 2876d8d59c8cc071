"""The size of ZooKeeper's replies when some nodes are large."""

import pytest

from benchmarks.trees import encode_json, generate_kafka_tree, load_entries
from kafka_audit.sources.zookeeper.wire import MultiRead
from kafka_audit_spark.contract.snapshot import Role
from tests.integration.zookeeper_source.chroot import Chroot, get_payloads

LARGE_DATA = b"{}".ljust(400_000)
LARGE_NODE_COUNT = 50
# All the large nodes in one reply would be 20 MB. A reply planned from known sizes has at most 3 MB here.
KNOWN_SIZE_LIMIT = 3_000_000
# A random batch holds 30 large nodes with a probability below one in a billion.
SAMPLED_SIZE_LIMIT = 30 * len(LARGE_DATA)


@pytest.fixture
def replies(monkeypatch):
    """The request and the reply's size in bytes, for each multi-read."""
    recorded, deserialize = [], MultiRead.deserialize

    def record(request, buffer, offset):
        recorded.append((request.serialize(), len(buffer)))
        return deserialize(request, buffer, offset)

    monkeypatch.setattr(MultiRead, "deserialize", record)
    return recorded


def get_largest_reply(replies, containing=b""):
    return max(size for request, size in replies if containing in request)


def count_large_nodes(found):
    return sum(getattr(row.reply, "data", None) == LARGE_DATA for row in found.rows)


def build_topic(assigned_count):
    """The topic `t`, with LARGE_NODE_COUNT large states."""
    yield "/brokers/topics/t", encode_json(partitions=dict.fromkeys(range(assigned_count), (1,)))
    yield "/config/topics/t", encode_json(version=1, config={})
    yield "/brokers/topics/t/partitions", None
    for partition in range(LARGE_NODE_COUNT):
        yield f"/brokers/topics/t/partitions/{partition}", None
        yield f"/brokers/topics/t/partitions/{partition}/state", LARGE_DATA


def test_large_nodes_are_batched_differently_in_each_capture(address, replies):
    with Chroot(address, generate_kafka_tree(100, 20)) as kafka:
        kafka.capture()
        request = max((request for request, _ in replies), key=lambda request: request.count(b"/state"))
        batched_paths = [path for path in kafka.states if path.encode() in request]
        for path in batched_paths[:LARGE_NODE_COUNT]:
            kafka.put(path, LARGE_DATA)
        assert count_large_nodes(kafka.capture()) == LARGE_NODE_COUNT
    assert get_largest_reply(replies) < SAMPLED_SIZE_LIMIT


@pytest.mark.parametrize(
    ("assigned_count", "markers"),
    [(LARGE_NODE_COUNT, ["/admin/delete_topics/t"]), (1, [])],
    ids=["marked for deletion", "outside the assignment"],
)
def test_large_states_are_read_again_in_small_replies(kafka, replies, assigned_count, markers):
    load_entries(kafka.connect, [*build_topic(assigned_count), *((path, b"") for path in markers)])
    assert count_large_nodes(kafka.capture()) == LARGE_NODE_COUNT
    assert get_largest_reply(replies, b"/controller_epoch") < KNOWN_SIZE_LIMIT


@pytest.mark.parametrize("path", ["/admin/delete_topics/t{}", "/brokers/ids/1{}"])
def test_large_markers_and_registrations_are_read_in_small_replies(kafka, replies, path):
    load_entries(kafka.connect, ((path.format(number), LARGE_DATA) for number in range(LARGE_NODE_COUNT)))
    found = kafka.capture()
    assert count_large_nodes(found) == LARGE_NODE_COUNT
    assert get_payloads(found, Role.STATE) == kafka.states
    assert get_largest_reply(replies, b"/controller_epoch") < KNOWN_SIZE_LIMIT


def test_second_read_of_consumer_owners_uses_known_sizes(kafka, replies):
    kafka.put("/consumers/g/owners/t")
    sizes = [LARGE_DATA] * LARGE_NODE_COUNT + [b"c-0"] * 3000
    load_entries(
        kafka.connect, ((f"/consumers/g/owners/t/{number}", data) for number, data in enumerate(sizes))
    )
    assert count_large_nodes(kafka.capture()) == LARGE_NODE_COUNT
    read_count, second_read = 0, []
    for request, size in replies:
        if read_count >= len(sizes) and b"/owners/t/" in request:
            second_read.append(size)
        read_count += request.count(b"/owners/t/")
    assert max(second_read) < 1_100_000
