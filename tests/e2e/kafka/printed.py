"""Runs the commands that kafka-audit prints, as a person would paste them."""

import re

from kafka_audit.config.settings import load_settings
from kafka_audit.model.result import ClusterResult
from kafka_audit.remedies.builder import build_remedy
from kafka_audit.storage.context import ClusterContext
from tests.support.lab.tools import run_tool

_COMMENTED_COMMAND = re.compile(r"^# (?=kafka-|xargs )", re.MULTILINE)


def uncomment_commands(lines):
    return _COMMENTED_COMMAND.sub("", "\n".join(lines))


def audit_cluster(cli, config):
    (result,) = cli("check", "--config", config, "--format", "json").clusters.values()
    return ClusterResult.model_validate(result)


def run_remedy_commands(cluster, config, result, check):
    """Run the remedy's commands, with those that are commented out, and return their output."""
    assert check in result.counts, result.counts
    explain, *commands = build_remedy(
        ClusterContext.build(load_settings(config), result.name), result, check
    ).commands
    assert explain.startswith(f"kafka-audit explain {check}")
    return run_tool(cluster, uncomment_commands(commands))


def apply_fix(cluster, fix, variables=None):
    run_tool(cluster, "\n".join([*fix["throttle_commands"], fix["command"]]), variables)


def get_throttles(cluster, topic):
    """Return the throttle settings of the topic and of every running broker, by entity."""
    entities = [f"topics/{topic}", *(f"brokers/{broker}" for broker in cluster.get_running_brokers())]
    configs = {entity: cluster.tree.read(f"/config/{entity}").get("config", {}) for entity in entities}
    throttles = {e: {v for key, v in config.items() if "throttled" in key} for e, config in configs.items()}
    return {entity: values for entity, values in throttles.items() if values}
