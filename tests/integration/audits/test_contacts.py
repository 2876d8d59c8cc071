"""Polling a process's sockets misses a lookup or a connection that fails. Python's audit hook does not."""

import json
import os
import shutil
import subprocess
import sys

from tests.integration.audits.test_stored_formats import STORES
from tests.support.servers.slack import FakeSlackServer

FINAL_STAGES_SCRIPT = """
import json, pathlib, sys
contacts = set()

def record_contact(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        host, port = arguments[1][:2]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host, port = (*arguments, None)[:2]
    else:
        return
    contacts.add(f"{host}:{port}")
    if f"{host}:{port}" != sys.argv[2]:
        raise OSError("This host was not given.")

sys.addaudithook(record_contact)
import kafka_audit.pipeline.stages.gate
from kafka_audit.config.settings import load_settings
from kafka_audit.model.run import RunRef
from kafka_audit.pipeline.pipeline import Pipeline

settings = load_settings(pathlib.Path(sys.argv[1]))
last = max(pathlib.Path(settings.store, "clusters", "demo").iterdir()).name
audited = Pipeline(settings).run_final_stages([RunRef.new("demo").model_copy(update={"id": last})])[0]
print(json.dumps([audited.result.verdict, audited.errors, sorted(contacts)]))
"""


def test_final_stages_connect_only_to_slack_despite_gx_variables(config, slack, tmp_path):
    shutil.copytree(STORES / "format-1", tmp_path / "store", ignore=shutil.ignore_patterns("ledger.db"))
    any_age = {"type": "expect_column_to_exist", "kwargs": {"column": "age_seconds"}}
    (tmp_path / "snapshot.json").write_text(json.dumps({"name": "snapshot", "expectations": [any_age]}))
    path = config({"demo": "127.0.0.1:1"}, suites=".", slack_webhook_url=slack.webhook_url)
    given = slack.api_url.split("/")[2]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}

    with FakeSlackServer() as cloud:
        environment |= {
            "GX_ANALYTICS_ENABLED": "true",
            "GX_CLOUD_BASE_URL": cloud.api_url,
            "GX_CLOUD_ACCESS_TOKEN": "token",
            "GX_CLOUD_ORGANIZATION_ID": "00000000-0000-0000-0000-000000000000",
        }
        out = subprocess.check_output(
            [sys.executable, "-c", FINAL_STAGES_SCRIPT, path, given], env=environment
        )

    assert json.loads(out) == ["fail", [], [given]]
    assert len(slack.messages) == 1
