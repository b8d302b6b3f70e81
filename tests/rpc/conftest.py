import socket

import pytest

from ml2core import config
from ml2core.rpc import MessageBus


@pytest.fixture
def bus():
    bus = MessageBus(config.load([]))
    yield bus
    bus.close()


@pytest.fixture
def closed_port():
    """A port of our own that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
