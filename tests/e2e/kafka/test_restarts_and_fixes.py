"""The predictions of `restart-check` and the printed commands, on Kafka 3.9 with ZooKeeper."""

import json

import pytest
from confluent_kafka import KafkaError, Producer

from tests.e2e.kafka.printed import apply_fix, audit_cluster, get_throttles, run_remedy_commands
from tests.support.builder.cluster import generate_id
from tests.support.lab.clients import build_client_settings
from tests.support.lab.cluster import Cluster
from tests.support.lab.operations import build_round_robin_assignment
from tests.support.lab.tools import run_tool
from tests.support.lab.waiting import LabError

pytestmark = pytest.mark.slow

NOT_ENOUGH_REPLICAS_ERRORS = {KafkaError.NOT_ENOUGH_REPLICAS, KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND}
MIN_ISR_1_CONFIG = {"min.insync.replicas": 1}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(settings={"min.insync.replicas": 2}) as started:
        yield started


@pytest.fixture
def config(cluster, tmp_path):
    path = tmp_path / "audit.yaml"
    path.write_text(json.dumps({"store": "store", "clusters": {"prod": {"zookeeper": cluster.zookeeper}}}))
    return path


def test_printed_commands_clear_their_findings(cluster, config, cli, tmp_path):
    broker, other = cluster.get_non_controllers()
    # The name looks like an option, and as a pattern it matches the second topic too.
    cluster.admin.create_topic(
        "-a.b", [[broker, other]], MIN_ISR_1_CONFIG | {"leader.replication.throttled.replicas": "*"}
    )
    cluster.admin.create_topic("-axb", [[other]], MIN_ISR_1_CONFIG)
    restart_check, state = ("restart-check", "--config", config), tmp_path / "state.json"
    assert cli(*restart_check, broker, "--save-state", state).code == 0
    cluster.kill(broker)
    assert cli(*restart_check, "--recovered-since", state).code == 2
    cluster.wait_failed_over(broker)
    assert "-axb" not in run_remedy_commands(cluster, config, audit_cluster(cli, config), "under-replicated")
    cluster.start(broker)
    assert cli(*restart_check, "--recovered-since", state, "--wait", "--timeout", "1m").code == 0
    assert cluster.problems() == []
    path = "/brokers/topics/-axb"
    original = cluster.tree.read(path)
    cluster.tree.client.set(path, json.dumps(original | {"topic_id": generate_id()}).encode())

    result = audit_cluster(cli, config)
    for check in ("preferred-leader-imbalance", "throttle-leftover", "topic-id-changed"):
        run_remedy_commands(cluster, config, result, check)

    cluster.wait(lambda: cluster.tree.partitions("-a.b")[0].leader == broker, "the preferred leader")
    assert audit_cluster(cli, config).counts == {"single-replica": 1}
    cluster.tree.client.set(path, json.dumps(original).encode())
    for topic in ("-a.b", "-axb"):
        cluster.admin.delete_topic(topic)


def predict_impacts(cli, cluster, broker):
    source = ("--zookeeper", cluster.zookeeper, "--format", "json")
    done = cli("restart-check", broker, "--min-insync-replicas", 2, *source)
    assert done.code == 2, done
    risks = done.json["clusters"][0]["risks"]
    return {(p["topic"], p["partition"]): risk["impact"] for risk in risks for p in risk["partitions"]}


def find_failing_partitions(cluster):
    """Write to every partition with acks=all, and return the impact on those that fail."""
    partitions = {(p.topic, p.index): p for p in cluster.tree.partitions()}
    outcomes = {key: "offline" for key, partition in partitions.items() if partition.leader == -1}
    addresses = [cluster.brokers[broker].address for broker in cluster.get_running_brokers()]

    def record_outcome(error, message):
        if error is None or error.code() in NOT_ENOUGH_REPLICAS_ERRORS:
            outcomes[message.topic(), message.partition()] = error and "below-min-isr"

    def probe_partitions():
        producer = Producer(
            {**build_client_settings(addresses), "acks": "all", "retries": 0, "message.timeout.ms": 3000}
        )
        for topic, index in partitions.keys() - outcomes.keys():
            producer.produce(topic, b"x", partition=index, on_delivery=record_outcome)
        producer.flush()
        return outcomes.keys() == partitions.keys()

    cluster.wait(probe_partitions, "an answer from every partition")
    return {key: outcome for key, outcome in outcomes.items() if outcome}


def read_log(cluster, broker, partition):
    return (cluster.brokers[broker].data / partition / f"{0:020}.log").read_bytes()


def stop_and_compare(cli, cluster, broker, failing_before):
    expected = predict_impacts(cli, cluster, broker)
    cluster.stop(broker)
    cluster.wait_failed_over(broker)
    unchanged = {key: failing_before.get(key) for key in expected if expected[key] == "already-failing"}
    found = find_failing_partitions(cluster)
    assert found == expected | unchanged
    assert {*found.values()} == {"offline", "below-min-isr"}
    assert len(found) < len(cluster.tree.partitions())
    return found


def test_restart_check_predicts_failing_partitions_and_fixes_repair_them(cluster, config, cli, tmp_path):
    admin, tree = cluster.admin, cluster.tree
    first, second = cluster.get_non_controllers()
    last = cluster.controller()
    admin.create_topic("triple", build_round_robin_assignment(3, 3))
    admin.create_topic("pair", build_round_robin_assignment(3, 2))
    admin.create_topic("strict", build_round_robin_assignment(1, 3), {"min.insync.replicas": 3})
    admin.create_topic("single", build_round_robin_assignment(3, 1))
    admin.create_topic("loose", [[first, second], [last, second], [first, last]], MIN_ISR_1_CONFIG)
    admin.create_topic("stalled", [[last]], MIN_ISR_1_CONFIG)
    cluster.wait_healthy()

    found = stop_and_compare(cli, cluster, first, {})
    stop_and_compare(cli, cluster, second, found)

    cluster.start(first)
    tree.create("/config/topics/repeated", {"version": 1, "config": {"min.insync.replicas": "1"}})
    tree.create("/brokers/topics/repeated", {"version": 1, "partitions": {"0": [last, last]}})
    move = {"topic": "stalled", "partition": 0, "replicas": [9]}
    tree.create("/admin/reassign_partitions", {"version": 1, "partitions": [move]})
    cluster.wait(lambda: first in tree.partitions("loose")[2].isr, "the first broker to catch up")
    cluster.wait(lambda: 9 in tree.assignment("stalled")[0], "the move to start")
    cluster.wait(lambda: tree.partitions("repeated")[0].leader == last, "a leader")
    admin.produce("repeated")
    records = read_log(cluster, last, "repeated-0")

    def plan_fixes():
        done = cli("fixes", "--output", tmp_path / "fixes", "--config", config, "--format", "json")
        return {fix["file"].rpartition("/")[2]: fix for fix in done.clusters["prod"]["fixes"]}

    fixes = plan_fixes()
    assert len(fixes) == 5
    del fixes["replace-repeated-replicas.json"]
    for fix in fixes.values():
        apply_fix(cluster, fix)
    cluster.wait(lambda: tree.partitions("loose")[0].leader == first, "the unclean election")
    cluster.wait(lambda: tree.assignment("loose")[1] == [last, first], "the absent broker's replacement")
    cluster.wait(lambda: tree.partitions("loose")[2].leader == first, "the preferred election")
    cluster.wait(lambda: tree.assignment("stalled") == [[last]], "the cancellation")
    cluster.wait(lambda: not tree.read("/brokers/topics/pair")["adding_replicas"], "the other moves")

    # With no stalled move left, the tool can set the throttle itself.
    repeated = plan_fixes()["replace-repeated-replicas.json"]
    assert "--throttle 10000000" in repeated["command"]
    with pytest.raises(LabError, match="KAFKA_ZNODES_REPAIRED: set it to yes"):
        apply_fix(cluster, repeated)
    path = "/brokers/topics/repeated"
    tree.client.set(path, json.dumps(tree.read(path) | {"partitions": {"0": [last]}}).encode())
    cluster.reelect_controller()
    apply_fix(cluster, repeated, {"KAFKA_ZNODES_REPAIRED": "yes"})
    cluster.wait(lambda: not tree.read(path)["adding_replicas"], "the move to finish")
    assert tree.assignment("repeated") == [[last, first]]
    assert read_log(cluster, last, "repeated-0") == read_log(cluster, first, "repeated-0") == records != b""
    assert len(get_throttles(cluster, "loose")) == 3
    run_tool(cluster, fixes["replace-absent-brokers.json"]["verify_command"])
    assert get_throttles(cluster, "loose") == {}
