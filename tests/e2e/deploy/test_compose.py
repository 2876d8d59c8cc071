"""The output of `docker compose config` for docker-compose.yaml."""

import re
import stat

import pytest
from cryptography.fernet import Fernet

from tests.e2e.deploy.compose import ROOT, generate_secrets, load_services, read_secrets, run_compose_config


@pytest.fixture
def secrets(tmp_path):
    generate_secrets(tmp_path / "env").check_returncode()
    return tmp_path / "env"


@pytest.fixture
def services(secrets):
    return load_services(secrets, "--profile", "demo")


def test_secrets_are_private_unique_and_never_overwritten(secrets, tmp_path):
    first = read_secrets(secrets)
    printed = generate_secrets(tmp_path / "other").stdout
    values = [*first.values(), *read_secrets(tmp_path / "other").values()]

    assert stat.S_IMODE(secrets.stat().st_mode) == 0o600
    assert len(set(values)) == len(values)
    assert all(re.fullmatch(r"[\w=-]{24,}", value) and value not in printed for value in values)
    assert Fernet(first["AIRFLOW_FERNET_KEY"]).encrypt(b"")
    assert generate_secrets(secrets).returncode == 1
    assert read_secrets(secrets) == first


@pytest.mark.system
def test_compose_config_requires_every_secret(secrets, tmp_path):
    lines = secrets.read_text().splitlines(keepends=True)
    for missing in read_secrets(secrets):
        (tmp_path / "less").write_text("".join(line for line in lines if not line.startswith(missing)))

        process = run_compose_config(tmp_path / "less")

        assert process.returncode != 0
        assert re.search(f"{missing}.*run deploy/new-secrets", process.stderr)


@pytest.mark.system
def test_no_password_is_hardcoded(services, secrets):
    variables = [pair for service in services.values() for pair in service.get("environment", {}).items()]
    used = {value for name, value in variables if re.search(r"(PASSWORD|SECRET|KEY)$", name)}
    used |= {password for _, value in variables for password in re.findall(r"://\w+:(.+)@", value)}

    assert used == set(read_secrets(secrets).values())


@pytest.mark.system
def test_only_airflow_is_published_and_only_on_loopback(services):
    published = [(name, port["host_ip"]) for name, s in services.items() for port in s.get("ports", [])]

    assert published == [("airflow-api-server", "127.0.0.1")]
    assert not any("network_mode" in service for service in services.values())


@pytest.mark.system
def test_every_image_is_pinned(services):
    images = [service["image"] for service in services.values() if "build" not in service]
    images += re.findall(r"^FROM (\S+)", (ROOT / "deploy" / "Dockerfile").read_text(), re.MULTILINE)

    assert len(set(images)) == 3
    assert all(re.search(r":\d+\.\d+", image) for image in images)


@pytest.mark.system
def test_every_long_running_service_has_health_check(services):
    unchecked = {name for name, service in services.items() if "healthcheck" not in service}

    assert unchecked == {"airflow-migrate", "demo-topic"}


@pytest.mark.system
def test_airflow_and_spark_mount_store_at_same_path(services):
    store = services["airflow-scheduler"]["environment"]["KAFKA_AUDIT_STORE"]

    for name in ("airflow-scheduler", "airflow-api-server", "spark-connect", "spark-worker"):
        assert [m["source"] for m in services[name]["volumes"] if m["target"] == store] == ["store"]


@pytest.mark.system
def test_kafka_services_require_demo_profile(services, secrets):
    extra = services.keys() - load_services(secrets).keys()

    assert extra == {"demo-zookeeper", "demo-kafka-1", "demo-kafka-2", "demo-kafka-3", "demo-topic"}
