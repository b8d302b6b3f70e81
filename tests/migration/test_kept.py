"""What an import carries, as the server then shows and uses it."""

import uuid

import pytest

from ml2core.api import constants, stored
from ml2core.db import pools
from ml2core.testing.cloud import Insides
from tests.recorder import Recorder

from .conftest import SERVICES
from .source import BLUE, RED

only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def document(cloud, kind, row):
    return cloud.core.store.get(kind, [row["id"]])[row["id"]]


def test_a_cloud_is_served_as_it_was_and_can_grow(source, run_import, start):
    network = source.network(1, "10.0.0.0/24")
    port = source.port(network, "10.0.0.2", "a", name="Café 网络")
    number = {"standard_attr_id": port["standard_attr_id"]}
    for tag in ("prod", "Prod"):
        source.add("tags", **number, tag=tag)
    source.add("provisioningblocks", **number, entity="DHCP")
    shared = {"object_id": network["id"], "action": "access_as_shared", "target_project": "*"}
    source.add("networkrbacs", id=str(uuid.uuid4()), project_id=RED, **shared)
    source.add("quotas", id="1", project_id=BLUE, resource="network", limit=0)

    report = run_import()

    assert report["counts"] == {"network": 1, "subnet": 1, "port": 1, "rbac_policy": 1, "quota": 1}
    recorder = Recorder()
    cloud = start(SERVICES, recorder=recorder)
    assert (cloud.drain(), Insides(cloud).is_owed(), recorder.calls) == (0, False, [])
    shown = cloud.show("port", port)
    assert (shown["name"], shown["tags"]) == ("Café 网络", ["Prod", "prod"])
    assert (shown["revision_number"], shown["created_at"]) == (7, "2024-05-06T07:08:09Z")
    assert (shown["status"], shown["binding:vif_type"]) == ("ACTIVE", "ovs")
    assert Insides(cloud).blocks([port["id"]]) == {"DHCP"}
    shown = cloud.show("network", network)
    assert (shown["shared"], shown["subnets"]) == (True, [network["subnet"]["id"]])
    assert cloud.update("port", port, name="new")["revision_number"] == 8
    assert cloud.port(network)["fixed_ips"][0]["ip_address"] == "10.0.0.3"
    taken = {"provider:network_type": "vxlan", "provider:segmentation_id": 1}
    assert cloud.request("POST", "networks", {"network": taken}).error == (409, "TunnelIdInUse")
    reply = cloud.request("POST", "networks", {"network": {"project_id": BLUE}})
    assert reply.error == (409, "OverQuota")


@only_sqlite
def test_each_binding_keeps_its_levels(source, run_import, start):
    network = source.network(70_000, "10.0.0.0/24")
    vlan = {"network_type": "vlan", "physical_network": "physnet1", "segmentation_id": 3000}
    dynamic = source.resource("networksegments", network_id=network["id"], is_dynamic=True, **vlan)
    port = source.port(network, "10.0.0.2")
    source.tables["ml2_port_bindings"].clear()
    source.bind(port, "b", network["segment"], status="INACTIVE")
    source.bind(port, "a", network["segment"], dynamic, profile='{"slot": 3}')
    source.add("porttrusted", port_id=port["id"], trusted=True)

    report = run_import(ini="[ml2]\nmechanism_drivers = logger")

    assert ["bound by openvswitch" in each for each in report["warnings"]] == [True]
    cloud = start(SERVICES)
    active, inactive = stored.bindings_of(document(cloud, "port", port))
    levels = [level["bound_segment"]["id"] for level in active["_levels"]]
    assert (active["binding:host_id"], levels) == ("a", [network["segment"]["id"], dynamic["id"]])
    assert active["binding:profile"] == {"slot": 3, "trusted": True}
    assert (inactive["binding:host_id"], len(inactive["_levels"])) == ("b", 1)
    assert cloud.show("network", network)["provider:segmentation_id"] == 70_000


@only_sqlite
def test_agents_keep_their_versions_and_their_work(source, run_import, start):
    network = source.network(1, "10.0.0.0/24")
    router, _ = source.router(network)
    switch = source.agent(constants.AGENT_TYPE_OVS, "a", {"Port": "1.10"})
    l3 = source.agent(constants.AGENT_TYPE_L3, "a")
    dhcp = source.agent(constants.AGENT_TYPE_DHCP, "b")
    dhcp["admin_state_up"] = False
    source.add("routerl3agentbindings", router_id=router["id"], l3_agent_id=l3["id"])
    source.add("networkdhcpagentbindings", network_id=network["id"], dhcp_agent_id=dhcp["id"])

    run_import()

    cloud = start(SERVICES)
    assert cloud.show("agent", switch)["resource_versions"] == {"Port": "1.10"}
    assert [a["id"] for a in cloud.call("GET", f"routers/{router['id']}/l3-agents")] == [l3["id"]]
    [serving] = cloud.call("GET", f"networks/{network['id']}/dhcp-agents")
    assert (serving["id"], serving["admin_state_up"]) == (dhcp["id"], False)


@only_sqlite
def test_a_rule_keeps_its_address_group(source, run_import, start):
    office = source.resource("address_groups")
    source.add("address_associations", address_group_id=office["id"], address="192.0.2.0/28")
    group = source.resource("securitygroups", stateful=False)
    own = {"security_group_id": group["id"]}
    source.resource("securitygrouprules", **own, remote_address_group_id=office["id"])
    source.add("default_security_group", project_id=RED, **own)

    run_import()

    cloud = start(SERVICES)
    shown = cloud.call("GET", f"security-groups/{group['id']}")
    [rule] = shown["security_group_rules"]
    assert (shown["stateful"], rule["remote_address_group_id"]) == (False, office["id"])
    assert cloud.call("GET", f"address-groups/{office['id']}")["addresses"] == ["192.0.2.0/28"]
    assert cloud.port(project_id=RED)["security_groups"] == [group["id"]]


@only_sqlite
@pytest.mark.parametrize(("has_the_table", "count"), [(False, 4), (True, 0)])
def test_default_rules_stay_only_if_neutron_had_no_table(
    source, run_import, start, has_the_table, count
):
    if has_the_table:
        source.tables["securitygroupdefaultrules"] = []
    run_import()
    assert len(start(SERVICES).call("GET", "default-security-group-rules")) == count


@only_sqlite
def test_what_uses_a_port_or_a_subnet_still_holds_it(source, run_import, start):
    inside, outside = source.network(1, "10.0.0.0/24"), source.network(2, "198.51.100.0/24")
    source.add("externalnetworks", network_id=outside["id"], is_default=False)
    router, interface = source.router(inside)
    gateway = source.port(outside, "198.51.100.2", device_owner="network:router_gateway")
    router["gw_port_id"], gateway["device_id"] = gateway["id"], router["id"]
    source.add("routerports", router_id=router["id"], port_id=gateway["id"])
    source.add("auto_allocated_topologies", network_id=inside["id"], router_id=router["id"])
    parent, child = source.port(inside, "10.0.0.2"), source.port(inside, "10.0.0.3")
    trunk = source.resource("trunks", port_id=parent["id"])
    tag = {"segmentation_type": "vlan", "segmentation_id": 5}
    source.add("subports", trunk_id=trunk["id"], port_id=child["id"], **tag)
    source.resource(
        "floatingips",
        floating_ip_address="198.51.100.3",
        floating_network_id=outside["id"],
        fixed_port_id=parent["id"],
        fixed_ip_address="10.0.0.2",
        floating_port_id=source.port(outside, "198.51.100.3")["id"],
        router_id=router["id"],
    )

    run_import()

    cloud = start(SERVICES)
    assert cloud.show("network", outside)["router:external"]
    assert cloud.call("GET", f"auto-allocated-topology/{RED}")["id"] == inside["id"]
    refusals = [cloud.request("DELETE", f"ports/{p['id']}").error for p in (parent, child)]
    assert refusals == [(409, "PortInUseAsTrunkParent"), (409, "PortInUseAsSubPort")]
    path = f"routers/{router['id']}/remove_router_interface"
    reply = cloud.request("PUT", path, {"port_id": interface["id"]})
    assert reply.error == (409, "RouterInterfaceInUseByFloatingIP")


@only_sqlite
def test_more_rows_than_one_page(source, run_import):
    networks = [source.network(n + 1, f"10.0.{n}.0/24") for n in range(5)]
    for n, network in enumerate(networks):
        for last in range(2, 203):
            source.port(network, f"10.0.{n}.{last}", "a")
    steps = []
    assert run_import(progress=lambda *step: steps.append(step))["counts"]["port"] == 1005
    assert steps[-2:] == [("ports", 1000, 1005), ("ports", 1005, 1005)]


@only_sqlite
def test_addresses_with_more_gaps_than_a_page_has_stay_taken(
    source, run_import, start, monkeypatch
):
    monkeypatch.setattr(pools, "MOST_RANGES", 4)
    monkeypatch.setattr(pools, "FEWEST_RANGES", 2)
    network = source.network(1, "10.0.0.0/24")
    for number in range(2, 22, 2):
        source.port(network, f"10.0.0.{number}")
    run_import()
    cloud = start(SERVICES)
    made = [cloud.port(network)["fixed_ips"][0]["ip_address"] for _ in range(11)]
    assert made == [f"10.0.0.{number}" for number in (*range(3, 23, 2), 22)]
