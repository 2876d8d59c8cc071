"""Every release opens the stores in tests/fixtures/stores, and refuses one from a later release.

Each was written by `kafka-audit check --cluster demo --grace 0` on the demo's cluster, healthy and then
broken. Never rewrite one: a new format adds a directory.
"""

import csv
import json
import shutil

import pytest

from kafka_audit.demo.damage import EDITS
from kafka_audit.model.errors import AuditError
from kafka_audit.storage.manifest import read_manifest
from kafka_audit_spark.contract.snapshot import FORMAT_VERSION
from tests.support.paths import PROJECT_ROOT

STORES = PROJECT_ROOT / "tests" / "fixtures" / "stores"
PERIOD = ("--since", "2027-01-01", "--until", "2027-01-31")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def store(request, tmp_path):
    return shutil.copytree(STORES / f"format-{request.param}", tmp_path / "store")


def test_stored_findings_and_changes_are_readable(cli, store, tmp_path):
    exported = tmp_path / "findings.csv"
    assert cli("report", "--store", store, *PERIOD, "--findings", exported).code == 2
    assert {row["check"] for row in csv.DictReader(exported.read_text("utf-8-sig").splitlines())} == {*EDITS}
    assert "orders-3" in cli("changes", "--store", store, *PERIOD, "--all").out


def test_stored_ledger_has_failure_reasons(cli, store):
    timeline = cli("report", "--store", store, *PERIOD, "--format", "json").clusters["demo"]["timeline"]
    assert [set(span["reasons"]) for span in timeline if span["state"] == "fail"] == [{*EDITS}]


def test_last_stored_audit_is_next_baseline(cli, store, kafka):
    result = cli(
        "check", "--store", store, "--cluster", "demo", "--zookeeper", kafka.address, "--format", "json"
    )
    assert result.clusters["demo"]["counts"] == {"cluster-id-changed": 1}


def test_newer_format_is_rejected(cli, store, kafka, monkeypatch):
    for path in store.rglob("checked.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    result = cli(
        "check", "--store", store, "--cluster", "demo", "--zookeeper", kafka.address, "--format", "json"
    )
    assert result.code == 3
    assert result.clusters["demo"]["problem"].endswith("has format 99; upgrade kafka-audit to read it.")

    snapshot = min(store.rglob("snapshot.parquet"))
    assert read_manifest(snapshot, "it").partitions == 12
    monkeypatch.setattr("kafka_audit.storage.manifest.FORMAT_VERSION", 0)
    with pytest.raises(AuditError, match="upgrade kafka-audit"):
        read_manifest(snapshot, "it")
