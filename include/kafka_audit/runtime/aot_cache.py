"""Locates the JDK's AOT cache of Spark's classes, with which a new JVM runs its first job sooner.

The JDK creates the cache when a training run exits, which takes half a minute and happens in the background.
"""

import hashlib
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

_TIMEOUT_SECONDS = 600
# The cache appears whole or not at all. Caches of other JDKs and Sparks are deleted after a month.
_PUBLISH_SCRIPT = f"""
pid=$1; draft=$2; cache=$3; scratch=$4; seconds=0
renice 10 -p "$pid"; kill -TERM "$pid"
while kill -0 "$pid" && [ $((seconds += 1)) -lt {_TIMEOUT_SECONDS} ]; do sleep 1; done
[ "$seconds" -lt {_TIMEOUT_SECONDS} ] && mv -f "$draft" "$cache" || kill -9 -"$pid"
rm -rf -- "$draft" "$draft.config" "$scratch"
find . -type f -atime +30 -mtime +30 -delete
"""


@dataclass
class AotCache:
    """`draft` is set while this process's JVM is the training run."""

    path: Path
    draft: Path | None = None
    is_trained: bool = False

    @classmethod
    def for_jvm(cls, identity: object, jars: list[Path]) -> AotCache:
        """`identity` holds the JDK's build and the options that a cache is only valid with."""
        stamps = [(str(jar), jar.stat().st_size, jar.stat().st_mtime) for jar in jars]
        name = hashlib.sha256(repr((identity, stamps)).encode()).hexdigest()[:16]
        return cls(user_cache_path("kafka-audit") / "jvm" / f"{name}.aot")

    def select_jvm_options(self, *, can_train: bool) -> list[str]:
        """Use the cache, or from the second run on train it, unless another process is doing so."""
        marker = self.path.with_suffix(".training")
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = self.path.parent.stat()
            # The JVM runs what is in the cache, so only its owner may write there.
            if status.st_uid != os.geteuid() or status.st_mode & 0o077:
                return []
            if self.path.exists():
                return [f"-XX:AOTCache={self.path}"]
            # Training slows a job by two thirds, which is wasted where the cache directory does not persist.
            if not (first_run := self.path.with_suffix(".first-run")).exists():
                first_run.touch()
                return []
            if not can_train or (
                marker.exists() and abs(time.time() - marker.stat().st_mtime) < _TIMEOUT_SECONDS
            ):
                return []
            marker.touch()
        except OSError:
            return []
        self.draft = self.path.with_suffix(f".{os.getpid()}.draft")
        return [f"-XX:AOTCacheOutput={self.draft}"]

    def finish_training(self, pid: int, scratch: Path) -> bool:
        """Return whether the JVM `pid` was left to exit in the background, and so must not be killed."""
        if not self.draft:
            return False
        if not self.is_trained:
            self.path.with_suffix(".training").unlink(missing_ok=True)
            return False
        # The JVM needs its working directory until it exits, and the caller is about to delete `scratch`.
        kept_scratch = scratch.rename(f"{scratch}-training")
        subprocess.Popen(
            ["sh", "-c", _PUBLISH_SCRIPT, "publish", str(pid), self.draft, self.path, kept_scratch],
            cwd=self.path.parent,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return True
