"""All cases share one Spark job. tests/e2e/kafka reproduces the blockers on Kafka."""

import shutil
from dataclasses import replace

import pytest

from kafka_audit.advice import query_runner
from kafka_audit.advice.migration import assess_migration
from kafka_audit.config.settings import Settings
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.storage.ledger.ledger import Ledger
from tests.support.builder import Cluster
from tests.support.builder.brokers import Brokers
from tests.support.builder.cluster import generate_id, get_state_path, get_topic_path

SCRAM = "salt=c2FsdA==,stored_key=c3RvcmVk,server_key=c2VydmVy,iterations=4096"
ACL = {"principal": "User:ana", "permissionType": "Allow", "operation": "Read", "host": "*"}
CASES = {}


def case(migration, rollback="go", phase="zookeeper", settings=None, **options):
    """A judgement is its verdict, then its checks: `!` marks a blocker, and `?` a blind spot.

    These clusters have no history, so before the copy the best verdict is `unknown`.
    """

    def register(build):
        CASES[build.__name__] = (build, options, settings or {}, (phase, migration, rollback))
        return build

    return register


@case("unknown")
def a_healthy_cluster_with_quotas_credentials_and_acls_has_no_obstacle(kafka):
    kafka.write("/feature", {"version": 2, "status": 1, "features": {}})
    kafka.configure({"SCRAM-SHA-256": SCRAM, "producer_byte_rate": "1.0E7"}, "users/CN%3Dana")
    kafka.configure(
        {"consumer_byte_rate": " 1024 ", "plugin.weight": "3"}, "users/CN%3Dana/clients/<default>"
    )
    kafka.configure({"log.retention.ms": "1", "ssl.keystore.location": "/keys"}, "brokers/<default>")
    kafka.configure({}, "brokers/1")
    kafka.write("/kafka-acl/Topic/*", {"version": 1, "acls": [ACL]})
    kafka.commit(5)


@case("go", topics={})
def cluster_without_topics_needs_no_history(kafka):
    pass


@case("unknown", phase="preparing")
def a_controller_that_waits_for_the_brokers_is_preparing(kafka):
    kafka.write_migration_state(-1)


@case("no-go !protocol-too-old", version=4)
def old_registrations_block(kafka):
    pass


@case("no-go !protocol-too-old")
def old_feature_znode_blocks(kafka):
    kafka.write("/feature", {"version": 1, "status": 1, "features": {}})


@case(
    "no-go !replica-broker-absent under-replicated",
    settings={"exclude_topics": ["*"], "checks": {"replica-broker-absent": {"enabled": False}}},
)
def decommissioned_broker_blocks_despite_disabled_check(kafka):
    kafka.assign([1, 2, 3, 9])


@case("no-go !migration-leftover", "go migration-leftover", "rolled-back")
def a_finished_copy_left_by_a_rollback_blocks(kafka):
    kafka.write_migration_state(812)


@case("no-go !migration-leftover", "go migration-leftover")
def empty_migration_znode_blocks(kafka):
    kafka.write("/migration")


@case("no-go !topic-id-missing")
def topic_without_id_blocks(kafka):
    kafka.create_topic("old", [1, 2], topic_id=...)


@case("no-go !deletion-stuck")
def deletion_marker_blocks_immediately(kafka):
    kafka.mark_for_deletion()


@case("no-go !payload-invalid", "go payload-invalid")
def unparsable_state_blocks(kafka):
    kafka.write(get_state_path(), {"leader": 1})


@case("no-go !quota-invalid")
def quota_with_unit_blocks(kafka):
    kafka.configure({"producer_byte_rate": "10MB"}, "clients/billing")


@case("no-go !quota-invalid")
def redacted_non_numeric_quota_blocks(kafka):
    kafka.configure({"owner.team": "payments"}, "users/ana")


@case("no-go !quota-invalid")
def malformed_credential_blocks(kafka):
    kafka.configure({"SCRAM-SHA-512": SCRAM.replace("4096", "many")}, "users/ana")


@case("no-go !quota-invalid")
def credential_under_user_client_path_blocks(kafka):
    kafka.configure({"SCRAM-SHA-512": SCRAM}, "users/ana/clients/billing")


@case("no-go !quota-invalid")
def name_that_is_not_percent_encoded_blocks(kafka):
    kafka.configure({"producer_byte_rate": "1"}, "clients/100%")


@case("no-go !broker-config-misnamed")
def broker_config_named_by_host_blocks(kafka):
    kafka.configure({}, "brokers/kafka-1")


@case("no-go !payload-invalid", "go payload-invalid")
def principal_without_type_blocks(kafka):
    kafka.write("/kafka-acl/Topic/orders", {"version": 1, "acls": [ACL, ACL | {"principal": "ana"}]})


@case("no-go !payload-invalid", "go payload-invalid")
def non_object_acl_blocks(kafka):
    kafka.write("/kafka-acl-extended/prefixed/Group/billing", {"version": 1, "acls": ["User:ana"]})


@case("unknown acl-wildcard-prefix broker-password-encrypted topic-setting-removed zookeeper-consumers")
def non_fatal_migration_hazards_only_warn(kafka):
    kafka.write("/kafka-acl-extended/prefixed/Topic/pay*", {"version": 1, "acls": [ACL]})
    kafka.configure({"listener.name.internal.ssl.key.password": "encrypted"}, "brokers/1")
    kafka.configure({"message.format.version": "2.8"})
    kafka.join("billing_host-1")
    kafka.set_partition_owners("billing_host-1-0")


@case("unknown leader-not-in-isr reassignment-open")
def corruption_and_open_reassignments_warn(kafka):
    kafka.assign([1, 2, 3], adding=[3], removing=[])
    kafka.state(isr=[2])


@case("unknown ?znode-unread")
def unreadable_credentials_are_unknown(kafka):
    kafka.configure({"SCRAM-SHA-256": SCRAM}, "users/ana")
    kafka.deny("/config/users")


@case("unknown ?cluster-down")
def stopped_cluster_is_unknown(kafka):
    kafka.stop(1, 2, 3)


@case("unknown", phase="copying")
def copy_in_progress_is_unknown(kafka):
    kafka.migrate(offset=-1)


@case("no-go !broker-config-misnamed", phase="copying")
def aborted_copy_names_its_cause(kafka):
    kafka.configure({}, "brokers/kafka-1")
    kafka.migrate(offset=-1)


@case("go", phase="hybrid", settings={"allow_migration": False})
def a_broker_that_has_moved_to_kraft_is_not_missing(kafka):
    kafka.migrate()
    kafka.stop(3)


@case("go deletion-stuck", phase="hybrid")
def a_deletion_marker_during_the_migration_warns(kafka):
    kafka.mark_for_deletion()
    kafka.migrate()


@case("go", phase="dual-write")
def no_zookeeper_broker_remains_in_dual_write(kafka):
    kafka.migrate(kraft_epoch=3)
    kafka.stop(1, 2, 3)


@case("go", "no-go !quorum-epoch-ahead", "hybrid")
def quorum_epoch_beyond_next_controller_epoch_blocks_rollback(kafka):
    kafka.migrate(kraft_epoch=4)


@case("no-go !migration-mirror-stalled", "no-go !migration-mirror-stalled", "hybrid")
def stalled_mirror_blocks_migration_and_rollback(kafka):
    kafka.migrate()


@case("unknown ?znode-unread", "unknown", "copying")
def unreadable_migration_znode_prevents_rollback(kafka):
    kafka.migrate()
    kafka.deny("/migration")


@case("unknown state-epoch-ahead", "no-go !state-epoch-ahead")
def states_from_later_epoch_show_unfinished_rollback(kafka):
    kafka.state(controller_epoch=50)


@pytest.fixture(scope="module")
def answers(sessions, capture):
    trees = {name: Cluster(sessions, **options) for name, (_, options, _, _) in CASES.items()}
    for name, (build, *_) in CASES.items():
        build(trees[name])
    settings, runs = capture(trees, {name: entry for name, (_, _, entry, _) in CASES.items()})
    audit_for = query_runner.build_audit_request

    def build_delayed_request(settings, run):
        audit = audit_for(settings, run)
        return replace(audit, captured_at_ms=audit.captured_at_ms + 90_000 * ("stalled" in run.cluster))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(query_runner, "build_audit_request", build_delayed_request)
        return {answer.name: answer for answer in assess_migration(Pipeline(settings), runs)}


def format_verdict(assessment):
    marks = {"blocker": "!", "blind-spot": "?", "warning": ""}
    return " ".join(
        [assessment.verdict, *(marks[found.weight] + found.check for found in assessment.obstacles)]
    )


@pytest.mark.parametrize("name", CASES)
def test_migration_case_gives_expected_verdicts(answers, name):
    answer = answers[name]
    assert (answer.phase, format_verdict(answer.migration), format_verdict(answer.rollback)) == CASES[name][
        3
    ], answer
    for obstacle in answer.migration.obstacles:
        assert obstacle.fix
        assert all(znode.path.startswith("/") and znode.message for znode in obstacle.znodes)


def test_rollback_starts_with_migrated_brokers(answers):
    answer = answers["a_broker_that_has_moved_to_kraft_is_not_missing"]
    assert answer.rollback.next_step.startswith("First restart broker 3 in ZooKeeper mode")
    assert answer.migration.next_step.startswith("Restart brokers 1, 2 in KRaft mode")


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("a_broker_that_has_moved_to_kraft_is_not_missing", ["process.roles", "Deprovision", "/controller,"]),
        ("a_controller_that_waits_for_the_brokers_is_preparing", ["Deprovision", "delete /migration"]),
        ("a_finished_copy_left_by_a_rollback_blocks", ["Deprovision", "delete /migration"]),
    ],
)
def test_rollback_deprovisions_quorum_and_ends_with_settings(answers, name, steps):
    text = answers[name].rollback.next_step
    positions = [text.index(step) for step in [*steps, "remove zookeeper.metadata.migration.enable"]]
    assert positions == sorted(positions)
    assert ("/controller" in text) == ("/controller," in steps)


def test_under_kraft_controller_no_fix_deletes_its_znode(answers):
    (obstacle,) = answers["a_deletion_marker_during_the_migration_warns"].migration.obstacles
    assert "/controller" not in obstacle.fix


def test_without_history_next_step_is_audit(answers):
    answer = answers["a_healthy_cluster_with_quotas_credentials_and_acls_has_no_obstacle"]
    assert "topic's id" in answer.cannot_see[0]
    assert answer.migration.next_command.startswith("kafka-audit check --zookeeper")


def test_hidden_excluded_topic_makes_comparison_unknown(sessions, tmp_path):
    kafka = Brokers(Cluster(sessions), kraft=True)
    kafka.hidden = {"orders"}
    entry = {"bootstrap_server": "kafka-1.test", "exclude_topics": ["orders"]}
    settings = Settings(store=str(tmp_path), clusters={"prod": entry})

    (answer,) = assess_migration(Pipeline(settings), [kafka.snapshot(settings, "prod")])

    assert (answer.comparison, answer.migration.verdict) == (None, "unknown")
    assert "hide 1 topic, such as orders" in answer.problem


def test_migration_check_detects_topic_id_change_without_writing_history(cli, sessions, capture, tmp_path):
    kafka = Cluster(sessions)
    source = ("--zookeeper", kafka.address, "--cluster", "prod", "--store", tmp_path)
    assert cli("check", *source).code == 0
    assert cli("migration-check", *source).code == 0
    kafka.edit(get_topic_path(), topic_id=generate_id())
    settings, _ = capture({}, store=tmp_path)

    def read_history():
        with Ledger.open(settings) as ledger:
            return ledger.get_latest_runs()["prod"].run_id, sorted(tmp_path.glob("c*/**/*"))

    before = read_history()
    done = cli("migration-check", *source)

    assert done.code == 2
    assert "prod, migration: NO-GO" in done.out
    assert "blocker topic-id-changed" in done.out
    assert "/brokers/topics/orders: the topic id went from" in done.out
    assert "topic's id has been replaced" not in done.out
    assert read_history() == before


def test_vanished_topic_blocks_migration_and_restart_even_after_history_is_lost(cli, sessions, tmp_path):
    kafka = Cluster(sessions, topics={"orders": [[1, 2, 3]], "clicks": [[1, 2, 3]]})
    source = ("--zookeeper", kafka.address, "--cluster", "prod", "--store", tmp_path, "--format", "json")
    cli("check", *source)
    kafka.delete(get_topic_path("orders"))
    assert cli("check", *source).code == 2

    migration = cli("migration-check", *source).clusters["prod"]["migration"]
    restart = cli("restart-check", 2, "--min-insync-replicas", 1, *source).clusters["prod"]

    assert (migration["verdict"], migration["obstacles"][0]["check"]) == ("no-go", "topic-vanished")
    assert (restart["verdict"], restart["blockers"]) == ("unsafe", ["topic-vanished"])
    shutil.rmtree(tmp_path / "checked")
    cli("check", *source)
    for command in (["migration-check"], ["restart-check", 2, "--min-insync-replicas", 1]):
        done = cli(*command, *source)
        assert done.code != 0
        assert "topic-vanished" in done.out


def test_migration_check_reports_skipped_baseline(cli, sessions, tmp_path):
    kafka = Cluster(sessions)
    source = ("--zookeeper", kafka.address, "--cluster", "prod", "--store", tmp_path, "--format", "json")
    cli("check", *source)
    older_jobs = set((tmp_path / "checked").iterdir())
    cli("check", *source)
    (newest_job,) = set((tmp_path / "checked").iterdir()) - older_jobs
    shutil.rmtree(newest_job)

    notes = cli("migration-check", *source).clusters["prod"]["notes"]

    assert any(note.startswith("Skipped baseline run") for note in notes)


def test_unreadable_cluster_is_unknown_for_migration_and_rollback(cli, shared_zookeeper):
    done = cli(
        "migration-check", "--rollback", "--zookeeper", f"{shared_zookeeper}/nothing", "--format", "json"
    )
    (answer,) = done.json["clusters"]
    assert (done.code, answer["migration"]["verdict"], answer["rollback"]["verdict"]) == (
        3,
        "unknown",
        "unknown",
    )
    assert "/nothing" in answer["problem"]
