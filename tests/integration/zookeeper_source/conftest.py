import pytest

from kafka_audit.runtime.embedded_zookeeper import start_embedded_zookeeper
from tests.integration.zookeeper_source.chroot import Chroot
from tests.support.lab.releases import KAFKA_1_1, KAFKA_2_8
from tests.support.lab.zookeeper import ZooKeeper


@pytest.fixture(scope="module")
def address():
    with start_embedded_zookeeper(jvm_options=["-XX:TieredStopAtLevel=1"]) as address:
        yield address


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(None, id="3.9"),
        pytest.param(KAFKA_2_8, id="3.5", marks=pytest.mark.slow),
        pytest.param(KAFKA_1_1, id="3.4", marks=pytest.mark.slow),
    ],
)
def any_address(request, tmp_path_factory):
    """A server of each generation. Those before 3.6 have no read-only multi."""
    if request.param is None:
        yield request.getfixturevalue("address")
        return
    with ZooKeeper(request.param, tmp_path_factory.mktemp("zookeeper")) as server:
        yield server.address


@pytest.fixture
def kafka(address):
    with Chroot(address) as kafka:
        yield kafka


@pytest.fixture
def any_kafka(any_address):
    with Chroot(any_address) as kafka:
        yield kafka
