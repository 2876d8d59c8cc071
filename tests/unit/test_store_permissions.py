"""Which local users can read a store."""

import os
import stat

import pytest

from kafka_audit.config.settings import Settings
from kafka_audit.storage.ledger.ledger import Ledger
from kafka_audit.storage.private_paths import create_private_path
from kafka_audit.storage.store import Store, StoreError

RELEASED_FILES = (
    "clusters/c/1/snapshot.parquet",
    "checked/j/tables/a.parquet",
    "reports/r.html",
    "ledger.db",
)


@pytest.fixture(autouse=True)
def default_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def find_world_readable_files(path):
    if path.is_file():
        return [path.name] if get_mode(path) & stat.S_IROTH else []
    children = path.iterdir() if get_mode(path) & stat.S_IXOTH else []
    return [name for child in children for name in find_world_readable_files(child)]


def write_files(root, *keys):
    for key in keys:
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        (root / key).write_text("x")


def write_snapshot(root):
    Store(str(root)).write("clusters/c/2/snapshot.parquet", b"x")


def test_new_store_is_private(tmp_path):
    write_snapshot(tmp_path / "state/store")
    assert (get_mode(tmp_path / "state"), get_mode(tmp_path / "state/store")) == (0o755, 0o700)


@pytest.mark.parametrize(
    ("mode", "expected"), [(0o755, 0o700), (0o750, 0o750), (0o770, 0o770), (0o775, 0o770), (0o2755, 0o2750)]
)
def test_existing_store_is_closed_to_others_and_keeps_shared_group(tmp_path, mode, expected):
    write_files(tmp_path, *RELEASED_FILES)
    tmp_path.chmod(mode)
    write_snapshot(tmp_path)
    assert (get_mode(tmp_path), get_mode(tmp_path / "clusters")) == (expected, 0o755)


def test_store_that_is_file_is_refused_and_keeps_its_mode(tmp_path):
    write_files(tmp_path, "file")
    with pytest.raises(StoreError, match="Not a directory"):
        write_snapshot(tmp_path / "file")
    assert get_mode(tmp_path / "file") == 0o644


def test_ledger_that_is_opened_first_creates_private_root(tmp_path):
    with Ledger.open(Settings(store=str(tmp_path / "store"))):
        assert (get_mode(tmp_path / "store"), get_mode(tmp_path / "store/ledger.db")) == (0o700, 0o600)


def test_new_entries_of_shared_root_follow_umask(tmp_path):
    os.umask(0o002)
    tmp_path.chmod(0o770)
    write_snapshot(tmp_path)
    create_private_path(tmp_path / "ledger.db", is_directory=False)
    assert (get_mode(tmp_path / "clusters"), get_mode(tmp_path / "ledger.db")) == (0o775, 0o664)


def test_metrics_file_beside_existing_store_stays_readable(tmp_path):
    write_files(tmp_path, *RELEASED_FILES, "kafka.prom")
    tmp_path.chmod(0o755)
    write_snapshot(tmp_path)
    assert find_world_readable_files(tmp_path) == ["kafka.prom"]


def test_public_directory_keeps_its_mode_and_exposes_no_spark_output(tmp_path):
    tmp_path.chmod(0o1777)
    write_snapshot(tmp_path)
    create_private_path(tmp_path / "ledger.db", is_directory=False)
    write_files(tmp_path, "checked/j/tables/a.parquet")
    assert (get_mode(tmp_path), find_world_readable_files(tmp_path)) == (0o1777, [])
    assert (get_mode(tmp_path / "checked"), get_mode(tmp_path / "ledger.db")) == (0o700, 0o600)
