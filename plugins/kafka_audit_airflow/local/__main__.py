"""Audits the demo cluster, or the clusters in KAFKA_AUDIT_CONFIG, until it is interrupted."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

from kafka_audit.config.settings import read_config
from kafka_audit.demo.cluster import start_demo_cluster
from kafka_audit.model.errors import AuditError
from kafka_audit.runtime.child_process import create_private_directory
from kafka_audit.runtime.spark_server import start_spark_server
from kafka_audit_airflow.local.instance import get_inherited_environment, start_local_airflow

_CONFIG_VARIABLE = "KAFKA_AUDIT_CONFIG"
_SPARK_URL_VARIABLE = "KAFKA_AUDIT_SPARK_URL"


def _run_services(stack: ExitStack) -> None:
    environment, home = get_inherited_environment(), stack.enter_context(create_private_directory())
    user_config = environment.get(_CONFIG_VARIABLE)
    config = Path(user_config).expanduser().absolute() if user_config else home / "kafka-audit.yaml"
    has_spark = environment.get(_SPARK_URL_VARIABLE) or (user_config and read_config(config).get("spark_url"))
    print("Starting Airflow and Spark; this takes about half a minute.", flush=True)
    spark = None if has_spark else stack.enter_context(start_spark_server())
    if not user_config:
        # The demo's faults must not reach the user's real Slack, store or ledger.
        environment = {
            name: value
            for name, value in environment.items()
            if name == _SPARK_URL_VARIABLE or not name.startswith("KAFKA_AUDIT_")
        }
        # Each audit stores a copy of its last valid config in the state directory.
        environment["XDG_STATE_HOME"] = str(home / "state")
        demo = stack.enter_context(start_demo_cluster())
        entry = {"zookeeper": demo.zookeeper, "min_insync_replicas": 1}
        config.write_text(json.dumps({"store": "store", "grace": 0, "clusters": {"demo": entry}}, indent=2))
    environment |= {_CONFIG_VARIABLE: str(config)} | (
        {_SPARK_URL_VARIABLE: spark.wait_for_url()} if spark else {}
    )
    airflow = stack.enter_context(start_local_airflow(home, environment))
    airflow.wait_until_ready()
    print(f"\n  Page      {airflow.url}/plugin/kafka-audit")
    print(f"  User      admin\n  Password  {airflow.password}\n  Config    {config}\n")
    print("Ctrl-C stops everything, and deletes this Airflow's database and logs.", flush=True)
    if not user_config:

        def break_demo_cluster() -> None:
            demo.break_invariants()
            airflow.run_command("dags", "trigger", "kafka_audit__demo")
            print("The demo cluster is broken, and its next audit has started.", flush=True)

        print("Once the first audit is green, press Enter to break the demo cluster.", flush=True)
        threading.Thread(target=_run_on_enter, args=[break_demo_cluster], daemon=True).start()
    while True:
        airflow.require_running()
        time.sleep(0.5)


def _run_on_enter(action: Callable[[], None]) -> None:
    # Reading sys.stdin would hold a lock that Python needs in order to exit.
    if os.read(0, 1):
        action()


def main() -> None:
    if find_spec("airflow") is None:
        sys.exit("kafka-audit: This needs an extra; install kafka-audit[airflow].")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            _run_services(stack)
    except AuditError as error:
        sys.exit(f"kafka-audit: {error}")


if __name__ == "__main__":
    main()
