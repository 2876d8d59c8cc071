"""Jars by their Maven coordinates, resolved by the Ivy that PySpark ships and kept in the user's cache."""

import hashlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.sax.saxutils import quoteattr

from filelock import FileLock
from platformdirs import user_cache_path

from kafka_audit.model.errors import AuditError
from kafka_audit.runtime.java import find_java, find_spark_jars_directory

MIRROR_VARIABLE = "KAFKA_AUDIT_MAVEN_MIRROR"
FETCH_TIMEOUT_SECONDS = 300

_MODULE = """<ivy-module version="2.0">
  <info organisation="kafka-audit" module="jars"/>
  <dependencies defaultconf="default->default">{entries}</dependencies>
</ivy-module>
"""
_SETTINGS = """<ivysettings>
  <settings defaultResolver="maven"/>
  <resolvers><ibiblio name="maven" m2compatible="true" {root}/></resolvers>
</ivysettings>
"""


class FetchError(AuditError):
    """The jars are not in the cache, and cannot be downloaded into it."""


def build_ivy_module(dependencies: Sequence[str], without: Sequence[str] = ()) -> str:
    """Return an Ivy module that resolves `dependencies` (GROUP:ARTIFACT:VERSION) transitively.

    `without` lists exclusions, as GROUP:ARTIFACT or GROUP:*.
    """
    entries = [
        *('<dependency org="{}" name="{}" rev="{}"/>'.format(*jar.split(":")) for jar in dependencies),
        *('<exclude org="{}" module="{}"/>'.format(*jar.split(":")) for jar in without),
    ]
    return _MODULE.format(entries="".join(entries))


def fetch_cached_jars(name: str, module: str) -> Path:
    """Return the directory with the jars of the Ivy `module`, downloaded on first use."""
    directory = user_cache_path("kafka-audit") / f"{name}-{hashlib.sha256(module.encode()).hexdigest()[:8]}"
    try:
        # A populated cache may be read-only.
        if not directory.exists():
            _populate_cache(directory, name, module)
    except OSError as error:
        raise FetchError(f"Cannot keep the {name} jars in {directory.parent}: {error.strerror}.") from error
    return directory


def _populate_cache(directory: Path, name: str, module: str) -> None:
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"), TemporaryDirectory(dir=directory.parent) as work_directory:
        if directory.exists():
            return
        if not _resolve_dependencies(module, Path(work_directory)):
            # Ivy's own output is long, and quotes a mirror's URL with its password.
            source = f"the repository in {MIRROR_VARIABLE}" if _get_mirror_url() else "Maven Central"
            advice = "check that URL" if _get_mirror_url() else f"set {MIRROR_VARIABLE} to a mirror's URL"
            raise FetchError(f"Cannot download the {name} jars from {source}; {advice}.")
        Path(work_directory, "jars").rename(directory)


def _get_mirror_url() -> str | None:
    return os.environ.get(MIRROR_VARIABLE) or None


def _resolve_dependencies(module: str, work_directory: Path) -> bool:
    root = f"root={quoteattr(mirror)}" if (mirror := _get_mirror_url()) else ""
    (work_directory / "ivy.xml").write_text(module)
    (work_directory / "settings.xml").write_text(_SETTINGS.format(root=root))
    command = [find_java().executable, "-XX:TieredStopAtLevel=1"]
    command += ["-jar", str(next(find_spark_jars_directory().glob("ivy-*.jar"))), "-types", "jar", "bundle"]
    command += ["-settings", "settings.xml", "-ivy", "ivy.xml", "-cache", str(work_directory / "ivy")]
    command += [
        "-retrieve",
        f"{work_directory}/jars/[organisation].[artifact]-[revision](-[classifier]).[ext]",
    ]
    try:
        subprocess.run(
            command, cwd=work_directory, capture_output=True, timeout=FETCH_TIMEOUT_SECONDS, check=True
        )
    except subprocess.SubprocessError:
        return False
    return True
