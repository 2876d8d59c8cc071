from datetime import timedelta

import pytest

from kafka_audit.cli.source import choose_source
from kafka_audit.cli.source_options import SourceOptions
from kafka_audit.config.cluster_settings import build_default_cluster_name
from kafka_audit.config.security import Security, read_environment_security
from kafka_audit.config.settings import build_settings, load_settings
from kafka_audit.model.errors import AuditError
from kafka_audit.sources.zookeeper.tree import capture_tree
from tests.support.paths import PROJECT_ROOT

CONFIG = """\
store: ./store
clusters:
  prod:
    zookeeper: zk1:2181,zk2:2181/kafka
    deadline: 90s
    security: {auth: sasl, username: zoë, password_file: secret}
"""
HOSTS = "zk1:2181,zk2:2181/kafka"
CONFIG_VARIANTS = {
    "BOM": CONFIG.encode("utf-8-sig"),
    "UTF-16": CONFIG.encode("utf-16"),
    "CRLF": CONFIG.replace("\n", "\r\n").encode(),
    "reordered": (CONFIG.removeprefix("store: ./store\n") + "store: store/\n").encode(),
    "list of hosts": CONFIG.replace(HOSTS, "[zk1:2181/kafka, zk2:2181/kafka]").encode(),
    "spaces and no ports": CONFIG.replace(HOSTS, "zk1, zk2/kafka/").encode(),
    "plain seconds": CONFIG.replace("90s", "90").encode(),
    "capitals": CONFIG.replace("sasl", "SASL").encode(),
    "empty key": (CONFIG + "    checks:\n").encode(),
}


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (tmp_path / "audit.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        settings = load_settings(tmp_path / "audit.yaml", **options)
        for name in settings.cluster_names:
            settings.get_cluster(name)
        return settings

    return load


def test_paths_are_relative_to_config_file(load, tmp_path):
    settings = load(CONFIG)
    prod = settings.get_cluster("prod")
    assert (settings.store, prod.security.password_file) == (f"{tmp_path}/store", f"{tmp_path}/secret")
    assert (prod.zookeeper, prod.deadline) == (HOSTS, timedelta(seconds=90))


@pytest.mark.parametrize("content", CONFIG_VARIANTS.values(), ids=CONFIG_VARIANTS)
def test_config_parsing_is_independent_of_encoding_and_format(load, content):
    assert load(content) == load(CONFIG)


def test_precedence_is_options_then_environment_then_file(load, monkeypatch):
    monkeypatch.setenv("KAFKA_AUDIT_GRACE", "2m")
    assert load("grace: 1m").grace == timedelta(minutes=2)
    assert load("grace: 1m", grace=0).grace == timedelta(0)


def test_command_line_address_overrides_environment_clusters(monkeypatch):
    monkeypatch.setenv("KAFKA_AUDIT_CLUSTERS", '{"prod": {"zookeeper": "old", "cluster_id": "x"}}')
    prod = choose_source(SourceOptions(zookeeper="new", cluster="prod")).pipeline.get_context("prod").settings
    assert (prod.zookeeper, prod.cluster_id) == ("new:2181", "x")


@pytest.mark.parametrize("name", ["prod", "2024"])
def test_address_override_keeps_other_cluster_settings(load, tmp_path, name):
    more = "    checks: {broker-skew: {grace: 1m}}\n    suites: policies\n    bootstrap_server: a\n"
    entry = load(CONFIG.replace("prod", name) + more).get_cluster(name)
    source = choose_source(SourceOptions(zookeeper="new", cluster=name, config=tmp_path / "audit.yaml"))
    addresses = {"zookeeper": "new:2181", "bootstrap_server": None}
    assert dict(source.pipeline.get_context(name).settings) == dict(entry) | addresses


@pytest.mark.parametrize("url", ["s3a://bucket/audits", "hdfs://namenode/audits"])
def test_unsupported_store_scheme_is_rejected(url):
    with pytest.raises(AuditError, match="store: must be a directory or an s3:// URL"):
        load_settings(store=url)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("deadline", "dedline", "clusters.prod: unknown key 'dedline'; did you mean 'deadline'"),
        ("username", "user", "clusters.prod.security: unknown key 'user'; did you mean 'username'"),
        ("prod", "../prod", "a cluster name has up to 100 letters"),
        ("prod", "eu/../../prod", "a cluster name has up to 100 letters"),
        ("prod", '"prod\\n"', "a cluster name has up to 100 letters"),
        ("90s", "soon", "clusters.prod.deadline: 'soon' is not a duration"),
        ("90s", "0", "clusters.prod.deadline: must be longer than zero"),
        ("zk1:2181", "zk1:99999", "'zk1:99999' is not HOST:PORT"),
        ("zk1:2181", "zk1..example:2181", "'zk1..example:2181' is not HOST:PORT"),
        ("zk2:2181", "[10.0.0.1]:2181", "is not HOST:PORT"),
        ("  prod:", "  other: zk1:2181\n  prod:", "clusters.other: must be a mapping of keys to values"),
        ("zk1:2181", "zk1:2181/other", "different chroots"),
        (f"zookeeper: {HOSTS}", "", "needs zookeeper, or connection_id"),
        ("deadline: 90s", "reads_per_second: 0", "reads_per_second"),
        ("deadline: 90s", "zookeeper: zk3", 'line 5: found duplicate key "zookeeper"'),
        ("    deadline", "\tdeadline", "line 5"),
        ("auth: sasl, ", "", "needs auth"),
        ("username: zoë, ", "", "auth sasl needs username"),
        ("sasl", "kerberos", "takes no password"),
        ("zoë", "zoë, password: x", "only one of password and password_file"),
        ("zoë", "zoë, tls_key: key.pem", "needs tls_cert"),
    ],
)
def test_config_error_names_key_or_line(load, old, new, message):
    with pytest.raises(AuditError, match=message):
        load(CONFIG.replace(old, new))


@pytest.mark.parametrize(
    "written",
    ["[hunter2]", "'hunter2", "hunter2, password: hunter2", "*hunter2", "!hunter2 ", "!!int hunter2"],
)
def test_config_error_omits_password(load, written):
    with pytest.raises(AuditError) as error:
        load(CONFIG.replace("password_file: secret", f"password: {written}"))
    assert "hunter2" not in str(error.value)


def test_settings_print_no_password(load):
    settings = load(CONFIG.replace("password_file: secret", "password: hunter2"))
    assert "hunter2" not in repr(settings) + settings.model_dump_json()
    assert settings.get_cluster("prod").security.read_secret("password") == "hunter2"


def test_numeric_yaml_password_must_be_quoted(load):
    with pytest.raises(AuditError, match="password: must be quoted"):
        load(CONFIG.replace("password_file: secret", "password: 0012"))


def test_any_tls_key_enables_tls_with_full_verification():
    assert not Security().uses_tls
    assert Security(tls_ca="ca.pem").uses_tls
    assert Security(tls=True).tls_verify == "full"


def test_incomplete_variables_are_reported(monkeypatch):
    monkeypatch.setenv("KAFKA_AUDIT_ZOOKEEPER_USERNAME", "audit")
    with pytest.raises(AuditError, match=r"KAFKA_AUDIT_ZOOKEEPER_\* variables: .* needs auth"):
        read_environment_security()


def test_airflow_only_cluster_is_rejected_outside_airflow():
    cluster = build_settings({"clusters": {"prod": {"connection_id": "zk_prod"}}}).get_cluster("prod")
    with pytest.raises(AuditError, match="Airflow Connection 'zk_prod', which the command line cannot read"):
        capture_tree(cluster)


def test_default_name_ignores_host_order_but_not_chroot():
    assert build_default_cluster_name("a:1,b:1/x") == build_default_cluster_name("b:1,a:1/x")
    assert build_default_cluster_name("a:1,b:1/x-y") != build_default_cluster_name("a:1,b:1/x/y")


@pytest.mark.parametrize("entry", ["{zookeper: a}", "a:2181", "", "{zookeeper: a, deadline: soon}"])
def test_invalid_entry_affects_only_its_cluster(tmp_path, entry):
    (tmp_path / "audit.yaml").write_text(f"{CONFIG}  invalid: {entry}\n")
    settings = load_settings(tmp_path / "audit.yaml")
    assert settings.get_cluster("prod").zookeeper == HOSTS
    assert settings.cluster_names == ["prod", "invalid"]
    assert settings.configured_cluster_names == {"prod", "invalid"}
    with pytest.raises(AuditError, match=r"audit\.yaml: clusters\.invalid"):
        settings.get_cluster("invalid")


@pytest.mark.parametrize(("name", "address"), [("prod", "a:99999"), ("../prod", "a")])
def test_invalid_command_line_source_is_usage_error(name, address):
    with pytest.raises(AuditError, match="clusters"):
        choose_source(SourceOptions(zookeeper=address, cluster=name))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("password_file: secret", "password:hunter2"),
        ("password_file: secret", "password: ab,hunter2"),
        ("password_file: secret", "password: ab,hunter2: cd"),
        ("password_file: secret", "password hunter2"),
        ("password_file: secret", "password:hunter2, password:hunter2"),
        ("90s", "90s\n      password:hunter2"),
        ("store: ./store", "slack_token:xoxb-hunter2: 1"),
        ("  prod:", "  ? password:hunter2\n  prod:"),
    ],
)
def test_misparsed_secret_is_absent_from_errors_and_cluster_names(tmp_path, old, new):
    (tmp_path / "audit.yaml").write_text(CONFIG.replace(old, new))
    try:
        problems = dict(load_settings(tmp_path / "audit.yaml").cluster_problems)
    except AuditError as error:
        problems = {"file": str(error)}
    assert problems
    assert "hunter2" not in repr(problems)


def test_only_the_config_package_names_airflow_connection_keys():
    core = PROJECT_ROOT / "include" / "kafka_audit"
    packages = {p.relative_to(core).parts[0] for p in core.rglob("*.py") if "connection_id" in p.read_text()}
    assert packages == {"config"}
