import json

import pytest

from kafka_audit.config.settings import load_settings
from tests.unit.alerts.history import History


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.system)])
def ledger_url(request):
    return request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None


@pytest.fixture(autouse=True)
def state_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/kafka-audit"


@pytest.fixture
def load_config_file(tmp_path, slack):
    """Return a factory of settings from a config file whose cluster `prod` has the keys of `entry`."""

    def load(entry=None, name="audit.yaml", **keys):
        clusters = {"prod": {"zookeeper": "127.0.0.1:1", **(entry or {})}}
        content = {"store": "store", "slack_webhook_url": slack.webhook_url, "clusters": clusters}
        (tmp_path / name).write_text(json.dumps(content | keys))
        return load_settings(tmp_path / name)

    return load


@pytest.fixture
def configure(tmp_path, slack):
    """Return a factory of settings that share one store and, by default, the fake Slack's webhook."""
    defaults = {"slack_webhook_url": slack.webhook_url, "slack_api_url": slack.api_url}
    return lambda **options: load_settings(store=str(tmp_path / "store"), **defaults | options)


@pytest.fixture
def history(configure):
    """A cluster whose first audit was healthy."""
    return History(configure()).started()


@pytest.fixture
def bot_history(configure, slack):
    return History(configure(slack_token=slack.token, slack_channel="#kafka")).started()
