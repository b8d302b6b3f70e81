"""Tagged frames cross a trunk. They are built by hand, since the kernel may lack 802.1Q."""

import socket

import pytest

from ml2core.api.datapath import tap_name
from ml2core.lab import machines, ovn
from ml2core.testing import frames
from tests.processes import eventually

from .test_moves import move, prepare

pytestmark = pytest.mark.packets


def send(vm, frame, device="eth0"):
    commands = machines.inside(vm.cloud.lab, vm.name)
    with commands.open_socket(socket.AF_PACKET, socket.SOCK_RAW) as out:
        out.sendto(frame, (device, 0))


def pings(vm, subport, tag, peer, device="eth0"):
    """Whether the answer comes back with the same tag."""
    mac, address = subport["mac_address"], subport["fixed_ips"][0]["ip_address"]
    seen, echo = vm.capture(device, "-Qin"), frames.icmp(address, peer.address, 8, b"ping" * 7)
    for content in (frames.arp(mac, address, peer.address), echo):
        frame = frames.ethernet(mac, peer.port["mac_address"], frames.tagged(tag, content))
        send(vm, frame, device)
    heard = seen()
    return f"vlan {tag}," in heard and f"{peer.address} > {address}: ICMP echo reply" in heard


def prepare_on_a_trunk_bridge(cloud, vm, trunk, child):
    """Nova keeps to the bridge that Neutron once named, and os-vif makes it."""
    target, bridge = cloud.machine("ovs2"), f"tbr-{trunk['id']}"[:14]
    netdev = ("--", "set", "Bridge", bridge, "datapath_type=netdev")
    tap = tap_name(vm.port["id"])
    target.run("ovs-vsctl", "add-br", bridge, *netdev, "--", "add-port", bridge, tap)
    cloud.cleanup.callback(target.run, "ovs-vsctl", "del-br", bridge)
    prepare(cloud, vm, "ovs2", "eth1")
    assert f"sub{child['id'][:11]}" in target.run("ovs-vsctl", "list-ports", "br-int")


def test_a_tagged_frame_crosses_a_trunk_wherever_the_parent_is(cloud):
    def change(action, **subport):
        cloud.api.request("PUT", f"trunks/{trunk['id']}/{action}", {"sub_ports": [subport]})

    def becomes(status):
        eventually(lambda: cloud.api.request("GET", f"trunks/{trunk['id']}")["status"] == status)

    red, blue = cloud.network(), cloud.network()
    neighbour, peer = cloud.vm(red, "lb1", port_security_enabled=False), cloud.vm(blue, "lb1")
    parent = cloud.create("ports", network_id=red["id"], port_security_enabled=False)
    child = cloud.create("ports", network_id=blue["id"])
    vlan = {"port_id": child["id"], "segmentation_type": "vlan"}
    trunk = cloud.create("trunks", port_id=parent["id"], sub_ports=[vlan | {"segmentation_id": 7}])
    cloud.cleanup.callback(cloud.update, "ports", parent["id"], **{"binding:host_id": ""})
    vm = cloud.plug(parent, "ovs1")
    assert vm.port["binding:vif_details"]["bridge_name"] == "br-int"
    becomes("ACTIVE")
    eventually(lambda: pings(vm, child, 7, peer) and vm.pings(neighbour.address))
    assert not pings(vm, child, 8, peer)

    # The parent's network is no way onto the subport's VLAN.
    seen, mac = vm.capture("eth0", "-Qin"), neighbour.port["mac_address"]
    for tag in (7, 8):
        content = frames.tagged(tag, frames.udp("10.0.0.98", "10.0.0.99", (9, 9)))
        send(neighbour, frames.ethernet(mac, parent["mac_address"], content))
    heard = seen()
    assert "10.0.0.98" not in heard.partition("vlan 8,")[0]
    # OVN drops every tagged frame from a port that is no trunk.
    assert ("vlan 8," in heard) != cloud.lab.has_ovn

    change("remove_subports", **vlan)
    eventually(lambda: not pings(vm, child, 7, peer))
    change("add_subports", **vlan, segmentation_id=8)
    eventually(lambda: pings(vm, child, 8, peer))

    if cloud.lab.has_ovn:
        prepare(cloud, vm, "ovs2", "eth1")
    else:
        prepare_on_a_trunk_bridge(cloud, vm, trunk, child)
    move(cloud, vm, ("ovs1", "ovs2"), ("eth0", "eth1"))
    eventually(lambda: pings(vm, child, 8, peer, "eth1") and vm.pings(neighbour.address))
    becomes("ACTIVE")
    if cloud.lab.has_ovn:
        ovn.detach(cloud.lab, "ovs2", parent["id"])
    vm.run("ip", "link", "delete", "dev", "eth1")
    becomes("DOWN")
