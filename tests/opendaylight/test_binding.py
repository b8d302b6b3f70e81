"""Binding by the hosts' configurations, and ports' status."""

import pytest

from ml2core.plugin.binding.explain import explain
from ml2core.testing.cloud import Insides

from .conftest import SERVER, poll


def status(cloud, port):
    poll(cloud)
    return cloud.show("port", port)["status"]


def explained(cloud, port):
    return "\n".join(explain(cloud._server.engine, port["id"]).lines)


def test_each_host_is_an_agent(cloud, odl):
    odl.hosts |= {"garbled": "{", "x" * 300: "{}"}
    odl.add_host("h3")
    poll(cloud)
    agents = {(a["host"], a["agent_type"], a["alive"]) for a in cloud.search("agent")}
    assert agents == {(host, "ODL L2", True) for host in ("h1", "h2", "h3")}


def test_without_the_feature_a_port_is_active_as_it_is_bound(cloud, odl):
    with odl.failing("down"):
        port = cloud.port(host="h1")
    assert (port["binding:vif_type"], port["status"]) == ("ovs", "ACTIVE")


def test_a_disabled_port_becomes_active_when_it_is_enabled(cloud):
    port = cloud.port(host="h1", admin_state_up=False)
    assert status(cloud, port) == "DOWN"
    cloud.update("port", port, admin_state_up=True)
    assert status(cloud, port) == "ACTIVE"


def test_with_the_feature_a_port_waits_for_the_controller(cloud, odl):
    odl.reports_port_status = True
    poll(cloud)
    port = cloud.port(host="h1")
    assert status(cloud, port) == "DOWN"
    odl.active_ports.add(port["id"])
    assert status(cloud, port) == "ACTIVE"

    cloud.update("port", port, {"binding:host_id": "h2"})
    cloud.driver("opendaylight").poll_port_status()
    assert cloud.show("port", port)["status"] == "DOWN", "the controller has not heard of h2"
    assert status(cloud, port) == "ACTIVE"


@pytest.mark.parametrize(
    "option",
    [
        "odl_features = operational-port-status",
        'odl_features_json = {"features": {"feature": '
        '[{"service-provider-feature": "neutron-extensions:operational-port-status"}]}}',
    ],
)
def test_features_can_be_configured(start, odl, option):
    cloud = start(SERVER + odl.ini + option)
    assert status(cloud, cloud.port(host="h1")) == "DOWN"


def test_a_new_host_is_asked_for_at_once(cloud, odl):
    odl.add_host("rack 1/h3?")
    assert cloud.port(host="rack 1/h3?")["binding:vif_type"] == "ovs"
    cloud.drain()
    assert "rack 1/h3?" in [agent["host"] for agent in cloud.search("agent")]


def test_a_port_that_met_an_outage_is_bound_after_it(cloud, odl):
    odl.add_host("h3")
    Insides(cloud).forget_heartbeat("h1", "ODL L2")
    with odl.failing("down"):
        ports = [cloud.port(host=host) for host in ("h1", "h3")]
    assert [port["binding:vif_type"] for port in ports] == ["binding_failed"] * 2
    assert [status(cloud, port) for port in ports] == ["ACTIVE"] * 2


def test_a_vhost_user_socket_is_named_after_the_port(cloud, odl):
    details = {"port_prefix": "vhu_", "vhostuser_socket": "/run/vhu_$PORT_ID", "has_dpdk": True}
    vnic = {"vnic_type": "normal", "vif_type": "vhostuser", "vif_details": details}
    odl.add_host("h1", supported_vnic_types=[vnic])
    poll(cloud)
    port = cloud.port(host="h1")
    assert port["binding:vif_details"]["vhostuser_socket"] == f"/run/vhu_{port['id'][:10]}"


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"allowed_network_types": ["gre"]}, "does not have vlan in its allowed_network_types"),
        ({"bridge_mappings": {}}, "does not have physnet1 in its bridge_mappings"),
        ({"supported_vnic_types": []}, "does not have normal in its supported_vnic_types"),
        ({"supported_vnic_types": [{"vnic_type": "normal"}]}, "has a malformed configuration"),
    ],
)
def test_a_host_that_cannot_carry_the_port_is_explained(cloud, odl, config, reason):
    odl.add_host("h1", **config)
    poll(cloud)
    vlan = {"provider:network_type": "vlan", "provider:physical_network": "physnet1"}
    port = cloud.port(cloud.network(vlan), host="h1")
    assert port["binding:vif_type"] == "binding_failed"
    assert f"host h1 {reason}" in explained(cloud, port)
