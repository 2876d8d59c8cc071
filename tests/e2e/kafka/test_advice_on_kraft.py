"""On Kafka 4, with default settings: the documented restart loop, and the commands in messages."""

import json
import re
from datetime import timedelta

import pytest
from confluent_kafka import KafkaError, Producer

from kafka_audit.pipeline.stages import snapshot as snapshot_stage
from kafka_audit.sources.snapshot_writer import encode_snapshot
from tests.e2e.kafka.printed import apply_fix, audit_cluster, get_throttles, run_remedy_commands
from tests.support.lab.clients import build_client_settings
from tests.support.lab.cluster import BROKERS
from tests.support.lab.kraft import KRaftCluster
from tests.support.lab.operations import build_round_robin_assignment
from tests.support.lab.tools import install_script, run_tool, start_shell
from tests.support.paths import PROJECT_ROOT

pytestmark = pytest.mark.slow

RESTARTS_PAGE = PROJECT_ROOT / "docs" / "restarts.md"
# Hands its arguments to the test, and exits with the status that the test writes back.
SSH = """echo "$@" > ssh.tmp && mv ssh.tmp ssh.request
until [ -s ssh.status ]; do sleep 0.05; done
status=$(cat ssh.status) && rm ssh.status && exit "$status"
"""


@pytest.fixture(scope="module")
def kafka():
    with KRaftCluster() as cluster:
        cluster.admin.create_topic("triple", build_round_robin_assignment(3, 3), {"min.insync.replicas": 2})
        yield cluster


@pytest.fixture
def config(kafka, cli, tmp_path):
    """`cli` has put the address of the shared Spark server in the environment."""
    path = kafka.directory / "audit.yaml"
    clusters = {"prod": {"bootstrap_server": kafka.bootstrap}}
    path.write_text(json.dumps({"store": str(tmp_path / "store"), "clusters": clusters}))
    return path


def run_documented_loop(kafka, restart_broker):
    """Return the loop's exit status and output. `restart_broker` returns the exit status of `ssh`."""
    (loop,) = re.findall(r"```sh\n(.*?)```", RESTARTS_PAGE.read_text(), re.DOTALL)
    request = kafka.directory / "ssh.request"
    install_script(kafka, "ssh", SSH)
    with start_shell(kafka, loop) as shell:
        try:
            while (
                kafka.wait(lambda: request.exists() or shell.poll() is not None, "ssh") and request.exists()
            ):
                broker = int(request.read_text().split()[0].removeprefix("kafka-"))
                request.unlink()
                (kafka.directory / "ssh.status").write_text(str(restart_broker(broker)))
                if broker not in kafka.get_running_brokers():
                    kafka.start(broker)
        finally:
            shell.kill()
        return shell.wait(), shell.stdout.read()


def test_documented_loop_stops_at_failed_restart(kafka, config):
    attempts = []
    status, output = run_documented_loop(kafka, lambda broker: attempts.append(broker) or 255)
    assert (status, attempts) == (255, [1]), output


def test_documented_loop_waits_for_each_recovery(kafka, config):
    problems = {}

    def kill_broker(broker):
        """`ssh` returns while the cluster still lists the broker as in sync."""
        problems[broker] = kafka.problems()
        kafka.kill(broker)
        return 0

    status, output = run_documented_loop(kafka, kill_broker)

    assert (status, problems, kafka.problems()) == (0, {broker: [] for broker in BROKERS}, []), output


def test_printed_commands_restore_leaders_and_remove_throttle(kafka, config, cli):
    kafka.admin.create_topic("-a.b", [[1, 2]], {"follower.replication.throttled.replicas": "*"})
    kafka.admin.reassign("-a.b", [[2, 1]])
    result = audit_cluster(cli, config)

    for check in ("preferred-leader-imbalance", "throttle-leftover"):
        run_remedy_commands(kafka, config, result, check)

    kafka.wait(lambda: kafka.tree.partitions("-a.b")[0].leader == 2, "the preferred leader")
    assert audit_cluster(cli, config).counts == {}
    kafka.admin.delete_topic("-a.b")


def produce_record(kafka, topic):
    """Return the error of one write with acks=all."""
    errors, addresses = [], [kafka.brokers[broker].address for broker in kafka.get_running_brokers()]
    producer = Producer({**build_client_settings(addresses), "acks": "all", "retries": 0})
    producer.produce(topic, b"x", partition=0, on_delivery=lambda error, _: errors.append(error))
    producer.flush(30)
    return errors[0] and errors[0].code()


def test_refused_writes_warn_at_once_and_page_after_minute(kafka, config, cli, slack, monkeypatch):
    monkeypatch.setenv("KAFKA_AUDIT_SLACK_WEBHOOK_URL", slack.webhook_url)
    victim, survivor = kafka.get_non_controllers()
    kafka.admin.create_topic("pair", [[survivor, victim]], {"min.insync.replicas": 2})
    kafka.kill(victim)
    kafka.wait_failed_over(victim)
    kafka.wait(lambda: produce_record(kafka, "pair") == KafkaError.NOT_ENOUGH_REPLICAS, "a refused write")

    assert (audit_cluster(cli, config).verdict, slack.texts) == ("warn", [])

    def encode_later(found, now, brokers):
        return encode_snapshot(found, now + timedelta(minutes=1), brokers)

    monkeypatch.setattr(snapshot_stage, "encode_snapshot", encode_later)
    result = audit_cluster(cli, config)

    (message,) = slack.texts
    assert result.verdict == "fail"
    assert message.splitlines()[:2] == [
        f"[CRITICAL] prod: Broker {victim} is gone",
        "acks=all writes fail: pair (1).",
    ]
    output = run_tool(kafka, "\n".join(re.findall(r"^kafka-\S+ .*", message, re.MULTILINE)))
    assert re.search(rf"Topic: pair.*Isr: {survivor}\b", output)
    assert f"broker {victim} absent for 15 minutes: this may only be a restart" in output
    assert not re.search(r"(?m)^kafka-reassign", output)
    assert f'"broker":{survivor}' in run_remedy_commands(kafka, config, result, "under-min-isr")
    assert "Follower" in run_remedy_commands(kafka, config, result, "quorum-voter-lagging")
    kafka.start(victim)
    kafka.wait_healthy()
    assert "under-min-isr" not in audit_cluster(cli, config).counts


def test_printed_commands_recover_from_lost_broker(kafka, config, cli, tmp_path):
    victim, survivor = kafka.get_non_controllers()
    kafka.admin.create_topic("-lost.1", [[victim]], {"min.insync.replicas": 1})
    kafka.admin.create_topic("evacuated", [[survivor, victim]], {"min.insync.replicas": 1})
    # A throttled move gives the partition a live replica that is out of sync.
    kafka.admin.produce("-lost.1", per_partition=200, size=10_000)
    kafka.admin.throttle("-lost.1", 1)
    kafka.admin.start_reassignment("-lost.1", [[victim, survivor]])
    kafka.stop(victim)
    kafka.wait_failed_over(victim)

    output = run_remedy_commands(kafka, config, audit_cluster(cli, config), "partition-offline")

    assert "Topic: -lost.1" in output
    kafka.wait(lambda: kafka.tree.partitions("-lost.1")[0].leader == survivor, "the unclean election")
    kafka.admin.delete_topic("-lost.1")
    planning = ("fixes", "--config", config, "--output", tmp_path / "fixes", "--format", "json")
    fixes = cli(*planning, "--retired", victim).clusters["prod"]["fixes"]
    (fix,) = (fix for fix in fixes if fix["moves_data"])
    apply_fix(kafka, fix)
    kafka.admin.wait_reassigned("evacuated", [[survivor, kafka.controller()]])
    assert sorted(map(sorted, get_throttles(kafka, "evacuated").values())) == [["*"], *[["10000000"]] * 2]
    kafka.wait(lambda: not kafka.tree.list_pending_requests(), "the moves to finish")
    run_tool(kafka, fix["verify_command"])
    kafka.wait(lambda: not get_throttles(kafka, "evacuated"), "the throttle's removal")
    remaining = {finding.topic for finding in audit_cluster(cli, config).findings if finding.partition == 0}
    assert remaining == {"triple"}
