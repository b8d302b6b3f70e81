"""Why a port, a router or an agent is down."""

import pytest

from ml2core.api import constants
from ml2core.inventory import Inventory, agent_fault, port_fault, router_fault
from ml2core.testing import Cloud


@pytest.fixture
def cloud(tmp_path):
    with Cloud(tmp_path, "[DEFAULT]\nservice_plugins = router") as running:
        yield running


def fault(cloud, function, kind, resource):
    inventory = Inventory(cloud._server.plugin)
    return function(inventory, inventory.get(kind, resource["id"]))


def test_a_port_on_its_way_up_and_down(cloud):
    def why():
        return fault(cloud, port_fault, "port", port)

    agent, port = cloud.agent("h1"), cloud.port()
    assert why() == "not bound to a host"
    cloud.update("port", port, {"binding:host_id": "h2"})
    assert "openvswitch: host h2 has no Open vSwitch agent" in why()
    cloud.update("port", port, {"binding:host_id": "h1", "device_owner": "compute:nova"})
    assert why() == "not wired on host h1; nothing has reported it up"
    agent.die()
    assert why() == "not wired on host h1; its Open vSwitch agent is dead"
    agent.port_up(port)
    assert why() is None
    assert agent_fault(cloud.search("agent")[0]).startswith("dead; last heartbeat at")
    cloud.update("port", port, admin_state_up=False)
    assert why() == "disabled"


def test_a_router_needs_an_agent(cloud):
    assert fault(cloud, router_fault, "router", cloud.create("router")) == "no L3 agent runs it"
    cloud.agent("n1", constants.AGENT_TYPE_L3)
    router = cloud.create("router")
    assert fault(cloud, router_fault, "router", router) is None
    cloud.update("router", router, admin_state_up=False)
    assert fault(cloud, router_fault, "router", router) == "disabled"


def test_a_kind_that_is_off_and_an_empty_filter_find_nothing(cloud):
    cloud.port()
    inventory = Inventory(cloud._server.plugin)
    assert inventory.find("trunk") == inventory.find("port", id=[]) == []
    assert len(inventory.find("port")) == 1
