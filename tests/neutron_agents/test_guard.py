"""A server with an empty database, and agents that have work from another."""

import pytest

from ml2core.api import ServiceUnavailable

from .support import MISSING, SETTINGS, Agent

L3, L2 = "q-l3-plugin", "q-plugin"
PORT = {"resource_type": "Port", "version": "1.11", "filter_kwargs": {"id": [MISSING]}}
#: Each call whose empty answer makes an agent, Neutron's or ours, tear something down.
TEARING = [
    ("get_router_ids", L3, {"host": "a"}),
    ("sync_routers", L3, {"host": "a", "router_ids": [MISSING]}),
    ("sync_routers", L3, {"host": "a", "router_ids": None}),
    ("get_active_networks_info", L2, {"host": "a"}),
    ("get_dhcp_network_ids", L2, {"host": "a"}),
    ("get_dhcp_networks", L2, {"host": "a", "network_ids": [MISSING]}),
    ("bulk_pull", L2, PORT),
    ("get_devices_details_list", L2, {"host": "a", "devices": [MISSING]}),
    ("security_group_info_for_devices", L2, {"devices": [MISSING]}),
]


def refused(cloud):
    count = 0
    for method, topic, arguments in TEARING:
        try:
            cloud.core.bus.call(None, topic, method, arguments)
        except ServiceUnavailable as error:
            assert "ml2 db import" in error.message
            count += 1
    return count


@pytest.mark.parametrize("binary", ["neutron-agent", "ml2-agent"])
@pytest.mark.parametrize(("program", "things"), [("l3", "routers"), ("dhcp", "networks")])
def test_no_agent_is_told_to_tear_down(start, cloud, caplog, binary, program, things):
    assert Agent(cloud, program, **{things: 2}).report(binary=binary) == "new"
    assert f"on a has 2 {things}, and the database was empty" in caplog.text
    # Restarted agents count nothing, and a client's first network proves nothing.
    for each in ("l3", "dhcp"):
        Agent(cloud, each, routers=0, networks=0).start()
    assert refused(cloud) == len(TEARING)
    cloud.network()
    assert refused(start(SETTINGS)) == len(TEARING)


def test_the_operator_can_start_afresh(cloud):
    agent = Agent(cloud, "l3", routers=2).start()
    cloud.network()
    cloud.delete("agent", cloud.search("agent")[0])
    agent.report()
    assert refused(cloud) == 0


@pytest.mark.parametrize(("program", "call"), [("l3", TEARING[0]), ("dhcp", TEARING[3])])
def test_an_agent_that_has_not_said_what_it_has_must_wait(cloud, program, call):
    method, topic, arguments = call
    agent = Agent(cloud, program)
    with pytest.raises(ServiceUnavailable, match="heartbeat"):
        agent.call(method, "1.1", topic, **arguments)
    assert agent.start().call(method, "1.1", topic, **arguments) == []
    Agent(cloud, program, routers=1, networks=1).report()
    with pytest.raises(ServiceUnavailable, match="the database is empty"):
        agent.call(method, "1.1", topic, **arguments)


def test_the_last_router_can_go(cloud):
    agent = Agent(cloud, "l3", routers=0).start()
    router = cloud.create("router")
    Agent(cloud, "l3", routers=1).report()
    cloud.delete("router", router)
    assert agent.ask_l3("sync_routers", router_ids=[router["id"]]) == []
