"""A VM moves between hosts by the bindings API, as in a live migration."""

import time

import pytest

from ml2core.api.datapath import tap_name
from ml2core.lab import machines
from tests.processes import eventually

pytestmark = [pytest.mark.packets, pytest.mark.alone]


def prepare(cloud, vm, target, device):
    """Give the paused guest a device on the target, and wait until it is wired there."""
    port, tap = vm.port, tap_name(vm.port["id"])
    cloud.api.request("POST", f"ports/{port['id']}/bindings", {"binding": {"host": target}})
    log = cloud.lab.folder(target) / "l2.log"
    reports = log.read_text().count(f"Device {tap} is up")
    machines.wire(cloud.lab, vm.name, device, target, tap)
    vm.run("ip", "link", "set", "dev", device, "address", port["mac_address"], "mtu", 1450)
    eventually(lambda: log.read_text().count(f"Device {tap} is up") > reports)


def move(cloud, vm, hosts, devices):
    """As with Nova, the guest resumes on the target before the activation."""
    (source, target), (old, new) = hosts, devices
    bindings = f"ports/{vm.port['id']}/bindings"
    steps = f"link set {old} down", f"address add {vm.address}/24 dev {new}", f"link set {new} up"
    assert not machines.inside(cloud.lab, vm.name).batch("ip", [step.split() for step in steps])
    cloud.api.request("PUT", f"{bindings}/{target}/activate")
    # The lab's hosts share a kernel, in which deleting a device holds up every agent.
    time.sleep(1)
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
