"""A real PostgreSQL on loopback, from Debian's binaries or those on the PATH."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.lab.ports import find_free_port


def _find_bin_directory():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    if initdb is None:
        raise RuntimeError("PostgreSQL is not installed; on Debian, run `apt-get install postgresql`.")
    return Path(initdb).parent


class Postgres:
    """Use as a context manager. `create_database` returns the URL of an empty database."""

    password = "s3cret-of-the-ledger"

    def __enter__(self):
        # PostgreSQL refuses to run as root, and other users cannot enter pytest's directories.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._directory = Path(tempfile.mkdtemp(prefix="kafka-audit-postgres-"))
        self._database_numbers = itertools.count()
        if self._user:
            shutil.chown(self._directory, self._user)
        self.port = find_free_port()
        (self._directory / "password").write_text(self.password)
        (self._directory / "password").chmod(0o644)
        self._run("initdb", "-U", "audit", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._directory)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -F -c timezone=Asia/Tokyo"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-m", "fast")

    def create_database(self):
        server = f"postgresql://audit:{self.password}@127.0.0.1:{self.port}"
        name = f"ledger{next(self._database_numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [_find_bin_directory() / program, "-D", "data", *arguments]
        environment = {"PATH": os.defpath, "LC_ALL": "C"}
        process = subprocess.run(
            command, cwd=self._directory, user=self._user, env=environment, capture_output=True, text=True
        )
        if process.returncode:
            raise RuntimeError(f"{program} failed: {process.stderr}")
