import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from kafka_audit.config.settings import Settings
from kafka_audit.pipeline.audit import run_remaining_stages
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.reports.change_report import ChangeQuery
from kafka_audit.reports.changes import find_changes
from kafka_audit.storage.context import ClusterContext
from kafka_audit.storage.ledger.history import list_run_entries
from kafka_audit.storage.ledger.ledger import Ledger
from kafka_audit_spark.queries.changes import versions
from tests.support.builder import Cluster


@pytest.fixture(scope="module")
def runs(story):
    with Ledger.open(story) as ledger:
        return list_run_entries(ledger, "prod")


def query_changes(settings, since, until, **more):
    return find_changes(
        ClusterContext.build(settings, "prod"), settings, ChangeQuery("prod", since, until, **more)
    )


@pytest.fixture(scope="module")
def everything(story, runs):
    return query_changes(story, runs[0].captured_at, runs[-1].captured_at)


def summarize_causes(found, before=None):
    return [
        (cause.cause, [f"{change.subject}: {change.message}" for change in cause.changes])
        for cause in found.causes
        if before is None or cause.before == before.captured_at
    ]


def test_broker_loss_groups_all_resulting_changes(everything, runs):
    assert (everything.verdict, everything.audits, everything.notes) == ("pass", 6, [])
    assert summarize_causes(everything, runs[1]) == [
        (
            "Broker 1 left",
            [
                "broker 1: is no longer registered",
                "cluster: controller 1 -> 2, epoch 1 -> 2",
                "orders-0: leader 1 -> 2, ISR [1, 2, 3] -> [2, 3]",
                "orders-1: ISR [2, 3, 1] -> [2, 3]",
                "orders-2: ISR [3, 1, 2] -> [3, 2]",
                "solo-0: leader 1 -> -1",
            ],
        )
    ]
    ((cause, lines),) = summarize_causes(everything, runs[2])
    assert (cause, len(lines), lines[1]) == ("Broker 1 joined", 5, "solo-0: leader -1 -> 1")


def test_admin_operations_are_listed_in_execution_order(everything, runs):
    causes = summarize_causes(everything, runs[3])
    assert causes.pop(2)[1][0].endswith("retention.ms 9000 -> 1000, segment.ms 5 -> default")
    assert causes == [
        ("Topics were deleted", ["fresh: is marked for deletion", "stale: is gone"]),
        ("Preferred leaders were elected", ["orders-0: leader 2 -> 1"]),
        ("Topics were created", ["fresh: partitions 2, replication factor 2"]),
        ("Topics were deleted and created again", ["phoenix: partitions 1, replication factor 2"]),
        ("Partition counts changed", ["grows: partitions 1 -> 2"]),
        (
            "Partitions were reassigned",
            [
                "moves-0: replicas [2, 3] -> [2, 3, 1], adding [] -> [1], removing [] -> [3]",
                "moves-0: leader 2 and ISR [2, 3] end as they began, leader epoch 0 -> 1",
            ],
        ),
    ]


def test_versions_and_epochs_detect_reverted_changes(everything, runs):
    causes = dict(summarize_causes(everything, runs[4]))
    assert causes["Something changed and changed back"] == [
        "solo: config ends as it began, in 2 writes",
        "phoenix: assignment ends as it began, in 2 writes",
    ]
    reverted = "orders-0: leader 1 and ISR [1, 2, 3] end as they began, leader epoch 2 -> 4, in 2 writes"
    assert reverted in causes["Broker 3 bounced"]
    assert causes["The controller changed"] == ["cluster: controller 2 again, epoch 2 -> 4, in 2 elections"]
    assert summarize_causes(everything, runs[5]) == []


def test_change_times_lie_between_audits_in_zxid_order(everything):
    zxids = [cause.zxid for cause in everything.causes if cause.zxid]
    assert zxids == sorted(zxids)
    for cause in everything.causes:
        times = [change.time + timedelta(milliseconds=1) for change in cause.changes if change.time]
        assert all(cause.after < time < cause.before + timedelta(milliseconds=1) for time in times)


def test_result_is_independent_of_audits_per_mask(story, runs, everything, monkeypatch):
    monkeypatch.setattr(versions, "_AUDITS_PER_MASK", 2)
    assert query_changes(story, runs[0].captured_at, runs[-1].captured_at) == everything


def test_period_between_audits_filters_by_znode_time(story, runs):
    since = runs[1].captured_at - timedelta(microseconds=1)
    found = query_changes(
        story, since, runs[1].captured_at + timedelta(microseconds=1), brokers=[1, 3], examples=1
    )
    assert (found.audits, summarize_causes(found)) == (
        3,
        [("Broker 1 left", ["broker 1: is no longer registered"])],
    )


def test_topic_removed_by_hand_is_not_reported_as_a_deletion(sessions, spark_url, tmp_path):
    kafka = Cluster(sessions, topics={name: [[1, 2]] for name in ("kept", "deleted", "removed")})
    settings = Settings(
        store=str(tmp_path), spark_url=spark_url, clusters={"prod": {"zookeeper": kafka.address}}
    )
    runs = [Pipeline(settings).take_snapshot("prod")]
    kafka.delete_topic("deleted")
    kafka.delete("/brokers/topics/removed")
    runs.append(Pipeline(settings).take_snapshot("prod"))
    for run in runs:
        run_remaining_stages(Pipeline(settings), [run], lambda status: None)
    assert summarize_causes(query_changes(settings, runs[0].started_at, datetime.now(UTC))) == [
        ("Topics vanished", ["removed: is gone, and Kafka did not delete it"]),
        ("Topics were deleted", ["deleted: is gone"]),
    ]


def test_json_counts_are_exact_under_filter(story, cli):
    filters = ("--topic", "ord*", "--broker", "1", "--format", "json")
    done = cli("changes", "--store", story.store, "--cluster", "prod", "--since", "1d", *filters)
    assert (done.code, done.json["verdict"], done.json["time_zone"]) == (1, "warn", "UTC")
    assert done.json["notes"][0].startswith("Nothing is known before")
    assert [(cause["cause"], cause["counts"]) for cause in done.json["causes"]] == [
        ("Broker 1 left", {"isr": 2, "leader": 1}),
        ("Broker 1 joined", {"isr": 3}),
        ("Preferred leaders were elected", {"leader": 1}),
        ("Broker 3 bounced", {"state-rewritten": 1}),
    ]


def test_text_output_shows_zone_skips_corrupt_runs_and_is_escaped(story, runs, cli, tmp_path):
    shutil.copytree(story.store, tmp_path / "store")
    Path(tmp_path, "store/clusters/prod", runs[2].run_id, "checked.json").write_text("{")
    done = cli("changes", "--store", tmp_path / "store", "--cluster", "prod", "--time-zone", "Asia/Tokyo")
    assert "in Asia/Tokyo (5 audits)" in done.out and "Skipped 1 damaged audit." in done.out
    assert "\x1b" not in done.out and r"\x1b[2J" in done.out


def test_fewer_than_two_audits_is_unknown(story, command):
    done = command("changes", "--store", story.store, "--cluster", "quiet")
    assert (done.code, "UNKNOWN: Comparing takes two audits" in done.out) == (3, True)
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    assert (
        query_changes(Settings(store=story.store), tomorrow, tomorrow + timedelta(hours=1)).verdict
        == "unknown"
    )


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ([], "Say which cluster"),
        (["--broker", "one"], "not a broker id"),
        (["--topic", "a b"], "not a topic"),
    ],
)
def test_invalid_input_gives_one_line_error(story, command, arguments, expected_error):
    done = command("changes", "--store", story.store, *arguments)
    assert (done.code, done.err.count("\n"), expected_error in done.err) == (3, 1, True)
