"""A VM moves between hosts by the bindings API, as in a live migration."""

import socket
import time

import pytest

from ml2core.api.datapath import tap_name
from ml2core.lab import machines, ovn
from tests.processes import eventually

pytestmark = [pytest.mark.packets, pytest.mark.alone]


def prepare(cloud, vm, target, device):
    """Give the paused guest a device on the target, and wait until it is wired there."""
    port, tap = vm.port, tap_name(vm.port["id"])
    cloud.api.request("POST", f"ports/{port['id']}/bindings", {"binding": {"host": target}})
    if cloud.lab.has_ovn:
        _add_device(cloud, vm, target, device)
        ovn.attach(cloud.lab, target, port["id"], 1442)
        cloud.cleanup.callback(ovn.detach, cloud.lab, target, port["id"])
        installed = ("--if-exists", "get", "Interface", tap, "external_ids:ovn-installed")
        eventually(lambda: "true" in cloud.machine(target).run("ovs-vsctl", *installed))
        return
    log = cloud.lab.folder(target) / "l2.log"
    reports = log.read_text().count(f"Device {tap} is up")
    _add_device(cloud, vm, target, device)
    eventually(lambda: log.read_text().count(f"Device {tap} is up") > reports)


def _add_device(cloud, vm, host, device):
    mtu = cloud.api.request("GET", f"networks/{vm.port['network_id']}")["mtu"]
    machines.wire(cloud.lab, vm.name, device, host, tap_name(vm.port["id"]))
    vm.run("ip", "link", "set", "dev", device, "address", vm.port["mac_address"], "mtu", mtu)


def announce(vm, device):
    """QEMU sends a RARP frame when the guest resumes, and OVN waits for it."""
    mac = bytes.fromhex(vm.port["mac_address"].replace(":", ""))
    header = b"\xff" * 6 + mac + bytes.fromhex("8035 0001 0800 06 04 0003")
    commands = machines.inside(vm.cloud.lab, vm.name)
    with commands.open_socket(socket.AF_PACKET, socket.SOCK_RAW) as out:
        out.sendto((header + (mac + bytes(4)) * 2).ljust(60, b"\0"), (device, 0))


def move(cloud, vm, hosts, devices):
    """As with Nova, the guest resumes on the target before the activation."""
    (source, target), (old, new) = hosts, devices
    bindings = f"ports/{vm.port['id']}/bindings"
    steps = f"link set {old} down", f"address add {vm.address}/24 dev {new}", f"link set {new} up"
    assert not machines.inside(cloud.lab, vm.name).batch("ip", [step.split() for step in steps])
    if cloud.lab.has_ovn:
        announce(vm, new)
    cloud.api.request("PUT", f"{bindings}/{target}/activate")
    # The lab's hosts share a kernel, in which deleting a device holds up every agent.
    time.sleep(1)
    if cloud.lab.has_ovn:
        ovn.detach(cloud.lab, source, vm.port["id"])
    vm.run("ip", "link", "delete", "dev", old)
    cloud.api.request("DELETE", f"{bindings}/{source}")


@pytest.mark.parametrize(
    ("first", "second", "third"),
    [("lb1", "lb2", "ovs2"), ("ovs1", "ovs2", "lb1")],
    ids=["linuxbridge", "openvswitch"],
)
def test_a_move_loses_at_most_five_of_ten_pings_a_second(cloud, first, second, third):
    network = cloud.network()
    vm, peers = cloud.vm(network, first), [cloud.vm(network, host) for host in (first, third)]
    # On the way out the target is new to the network, and on the way back it has a peer.
    for hosts, devices in (
        ((first, second), ("eth0", "eth1")),
        ((second, first), ("eth1", "eth0")),
    ):
        eventually(lambda: all(peer.pings(vm.address) for peer in peers))
        pings = [peer.keep_pinging(vm.address, interval=0.1) for peer in peers]
        prepare(cloud, vm, hosts[1], devices[1])
        time.sleep(0.5)
        move(cloud, vm, hosts, devices)
        eventually(lambda: all(peer.pings(vm.address) for peer in peers))
        time.sleep(1)
        lost = [stop() for stop in pings]
        print(f"From {hosts[0]} to {hosts[1]}, the peers on {first} and {third} lost {lost}")
        assert max(map(len, lost)) <= 5
        assert vm.status() == "ACTIVE"
