import pytest

from tests.support.servers.s3 import run_s3_server


@pytest.fixture(scope="session")
def s3():
    with run_s3_server() as server:
        yield server


@pytest.fixture
def s3_store(s3, monkeypatch):
    """A new store's URL, with the AWS variables set for it."""
    s3.apply(monkeypatch)
    return s3.create_store()
