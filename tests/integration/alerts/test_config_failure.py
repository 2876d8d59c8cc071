"""A config file that stops loading, through the command line. No case reaches Spark."""

import json
import stat
from pathlib import Path

import pytest

from kafka_audit.alerts.delivery import Delivery
from kafka_audit.cli.main import run_cli
from kafka_audit.config.settings import load_settings
from kafka_audit.pipeline.config_failure import report_config_recovery
from kafka_audit.storage.ledger.ledger import Ledger
from tests.integration.alerts.test_commands import parse_metric_samples
from tests.unit.alerts.history import History, build_findings

CONFIG = """\
# slack_webhook_url: http://127.0.0.1:1/retired
store: store
clusters:
  prod:
    zookeeper: 127.0.0.1:1
slack_webhook_url: {url}
"""
FAULTS = {
    "tab": lambda text: text.replace("    zookeeper", "\tzookeeper"),
    "unclosed quote": lambda text: text.replace("store: store", 'store: "store'),
    "misspelt key": lambda text: text.replace("store:", "stor:"),
    "invalid value": lambda text: text + "grace: soon\n",
    "indented key": lambda text: text.replace("\nslack_webhook_url", "\n slack_webhook_url"),
    "no clusters": lambda text: text.replace("  prod:\n    zookeeper: 127.0.0.1:1\n", ""),
}


@pytest.fixture
def invoke(capsys):
    def invoke(*arguments):
        capsys.readouterr()
        return run_cli([*map(str, arguments)]), *capsys.readouterr()

    return invoke


@pytest.fixture
def config(tmp_path, slack):
    """A config file whose cluster has passed one audit."""
    path = tmp_path / "audit.yaml"
    path.write_text(CONFIG.format(url=slack.webhook_url))
    History(load_settings(path)).started()
    return path


def report_recovery(path, **options):
    settings = load_settings(path).model_copy(update=options)
    return report_config_recovery(settings, Delivery(settings))


def get_verdicts(text):
    return {
        key[1]: key[2] for key, value in parse_metric_samples(text).items() if key[0] == "verdict" and value
    }


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_config_failure_and_recovery_are_each_posted_once(config, invoke, slack, fault):
    assert report_recovery(config) == []
    valid = config.read_text()
    config.write_text(fault(valid))

    assert [invoke("check", "--config", config)[0] for _ in range(2)] == [3, 3]

    (text,) = slack.texts
    assert text.startswith(f"[CRITICAL] prod: The config file cannot be loaded\n{config}")
    code, out, _ = invoke("metrics", "--config", config)
    assert (code, get_verdicts(out)) == (0, {"prod": "unknown"})
    assert get_verdicts(invoke("metrics", "--store", config.with_name("store"))[1]) == {"prod": "unknown"}
    config.write_text(valid)
    assert report_recovery(config, slack_webhook_url=None) == []
    assert [len(report_recovery(config)) for _ in range(2)] == [1, 0]
    assert slack.texts[1].startswith("[RESOLVED] prod: The config file can be loaded again")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("is_json", [False, True])
def test_config_that_never_loaded_here_is_read_in_fragments(config, invoke, slack, encoding, is_json):
    as_json = json.dumps({"store": "store", "slack_webhook_url": slack.webhook_url})[:-1] + ', "clusters": {'
    broken = as_json if is_json else FAULTS["tab"](config.read_text()).replace("\n", "\r\n")
    config.write_bytes(broken.encode(encoding))
    assert get_verdicts(invoke("metrics", "--config", config)[1]) == {"prod": "unknown"}
    assert invoke("check", "--config", config)[0] == 3
    assert len(slack.messages) == 1


def test_deleted_config_uses_environment_and_stores_no_secret(config, invoke, slack, monkeypatch, tmp_path):
    output = tmp_path / "audit.prom"
    invoke("metrics", "--config", config, "--output", output)
    assert get_verdicts(output.read_text()) == {"prod": "pass"}
    config.unlink()
    assert invoke("metrics", "--config", config, "--output", output)[0] == 0
    assert get_verdicts(output.read_text()) == {"prod": "unknown"}
    monkeypatch.setenv("KAFKA_AUDIT_SLACK_WEBHOOK_URL", slack.webhook_url)
    slack.outage = 503
    assert "HTTP 503" in invoke("check", "--config", config)[2]
    slack.outage = None
    invoke("check", "--config", config)
    assert len(slack.messages) == 1
    assert not any(b"stand-in-secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "option", [("--grace", "soon"), ("--cluster", "prdo"), ("--config", "mistyped.yaml")]
)
def test_usage_error_posts_nothing(config, invoke, slack, monkeypatch, option):
    monkeypatch.setenv("KAFKA_AUDIT_SLACK_WEBHOOK_URL", slack.webhook_url)
    assert invoke("check", "--config", config, *option)[0] == 3
    assert slack.messages == []


def test_invalid_entry_blocks_no_command_for_other_clusters(config, invoke):
    history = History(load_settings(config))
    history.run_count = 1
    history.audit(build_findings("topic-vanished"))
    history.audit(name="typo")
    config.write_text(config.read_text().replace("clusters:\n", "clusters:\n  typo: {zookeper: x}\n"))
    common = ("--config", config, "--cluster", "prod", "--reason", "planned")
    assert invoke("silence", "add", "--broker", 2, *common)[0] == 0
    assert "clears topic-vanished" in invoke("accept", *common)[1]
    assert invoke("prune", "--config", config, "--dry-run")[0] == 0
    assert get_verdicts(invoke("metrics", "--config", config)[1]) == {"prod": "fail", "typo": "unknown"}


def test_unreadable_ledger_replaces_stale_pass_in_metrics_file(config, invoke, tmp_path):
    (tmp_path / "store/ledger.db").write_bytes(b"not a database" * 100)
    assert invoke("metrics", "--config", config, "--output", tmp_path / "audit.prom")[0] == 3
    assert get_verdicts((tmp_path / "audit.prom").read_text()) == {"prod": "unknown"}


@pytest.mark.parametrize("has_config", [False, True])
def test_silence_in_mistyped_store_fails_and_creates_nothing(config, invoke, tmp_path, has_config):
    options = ("--store", tmp_path / "stroe", "--cluster", "prod", *("--config", config) * has_config)
    code, _, err = invoke("silence", "add", "--broker", 2, "--reason", "disks", *options)
    assert (code, (tmp_path / "stroe").exists()) == (3, False)
    assert "No audit is recorded" in err


def test_silence_may_precede_first_audit_in_configured_store(config, invoke):
    config.write_text(config.read_text().replace("store: store", "store: new"))
    assert invoke("silence", "add", "--broker", 2, "--reason", "disks", "--config", config)[0] == 0
    with Ledger.open(load_settings(config)) as ledger:
        assert len(ledger.list_silence_rows("prod")) == 1


def test_ledger_locks_and_markers_are_private(config, invoke, state_directory):
    report_recovery(config)
    config.write_text(
        "slack_webhook_url: " + load_settings(config).slack_webhook_url.get_secret_value() + "\n["
    )
    invoke("check", "--config", config)
    store = config.with_name("store")
    markers = [*state_directory.glob(".told-*"), *store.glob(".told-*")]
    assert len(markers) >= 2
    for path in (store, state_directory, store / "ledger.db", store / "ledger.db.locks", *markers):
        assert stat.S_IMODE(Path(path).stat().st_mode) & 0o077 == 0, path


@pytest.mark.parametrize("is_terminal", [False, True])
def test_invalid_variable_is_named_and_not_posted_from_terminal(
    config, invoke, slack, monkeypatch, is_terminal
):
    monkeypatch.setenv("KAFKA_AUDIT_GRACE", "soon")
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    code, _, err = invoke("check", "--config", config)
    assert (code, "KAFKA_AUDIT_GRACE: grace: 'soon'" in err) == (3, True)
    expected = (
        [] if is_terminal else ["[CRITICAL] prod: An audit was started with an invalid environment variable"]
    )
    assert [text.splitlines()[0] for text in slack.texts] == expected
