"""Jars from a Maven repository in a local directory."""

import shutil

import pytest

from kafka_audit.runtime.maven import MIRROR_VARIABLE, FetchError, build_ivy_module, fetch_cached_jars

COORDINATES = "<groupId>example</groupId><artifactId>{}</artifactId><version>1</version>"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    repository = tmp_path / "mirror"
    for name, dependencies in {"app": ["needed", "unwanted"], "needed": [], "unwanted": []}.items():
        directory = repository / "example" / name / "1"
        directory.mkdir(parents=True)
        entries = "".join(f"<dependency>{COORDINATES.format(other)}</dependency>" for other in dependencies)
        pom = f"<project>{COORDINATES.format(name)}<dependencies>{entries}</dependencies></project>"
        (directory / f"{name}-1.pom").write_text(pom)
        (directory / f"{name}-1.jar").write_text(name)
    monkeypatch.setenv(MIRROR_VARIABLE, repository.as_uri())
    monkeypatch.setattr("kafka_audit.runtime.maven.user_cache_path", lambda name: tmp_path / "cache" / name)
    return repository


def test_jars_are_resolved_transitively_and_cached(mirror):
    module = build_ivy_module(["example:app:1"], without=["example:unwanted"])

    directory = fetch_cached_jars("app", module)
    shutil.rmtree(mirror)

    assert fetch_cached_jars("app", module) == directory
    assert sorted(jar.read_text() for jar in directory.iterdir()) == ["app", "needed"]


def test_failed_download_names_mirror_variable_and_caches_nothing(mirror, tmp_path):
    shutil.rmtree(mirror / "example" / "needed")

    with pytest.raises(FetchError, match=f"from the repository in {MIRROR_VARIABLE}; check that URL"):
        fetch_cached_jars("app", build_ivy_module(["example:app:1"]))

    assert list((tmp_path / "cache").rglob("*.jar")) == []
