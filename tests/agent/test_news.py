"""Agents make no periodic full fetch, so each change that concerns them must reach them."""

import pytest

from ml2core.agent.dhcp.agent import DhcpAgent
from ml2core.agent.l3.agent import L3Agent
from ml2core.agent.l3.plan import Plan
from ml2core.api import RequestContext
from tests.rpc.support import Line

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def enlist(load, tmp_path):
    """Makes an agent that has reported. It is never started, so the host is untouched."""
    agents = []

    def enlist(kind, cloud):
        conf = load(f"[DEFAULT]\nhost = h1\nstate_path = {tmp_path}")
        agents.append(agent := kind(conf, Line(cloud.core.bus)))
        state = {name: getattr(agent, name) for name in ("agent_type", "host", "binary", "topic")}
        cloud.core.report_agent(RequestContext(), state | {"configurations": {"feeds": True}})
        return agent

    yield enlist
    for agent in agents:
        agent.feeds.stop()


def settle(cloud, agent):
    """All that some periods of `resync_interval` would bring."""
    for _ in range(3):
        cloud.drain()
        agent.feeds._check()
        agent.feeds._catch_up()
        agent._review_at = 0
        agent.learn(agent._take_work())


def test_a_server_that_restarts_with_another_option_is_asked_again(start, enlist):
    ini = "[DEFAULT]\ndns_domain = {}.example.\n[ml2]\nextension_drivers = port_security,dns"
    agent = enlist(DhcpAgent, cloud := start(ini.format("old")))
    cloud.subnet(network := cloud.network())
    settle(cloud, agent)

    def restart(domain):
        cloud = start(ini.format(domain))
        agent.bus._bus = cloud.core.bus
        agent.bus.calls.clear()
        settle(cloud, agent)
        return agent._networks[network["id"]].domain

    assert restart("old") == "old.example" and "fetch_feeds" not in agent.bus.calls
    assert restart("new") == "new.example" and "fetch_feeds" in agent.bus.calls


def test_a_router_advertises_while_its_subnet_has_dhcp(start, enlist):
    agent = enlist(L3Agent, cloud := start("[DEFAULT]\nservice_plugins = router"))
    subnet = cloud.subnet(cloud.network(), "2001:db8::/64", enable_dhcp=False)
    router = cloud.create("router")
    cloud.call("PUT", f"routers/{router['id']}/add_router_interface", {"subnet_id": subnet["id"]})
    for wanted in (False, True, False):
        cloud.update("subnet", subnet, enable_dhcp=wanted)
        settle(cloud, agent)
        assert bool(Plan(agent._wanted[router["id"]]).advertising()) == wanted


@pytest.mark.parametrize(
    "edit", [{"binding:host_id": ""}, {"device_id": "reserved_dhcp_port"}, {"device_owner": ""}]
)
def test_a_dhcp_port_that_was_edited_is_put_right(cloud, enlist, edit):
    def own():
        found = cloud.search("port", "device_owner=network:dhcp")
        return [(port["binding:host_id"], port["device_id"]) for port in found]

    agent = enlist(DhcpAgent, cloud)
    cloud.subnet(cloud.network())
    settle(cloud, agent)
    [before] = own()
    cloud.update("port", cloud.search("port")[0], edit)
    settle(cloud, agent)
    assert own() == [before]
