"""The drivers for SR-IOV, macvtap, Hyper-V and InfiniBand, with their real agents' reports."""

import uuid

import pytest

from ml2core.api import ConfigError

DRIVERS = "[ml2]\nmechanism_drivers = openvswitch,sriovnicswitch,macvtap,hyperv,mlnx_infiniband\n"
SRIOV = "NIC Switch agent", {"device_mappings": {"physnet1": ["ens1", "ens2"]}}
MACVTAP = "Macvtap agent", {"interface_mappings": {"physnet1": "eth1"}}
HYPERV = "HyperV agent", {"vswitch_mappings": {"physnet1$": "external"}, "tunnel_types": []}
INFINIBAND = "Mellanox plugin agent", {"interface_mappings": {"physnet1": "ib0"}}
FLAT = {"provider:network_type": "flat", "provider:physical_network": "physnet1"}
VLAN = FLAT | {"provider:network_type": "vlan", "provider:segmentation_id": 101}
DIRECT = {"binding:vnic_type": "direct"}
MAC = "fa:16:3e:12:34:56"
MACVTAP_DETAILS = {"physical_interface": "eth1", "macvtap_mode": "bridge"}


@pytest.fixture
def cloud(start):
    return start(DRIVERS)


def report(cloud, agent, host="h1", **more):
    agent_type, configurations = agent
    return cloud.agent(host, agent_type, **configurations | more)


@pytest.mark.parametrize(
    ("agent", "vnic_type", "network", "vif_type", "details"),
    [
        (SRIOV, "direct", VLAN, "hw_veb", {"vlan": "101"}),
        (SRIOV, "macvtap", FLAT, "hw_veb", {"vlan": "0"}),
        (SRIOV, "accelerator-direct", VLAN, "hw_veb", {"vlan": "101"}),
        (MACVTAP, "normal", FLAT, "macvtap", MACVTAP_DETAILS | {"macvtap_source": "eth1"}),
        (
            MACVTAP,
            "normal",
            VLAN,
            "macvtap",
            MACVTAP_DETAILS | {"macvtap_source": "eth1.101", "vlan": 101},
        ),
        (HYPERV, "normal", VLAN, "hyperv", {}),
        (HYPERV, "direct", {"provider:network_type": "local"}, "hyperv", {}),
        (INFINIBAND, "direct", VLAN, "ib_hostdev", {"physical_network": "physnet1"}),
        (INFINIBAND, "direct", {"provider:network_type": "local"}, "ib_hostdev", {}),
    ],
)
def test_a_port_is_bound_and_waits_for_its_agent(
    cloud, agent, vnic_type, network, vif_type, details
):
    agent = report(cloud, agent)
    wanted = {"binding:vnic_type": vnic_type, "device_owner": "compute:nova"}
    port = cloud.port(cloud.network(network), wanted, host="h1")
    del port["binding:vif_details"]["bound_drivers"]
    assert (port["binding:vif_type"], port["status"]) == (vif_type, "DOWN")
    assert port["binding:vif_details"] == {"connectivity": "l2", "port_filter": False} | details
    agent.port_up(port)
    assert cloud.show("port", port)["status"] == "ACTIVE"


@pytest.mark.parametrize(
    ("agent", "attributes"), [(SRIOV, DIRECT), (MACVTAP, {}), (HYPERV, {}), (INFINIBAND, DIRECT)]
)
def test_none_binds_a_tunnel_or_a_network_that_the_host_lacks(cloud, agent, attributes):
    report(cloud, agent)
    for network in ({}, FLAT | {"provider:physical_network": "physnet10"}):
        port = cloud.port(cloud.network(network), attributes, host="h1")
        assert port["binding:vif_type"] == "binding_failed"


def test_a_whole_card_is_active_at_once_with_or_without_an_agent(cloud):
    report(cloud, SRIOV)
    network = cloud.network(VLAN)
    wanted = {"binding:vnic_type": "direct-physical", "device_owner": "compute:nova"}
    for host in ("h1", "h2"):
        port = cloud.port(network, wanted, host=host)
        assert (port["binding:vif_type"], port["status"]) == ("hostdev_physical", "ACTIVE")
    assert cloud.port(None, wanted, host="h1")["binding:vif_type"] == "binding_failed"


def test_sr_iov_leaves_switchdev_and_prohibited_ports_to_others(start):
    cloud = start(
        "[ml2]\nmechanism_drivers = sriovnicswitch,openvswitch\n"
        "[SRIOV_DRIVER]\nvnic_type_prohibit_list = direct-physical"
    )
    report(cloud, SRIOV)
    cloud.heartbeat("h1")
    network = cloud.network(VLAN)
    offloaded = DIRECT | {"binding:profile": {"capabilities": ["switchdev"]}}
    assert cloud.port(network, offloaded, host="h1")["binding:vif_type"] == "ovs"
    whole = cloud.port(network, {"binding:vnic_type": "direct-physical"}, host="h1")
    assert whole["binding:vif_type"] == "binding_failed"


def test_sr_iov_refuses_to_prohibit_what_it_never_binds(start):
    with pytest.raises(ConfigError, match="vnic_type_prohibit_list"):
        start(DRIVERS + "[SRIOV_DRIVER]\nvnic_type_prohibit_list = driect")


def test_sr_iov_claims_the_providers_that_neutron_gave_its_cards(cloud):
    report(cloud, SRIOV, resource_provider_bandwidths={"ens2": {"egress": 10, "ingress": 10}})
    network, namespace = cloud.network(VLAN), uuid.UUID("87f1895c-73bb-11e8-9008-c4d987b2a692")
    for card, vif_type in (("ens2", "hw_veb"), ("ens9", "binding_failed")):
        profile = {"binding:profile": {"allocation": str(uuid.uuid5(namespace, f"h1:{card}"))}}
        assert cloud.port(network, DIRECT | profile, host="h1")["binding:vif_type"] == vif_type


def test_macvtap_shortens_a_long_interface_as_its_agent_does(cloud):
    report(cloud, MACVTAP, interface_mappings={"physnet1": "enp129s0f1np1"})
    port = cloud.port(cloud.network(VLAN), host="h1")
    assert port["binding:vif_details"]["macvtap_source"] == "enp19cb088.101"


@pytest.mark.parametrize(
    ("pattern", "physical", "binds"),
    [
        (".*$", "physnet1", True),
        (r"my\-net\ .*$", "my-net 7", True),
        ("physnet[0-9]+$", "physnet12", True),
        ("net1$", "physnet1", False),
        ("(a+)+$", "a" * 60 + "b", False),
        ("((a{1000}){1000}){1000}", "a", False),
        ("physnet(", "physnet(", False),
    ],
)
def test_hyper_v_mappings_are_patterns_and_no_pattern_hurts(cloud, pattern, physical, binds):
    network = cloud.network(FLAT | {"provider:physical_network": physical})
    report(cloud, HYPERV, vswitch_mappings={pattern: "external"})
    assert (cloud.port(network, host="h1")["binding:vif_type"] == "hyperv") is binds
    report(cloud, HYPERV, "h2", vswitch_mappings={pattern: "external", ".*": "other"})
    assert cloud.port(network, host="h2")["binding:vif_type"] == "hyperv"


def options(port):
    return {each["opt_name"]: each["opt_value"] for each in port["extra_dhcp_opts"]}


@pytest.mark.parametrize(
    ("ini", "prefix"),
    [("", "20"), ("[mlnx]\nclient_id_hardware = false", "ff:00:00:00:00:00:02:00:00:02:c9:00")],
)
def test_an_infiniband_port_has_its_client_id_while_it_is_bound(start, ini, prefix):
    cloud = start(DRIVERS + ini)
    report(cloud, INFINIBAND)
    report(cloud, INFINIBAND, "h2")
    own = {"extra_dhcp_opts": [{"opt_name": "mtu", "opt_value": "2044"}], "mac_address": MAC}
    expected = {"mtu": "2044", "client-id": f"{prefix}:fa:16:3e:00:00:12:34:56"}
    port = cloud.port(cloud.network(VLAN), DIRECT | own, host="h1")
    assert options(port) == options(cloud.show("port", port)) == expected
    assert options(cloud.update("port", port, {"binding:host_id": "h2"})) == expected
    assert options(cloud.update("port", port, {"binding:host_id": ""})) == {"mtu": "2044"}


def test_other_ports_get_no_client_id(cloud):
    cloud.heartbeat("h1")
    port = cloud.update("port", cloud.port(device_owner="compute:nova"), {"binding:host_id": "h1"})
    assert (port["binding:vif_type"], options(port)) == ("ovs", {})
