"""A Kafka release's jars."""

from pathlib import Path

from kafka_audit.runtime.maven import build_ivy_module, fetch_cached_jars
from tests.support.lab.releases import Release

# Kafka's POM names no logging backend, and the lab reads the servers' logs.
_BROKER_IVY_MODULE = build_ivy_module(
    ["org.apache.kafka:kafka_{release.scala}:{release.version}", "org.slf4j:slf4j-reload4j:1.7.36"]
)


def fetch_release_jars(release: Release, template: str = _BROKER_IVY_MODULE) -> list[Path]:
    """Return the release's class path, downloaded on first use."""
    return sorted(fetch_cached_jars(f"kafka-{release}", template.format(release=release)).glob("*.jar"))
