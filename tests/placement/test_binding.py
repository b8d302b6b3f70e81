"""A port with an allocation is bound only by the driver that owns the provider."""

import uuid

import pytest

from ml2core.api import MechanismDriver
from ml2core.api.placement import provider_id
from ml2core.plugin.binding.explain import explain
from ml2drivers.mechanism.linuxbridge import LinuxBridgeMechanismDriver
from ml2drivers.mechanism.openvswitch import OpenVSwitchMechanismDriver

from .support import agent_on, report

OVS, LINUXBRIDGE = (
    provider_id(driver.resource_provider_uuid5_namespace, "h1.example.com", "br-a")
    for driver in (OpenVSwitchMechanismDriver, LinuxBridgeMechanismDriver)
)
NAMES = {"host": "h1", "resource_provider_hypervisors": {"br-a": "h1.example.com"}}
VLAN = {"provider:network_type": "vlan", "provider:physical_network": "physnet1"}


def bind(cloud, allocation, network=VLAN):
    """The drivers that bound the port, or else the explanation."""
    cloud.subnet(network := cloud.network(network))
    port = cloud.port(network, {"binding:profile": {"allocation": allocation}}, host="h1")
    if drivers := port["binding:vif_details"].get("bound_drivers"):
        return list(drivers.values())
    return "\n".join(explain(cloud._server.engine, port["id"]).lines)


def test_the_provider_chooses_among_the_host_s_drivers(cloud):
    report(cloud, **NAMES)
    report(cloud, agent_type="Linux bridge agent", **NAMES)
    assert bind(cloud, {"group": OVS}) == ["openvswitch"]
    assert bind(cloud, {"group": LINUXBRIDGE}) == bind(cloud, LINUXBRIDGE) == ["linuxbridge"]
    assert bind(cloud, {}) == ["openvswitch"]
    for unowned in ({"a": OVS, "b": LINUXBRIDGE}, str(uuid.uuid4())):
        assert "no driver on this host owns the allocation" in bind(cloud, unowned)
    for malformed in ({"group": 5}, [OVS], "br-a"):
        assert "must name providers" in bind(cloud, malformed)


def test_a_disabled_agent_owns_nothing(cloud):
    report(cloud, **NAMES)
    cloud.update("agent", agent_on(cloud, "h1"), admin_state_up=False)
    assert "no driver on this host owns" in bind(cloud, OVS)


class Rack(MechanismDriver):
    claims = False

    def responsible_for_ports_allocation(self, context):
        return self.claims

    def bind_port(self, context):
        (segment,) = context.segments_to_bind
        if segment["network_type"] == "vxlan":
            wanted = {"network_type": "vlan", "physical_network": "physnet1"}
            context.continue_binding(segment["id"], [context.allocate_dynamic_segment(wanted)])
        else:
            context.set_binding(segment["id"], "other", {})


@pytest.mark.parametrize("claims", [False, True])
def test_only_the_last_level_is_the_owner_s_and_there_is_one_owner(start, claims):
    rack = Rack()
    rack.claims = claims
    cloud = start("[ml2]\nmechanism_drivers = rack,openvswitch", rack=rack)
    report(cloud, **NAMES)
    outcome = bind(cloud, OVS, network={})
    if claims:
        assert "rack and openvswitch each claim" in outcome
    else:
        assert outcome == ["rack", "openvswitch"]
