"""Finds the Java that Spark runs on, and the jars that PySpark ships."""

import os
import re
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from kafka_audit.model.errors import AuditError

REQUIRED_VERSION = 25


class Java(NamedTuple):
    executable: str
    # The version string from `java -fullversion`, which is unique to a build.
    build: str


@cache
def find_java() -> Java:
    """Find Java as Spark's launcher does: in JAVA_HOME if that is set, else on the PATH."""
    home = os.environ.get("JAVA_HOME")
    location = f"in JAVA_HOME ({home})" if home else "on the PATH"
    executable = shutil.which("java", path=str(Path(home, "bin")) if home else None)
    advice = f"install Java {REQUIRED_VERSION}, and put it on the PATH or point JAVA_HOME at it"
    if executable is None:
        raise AuditError(f"There is no java {location}; {advice}.")
    process = subprocess.run([executable, "-fullversion"], capture_output=True, text=True, check=False)
    version = re.search(r'full version "(?:1\.)?(\d+)[^"]*"', process.stderr)
    if version is None:
        raise AuditError(f"The java {location} does not start; {advice}.")
    if int(version[1]) != REQUIRED_VERSION:
        raise AuditError(f"The java {location} is Java {version[1]}; {advice}.")
    return Java(executable, version[0])


def find_spark_jars_directory() -> Path:
    """Return the directory of PySpark's jars, which include ZooKeeper. PySpark is not imported."""
    pyspark = find_spec("pyspark")
    assert pyspark and pyspark.origin
    return Path(pyspark.origin).with_name("jars")
