"""The other commands, Airflow and its pages, a long history, and ZooKeeper before 3.6."""

import json
import time
from datetime import timedelta
from statistics import median

from sqlalchemy import func, insert, select

from benchmarks.bench import COMMAND, Bench, run_timed
from benchmarks.trees import generate_kafka_tree, load_entries
from kafka_audit.config.settings import load_settings
from kafka_audit.runtime.embedded_zookeeper import start_embedded_zookeeper
from kafka_audit.storage.ledger.ledger import Ledger
from kafka_audit.storage.ledger.tables import Run, RunSequence
from kafka_audit_airflow.local.instance import get_inherited_environment, start_local_airflow
from tests.support.lab.releases import KAFKA_2_8
from tests.support.lab.zookeeper import ZooKeeper
from tests.support.servers.airflow import Airflow
from tests.support.servers.slack import FakeSlackServer

_RUNS_IN_90_DAYS = 90 * 24 * 12


def measure_commands(bench: Bench) -> None:
    config = bench.write_config("commands", {"large": bench.large_tree})
    for _ in range(2):
        run_timed(bench.build_command("check", config), bench.warm_environment)
    for subcommand in ("changes", "migration-check", "report"):
        bench.print_row(
            f"`{subcommand}`, 200,000, warm",
            run_timed(bench.build_command(subcommand, config), bench.warm_environment).seconds,
        )
    bench.print_row("`explain`", bench.time_command([COMMAND, "explain"]).seconds)
    bench.print_row("`--help`", bench.time_command([COMMAND, "--help"]).seconds)
    (home := bench.directory / "copied").mkdir()
    with start_embedded_zookeeper(home=home) as address:
        load_entries(f"{address}/kafka", generate_kafka_tree(10_000, 20))
        command = [COMMAND, "snapshot", "--from", str(home / "data"), "--store", str(home / "store")]
        bench.print_row("`snapshot --from`, 200,000", run_timed(command).seconds)


def measure_long_history(bench: Bench) -> None:
    config = bench.write_config("history", {"small": bench.small_tree})
    check = bench.build_command("check", config)
    empty_ledger_seconds = bench.time_command(check, bench.warm_environment, prime=True).seconds
    with Ledger.open(load_settings(config)) as ledger, ledger.database.open_transaction() as session:
        oldest = dict(session.execute(select(Run.__table__).order_by(Run.id)).mappings().first() or {})
        first_id = (session.scalar(select(func.min(RunSequence.id))) or 0) - _RUNS_IN_90_DAYS
        rows = [
            oldest
            | {"id": first_id + n, "run_id": f"old-{n}", "thinned": True}
            | {"captured_at": oldest["captured_at"] - timedelta(minutes=5) * (_RUNS_IN_90_DAYS - n)}
            for n in range(_RUNS_IN_90_DAYS)
        ]
        session.execute(insert(Run), rows)
        session.execute(
            insert(RunSequence), [{key: row[key] for key in ("id", "cluster", "run_id")} for row in rows]
        )
    full_ledger_seconds = bench.time_command(check, bench.warm_environment).seconds
    bench.print_row(
        "`check`, 1,000, warm, 90 days in the ledger",
        full_ledger_seconds,
        f"{full_ledger_seconds / empty_ledger_seconds:.2f} times a new one",
    )
    report = bench.build_command(
        "report", config, "--since", "90d", "--html", str(bench.directory / "period.html")
    )
    bench.print_row("`report`, 90 days", bench.time_command(report).seconds)


def measure_old_server(bench: Bench) -> None:
    with ZooKeeper(KAFKA_2_8, bench.directory / "old-zookeeper", heap_mb=1024) as server:
        load_entries(f"{server.address}/kafka", generate_kafka_tree(1_000, 20))
        command = bench.build_command(
            "snapshot", bench.write_config("old", {"old": f"{server.address}/kafka"})
        )
        bench.print_row("`snapshot`, 20,000, ZooKeeper 3.5", bench.time_command(command).seconds)


def measure_airflow(bench: Bench) -> None:
    """A policy that always fails, and a reminder each second, make every run post."""
    (home := bench.directory / "airflow").mkdir()
    failing_expectation = {
        "type": "expect_table_row_count_to_be_between",
        "kwargs": {"max_value": 1},
        "severity": "warning",
    }
    (suites := bench.directory / "suites").mkdir()
    (suites / "few.json").write_text(
        json.dumps({"name": "few-topics", "expectations": [failing_expectation]})
    )
    with FakeSlackServer() as slack:
        post_times: list[float] = []
        slack.intercept = lambda _: post_times.append(time.perf_counter())
        config = bench.write_config(
            "airflow", {}, remind_every=1, slack_webhook_url=slack.webhook_url, suites=str(suites)
        )
        clusters = {"large": {"zookeeper": bench.large_tree, "schedule": "@yearly"}}
        config.write_text(json.dumps(json.loads(config.read_text()) | {"clusters": clusters}))
        environment = get_inherited_environment() | {
            "KAFKA_AUDIT_CONFIG": str(config),
            **bench.warm_environment,
        }
        with start_local_airflow(home, environment, 0) as instance:
            instance.wait_until_ready()
            client = Airflow(instance.url, instance.password)
            client.wait_for_first_run("kafka_audit__large").wait_until_finished()
            latencies = []
            for _ in range(bench.repeats):
                post_times.clear()
                start = time.perf_counter()
                triggered = client.trigger("kafka_audit__large")
                while not post_times and time.perf_counter() < start + 300:
                    time.sleep(0.1)
                latencies.append(post_times[0] - start)
                triggered.wait_until_finished()
            bench.print_row("DAG trigger to Slack message, 200,000, warm", median(latencies))
            for page, path in {"fleet": "/kafka-audit/", "cluster": "/kafka-audit/clusters/large"}.items():
                responses = [client.http.get(path).raise_for_status() for _ in range(5)]
                bench.print_row(
                    f"Airflow's {page} page", median(a.elapsed.total_seconds() for a in responses)
                )
