"""Kafka 3.9 fails on each state that `migration-check` calls a blocker."""

import pytest

from kafka_audit.advice.migration import assess_migration
from kafka_audit.advice.obstacles import Weight
from kafka_audit.config.settings import Settings
from kafka_audit.pipeline.audit import run_remaining_stages
from kafka_audit.pipeline.pipeline import Pipeline
from tests.support.lab.cluster import Cluster
from tests.support.lab.migration_faults import INVALID_ZNODES, OLD_PROTOCOL, MigrationFaultScenario

pytestmark = pytest.mark.chaos

CHECK_BY_STAGE = {
    "topic-without-id": "topic-id-missing",
    "topic-not-json": "payload-invalid",
    "state-incomplete": "payload-invalid",
    "config-not-text": "payload-invalid",
    "quota-not-a-number": "quota-invalid",
    "quota-unknown-key": "quota-invalid",
    "quota-name-not-encoded": "quota-invalid",
    "scram-incomplete": "quota-invalid",
    "broker-config-name": "broker-config-misnamed",
    "acl-principal-untyped": "payload-invalid",
}


@pytest.fixture(scope="module")
def stage_results(spark_url, tmp_path_factory):
    """What Kafka did at each stage, and what `migration-check` said just before."""
    store, runs = str(tmp_path_factory.mktemp("store")), {}
    with Cluster(settings=OLD_PROTOCOL) as cluster:
        clusters = {name: {"zookeeper": cluster.zookeeper} for name in ("fresh", "audited")}
        settings = Settings(store=store, spark_url=spark_url, clusters=clusters)

        def observe(stage):
            if stage == "ready":
                run_remaining_stages(
                    Pipeline(settings), [Pipeline(settings).take_snapshot("audited")], lambda _status: None
                )
            # Only history shows whether a topic's id was replaced.
            runs[stage] = Pipeline(settings).take_snapshot(
                "audited" if stage in ("ready", "survivable") else "fresh", tracked=False
            )

        observed = MigrationFaultScenario(cluster, observe).run()
    return observed, dict(zip(runs, assess_migration(Pipeline(settings), list(runs.values())), strict=True))


def get_blockers(assessment):
    return {obstacle.check for obstacle in assessment.obstacles if obstacle.weight is Weight.BLOCKER}


def test_old_protocol_version_stops_broker(stage_results):
    observed, answers = stage_results
    assert "inter.broker.protocol.version" in observed["old-protocol"]
    assert get_blockers(answers["old-protocol"].migration) == {"protocol-too-old"}


def test_decommissioned_broker_blocks_migration_until_reassignment(stage_results):
    observed, answers = stage_results
    assert "Still waiting for ZK brokers [9]" in observed["retired-broker"]
    assert get_blockers(answers["retired-broker"].migration) == {"replica-broker-absent"}
    assert answers["ready"].migration.verdict == "go"


def test_empty_migration_znode_stops_controller(stage_results):
    observed, answers = stage_results
    assert observed["migration-empty"].startswith("Unhandled error")
    assert get_blockers(answers["migration-empty"].migration) == {"migration-leftover"}


@pytest.mark.parametrize("stage", INVALID_ZNODES)
def test_invalid_znode_aborts_migration(stage_results, stage):
    observed, answers = stage_results
    assert observed[stage].startswith(("Aborting", "Unhandled error"))
    assert get_blockers(answers[stage].migration) == {CHECK_BY_STAGE[stage]}


def test_stale_deletion_marker_and_changed_topic_id_lose_records(stage_results):
    observed, answers = stage_results
    assert observed["survivable"].startswith("Completed")
    assert "forgotten" not in observed["topics served"]
    assert {log.partition("-")[0] for log in observed["logs"] if log.endswith("-stray")} == {
        "forgotten",
        "renamed",
    }
    assert get_blockers(answers["survivable"].migration) == {"deletion-stuck", "topic-id-changed"}


def test_writing_controller_epoch_stalls_mirror(stage_results):
    observed, _ = stage_results
    assert not observed["mirrored after the stall"]


def test_higher_quorum_epoch_leaves_partitions_leaderless_after_rollback(stage_results):
    observed, answers = stage_results
    assert get_blockers(answers["hybrid"].rollback) == {"quorum-epoch-ahead"}
    assert get_blockers(answers["rolled-back"].rollback) == {"state-epoch-ahead"}
    refusal, leader = observed["epoch ahead"]
    assert refusal
    assert leader == 3
    assert observed["epoch raised"]


def test_leftover_migration_znode_makes_next_migration_delete_all_topics(stage_results):
    observed, answers = stage_results
    before, after, has_copied = observed["migration-leftover"]
    assert (bool(before), after, has_copied) == (True, [], False)
    assert "migration-leftover" in get_blockers(answers["migration-leftover"].migration)
