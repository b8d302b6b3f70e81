import socket

import pytest

from ml2core import config
from ml2core.rpc import MessageBus, PluginClient

from .support import agent_state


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


@pytest.fixture
def agent_on(cloud):
    """Makes the client of an L2 agent that has reported from a host."""

    def agent_on(host, **more):
        client = PluginClient(cloud.core.bus, host)
        client.report_state(agent_state(host, **more))
        return client

    return agent_on


@pytest.fixture
def network(cloud):
    cloud.subnet(network := cloud.network())
    return network
