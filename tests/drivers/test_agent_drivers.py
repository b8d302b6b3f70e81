import pytest

from ml2core.api import SimpleAgentMechanismDriverBase


class HyperV(SimpleAgentMechanismDriverBase):
    def __init__(self):
        super().__init__("HyperV agent", "hyperv", {"port_filter": False})

    def get_allowed_network_types(self, agent):
        return ["local", "flat", "vlan"]

    def get_mappings(self, agent):
        return agent["configurations"]["vswitch_mappings"]


def test_three_kinds_of_host_share_one_network(start):
    cloud = start("[ml2]\nmechanism_drivers = openvswitch,linuxbridge,hyperv", hyperv=HyperV())
    cloud.heartbeat("h1")
    cloud.heartbeat(
        "h2", "Linux bridge agent", bridge_mappings={}, interface_mappings={"physnet1": "eth1"}
    )
    cloud.heartbeat("h3", "HyperV agent", vswitch_mappings={"physnet1": "external"})
    network = cloud.network(
        {"provider:network_type": "vlan", "provider:physical_network": "physnet1"}
    )
    ports = [cloud.port(network, host=host) for host in ("h1", "h2", "h3")]
    assert [port["binding:vif_type"] for port in ports] == ["ovs", "bridge", "hyperv"]
    assert cloud.port(cloud.network(), host="h3")["binding:vif_type"] == "binding_failed"


def test_a_host_binds_the_segment_that_it_can_reach(cloud):
    cloud.heartbeat("h1", tunnel_types=[])
    segments = [{"provider:network_type": "vxlan"}, {"provider:network_type": "vlan"}]
    port = cloud.port(cloud.network(segments=segments), host="h1")
    (level,) = cloud._server.engine.get("port", [port["id"]])[port["id"]]["_levels"]
    assert level["bound_segment"]["network_type"] == "vlan"


@pytest.mark.parametrize(
    ("attributes", "reported", "vif_type"),
    [
        ({"binding:vnic_type": "baremetal"}, {}, "binding_failed"),
        ({"binding:vnic_type": "vdpa"}, {}, "binding_failed"),
        ({"binding:vnic_type": "direct"}, {}, "binding_failed"),
        (
            {"binding:vnic_type": "direct", "binding:profile": {"capabilities": ["switchdev"]}},
            {},
            "ovs",
        ),
        ({"binding:vnic_type": "smart-nic"}, {}, "binding_failed"),
        ({"binding:vnic_type": "smart-nic"}, {"baremetal_smartnic": True}, "ovs"),
        ({}, {"tunnel_types": 7}, "binding_failed"),
    ],
)
def test_what_open_vswitch_binds(start, attributes, reported, vif_type):
    cloud = start("[OVS_DRIVER]\nvnic_type_prohibit_list = vdpa")
    cloud.heartbeat("h1", **reported)
    assert cloud.port(None, attributes, host="h1")["binding:vif_type"] == vif_type


def test_open_vswitch_tells_the_hypervisor_how_to_plug(cloud):
    cloud.heartbeat("h1", integration_bridge="br-vm")
    assert cloud.port(host="h1")["binding:vif_details"] == {
        "connectivity": "l2",
        "port_filter": True,
        "ovs_hybrid_plug": False,
        "ovs_create_tap": True,
        "datapath_type": "system",
        "bridge_name": "br-vm",
        "bound_drivers": {"0": "openvswitch"},
    }
    cloud.heartbeat(
        "h2", datapath_type="netdev", ovs_capabilities={"iface_types": ["dpdkvhostuserclient"]}
    )
    port = cloud.port(host="h2")
    assert (port["binding:vif_type"], port["binding:vif_details"]["vhostuser_mode"]) == (
        "vhostuser",
        "server",
    )
    assert (
        port["binding:vif_details"]["vhostuser_socket"]
        == f"/var/run/openvswitch/vhu{port['id'][:11]}"
    )


@pytest.mark.parametrize(
    ("ini", "reported", "vnic_type"),
    [
        ("[OVS_DRIVER]\novs_create_tap = false", {}, "normal"),
        ("", {"ovs_hybrid_plug": True}, "normal"),
        ("", {"datapath_type": "netdev"}, "normal"),
        ("", {}, "direct"),
    ],
)
def test_nova_makes_only_a_tap_that_goes_on_a_kernel_switch(start, ini, reported, vnic_type):
    cloud = start(ini)
    cloud.heartbeat("h1", **reported)
    wanted = {"binding:vnic_type": vnic_type, "binding:profile": {"capabilities": ["switchdev"]}}
    port = cloud.port(None, wanted, host="h1")
    assert port["binding:vif_type"] == "ovs"
    assert "ovs_create_tap" not in port["binding:vif_details"]


def test_the_logger_shows_each_hook_and_what_changed(start, caplog):
    caplog.set_level("INFO", "ml2drivers")
    cloud = start("[ml2]\nmechanism_drivers = logger")
    cloud.port(host="h1")
    lines = [r.getMessage() for r in caplog.records if r.name.endswith(".logger")]
    assert [line.split()[0] for line in lines[-5:]] == [
        "create_port_precommit",
        "create_port_postcommit",
        "bind_port",
        "update_port_precommit",
        "update_port_postcommit",
    ]
    assert lines[-1].endswith("changed=binding:vif_type")


@pytest.mark.parametrize(("network_type", "status"), [("vlan", 201), ("flat", 400)])
def test_linux_bridges_carry_tags_except_on_a_flat_network(start, network_type, status):
    cloud = start("[ml2]\nmechanism_drivers = linuxbridge")
    body = {"provider:network_type": network_type, "provider:physical_network": "physnet1"}
    cloud.delete("network", cloud.network(body))
    reply = cloud.request("POST", "networks", {"network": body | {"vlan_transparent": True}})
    assert reply.status == status
