import pytest

from ml2core import config
from ml2core.rpc import MessageBus


@pytest.fixture
def bus():
    bus = MessageBus(config.load([]))
    yield bus
    bus.close()
