"""Every tree is asked about broker 1, all in one Spark job."""

from pathlib import Path

import pytest

from kafka_audit.advice.restart import build_restart_answer, query_restart
from kafka_audit.cli import restart_polling
from kafka_audit.cli.main import run_cli
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit_spark.queries.restart import StopRequest
from tests.support.builder import Cluster
from tests.support.builder.cluster import get_config_path, get_state_path, get_topic_path

MIN_ISR_2_CONFIG = {"min.insync.replicas": "2"}
MIN_ISR_SETTINGS = {"min_insync_replicas": 2}
CASES = {}


def case(verdict, *risks, waits=False, settings=MIN_ISR_SETTINGS):
    def register(build):
        CASES[build.__name__] = (build, settings, (verdict, list(risks), waits))
        return build

    return register


@case("safe")
def two_of_three_replicas_meet_minimum_of_two(kafka):
    pass


@case("unknown", "min-isr-unknown", settings={})
def an_unknown_minimum_is_never_safe(kafka):
    pass


@case("safe", settings={})
def minimum_can_come_from_topic(kafka):
    kafka.configure(MIN_ISR_2_CONFIG)


@case("safe", settings={})
def minimum_can_come_from_dynamic_default(kafka):
    kafka.configure(MIN_ISR_2_CONFIG, "brokers/<default>")


@case("unsafe", "below-min-isr configuration")
def minimum_comes_from_next_leader(kafka):
    kafka.configure({"min.insync.replicas": "3"}, "brokers/2")


@case("safe", settings={})
def unknown_minimum_is_ignored_for_out_of_sync_broker(kafka):
    kafka.set_leader(2, [2, 3])


@case("unsafe", "offline configuration", "min-isr-unknown", settings={})
def single_replica_goes_offline_regardless_of_minimum(kafka):
    kafka.create_topic("lonely", [1], [2])


@case("unsafe", "below-min-isr configuration")
def minimum_equal_to_replicas_is_never_safe(kafka):
    kafka.create_topic("pair", [1, 2])


@case("unsafe", "below-min-isr configuration")
def minimum_above_replicas_is_never_safe(kafka):
    kafka.configure({"min.insync.replicas": "5"})


@case("unsafe", "below-min-isr catching-up", waits=True)
def a_lagging_follower_is_worth_waiting_for(kafka):
    kafka.state(isr=[1, 2])


@case("unsafe", "offline catching-up", waits=True)
def last_replica_in_sync_must_wait_for_others(kafka):
    kafka.state(isr=[1])


@case("unsafe", "below-min-isr broker-down", waits=True)
def a_dead_broker_counts_as_stopped_while_it_is_still_in_the_isr(kafka):
    kafka.stop(3)


@case("safe", "already-failing")
def out_of_sync_replica_is_safe_to_restart(kafka):
    kafka.set_leader(2, [2])


@case("safe")
def stopped_broker_is_safe_to_restart(kafka):
    kafka.stop(1)
    kafka.elect(2)
    kafka.set_leader(2, [2, 3])


@case("unsafe", "below-min-isr catching-up", waits=True)
def a_move_that_adds_a_replica_is_worth_waiting_for(kafka):
    kafka.assign([1, 2, 3], adding=[3], removing=[])
    kafka.state(isr=[1, 2])


@case("unsafe", "below-min-isr configuration")
def observer_does_not_make_it_safe(kafka):
    kafka.edit(get_topic_path(), observers={"0": [3]})
    kafka.state(isr=[1, 2])


@case("unsafe", "below-min-isr configuration")
def unassigned_isr_member_is_not_counted(kafka):
    kafka.assign([1, 2])


@case("safe")
def topic_being_deleted_may_go_offline(kafka):
    kafka.create_topic("lonely", [1])
    kafka.mark_for_deletion("lonely")


@case("safe", "offline configuration", settings=MIN_ISR_SETTINGS | {"exclude_topics": ["lone*"]})
def excluded_topic_is_listed_but_does_not_count(kafka):
    kafka.create_topic("lonely", [1])


@case("unsafe", waits=True)
def missing_controller_is_unsafe(kafka):
    kafka.delete("/controller")


@case("unknown", "state-unknown", waits=True)
def unparsable_state_is_unknown(kafka):
    kafka.write(get_state_path(), "{")


@case("unknown", "state-unknown", waits=True)
def unparsable_assignment_is_unknown(kafka):
    kafka.write(get_topic_path(), "{")


@case("unknown", "state-unknown", waits=True)
def state_with_higher_controller_epoch_is_unknown(kafka):
    kafka.state(controller_epoch=9)


@case("unknown", "state-unknown", waits=True)
def leader_outside_its_isr_is_not_safe(kafka):
    kafka.state(isr=[2, 3])


@case("unknown", "state-unknown", waits=True)
def unreadable_topic_config_is_unknown(kafka):
    kafka.deny(get_config_path())


@case("unknown")
def a_state_that_cannot_be_read_is_a_problem(kafka):
    kafka.deny(get_state_path())


@case("unknown")
def a_kraft_controller_is_a_problem(kafka):
    kafka.migrate()


@case("unknown", settings={"cluster_id": "another"})
def the_wrong_cluster_is_a_problem(kafka):
    pass


@case("unknown")
def a_broker_that_nothing_names_is_a_problem(kafka):
    kafka.delete_topic()
    kafka.stop(1)
    kafka.elect(2)


@case("unsafe", settings=MIN_ISR_SETTINGS | {"exclude_topics": ["orders"]})
def invalid_config_of_excluded_topic_would_stop_broker(kafka):
    kafka.configure({"message.timestamp.type": "EventTime"})


@case("unsafe")
def missing_cluster_id_would_stop_broker(kafka):
    kafka.delete("/cluster/id")


@case("safe")
def cluster_without_topics_is_safe(kafka):
    kafka.delete_topic()


@pytest.fixture(scope="module")
def answers(sessions, capture):
    trees = {name: Cluster(sessions) for name in CASES}
    for name, (build, _, _) in CASES.items():
        build(trees[name])
    settings, runs = capture(trees, {name: entry for name, (_, entry, _) in CASES.items()})
    stop = StopRequest((1,))
    return {
        run.cluster: build_restart_answer(run.cluster, stop, result)
        for run, result in zip(runs, query_restart(Pipeline(settings), runs, stop), strict=True)
    }


@pytest.mark.parametrize("name", CASES)
def test_restart_case_gives_expected_verdict(answers, name):
    answer = answers[name]
    risks = [f"{risk.impact} {risk.cause or ''}".strip() for risk in answer.risks]
    assert (answer.verdict, risks, answer.worth_waiting) == CASES[name][2], answer
    assert bool(answer.problem) == name.endswith("a_problem")


def test_unknown_min_isr_advice_lists_safe_values(answers):
    (risk,) = answers["an_unknown_minimum_is_never_safe"].risks
    assert "is at most 2" in risk.advice


def test_result_lists_dead_broker_controller_and_reassignments(answers):
    dead = answers["a_dead_broker_counts_as_stopped_while_it_is_still_in_the_isr"]
    assert dead.down == [3]
    assert "First start broker 3" in dead.risks[0].advice
    assert "Broker 1 is the controller" in dead.notes[0]
    assert answers["a_move_that_adds_a_replica_is_worth_waiting_for"].reassigning == 1


def test_rack_option_stops_all_rack_brokers_and_lists_partitions(cli, sessions):
    kafka = Cluster(sessions, topics={"orders": [[1, 2, 3], [2, 3, 4]], "clicks": [[1, 2]]})
    for broker, rack in {1: "east", 2: "east", 3: "west", 4: "north"}.items():
        kafka.start(broker, rack=rack)

    done = cli(
        "restart-check", "--rack", "east", "--min-insync-replicas", 2, "--wait", "--zookeeper", kafka.address
    )

    assert (done.code, done.err) == (2, "")
    assert "stopping rack east, brokers 1, 2: UNSAFE" in done.out
    assert "clicks-0: replicas [1, 2], ISR [1, 2], left []" in done.out
    assert "orders-0: replicas [1, 2, 3], ISR [1, 2, 3], left [3], min ISR 2" in done.out
    assert "orders-1" not in done.out


def test_wait_retries_transient_error_and_stores_nothing(cli, sessions, monkeypatch, tmp_path):
    kafka = Cluster(sessions)
    kafka.configure(MIN_ISR_2_CONFIG)
    kafka.state(isr=[1, 2])
    steps = iter(
        [
            lambda: kafka.deny(get_state_path()),
            lambda: (kafka.allow(get_state_path()), kafka.state(isr=[1, 2, 3])),
        ]
    )
    monkeypatch.setattr(restart_polling, "sleep", lambda _: next(steps)())
    store = tmp_path / "store"

    done = cli(
        "restart-check", 1, "--wait", "--zookeeper", kafka.address, "--store", store, "--format", "json"
    )

    assert (done.code, done.json["clusters"][0]["verdict"]) == (0, "safe")
    assert "Wait for broker 3 to catch up" in done.err
    assert "ZooKeeper denied" in done.err
    assert not [path for path in Path(store).rglob("*") if path.is_file()]


def test_recovery_requires_new_registration_leader_epoch_and_full_isr(cli, sessions, monkeypatch, tmp_path):
    kafka, state = Cluster(sessions), tmp_path / "state.json"
    kafka.elect(2)
    source = ("--zookeeper", kafka.address, "--min-insync-replicas", 2)
    assert cli("restart-check", 1, "--save-state", state, *source).code == 0
    steps = [lambda: kafka.start(1), lambda: kafka.set_leader(2, [2, 3]), lambda: kafka.state(isr=[2, 3, 1])]
    monkeypatch.setattr(restart_polling, "sleep", lambda _: steps.pop(0)())

    done = cli("restart-check", "--recovered-since", state, "--wait", *source)

    assert (done.code, steps) == (0, [])
    assert "restart of broker 1: RECOVERED" in done.out
    assert done.err.splitlines() == [
        "Waiting: The cluster has not noticed a restart of broker 1.",
        "Waiting: Broker 1 is out of sync for 1 partition, such as orders-0.",
    ]


@pytest.mark.parametrize(("content", "error"), [(None, "cannot read"), ("", "not written by --save-state")])
def test_invalid_state_file_is_rejected(cli, shared_zookeeper, tmp_path, content, error):
    if content is not None:
        (tmp_path / "state").write_text(content)
    done = cli("restart-check", "--recovered-since", tmp_path / "state", "--zookeeper", shared_zookeeper)
    assert done.code == 3
    assert error in done.err


def test_wait_timeout_returns_last_result(answers):
    lagging = answers["a_lagging_follower_is_worth_waiting_for"].model_copy(deep=True)
    last = restart_polling._poll_until_ready(lambda: lagging, 0)
    assert (last.verdict, last.notes[-1]) == ("unsafe", "Gave up waiting after 0 s.")


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ([], "either broker ids or --rack"),
        (["1", "--rack", "east"], "either broker ids or --rack"),
        (["1", "--recovered-since", "state"], "reads the brokers from its file"),
        (["one"], "should be a valid integer"),
        (["99999999999"], "less than or equal to 2147483647"),
        (["1", "--timeout", "5m"], "--timeout goes with --wait"),
        (["1", "--wait", "--timeout", "soon"], "'soon' is not a duration"),
        (["1", "--wait", "--from", "copy"], "a copy never changes"),
        (["1", "--config", "two.yaml"], "Say which cluster with --cluster: a, b"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, expected_error, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("two.yaml").write_text("clusters: {a: {zookeeper: a.invalid}, b: {zookeeper: b.invalid}}")
    assert run_cli(["restart-check", *arguments]) == 3
    assert expected_error in capsys.readouterr().err
