"""Neutron's DHCP and metadata agents."""

import uuid

import pytest

from ml2core.api import ApiError, RequestContext

from .support import MISSING, Agent

HOST = "net1.example.org"


@pytest.fixture
def agent(cloud):
    return Agent(cloud, "dhcp", HOST).start()


def device_id(agent, network):
    return f"dhcp{uuid.uuid5(uuid.NAMESPACE_DNS, agent.host.split('.')[0])}-{network['id']}"


def make_port(agent, network):
    subnets = agent.call("get_network_info", network_id=network["id"], host=agent.host)["subnets"]
    port = {
        "name": "",
        "admin_state_up": True,
        "network_id": network["id"],
        "project_id": network["project_id"],
        "device_id": device_id(agent, network),
        "fixed_ips": [{"subnet_id": each["id"]} for each in subnets],
    }
    return agent.call("create_dhcp_port", "1.1", port={"port": port}, host=agent.host)


def active(agent):
    return agent.call("get_active_networks_info", "1.1", host=agent.host, enable_dhcp_filter=False)


def is_blocked(cloud, port):
    return cloud.core.is_object_blocked(RequestContext(), port["id"], "port")


def test_a_network_is_served_from_start_to_end(cloud, network, agent):
    cloud.subnet(network, "10.1.0.0/24", enable_dhcp=False)
    cloud.subnet(network, "2001:db8::/64", ipv6_address_mode="slaac", ipv6_ra_mode="slaac")
    [served] = active(agent)
    assert (served["id"], served["mtu"], len(served["subnets"])) == (network["id"], 1450, 3)
    own, vm = make_port(agent, network), cloud.port(network, dns_name="web")
    assert (own["device_owner"], own["binding:host_id"]) == ("network:dhcp", HOST)
    assert make_port(agent, network)["id"] == own["id"]
    assert agent.call("get_dhcp_port", "1.8", port_id=own["id"])["fixed_ips"] == own["fixed_ips"]
    info = agent.call("get_network_info", network_id=network["id"], host=HOST)
    assert (len(info["subnets"]), info["non_local_subnets"]) == (2, [])
    [listed] = (each for each in info["ports"] if each["id"] == vm["id"])
    assert listed["dns_assignment"][0]["fqdn"] == "web.example.org."
    assert is_blocked(cloud, vm)
    agent.call("dhcp_ready_on_ports", "1.5", port_ids=[vm["id"], own["id"], MISSING])
    assert not is_blocked(cloud, vm)
    agent.call("release_dhcp_port", network_id=network["id"], device_id=own["device_id"], host=HOST)
    assert [each["id"] for each in cloud.search("port")] == [vm["id"]]
    cloud.update("network", network, admin_state_up=False)
    assert active(agent) == []


def test_what_has_gone_is_null(cloud, network, agent):
    gone = {"port": {"network_id": MISSING, "device_id": "x"}}
    assert agent.call("get_network_info", network_id=MISSING, host=HOST) is None
    assert agent.call("create_dhcp_port", "1.1", port=gone, host=HOST) is None
    assert agent.call("update_dhcp_port", "1.1", port_id=MISSING, port=gone, host=HOST) is None
    assert agent.call("release_dhcp_port", network_id=MISSING, device_id="x", host=HOST) is None


def test_a_full_subnet_is_the_error_that_the_agent_knows(cloud, agent):
    cloud.subnet(network := cloud.network(), "10.0.0.0/30")
    cloud.port(network)
    with pytest.raises(ApiError) as refusal:
        make_port(agent, network)
    assert refusal.value.error_type == "IpAddressGenerationFailure"


def test_no_port_waits_for_a_network_without_dhcp(cloud, agent):
    subnet = cloud.subnet(network := cloud.network())
    assert is_blocked(cloud, port := cloud.port(network))
    cloud.update("subnet", subnet, enable_dhcp=False)
    agent.call("get_network_info", network_id=network["id"], host=HOST)
    assert not is_blocked(cloud, port)


def test_each_change_is_cast_to_the_networks_host_alone(cloud, agent):
    cloud.subnet(network := cloud.network())
    idle = Agent(cloud, "dhcp", "idle").start()
    ear, other = agent.watch_dhcp(), idle.watch_dhcp()

    def heard():
        return {method: arguments["payload"] for method, arguments in ear.take()}

    assert heard().keys() == {"subnet_create_end", "network_create_end"}
    port = cloud.port(network)
    assert heard()["port_create_end"]["port"]["fixed_ips"] == port["fixed_ips"]
    cloud.update("port", port, name="no news")
    assert heard() == {}
    cloud.update("port", port, dns_name="db")
    assert heard()["port_update_end"]["port"]["dns_assignment"][0]["hostname"] == "db"
    cloud.delete("port", port)
    gone = {"port_id": port["id"], "network_id": network["id"], "fixed_ips": port["fixed_ips"]}
    assert heard() == {"port_delete_end": gone | {"priority": 6}}
    subnet = cloud.update("subnet", cloud.search("subnet")[0], dns_nameservers=["192.0.2.53"])
    assert heard()["subnet_update_end"]["subnet"]["network_id"] == network["id"]
    cloud.update("network", network, admin_state_up=False)
    assert heard()["network_update_end"]["network"]["admin_state_up"] is False
    cloud.delete("subnet", subnet)
    assert heard()["subnet_delete_end"]["subnet_id"] == subnet["id"]
    assert other.take() == []
    cloud.delete("network", network)
    assert heard() == {"network_delete_end": {"network_id": network["id"], "priority": 2}}


def test_a_network_that_moves_keeps_its_address(cloud, agent):
    cloud.subnet(network := cloud.network())
    own, heir = make_port(agent, network), Agent(cloud, "dhcp", "heir").start()
    ears = agent.watch_dhcp(), heir.watch_dhcp()
    ears[0].take()
    claim = {"port_id": own["id"], "port": {"port": {"device_id": device_id(heir, network)}}}
    old, new = (cloud.search("agent", f"host={host}")[0]["id"] for host in (HOST, "heir"))
    cloud.call("POST", f"agents/{new}/dhcp-networks", {"network_id": network["id"]})
    assert heir.call("update_dhcp_port", "1.1", host="heir", **claim) is None
    cloud.call("DELETE", f"agents/{old}/dhcp-networks/{network['id']}")
    assert [method for method, _ in ears[0].take()] == ["network_delete_end"]
    assert "network_create_end" in dict(ears[1].take())
    assert agent.call("update_dhcp_port", "1.1", host=HOST, **claim) is None
    claimed = heir.call("update_dhcp_port", "1.1", host="heir", **claim)
    assert (claimed["fixed_ips"], claimed["binding:host_id"]) == (own["fixed_ips"], "heir")


def test_our_agent_takes_over_the_host_and_its_port(cloud, agent):
    cloud.subnet(network := cloud.network())
    own, ear = make_port(agent, network), agent.watch_dhcp()
    ear.take()
    agent.report(binary="ml2-dhcp-agent", start_flag=True)
    [served] = agent.call("get_dhcp_networks", host=HOST, network_ids=[network["id"]])
    assert served["port_id"] == own["id"]
    cloud.port(network)
    assert {method for method, _ in ear.take()} == {"dhcp_changed"}
    agent.start()
    assert make_port(agent, network)["id"] == own["id"]


def test_the_metadata_agent_finds_exactly_one_port(cloud, network):
    agent = Agent(cloud, "metadata").start()
    port, _ = cloud.port(network, device_id="vm"), cloud.port(network)
    cloud.port()
    on_it, address = {"network_id": [network["id"]]}, port["fixed_ips"][0]["ip_address"]

    def devices(**filters):
        return [each["device_id"] for each in agent.call("get_ports", filters=filters)]

    assert devices(**on_it, fixed_ips={"ip_address": [address]}) == ["vm"]
    assert devices(**on_it, mac_address=[port["mac_address"]]) == ["vm"]
    assert devices(network_id=[], fixed_ips={"ip_address": [address]}) == []
    assert devices(**on_it, fixed_ips={"ip_address": []}) == []
    found = agent.call("get_networks", "1.7", filters={"id": [network["id"]]}, fields=["mtu"])
    assert found == [{"mtu": 1450}]
