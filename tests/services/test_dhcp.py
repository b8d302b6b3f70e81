"""The server's side of DHCP, with the test in the agents' place."""

import time

import pytest

from ml2core.api import RequestContext
from ml2core.rpc import PluginClient, topics
from ml2core.services import scheduling
from ml2core.services.dhcp import hosting
from ml2core.verify import faults
from tests.statements import counting

DHCP = "DHCP agent"


@pytest.fixture
def wait(monkeypatch):
    """Moves the clocks on."""

    def wait(seconds):
        for clock in ("time", "monotonic"):
            before = getattr(time, clock)
            monkeypatch.setattr(time, clock, lambda before=before: before() + seconds)

    return wait


def call(cloud, method, **arguments):
    return cloud.core.bus.call(None, topics.PLUGIN, method, arguments)


def served(cloud, host):
    ids = call(cloud, "get_dhcp_network_ids", host=host)
    return call(cloud, "get_dhcp_networks", host=host, network_ids=ids)


def agent(cloud, host):
    cloud.heartbeat(host, DHCP)
    return cloud.search("agent", f"host={host}&agent_type={DHCP}")[0]


def hosts(cloud, network):
    return sorted(a["host"] for a in cloud.call("GET", f"networks/{network['id']}/dhcp-agents"))


def with_subnet(cloud, cidr="192.0.2.0/24", **attributes):
    cloud.subnet(network := cloud.network(), cidr, **attributes)
    return network


def dhcp_ports(cloud):
    return cloud.search("port", "device_owner=network:dhcp")


def balance(cloud):
    cloud.driver("ml2core-dhcp").scheduler.balance()


def wired_port(cloud, network):
    cloud.heartbeat("compute")
    port = cloud.port(network, host="compute")
    PluginClient(cloud.core.bus, "compute").update_device_list([port["id"]])
    return port


def test_networks_that_need_dhcp_are_spread_over_the_agents(cloud):
    early = with_subnet(cloud)
    assert hosts(cloud, early) == []
    agent(cloud, "a"), agent(cloud, "b")
    balance(cloud)
    networks = [early, *(with_subnet(cloud) for _ in range(3))]
    assert [hosts(cloud, each) for each in networks] == [["a"], ["b"], ["a"], ["b"]]
    assert hosts(cloud, with_subnet(cloud, enable_dhcp=False)) == []
    assert hosts(cloud, with_subnet(cloud, "fd00::/64", ipv6_address_mode="slaac")) == []


def test_a_request_chooses_among_the_enabled_agents_that_were_heard_last(cloud, wait, monkeypatch):
    monkeypatch.setattr(scheduling, "_CANDIDATES", 2)
    for host in "abcd":
        wait(2)
        last = agent(cloud, host)
    cloud.update("agent", last, admin_state_up=False)
    assert [hosts(cloud, with_subnet(cloud)) for _ in range(3)] == [["b"], ["c"], ["b"]]


def test_an_agents_resync_costs_the_same_for_many_networks(cloud):
    def cost(more):
        for _ in range(more):
            with_subnet(cloud)
        served(cloud, "a")
        with counting(cloud) as statements:
            return len(served(cloud, "a")), statements

    agent(cloud, "a")
    (one, few), (four, many) = cost(1), cost(3)
    assert (one, four, len(many)) == (1, 4, len(few))


def test_a_network_can_have_several_agents(start):
    cloud = start("[DEFAULT]\ndhcp_agents_per_network = 2")
    agent(cloud, "a")
    network = with_subnet(cloud)
    agent(cloud, "b"), agent(cloud, "c")
    assert [len(served(cloud, host)) for host in "abc"] == [1, 1, 0]
    assert len(dhcp_ports(cloud)) == 2
    cloud.delete("network", network)
    assert served(cloud, "a") == dhcp_ports(cloud) == []


def test_an_operator_moves_a_network_and_its_dhcp_address_stays(cloud):
    a, b = (f"agents/{agent(cloud, host)['id']}/dhcp-networks" for host in "ab")
    network = with_subnet(cloud)
    served(cloud, "a")
    [before], body = dhcp_ports(cloud), {"network_id": network["id"]}
    assert cloud.request("POST", a, body).error == (409, "NetworkHostedByDHCPAgent")
    refused = cloud.request("DELETE", f"{b}/{network['id']}")
    assert refused.error == (409, "NetworkNotHostedByDhcpAgent")
    assert cloud.request("POST", b, {"network_id": "x"}).error == (404, "NetworkNotFound")
    assert cloud.request("POST", b, []).status == 400
    cloud.call("DELETE", f"{a}/{network['id']}")
    balance(cloud)
    assert hosts(cloud, network) == []
    assert cloud.request("POST", b, body).status == 201
    assert (cloud.call("GET", a), cloud.call("GET", b)) == ([], [cloud.show("network", network)])
    served(cloud, "b")
    [after] = dhcp_ports(cloud)
    assert (after["fixed_ips"], after["binding:host_id"]) == (before["fixed_ips"], "b")
    cloud.call("DELETE", f"{b}/{network['id']}")
    cloud.port(network)
    assert hosts(cloud, network) == ["a"]


def test_a_network_leaves_a_dead_agent_but_not_after_an_outage(cloud, wait):
    agent(cloud, "a"), agent(cloud, "b")
    network = with_subnet(cloud)
    wait(100)
    balance(cloud)
    agent(cloud, "b")
    balance(cloud)
    assert hosts(cloud, network) == ["a"]
    wait(40)
    balance(cloud)
    assert hosts(cloud, network) == ["b"]


def test_the_dhcp_port_follows_the_subnets(cloud):
    agent(cloud, "a")
    network = cloud.network()
    full = cloud.subnet(network, "10.0.0.0/30")
    cloud.port(network)
    first, second = cloud.subnet(network, "10.1.0.0/24"), cloud.subnet(network, "fd00::/64")

    def subnets():
        described = [s["id"] for each in served(cloud, "a") for s in each["subnets"]]
        held = [ip["subnet_id"] for port in dhcp_ports(cloud) for ip in port["fixed_ips"]]
        assert sorted(held) == sorted(described)
        return described

    assert subnets() == [first["id"], second["id"]]
    cloud.update("subnet", full, enable_dhcp=False)
    cloud.update("subnet", first, enable_dhcp=False)
    assert subnets() == [second["id"]]
    cloud.delete("port", dhcp_ports(cloud)[0])
    assert subnets() == [second["id"]]
    cloud.delete("subnet", second)
    assert subnets() == dhcp_ports(cloud) == []


def test_a_port_is_active_once_it_is_wired_and_served(cloud):
    agent(cloud, "a")
    network = with_subnet(cloud)
    port, unplugged = wired_port(cloud, network), wired_port(cloud, network)
    PluginClient(cloud.core.bus, "compute").update_device_list([], [unplugged["id"]])
    assert cloud.show("port", port)["status"] == "DOWN"
    waiting = [each["id"] for each in served(cloud, "a")[0]["ports"] if each["waiting"]]
    assert sorted(waiting) == sorted([port["id"], unplugged["id"]])
    call(cloud, "dhcp_ready_on_ports", port_ids=waiting)
    assert [cloud.show("port", p)["status"] for p in (port, unplugged)] == ["ACTIVE", "DOWN"]


@pytest.mark.parametrize("end", ["agent deleted", "DHCP turned off"])
def test_a_port_does_not_wait_for_what_cannot_come(cloud, end):
    only = agent(cloud, "a")
    subnet = cloud.subnet(network := cloud.network())
    port = wired_port(cloud, network)
    if end == "agent deleted":
        cloud.delete("agent", only)
    else:
        cloud.update("subnet", subnet, enable_dhcp=False)
    assert served(cloud, "a") == []
    assert cloud.show("port", port)["status"] == "ACTIVE"


def test_dhcp_adds_no_statement_to_a_create(cloud):
    def cost():
        cloud.port(network := with_subnet(cloud))
        with counting(cloud) as statements:
            cloud.port(network)
        assert not [each for each in statements if "dhcp" in each or "agents" in each]
        return len(statements)

    without = cost()
    agent(cloud, "a")
    assert cost() == without


def test_a_large_cloud_is_searched_seldom_until_an_agent_changes(cloud, monkeypatch, wait):
    def searches():
        with counting(cloud) as statements:
            balance(cloud)
        return any("FROM subnets" in each for each in statements)

    first = agent(cloud, "h1")
    network = with_subnet(cloud)
    assert [searches(), searches()] == [True, True]
    monkeypatch.setattr(scheduling, "_SEARCH_RATE", 1 / 30)
    assert [searches(), searches()] == [True, False]
    wait(30)
    assert [searches(), searches()] == [True, False]
    agent(cloud, "h2")
    cloud.delete("agent", first)
    assert searches()
    assert hosts(cloud, network) == ["h2"]


@pytest.mark.parametrize("is_old", [False, True])
def test_only_a_port_on_a_served_subnet_waits(cloud, is_old):
    def waits(subnet):
        port = cloud.port(network, fixed_ips=[{"subnet_id": subnet["id"]}])
        return hosting.is_waiting(cloud.core.store.get("port", [port["id"]])[port["id"]])

    def make_old(write):
        document = dict(write.lock_one("network", network["id"]))
        del document[hosting.UNSERVED]
        write.amend("network", document)

    agent(cloud, "h1")
    network = cloud.network()
    if is_old:
        cloud.core.store.write(RequestContext(), make_old)
    subnets = [cloud.subnet(network, f"10.0.{n}.0/24", enable_dhcp=n == 0) for n in range(3)]
    cloud.delete("subnet", subnets.pop())
    assert list(map(waits, subnets)) == [True, False]
    for subnet in subnets:
        cloud.update("subnet", subnet, enable_dhcp=not subnet["enable_dhcp"])
    assert list(map(waits, subnets)) == [False, True]
    assert list(faults(cloud._server)) == []
