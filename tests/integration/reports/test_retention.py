import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import delete, select

from kafka_audit.config.settings import Settings
from kafka_audit.reports.period import render_period_page
from kafka_audit.reports.review import review_period
from kafka_audit.storage.check_output import CheckOutputReader
from kafka_audit.storage.context import Storage
from kafka_audit.storage.ledger.ledger import Ledger
from kafka_audit.storage.ledger.tables import Incident, Post, RunSequence
from kafka_audit.storage.retention.cleanup import apply_retention
from kafka_audit.storage.store import Store
from tests.integration.reports.archive import UNKNOWN_RUN_FIELDS, format_run_id, get_time, record_audit
from tests.unit.alerts.history import build_findings

# Later than any file that a test writes.
LATER = datetime.now(UTC) + timedelta(days=60)


def record_audits(settings, *minutes, rows=(), name="prod", **fields):
    return [record_audit(settings, get_time(n), rows, name=name, job=f"job{n}", **fields) for n in minutes]


def list_retained_minutes(settings, name="prod"):
    """Return the capture minutes of the runs that still have a directory."""
    times = (
        datetime.fromisoformat(run[:15] + "Z") for run in Store(settings.store).list_names(f"clusters/{name}")
    )
    return [(time - get_time(0)) // timedelta(minutes=1) for time in times]


def read_ledger_column(settings, column):
    with Ledger.open(settings) as ledger, ledger.database.open_transaction() as session:
        return list(session.scalars(select(column)))


def test_retention_keeps_hourly_after_one_week_and_daily_after_one_month(settings):
    days = [day * 1440 for day in (0, 20, 38)]
    record_audits(settings, *(day + minutes for day in days for minutes in (0, 5, 60, 65, 70)))
    thinned = apply_retention(Storage(settings), settings, "prod", now=get_time(days=40))
    hourly, recent = [days[1], days[1] + 60], [days[2] + n for n in (0, 5, 60, 65, 70)]
    assert list_retained_minutes(settings) == [0, *hourly, days[1] + 70, *recent]
    assert str(thinned).startswith("Removed 6 old audits, 6 ledger rows (")
    assert (
        str(apply_retention(Storage(settings), settings, "prod", now=get_time(days=40)))
        == "Removed nothing, and kept 9 audits."
    )


def test_baseline_is_kept_regardless_of_age_and_later_unknown_runs(tmp_path):
    settings = Settings(store=str(tmp_path), keep_all=0, keep_hourly=0, keep_daily=0)
    *_, baseline = record_audits(settings, 0, 5, 10, 15)
    record_audits(settings, 20, 25, **UNKNOWN_RUN_FIELDS)
    apply_retention(Storage(settings), settings, "prod", now=LATER)
    assert list_retained_minutes(settings) == [10, 15, 25]
    with Ledger.open(settings) as ledger:
        assert ledger.find_baseline("prod", "next").run_id == baseline


def test_active_run_keeps_its_files_and_baseline(tmp_path):
    settings, store = Settings(store=str(tmp_path), keep_all=0), Store(str(tmp_path))
    record_audits(settings, 0, 5, 10)
    running = format_run_id(get_time(days=3))
    store.write(f"clusters/prod/{running}/snapshot.parquet", b"")
    store.write("checked/running/tables/_temporary/part", b"")
    with Ledger.open(settings) as ledger:
        ledger.find_baseline("prod", running)
    record_audits(settings, 15, 20, 25)
    apply_retention(Storage(settings), settings, "prod", now=get_time(days=3, hours=1))
    assert list_retained_minutes(settings) == [0, 10, 20, 25, 3 * 1440]
    assert "running" in store.list_names("checked") and running in read_ledger_column(
        settings, RunSequence.run_id
    )


def test_retention_preserves_evidence_and_period_report(tmp_path, ledger_url):
    settings = Settings(store=str(tmp_path), ledger_url=ledger_url, keep_daily="1d")
    record_audits(settings, 0, 5, 10, alerts=True)
    for minutes, count in {15: 10, 20: 11, 25: 13, 30: 11}.items():
        record_audits(settings, minutes, rows=build_findings("leader-not-in-isr", count), alerts=True)
    record_audits(settings, 35, 40, 45, alerts=True)
    record_audits(settings, 50, rows=build_findings("unclean-election"), alerts=True)
    record_audits(settings, 55, 60, alerts=True)
    record_audits(settings, 65, rows=build_findings("unclean-election", status="silenced"), alerts=True)
    record_audits(settings, 70, 75, 80, alerts=True)

    def page():
        with Ledger.open(settings) as ledger:
            return render_period_page(review_period(ledger, ["prod"], get_time(0), get_time(90), UTC))

    before = page()
    apply_retention(Storage(settings), settings, "prod", now=LATER)
    assert list_retained_minutes(settings) == [10, 15, 25, 35, 45, 50, 60, 65, 75, 80]
    assert page() == before


def test_runs_before_and_after_election_are_kept(settings):
    record_audits(settings, 0, 5, 10)
    record_audits(settings, 15, 20, 25, 30, controller_epoch=2)
    apply_retention(Storage(settings), settings, "prod", now=LATER)
    assert list_retained_minutes(settings) == [0, 10, 15, 25, 30]


def test_shared_job_directory_is_deleted_with_last_referencing_run(settings):
    store = Store(settings.store)
    for name in ("prod", "lab"):
        record_audits(settings, 0, 5, 10, 15, name=name)
    apply_retention(Storage(settings), settings, "prod", now=LATER)
    assert store.list_names("checked/job5/tables") == ["_SUCCESS", f"audit=slab{format_run_id(get_time(5))}"]
    apply_retention(Storage(settings), settings, "lab", now=LATER)
    assert store.list_names("checked") == ["job0", "job10", "job15"]


def test_old_crashed_and_untracked_runs_are_deleted(settings):
    store = Store(settings.store)
    record_audits(settings, 0)
    record_audits(settings, 5, tracked=False)
    store.write(f"clusters/prod/{format_run_id(get_time(10))}/snapshot.parquet", b"")
    with Ledger.open(settings) as ledger:
        ledger.begin_run("prod", format_run_id(get_time(10)))
    store.write("checked/crashed/tables/_temporary/part", b"")
    young = record_audit(settings, LATER, job="young", tracked=False, name="copy")
    store.write("clusters/prod/notes/todo.txt", b"")
    thinned = apply_retention(Storage(settings), settings, "prod", now=LATER)
    assert (thinned.leftovers, thinned.jobs, thinned.ledger_rows) == (2, 2, 1)
    assert store.list_names("clusters/prod") == [format_run_id(get_time(0)), "notes"]
    assert (store.list_names("checked"), store.list_names("clusters/copy")) == (["job0", "young"], [young])


def test_wrong_ledger_removes_no_audit(settings, tmp_path):
    record_audits(settings, 0, 5, 10, 15)
    wrong = Settings(store=settings.store, ledger_url=f"sqlite:///{tmp_path}/other.db")
    thinned = apply_retention(Storage(wrong), wrong, "prod", now=LATER)
    assert "does not know them: 4 audits" in str(thinned)
    assert len(list_retained_minutes(settings)) == len(Store(settings.store).list_names("checked")) == 4


def test_dry_run_matches_real_run(settings):
    record_audits(settings, 0, 5, 10, 15, 20)
    record_audits(settings, 25, tracked=False)
    files = sorted(Path(settings.store).glob("c*/**/*"))
    planned = apply_retention(Storage(settings), settings, "prod", dry_run=True, now=LATER)
    assert sorted(Path(settings.store).glob("c*/**/*")) == files
    assert vars(apply_retention(Storage(settings), settings, "prod", now=LATER)) == vars(planned) | {
        "dry_run": False
    }
    assert (planned.runs, planned.leftovers, planned.jobs) == (2, 1, 3)


def test_prune_includes_unconfigured_clusters(settings, command):
    record_audits(settings, 0, 5, 10, 15)
    record_audits(settings, 0, name="copy", tracked=False)
    assert "copy: Would remove 1 leftover run" in command("prune", "--store", settings.store, "--dry-run").out
    done = command("prune", "--store", settings.store, "--format", "json")
    assert (done.code, [each["cluster"] for each in done.json["clusters"]]) == (0, ["copy", "prod"])
    assert (list_retained_minutes(settings), list_retained_minutes(settings, "copy")) == ([0, 10, 15], [])


def test_replaying_pruned_run_changes_no_history_and_posts_nothing(tmp_path, ledger_url):
    settings = Settings(store=str(tmp_path), ledger_url=ledger_url)
    record_audits(settings, 0, 5, 10, 15, alerts=True)
    apply_retention(Storage(settings), settings, "prod", now=LATER)
    replayed = record_audit(settings, get_time(5), alerts=True, **UNKNOWN_RUN_FIELDS)
    with Ledger.open(settings) as ledger:
        verdicts = {
            run.run_id: run.verdict
            for run in ledger.list_runs("prod", get_time(days=-999), get_time(days=999))
        }
        assert (verdicts[replayed], ledger.list_open_incidents()) == ("pass", [])
        assert ledger.find_baseline("prod", format_run_id(get_time(10))).run_id == format_run_id(get_time(0))


def test_old_posts_are_deleted_except_open_incident_threads(tmp_path, slack):
    bot = {"slack_token": slack.token, "slack_channel": "#kafka", "slack_api_url": slack.api_url}
    settings = Settings(store=str(tmp_path), **bot)
    for minutes, rows in {
        0: [],
        5: build_findings("isr-empty"),
        10: [],
        15: build_findings("leader-not-in-isr"),
    }.items():
        record_audits(settings, minutes, rows=rows, alerts=True)
    last = max(read_ledger_column(settings, Post.id))
    apply_retention(Storage(settings), settings, "prod", now=LATER)
    assert last > 1 and read_ledger_column(settings, Post.id) == [last]
    record_audits(settings, 20, alerts=True)
    assert "RESOLVED" in slack.texts[-1]


def test_retained_runs_are_intact_and_export_reports_pruned_runs(story, tmp_path, command):
    shutil.copytree(story.store, tmp_path / "store")
    settings, store = Settings(store=str(tmp_path / "store"), keep_daily="1d"), Store(str(tmp_path / "store"))
    with Ledger.open(settings) as ledger, ledger.database.open_transaction() as session:
        # Otherwise every run of the story is evidence.
        session.execute(delete(Incident))
    shares = len(store.list_recursively("checked"))
    validations = list(tmp_path.glob("store/clusters/prod/*/validations.json"))
    assert len(validations) == 6
    pruned_count = apply_retention(Storage(settings), settings, "prod", now=LATER).runs
    assert 0 < pruned_count == sum(not path.exists() for path in validations)
    assert len(store.list_recursively("checked")) < shares
    for name in ("prod", "quiet"):
        for run in store.list_names(f"clusters/{name}"):
            CheckOutputReader(store, name, run).verify_files()
    done = command("report", "--store", settings.store, "--findings", tmp_path / "f.csv")
    assert "that retention removed" in done.err
