"""Neutron's L3 agent, and the agents that need what the server lacks."""

import pytest

from ml2core.api import BadRequest
from ml2core.plugin.binding.explain import explain
from tests.services.routing import Fwaas, Site

from .support import Agent, Ear, new_forwarding, new_policy


@pytest.fixture
def site(cloud):
    return Site(cloud)


def sync(agent):
    return agent.ask_l3("sync_routers", router_ids=agent.ask_l3("get_router_ids", "1.9"))


def explained(cloud, port):
    return "\n".join(explain(cloud.core.store, port["id"]).lines)


def test_a_router_has_neutrons_shape(cloud, site):
    agent, policy = Agent(cloud, "l3", agent_mode="legacy").start(), new_policy(cloud)
    assert agent.ask_l3("get_host_ha_router_count", "1.11") == 0
    ear = Ear(cloud, "l3_agent", "routers_updated", host="a")
    router, port = site.router(), cloud.port(site.private)
    floating = site.floating(port_id=port["id"], qos_policy_id=policy["id"]).body["floatingip"]
    gateway = {"network_id": site.public["id"], "enable_snat": False, "qos_policy_id": policy["id"]}
    cloud.update("router", router, external_gateway_info=gateway)
    assert router["id"] in ear.take()[-1][1]["routers"]
    [synced] = sync(agent)
    assert agent.ask_l3("sync_routers", router_ids=None) == [synced]
    assert (synced["enable_snat"], synced["gw_port_host"], synced["ha"]) == (False, "a", False)
    assert synced["external_gateway_info"]["qos_policy_id"] == policy["id"]
    for each in (synced["gw_port"], *synced["_interfaces"]):
        assert (each["fixed_ips"][0]["prefixlen"], each["binding:host_id"]) == (24, "a")
        assert each["address_scopes"] == {"4": None, "6": None}
    [listed] = synced["_floatingips"]
    assert (listed["fixed_ip_address_scope"], listed["qos_policy_id"]) == (None, policy["id"])
    statuses = {"router_id": router["id"], "fip_statuses": {floating["id"]: "ACTIVE"}}
    agent.ask_l3("update_floatingip_statuses", "1.1", **statuses)
    assert cloud.show("floatingip", floating)["status"] == "ACTIVE"
    assert cloud.show("router", router)["status"] == "ACTIVE"
    cloud.update("router", router, admin_state_up=False)
    assert sync(agent) == []


def test_port_forwardings(full_cloud):
    site = Site(cloud := full_cloud)
    agent = Agent(cloud, "l3", extensions=["port_forwarding"]).start()
    router, port, ear = site.router(), cloud.port(site.private), agent.watch("PortForwarding")
    floating = site.floating().body["floatingip"]
    address = floating["floating_ip_address"]
    made = new_forwarding(cloud, floating, port, external_port=2222, internal_port=22)
    [pulled] = agent.bulk_pull("PortForwarding", floatingip_id=[floating["id"]])
    assert (pulled["router_id"], pulled["floating_ip_address"]) == (router["id"], address)
    assert (pulled["external_port_range"], pulled["internal_port"]) == ("2222:2222", 22)
    assert ear.pushes() == [("created", pulled)]
    [synced] = sync(agent)
    assert synced["port_forwardings_fip_set"] == [f"{address}/32"]
    assert synced["fip_managed_by_port_forwardings"] == [floating["id"]]
    path = f"floatingips/{floating['id']}/port_forwardings/{made['id']}"
    cloud.call("PUT", path, {"port_forwarding": {"internal_port": 23}})
    pulled |= {"internal_port": 23, "internal_port_range": "23:23"}
    assert ear.pushes() == [("updated", pulled)]
    cloud.delete("port", port)
    assert ear.pushes() == [("deleted", pulled)]


@pytest.mark.parametrize("mode", ["dvr", "dvr_snat"])
def test_an_agent_that_needs_dvr_is_named(cloud, site, caplog, mode):
    agent = Agent(cloud, "l3", agent_mode=mode).start()
    agent.report()
    router, port = site.router(), cloud.port(site.private)
    complaint = "L3 agent on a needs what this server lacks: distributed routing (DVR)"
    assert caplog.text.count(complaint) == 1
    assert complaint in explained(cloud, port)
    assert cloud.show("router", router)["status"] == "ERROR"
    assert [len(cloud.search("router", f"status={s}")) for s in ("ERROR", "ACTIVE")] == [1, 0]
    assert len(sync(agent)) == 1
    with pytest.raises(BadRequest, match="DVR"):
        agent.ask_l3("get_agent_gateway_port", "1.2", network_id=site.public["id"])
    Agent(cloud, "l3", agent_mode="legacy").start()
    assert cloud.show("router", router)["status"] == "ACTIVE"
    assert "lacks" not in explained(cloud, port)


def test_an_agent_that_has_ha_routers_is_named(cloud, site, caplog):
    agent, router = Agent(cloud, "l3").start(), site.router()
    agent.ask_l3("update_ha_routers_states", "1.5", states={router["id"]: "active"})
    agent.report()
    assert "on a needs what this server lacks: HA routers" in caplog.text
    assert "HA routers" in explained(cloud, site.ports(router)["interface"])
    assert cloud.show("router", router)["status"] == "ERROR"


def test_what_an_l2_agent_needs_is_named(cloud, network, caplog):
    agent = Agent(cloud, "openvswitch", enable_distributed_routing=True, extensions=["qos", "log"])
    agent.versions["Port"] = "1.12"
    agent.start()
    lines = explained(cloud, cloud.port(network, host="a"))
    for words in ("DVR", "extension log", "Port objects of version 1.12"):
        assert words in lines and words in caplog.text
    assert "extension qos" not in lines
    with pytest.raises(BadRequest, match="DVR"):
        agent.call("get_dvr_mac_address_by_host", host="a")


def test_a_router_that_needs_a_firewall_is_not_left_open(start, caplog):
    site = Site(cloud := start("[DEFAULT]\nservice_plugins = router,firewall"))
    agent, router = Agent(cloud, "l3", extensions=["fwaas_v2"]).start(), site.router()
    assert len(sync(agent)) == 1
    Fwaas(cloud).make("group", ports=[site.ports(router)["interface"]["id"]])
    assert sync(agent) == []
    assert f"Router {router['id']} needs the extension firewall" in caplog.text
    assert cloud.show("router", router)["status"] == "ERROR"
