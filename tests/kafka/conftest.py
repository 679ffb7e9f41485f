import os

import pytest

from ingather.broker import Broker
from tests.kafka.rig import Rig


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    if address := os.environ.get("KAFKA_BOOTSTRAP"):
        yield address
    else:
        with Broker(tmp_path_factory.mktemp("kafka")) as broker:
            yield broker.address


@pytest.fixture
def rig(kafka, tmp_path):
    rig = Rig(kafka, tmp_path)
    yield rig
    rig.close()


@pytest.fixture
def own_broker(tmp_path):
    """For a test that harms its broker, or needs a cleaner that does not dawdle."""
    with Broker(tmp_path / "kafka", settings={"log.cleaner.backoff.ms": 200}) as broker:
        yield broker


@pytest.fixture
def own_rig(own_broker, tmp_path):
    rig = Rig(own_broker.address, tmp_path)
    yield rig
    rig.close()
