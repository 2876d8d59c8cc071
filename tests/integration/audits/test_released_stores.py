"""Today's code continues the histories that each release wrote, on the same clusters.

tests/fixtures/stores/write_release.py describes the histories. Never rewrite one: a release adds its own.
"""

import csv
from types import SimpleNamespace

import pytest

from kafka_audit.config.settings import load_settings
from kafka_audit.model.run import SNAPSHOT, RunRef, build_run_key
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.storage.check_output import CheckOutputReader
from kafka_audit.storage.ledger.ledger import Ledger
from kafka_audit.storage.store import Store
from kafka_audit_spark.checks.catalogue import CHECKS
from tests.fixtures.stores.restore import RELEASE_DIRECTORIES, restore_release
from tests.fixtures.stores.write_release import CLUSTER_NAMES, audit_clusters

# The released KRaft cluster has four voters, and its release lacked this check.
NEW_FINDING = "quorum-fragile"
for_each_cluster = pytest.mark.parametrize("name", CLUSTER_NAMES)


def run_audit(release):
    """Return the results, the new Slack messages, and the ledger's state afterwards."""
    message_count = len(release.slack.messages)
    results = audit_clusters(release.config_path, release.clusters)
    with Ledger.open(load_settings(release.config_path)) as ledger:
        incidents, unsent = ledger.list_open_incidents(), ledger.list_unsent_posts()
    messages = release.slack.messages[message_count:]
    return SimpleNamespace(results=results, messages=messages, open_incidents=incidents, unsent=unsent)


def select_messages(messages, cluster_name, text):
    """Return the messages that name `cluster_name` in their headline and contain `text`."""
    return [
        each
        for each in messages
        if f" {cluster_name}: " in each["text"].split("\n")[0] and text in each["text"]
    ]


def find_incidents(audit, cluster_name, cause):
    return [each for each in audit.open_incidents if (each.cluster, each.cause) == (cluster_name, cause)]


@pytest.fixture(scope="module", params=RELEASE_DIRECTORIES, ids=lambda path: path.name)
def history(request, tmp_path_factory, spark_url):
    """Two more audits: one after the leader epoch of `orders` fell, and one after every repair."""
    # Whether a reminder is due would depend on today's date.
    settings = {"spark_url": spark_url, "remind_every": 0}
    with restore_release(request.param, tmp_path_factory.mktemp("release"), **settings) as release:
        old_messages = list(release.slack.messages)
        for cluster in release.clusters.values():
            cluster.state("orders", leader_epoch=3)
        damaged = run_audit(release)
        for cluster in release.clusters.values():
            cluster.state("orders", leader_epoch=8)
            cluster.state("payments", isr=[1, 2, 3])
            cluster.set_leader(1, [1, 2, 3], "metrics")
        repaired = run_audit(release)
        yield SimpleNamespace(release=release, old_messages=old_messages, damaged=damaged, repaired=repaired)


@for_each_cluster
def test_leader_epoch_regression_is_found_against_released_baseline(history, name):
    result = history.damaged.results[name]
    [finding] = [each for each in result.findings if each.check == "leader-epoch-regressed"]
    assert (result.verdict, result.problem) == ("fail", None)
    assert (finding.subject, finding.status) == ("orders-0", "firing")
    assert "from 7 to 3" in finding.message
    assert len(select_messages(history.damaged.messages, name, "from 7 to 3")) == 1


@for_each_cluster
def test_silence_and_acceptances_apply_and_no_false_finding_appears(history, name):
    # Broker 2 leads `metrics`. Whether that imbalance is past its grace depends on today's date.
    findings = [
        each for each in history.damaged.results[name].findings if each.check != "preferred-leader-imbalance"
    ]
    assert sorted((each.subject, each.check, each.status) for each in findings) == [
        ("legacy-0", "isr-outside-assignment", "silenced"),
        ("orders-0", "leader-epoch-regressed", "firing"),
        ("payments-0", "leader-not-in-isr", "firing"),
        *[("quorum", NEW_FINDING, "firing")] * (name == "kraft"),
    ]


@for_each_cluster
def test_open_incident_continues_without_new_message(history, name):
    [incident] = find_incidents(history.damaged, name, "leader-not-in-isr")
    assert incident.opened_by == history.release.run_ids[name][1]
    assert select_messages(history.damaged.messages, name, "payments") == []


@for_each_cluster
def test_open_incident_resolves_in_its_original_thread(history, name):
    result = history.repaired.results[name]
    assert (result.verdict, result.counts) == (
        "pass",
        {"isr-outside-assignment": 1} | ({NEW_FINDING: 1} if name == "kraft" else {}),
    )
    assert find_incidents(history.repaired, name, "leader-not-in-isr") == []
    [opening] = select_messages(history.old_messages, name, "payments-0")
    [reply] = [each for each in history.repaired.messages if each.get("thread_ts") == opening["ts"]]
    assert "RESOLVED" in reply["text"]


@for_each_cluster
def test_unsent_message_is_delivered_once(history, name):
    text = "the leader went from 1 to 2"
    assert select_messages(history.old_messages, name, text) == []
    assert len(select_messages(history.damaged.messages, name, text)) == 1
    assert select_messages(history.repaired.messages, name, text) == []
    assert history.damaged.unsent == []


def test_released_snapshots_give_the_same_findings_again(history):
    """An untracked run has no baseline, so only the findings that need no history are expected."""
    settings = load_settings(history.release.config_path)
    store, runs = Store(settings.store), []
    for name, run_ids in history.release.run_ids.items():
        runs.append(RunRef.new(name, tracked=False))
        store.write(runs[-1].build_key(SNAPSHOT), store.read(build_run_key(name, run_ids[1], SNAPSHOT)))
    for run in Pipeline(settings).check_runs(runs):
        assert run.problem is None
        checked = CheckOutputReader(store, run.cluster, run.id)
        released = CheckOutputReader(store, run.cluster, history.release.run_ids[run.cluster][1])
        findings, expected = (
            {
                (row["check"], row["subject"], row["path"], row["message"])
                for row in output.read_findings().to_pylist()
                if not CHECKS[row["check"]].compares and row["check"] != NEW_FINDING
            }
            for output in (checked, released)
        )
        assert findings == expected != set()


def test_report_reads_released_runs(history, cli, tmp_path):
    release, findings_path, page_path = history.release, tmp_path / "findings.csv", tmp_path / "report.html"
    options = ("--config", release.config_path, *release.period_options, "--format", "json")
    reviews = cli("report", *options, "--findings", findings_path, "--html", page_path).clusters
    rows = list(csv.DictReader(findings_path.read_text("utf-8-sig").splitlines()))
    assert "restored on purpose" in page_path.read_text()
    for name, run_ids in release.run_ids.items():
        assert reviews[name]["audits"] == len(run_ids) + 2
        assert [each["reason"] for each in reviews[name]["silences"]] == ["decommission"]
        assert len(reviews[name]["acceptances"]) == 2
        assert {row["topic"] for row in rows if row["run_id"] == run_ids[1]} == {
            "payments",
            "legacy",
            "archive",
        }


@for_each_cluster
def test_changes_compares_released_runs_with_new_runs(history, cli, name):
    options = ("--config", history.release.config_path, *history.release.period_options, "--all")
    answer = cli("changes", *options, "--cluster", name, "--format", "json").json
    assert (answer["problem"], answer["audits"]) == (None, 6)
    changes = [change for cause in answer["causes"] for change in cause["changes"]]
    # Its ISR shrank between two released runs, and grew between two new ones.
    assert [change["subject"] for change in changes].count("payments-0") == 2
    assert {"legacy", "metrics"} <= {change["topic"] for change in changes}
    assert not [
        change
        for change in changes
        if change["kind"].startswith(("topic-", "broker-", "registration", "config"))
    ]
