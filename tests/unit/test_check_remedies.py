"""Every remedy in the catalogue is safe for the mode in which it is shown."""

import re

import pytest

from kafka_audit.reports.check_catalogue import describe_check
from kafka_audit_spark.checks.catalogue import CHECKS, get_checks
from kafka_audit_spark.checks.remedy_steps import NO_ZOOKEEPER_EDITS
from kafka_audit_spark.contract.enums import Action, Mode, Tag

ZOOKEEPER_PATH = r"(?<!\w)/[a-z]"
CHECKS_IN_ALL_MODES = [check for mode in Mode for check in get_checks(mode).values()]


def find_matching(checks, pattern):
    return [check.id for check in checks if re.search(pattern, check.remedy, re.IGNORECASE)]


def test_no_remedy_edits_zookeeper_during_migration():
    edits = rf"znode|{ZOOKEEPER_PATH}|\b(delete|write|repair)\b|restore (it|the (id|assignment|topic))"
    assert find_matching(get_checks(Mode.MIGRATING).values(), edits) == []
    assert "controller-not-live" in find_matching(CHECKS.values(), edits)


def test_no_kraft_remedy_mentions_zookeeper():
    assert find_matching(get_checks(Mode.KRAFT).values(), rf"znode|ZooKeeper|{ZOOKEEPER_PATH}") == []


def test_check_for_both_modes_is_described_without_znodes():
    for check in (check for check in CHECKS.values() if check.applies_to_kraft):
        text = " ".join([check.summary, check.harm, check.look_alikes, check.needs])
        assert not re.search(rf"znode|\btree\b|{ZOOKEEPER_PATH}", text), check.id
        assert "ZooKeeper" not in check.summary + check.harm, check.id


def test_explain_labels_remedies_by_mode_and_starts_with_kraft():
    remedies = {
        k: v for k, v in describe_check(CHECKS["leader-not-in-isr"]).items() if k.startswith("What to do")
    }
    assert list(remedies) == [
        "What to do on KRaft",
        "What to do during a migration",
        "What to do on ZooKeeper",
    ]
    assert remedies["What to do during a migration"].startswith(NO_ZOOKEEPER_EDITS)


@pytest.mark.parametrize("mode", [Mode.ZOOKEEPER, Mode.KRAFT])
def test_remedy_forbids_restart_exactly_where_tag_does(mode):
    checks = get_checks(mode).values()
    tagged = [check.id for check in checks if Tag.FORBIDS_RESTART in check.tags]
    assert tagged == find_matching(checks, "restart no (broker|node)")
    assert ("leader-not-in-isr" in tagged) == (mode is Mode.KRAFT)


def test_no_remedy_contains_command_line():
    assert find_matching(CHECKS_IN_ALL_MODES, r"\.sh\b|kafka-audit|\s--\w|`") == []


@pytest.mark.parametrize("mode", [Mode.ZOOKEEPER, Mode.MIGRATING])
@pytest.mark.parametrize("check_id", ["migration-mirror-stalled", "migration-leftover"])
def test_rollback_deprovisions_quorum_and_then_removes_settings(check_id, mode):
    remedy = get_checks(mode)[check_id].remedy
    assert remedy.index("deprovision the KRaft controller quorum") < remedy.index(
        "remove the migration settings"
    )


def test_actions_match_remedy_and_end_with_most_destructive():
    for check in CHECKS_IN_ALL_MODES:
        assert (Action.ACCEPT in check.actions) == ("accept the finding" in check.remedy.lower()), check.id
        assert Action.ACCEPT not in check.actions or check.remembers, check.id
        assert (Action.ELECT_UNCLEAN in check.actions) == ("unclean election" in check.remedy), check.id
        assert Action.ELECT_UNCLEAN not in check.actions[:-1], check.id


def test_destructive_remedies_warn_of_data_loss():
    for check in CHECKS_IN_ALL_MODES:
        if Action.ELECT_UNCLEAN in check.actions:
            assert "first live replica" in check.remedy, check.id
            assert "is lost" in check.remedy, check.id
        if "snapshot" in check.remedy:
            assert "never an audit's snapshot" in check.remedy, check.id
        if re.search(r"reassign (it|the)|move its replicas", check.remedy, re.IGNORECASE):
            assert "leader" in check.remedy, check.id
    assert "every live replica in sync" in CHECKS["state-missing"].remedy
    assert "delete" not in CHECKS["config-orphan"].remedy.lower()


def test_repeated_replica_is_removed_before_any_reassignment_on_zookeeper():
    assert CHECKS["replica-duplicate"].remedy.startswith("Do not reassign")
    assert get_checks(Mode.KRAFT)["replica-duplicate"].remedy.startswith("Reassign")
