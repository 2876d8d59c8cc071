"""A standalone ZooKeeper server, from the jar that a Kafka release depends on."""

import shutil
import tempfile
from pathlib import Path

from tests.support.lab.jars import fetch_release_jars
from tests.support.lab.releases import Release
from tests.support.servers.zookeeper import ConfiguredZooKeeper

# Sessions expire on a tick, and are capped at 20 ticks unless told otherwise.
_SETTINGS = {"tickTime": 200, "maxSessionTimeout": 60_000, "preAllocSize": 1024}


class ZooKeeper(ConfiguredZooKeeper):
    def __init__(self, release: Release, directory: Path, **options: object):
        super().__init__(directory, _SETTINGS, jars=fetch_release_jars(release), **options)

    def copy_data(self) -> Path:
        """Copy the data directory. A running server is frozen meanwhile and keeps its sessions."""
        copy = Path(tempfile.mkdtemp(prefix="copy-", dir=self.directory))
        if self.running:
            self.pause()
        try:
            shutil.copytree(self.data, copy, dirs_exist_ok=True)
        finally:
            if self.running:
                self.resume()
        return copy

    def restore(self, copy: Path) -> None:
        """Restart from a copy. The server then refuses every client that has seen a later zxid."""
        self.kill()
        shutil.rmtree(self.data)
        shutil.copytree(copy, self.data)
        self.start()
