"""A call costs the same however many other projects there are, in steps of SQLite's machine."""

import itertools

import pytest

from ml2core.api import constants
from ml2core.rpc import PluginClient, topics
from tests.statements import stepping

from .routing import Fwaas

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

INI = """
[DEFAULT]
service_plugins = router,firewall,qos
agent_down_time = 3600
[ml2]
extension_drivers = port_security,qos
"""
CROWD = 10
# Choosing a new resource's agent compares some agents; test_dhcp.py shows that they are few.
CHOOSING = ("ORDER BY agents.heartbeat_timestamp", "GROUP BY")


def move_in(cloud, public, pool, name):
    """Makes what one project has, with agents of its own. Yields each call's name after it."""
    own, fwaas, bus = {"project_id": name}, Fwaas(cloud), cloud.core.bus
    cloud.heartbeat(name)
    cloud.heartbeat(name, constants.AGENT_TYPE_DHCP)
    cloud.heartbeat(name, constants.AGENT_TYPE_L3, extensions=["firewall"])
    yield "first heartbeats"
    policy = cloud.call("POST", "qos/policies", {"policy": own})
    network = cloud.network(own, qos_policy_id=policy["id"])
    yield "create a network"
    drawn = own | {"ip_version": 4, "subnetpool_id": pool["id"]}
    subnet = cloud.create("subnet", drawn, network_id=network["id"])
    yield "create a subnet"
    cloud.update("subnet", subnet, name="renamed")
    yield "update a subnet"
    ids = bus.call(None, topics.PLUGIN, "get_dhcp_network_ids", {"host": name})
    assert bus.call(None, topics.PLUGIN, "get_dhcp_networks", {"host": name, "network_ids": ids})
    yield "a DHCP agent's resync"
    port, agent = cloud.port(network, own, host=name), PluginClient(bus, name)
    agent.get_devices_details_list([f"tap{port['id'][:11]}"])
    agent.update_device_list([port["mac_address"]])
    yield "wire a port"
    rule = {"minimum_bandwidth_rule": {"min_kbps": 1}}
    cloud.call("POST", f"qos/policies/{policy['id']}/minimum_bandwidth_rules", rule)
    yield "raise a minimum"
    router = cloud.create("router", own, external_gateway_info={"network_id": public["id"]})
    yield "create a router"
    path = f"routers/{router['id']}"
    added = cloud.request("PUT", f"{path}/add_router_interface", {"subnet_id": subnet["id"]})
    yield "add an interface"
    cloud.update("router", router, name="renamed")
    yield "update a router"
    assert cloud.call("GET", f"{path}/l3-agents")
    yield "list a router's agents"
    cloud.create("floatingip", own, floating_network_id=public["id"], port_id=port["id"])
    yield "create a floating IP"
    rule = fwaas.make("rule", **own)
    fwaas.put("rule", rule, action="reject")
    ingress = fwaas.make("policy", **own, firewall_rules=[rule["id"]])["id"]
    fwaas.make("group", **own, ingress_firewall_policy_id=ingress, ports=[added.body["port_id"]])
    assert fwaas.put("rule", rule, action="allow").status == 200
    yield "set up a firewall"
    pull = {"resource_type": "FirewallGroup", "version": "1.0"}
    pull["filter_kwargs"] = {"ports": [added.body["port_id"]]}
    assert bus.call(None, topics.PLUGIN, "bulk_pull", pull)
    yield "pull a firewall group"
    group = cloud.call("POST", "security-groups", {"security_group": own})
    body = {"security_group_id": group["id"], "direction": "ingress"}
    cloud.call("POST", "security-group-rules", {"security_group_rule": body})
    cloud.call("DELETE", f"security-groups/{group['id']}")
    yield "a security group's life"
    share = {"object_type": "network", "object_id": network["id"], "action": "access_as_shared"}
    made = cloud.call("POST", "rbac-policies", {"rbac_policy": share | {"target_tenant": "other"}})
    cloud.call("DELETE", f"rbac-policies/{made['id']}")
    cloud.call("POST", "rbac-policies", {"rbac_policy": share | {"target_tenant": "other"}})
    yield "share a network"
    spare = cloud.network(own)
    cloud.create("subnet", drawn, network_id=spare["id"], enable_dhcp=False)
    cloud.delete("network", spare)
    yield "a subnet's life"


def test_no_call_reads_what_other_projects_have(start):
    cloud = start(INI)
    cloud.subnet(public := cloud.network({"router:external": True}), enable_dhcp=False)
    pool = cloud.create("subnetpool", prefixes=["10.0.0.0/8"], min_prefixlen=24, default_quota=999)

    def costs(name):
        found = {}
        with stepping(cloud) as steps:
            for call in move_in(cloud, public, pool, name):
                found[call] = steps.copy()
                steps.clear()
        return found

    costs("first")
    before = costs("second")
    for number in range(CROWD):
        list(move_in(cloud, public, pool, f"p{number}"))
    grown = [
        (call, statement)
        for call, steps in costs("last").items()
        for statement in steps
        if steps[statement] - before[call][statement] >= CROWD
        if not (call.startswith("create") and any(each in statement for each in CHOOSING))
    ]
    assert grown == []


def grown_statements(cloud, grow, call):
    """Those of `call` that take a step for each of the 50 things that `grow` adds."""
    found = []
    for _ in range(2):
        grow()
        call()
        with stepping(cloud) as steps:
            call()
        found.append(steps.copy())
    return [statement for statement, more in (found[1] - found[0]).items() if more >= 50]


def test_a_subnets_life_does_not_read_the_networks_other_subnets(cloud):
    cloud.heartbeat("h1", constants.AGENT_TYPE_DHCP)
    network, numbers = cloud.network(), itertools.count()
    on = {"network_id": network["id"], "ip_version": 4}

    def grow():
        subnets = [on | {"cidr": f"10.0.{next(numbers)}.0/24"} for _ in range(50)]
        cloud.call("POST", "subnets", {"subnets": subnets})

    def life():
        subnet = cloud.subnet(network, "10.0.200.0/24")
        cloud.update("subnet", subnet, name="renamed")
        cloud.delete("subnet", subnet)

    assert grown_statements(cloud, grow, life) == []


def test_agents_are_found_and_chosen_without_reading_all(cloud):
    cloud.heartbeat("h1", constants.AGENT_TYPE_L3)
    numbers = itertools.count()

    def grow():
        for _ in range(50):
            cloud.heartbeat(f"h{next(numbers)}", constants.AGENT_TYPE_DHCP)

    def calls():
        assert len(cloud.search("agent", "agent_type=l3 Agent")) == 1
        cloud.subnet(network := cloud.network())
        assert cloud.call("GET", f"networks/{network['id']}/dhcp-agents")
        cloud.delete("network", network)

    assert grown_statements(cloud, grow, calls) == []
