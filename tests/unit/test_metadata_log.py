"""`--from` on recorded metadata logs, without Spark."""

import json
import re
import shutil
from datetime import UTC, datetime
from itertools import count
from uuid import UUID

import pytest

from kafka_audit.cli.main import run_cli
from kafka_audit.model.errors import AuditError
from kafka_audit.sources.metadata_log.capture import capture_metadata_log
from kafka_audit.sources.metadata_log.files import is_metadata_log
from kafka_audit.sources.metadata_log.history import read_history
from kafka_audit.sources.metadata_log.records import RecordType
from kafka_audit_spark.contract.snapshot import REDACTED, Response
from tests.support.metadata_logs import SECRET, SECRET_KEY, VERSIONS, append_batch, encode_record, extract_log

TOPIC_ID = UUID(int=100)
DIRECTORIES = [UUID(int=201), UUID(int=202)]
BEGIN, END, ABORT = (encode_record(RecordType[f"{name}_TRANSACTION"]) for name in ("BEGIN", "END", "ABORT"))
NEW_TOPIC = encode_record(RecordType.TOPIC, topic="new", topic_id=TOPIC_ID)
every_version = pytest.mark.parametrize("version", VERSIONS)


@pytest.fixture
def log(tmp_path):
    return extract_log(tmp_path)


@pytest.fixture
def run_changes(capsys):
    def invoke(path, *options):
        code = run_cli(["changes", "--from", str(path), *options])
        output = capsys.readouterr()
        return code, json.loads(output.out) if "json" in options and output.out else output.out + output.err

    return invoke


def read_topics(path):
    return {row["topic"]: row for row in capture_metadata_log(path)[0].responses[Response.KRAFT_TOPIC]}


def list_files(log, suffix):
    """Return the files that hold records of the cluster."""
    return [
        file
        for file in sorted(log.glob(f"*.{suffix}"))
        if file.stat().st_size and not file.stem.endswith("0" * 20 + "-" + "0" * 10)
    ]


def remove_checkpoints(log):
    for file in log.glob("*.checkpoint"):
        file.unlink()


def encode_partition(**fields):
    defaults = {"replicas": [1, 2], "isr": [1], "adding": [], "removing": [], "leader": 1, "directories": []}
    epochs = {"leader_epoch": 0, "partition_epoch": 0}
    return encode_record(RecordType.PARTITION, partition=0, topic_id=TOPIC_ID, **defaults | epochs | fields)


def encode_change(**fields):
    return encode_record(RecordType.PARTITION_CHANGE, partition=0, topic_id=TOPIC_ID, **fields)


@every_version
def test_replayed_log_matches_what_brokers_reported(tmp_path, version):
    extract_log(tmp_path, version)
    expected = json.loads((tmp_path / "expected.json").read_text())

    capture, broker_info = capture_metadata_log(tmp_path)

    topics = read_topics(tmp_path)
    partitions = {
        f"{name}-{partition['partition']}": partition | {"topic_id": topic["topic_id"]}
        for name, topic in topics.items()
        for partition in topic["partitions"]
    }
    assert capture.responses[Response.KRAFT_CLUSTER] == [expected["cluster"]]
    assert partitions.keys() == expected["partitions"].keys() == {"orders-0", "orders-1", "single-0"}
    for name, state in expected["partitions"].items():
        assert {key: partitions[name][key] for key in state} == state
    # `single` had a config before it was deleted and created again.
    assert (topics["orders"]["config"], topics["single"]["config"]) == (
        [{"key": "retention.ms", "value": "2000"}],
        [],
    )
    assert broker_info.min_insync_replicas == ({1: 1, 2: 1} if version == "4.4.0" else {1: 1})
    assert broker_info.brokers_before_3_7 == ([] if version == "4.4.0" else [1, 2])


@every_version
def test_every_checkpoint_and_no_checkpoint_give_same_state(tmp_path, version):
    log = extract_log(tmp_path, version)
    checkpoints = list_files(log, "checkpoint")
    states = [read_topics(path) for path in (tmp_path, log, *checkpoints, list_files(log, "log")[0])]
    remove_checkpoints(log)

    assert checkpoints
    assert states == [read_topics(log)] * len(states)


@every_version
def test_secrets_reach_neither_capture_nor_changes(tmp_path, version, run_changes):
    log = extract_log(tmp_path, version)
    assert any(SECRET.encode() in file.read_bytes() for file in log.iterdir())
    _, text = run_changes(log, "--all")
    assert f"{SECRET_KEY} default -> {REDACTED}" in text
    assert SECRET not in text + repr(capture_metadata_log(log))


@pytest.mark.parametrize(("key", "stored_key"), [("plugin.endpoint", "plugin.endpoint"), (SECRET, REDACTED)])
def test_unknown_topic_setting_is_redacted(log, key, stored_key):
    append_batch(
        log, encode_record(RecordType.CONFIG, resource_type=2, resource="single", key=key, value=SECRET)
    )
    assert read_topics(log)["single"]["config"] == [{"key": stored_key, "value": REDACTED}]
    assert read_history(log).changes[-1].message == f"{stored_key} default -> {REDACTED}"


@every_version
def test_renamed_checkpoint_is_read_alone(tmp_path, version, run_changes):
    copy = shutil.copy(
        list_files(extract_log(tmp_path / "node", version), "checkpoint")[-1], tmp_path / "backup"
    )
    capture, _ = capture_metadata_log(copy)
    assert is_metadata_log(copy)
    assert "orders" in read_topics(copy)
    assert "No segment follows the checkpoint" in capture.notes[-1]
    code, text = run_changes(copy)
    assert (code, "no segment with changes" in text) == (3, True)


def test_partition_of_a_topic_is_not_a_metadata_log(log, tmp_path):
    (partition := tmp_path / "other" / "orders-0").mkdir(parents=True)
    segment = shutil.copy(list_files(log, "log")[0], partition)
    assert not is_metadata_log(partition)
    assert not is_metadata_log(partition / segment)


@pytest.mark.parametrize("index", [0, 1])
def test_missing_segment_is_an_error(log, index):
    remove_checkpoints(log)
    list_files(log, "log")[index].unlink()
    with pytest.raises(AuditError, match="lacks offsets"):
        capture_metadata_log(log)


def test_missing_last_segment_is_detected_by_its_index(log):
    newest = max(log.glob("*.log"))
    newest.rename(newest.with_suffix(".index"))
    with pytest.raises(AuditError, match=f"lacks the segment {newest.name}"):
        capture_metadata_log(log)


def test_no_damaged_byte_changes_the_state_silently(log):
    append_batch(log, NEW_TOPIC)
    append_batch(log, encode_partition())
    expected, detected = read_topics(log), count()
    segment = list_files(log, "log")[-1]
    content = segment.read_bytes()
    for position in range(len(content) - 240, len(content)):
        segment.write_bytes(content[:position] + bytes([content[position] ^ 0x40]) + content[position + 1 :])
        try:
            assert read_topics(log) == expected, position
        except AuditError:
            next(detected)
    # No checksum covers a batch's leader epoch.
    assert next(detected) >= 240 - 3 * 4


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.99])
def test_truncated_checkpoint_is_an_error(log, kept_fraction):
    checkpoint = list_files(log, "checkpoint")[-1]
    content = checkpoint.read_bytes()
    checkpoint.write_bytes(content[: int(len(content) * kept_fraction)])
    with pytest.raises(AuditError, match="is damaged"):
        capture_metadata_log(log)


@pytest.mark.parametrize("missing_bytes", [1, 40, 85])
def test_incomplete_last_batch_is_dropped_with_note(log, missing_bytes):
    append_batch(log, NEW_TOPIC)
    segment = list_files(log, "log")[-1]
    segment.write_bytes(segment.read_bytes()[:-missing_bytes])
    assert "new" not in read_topics(log)
    assert "incomplete batch" in capture_metadata_log(log)[0].notes[-1]


@pytest.mark.parametrize(("ending", "is_applied"), [([END], True), ([ABORT], False), ([], False)])
def test_transaction_applies_only_at_its_end(log, ending, is_applied):
    append_batch(log, BEGIN, NEW_TOPIC)
    append_batch(log, encode_partition(), *ending)
    assert ("new" in read_topics(log)) == is_applied
    assert ("unfinished transaction" in capture_metadata_log(log)[0].notes[-1]) == (not ending)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (bytes([1, RecordType.PARTITION, 9]), "upgrade kafka-audit"),
        (bytes([0, RecordType.TOPIC, 0]), "Kafka 3.0 or later"),
        (NEW_TOPIC[:-9], "is damaged"),
        (encode_change(leader=1), "does not exist"),
        (encode_record(RecordType.MIGRATION_STATE, state=2), "before the migration copied"),
    ],
)
def test_unusable_record_is_an_error(log, record, message):
    append_batch(log, record)
    with pytest.raises(AuditError, match=message):
        capture_metadata_log(log)


def test_log_of_cluster_that_never_ran_is_an_error(log):
    for file in (*log.glob("*.log"), *list_files(log, "checkpoint")):
        file.unlink()
    with pytest.raises(AuditError, match="no broker registration"):
        capture_metadata_log(log)


def test_replica_in_failed_log_directory_is_offline(log):
    def encode_directories(log_dirs):
        return encode_record(RecordType.BROKER_CHANGE, broker=1, epoch=0, log_dirs=log_dirs)

    partition = encode_partition(replicas=[1], directories=DIRECTORIES[1:])
    append_batch(log, encode_directories(DIRECTORIES), NEW_TOPIC, partition)
    assert read_topics(log)["new"]["partitions"][0]["offline_replicas"] == []
    append_batch(log, encode_directories(DIRECTORIES[:1]), encode_change(leader=-1))
    assert read_topics(log)["new"]["partitions"][0]["offline_replicas"] == [1]
    assert read_history(log).changes[-1].cause == "Broker 1 lost a log directory"


@pytest.mark.parametrize(("topic", "expected"), [("new", []), ("", []), ("orders", [1])])
def test_eligible_replicas_are_cleared_by_topic(log, topic, expected):
    append_batch(log, NEW_TOPIC, encode_partition(isr=[], leader=-1, eligible=[1]))
    append_batch(log, encode_record(RecordType.CLEAR_ELIGIBLE, topic=topic))
    assert read_topics(log)["new"]["partitions"][0]["eligible"] == expected


@pytest.mark.parametrize(
    ("before", "change", "kind"),
    [
        ({"isr": [], "leader": -1, "eligible": [2]}, {"isr": [2], "leader": 2}, "leader"),
        ({"isr": [], "leader": -1, "last_known": [2]}, {"isr": [2], "leader": 2}, "unclean-leader"),
        ({"adding": [2], "removing": [1]}, {"isr": [2], "leader": 2, "replicas": [2]}, "assignment"),
    ],
)
def test_election_is_unclean_only_without_committed_records(log, before, change, kind):
    append_batch(log, NEW_TOPIC, encode_partition(**before))
    append_batch(log, encode_change(**change))
    assert read_history(log).changes[-1].kind == kind


@every_version
def test_changes_follow_the_recorded_scenario(tmp_path, version, run_changes):
    extract_log(tmp_path, version)
    code, report = run_changes(tmp_path, "--format", "json")
    causes = iter(cause["cause"] for cause in report["causes"])
    expected = [
        *(
            "Topics were created",
            "Topics were deleted",
            "Partitions were reassigned",
            "Topic configs changed",
        ),
        *("Broker configs changed", "Broker 2 left", "Broker 1 left", "Broker 2 joined"),
        *("Leaders were elected uncleanly", "Broker 1 caught up", "Preferred leaders were elected"),
    ]
    if version == "3.0.2":
        # That release has no request for an election.
        expected = [cause for cause in expected if "elected" not in cause and "caught up" not in cause]
    assert (code, [cause for cause in expected if cause in causes]) == (0, expected)
    last = report["causes"][-1]
    subjects = {change["subject"] for change in last["changes"]}
    assert (last["cause"], subjects) == ("Broker 2 left", {"broker 2", "orders-0", "orders-1", "single-0"})
    changes = sorted(
        (change for cause in report["causes"] for change in cause["changes"]), key=lambda c: c["offset"]
    )
    times = [datetime.fromisoformat(change["time"]) for change in changes]
    assert times == sorted(times)
    assert 5 < (times[-1] - times[0]).total_seconds() < 300


def test_changes_are_filtered_by_topic_broker_and_time(log, run_changes):
    def list_subjects(*options):
        _, report = run_changes(log, "--format", "json", *options)
        return {change["subject"] for cause in report["causes"] for change in cause["changes"]}

    append_batch(log, NEW_TOPIC, encode_partition(replicas=[1]))
    assert list_subjects("--topic", "sin*") == {"single", "single-0"}
    assert list_subjects("--since", "30s") == {"new", "new-0"}
    assert "new" not in list_subjects("--until", "30s")
    assert list_subjects("--broker", "2") == {"broker 2", "orders-0", "orders-1", "single-0"}


def test_changes_warn_about_time_before_oldest_segment(log, run_changes):
    list_files(log, "log")[0].unlink()
    append_batch(log, NEW_TOPIC)
    assert run_changes(log)[0] == 0
    code, text = run_changes(log, "--since", "1d")
    assert (code, "Nothing is known before" in text) == (1, True)


def test_changes_print_time_and_offset(log, run_changes):
    append_batch(log, NEW_TOPIC)
    capture, _ = capture_metadata_log(log)
    time = f"{capture.as_of.astimezone(UTC):%H:%M:%S.%f}"[:-3]
    assert re.search(rf"{time} +{capture.zxid} +new +was created", run_changes(log)[1])
