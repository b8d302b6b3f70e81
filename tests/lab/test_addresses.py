"""An address works at once at its new MAC address, whatever its neighbours had cached.

Their entries are made to last, so that only an announcement can put them right. OVN announces
nothing to VMs, so there they must ask again, and get the new answer.
"""

import sys

import pytest

from ml2core.lab import vms
from ml2core.testing import frames
from tests.processes import eventually

from .harness import Vm
from .routed import Routed

pytestmark = pytest.mark.packets

ADDRESSES = ("10.0.0.50", "fd00:10::50")
_SEND = """
import socket, sys
for frame in sys.argv[1:]:
    socket.socket(socket.AF_PACKET, socket.SOCK_RAW).sendto(bytes.fromhex(frame), ("eth0", 0))
"""
_TRUST = "echo {} | tee /proc/sys/net/ipv?/neigh/[enq]*/base_reachable_time_ms"


def remember(run):
    """`run` runs a program in a namespace, which is to trust its neighbour entries for long."""
    run("sh", "-c", _TRUST.format(3_600_000))
    run("ip", "neighbour", "flush", "all")


def reach(neighbours, addresses):
    def is_reached(machine):
        if machine.cloud.lab.has_ovn and isinstance(machine, Vm):
            machine.run("ip", "neighbour", "flush", "all")
        return all(map(machine.pings, addresses))

    eventually(lambda: all(map(is_reached, neighbours)), 20)


def fixed(addresses):
    return [{"ip_address": each} for each in addresses]


def retire(cloud, vm):
    vms.unplug(cloud.lab, vm.port["id"])
    cloud.delete("ports", vm.port["id"])


@pytest.mark.parametrize("kind", ["vxlan", "flat"])
def test_an_address_is_reused_changes_its_mac_and_goes_to_a_running_vm(cloud, host, kind):
    network = cloud.network(kind, ipv6=True)
    neighbours = [cloud.vm(network, each) for each in ("lb1", "ovs2")]
    for vm in neighbours:
        remember(vm.run)
    first = cloud.vm(network, host, fixed_ips=fixed(ADDRESSES))
    reach(neighbours, ADDRESSES)

    retire(cloud, first)
    second = cloud.vm(network, host, fixed_ips=fixed(ADDRESSES))
    reach(neighbours, ADDRESSES)

    second.update(**{"binding:host_id": ""})
    second.update(mac_address="fa:16:3e:12:34:56")
    second = cloud.plug(second.port, host)
    reach(neighbours, ADDRESSES)

    third = cloud.vm(network, host)
    retire(cloud, second)
    third.run("ip", "address", "add", f"{ADDRESSES[0]}/24", "dev", "eth0")
    third.run("ip", "address", "add", f"{ADDRESSES[1]}/64", "dev", "eth0", "nodad")
    third.update(fixed_ips=third.port["fixed_ips"] + fixed(ADDRESSES))
    reach(neighbours, ADDRESSES)


@pytest.mark.agents_only("it looks inside the DHCP agent's namespace")
def test_a_dhcp_server_reaches_a_reused_address(cloud, host):
    network = cloud.network(dhcp=True, port_security_enabled=False)

    def inside(*words, **options):
        namespace = f"qdhcp-{network['id']}"
        return cloud.machine("ovs1").run("ip", "netns", "exec", namespace, *words, **options)

    def is_reached():
        return "bytes from" in inside("ping", "-c1", "-w1", ADDRESSES[0], check=False)

    first, heir = cloud.vm(network, host, fixed_ips=fixed(ADDRESSES[:1])), cloud.vm(network, host)
    remember(inside)
    eventually(is_reached)
    # With no new lease, from which dnsmasq would learn the MAC address.
    retire(cloud, first)
    heir.run("ip", "address", "add", f"{ADDRESSES[0]}/24", "dev", "eth0")
    heir.update(fixed_ips=heir.port["fixed_ips"] + fixed(ADDRESSES[:1]))
    eventually(is_reached, 20)


def test_a_virtual_address_moves_between_ports_without_port_security(cloud):
    network = cloud.network(ipv6=True, port_security_enabled=False)
    neighbours = [cloud.vm(network, each) for each in ("lb1", "ovs1")]
    for vm in neighbours:
        remember(vm.run)
    v4, v6 = ADDRESSES
    for vm in [cloud.vm(network, each) for each in ("ovs2", "lb2", "lb1", "ovs1")]:
        reach(neighbours, [vm.address])
        vm.run("sysctl", "net.ipv6.conf.eth0.ndisc_notify=1", "net.ipv6.conf.eth0.accept_dad=0")
        vm.run("ip", "address", "add", f"{v4}/24", "dev", "eth0")
        vm.run("ip", "address", "add", f"{v6}/64", "dev", "eth0")
        mac = vm.port["mac_address"]
        claim = frames.ethernet(mac, frames.BROADCAST, frames.arp(mac, v4, v4))
        vm.run(sys.executable, "-Sc", _SEND, claim.hex())
        reach(neighbours, ADDRESSES)
        vm.run("ip", "address", "flush", "dev", "eth0", "scope", "global")


def test_routers_and_the_outside_follow_fixed_and_floating_addresses(cloud):
    site = Routed(cloud)
    for run in (site.a.run, site.outside.run, *(() if cloud.lab.has_ovn else [site.inside])):
        remember(run)
    cloud.cleanup.callback(site.outside.run, "sh", "-c", _TRUST.format(30_000))
    cloud.cleanup.callback(site.outside.run, "ip", "neighbour", "flush", "all")
    floating = site.floating_ip(site.b)
    address, own = floating["floating_ip_address"], [site.b.address, site.b.address6]
    reach([site.outside], [address])
    reach([site.a], own)

    # The fixed address goes to a new port.
    retire(cloud, site.b)
    heir = cloud.vm({"id": site.b.port["network_id"]}, "lb1", fixed_ips=fixed(own))
    cloud.update("floatingips", floating["id"], port_id=heir.port["id"])
    reach([site.outside], [address])
    reach([site.a], own)

    # The floating one goes to another router.
    network, other = cloud.network(port_security_enabled=False), site.new_router()
    [subnet] = cloud.api.find("subnets", network_id=network["id"])
    vm = cloud.vm(network, "lb2")
    remember(vm.run)
    port = cloud.create("ports", network_id=network["id"], fixed_ips=fixed(["10.0.0.1"]))
    path = f"routers/{other['id']}"
    cloud.api.request("PUT", f"{path}/add_router_interface", {"port_id": port["id"]})
    reach([vm], ["10.0.0.1"])
    # Its interface is made anew, so the VM's gateway has a new MAC address too.
    cloud.api.request("PUT", f"{path}/remove_router_interface", {"port_id": port["id"]})
    site.attach(other, subnet_id=subnet["id"])
    if cloud.lab.has_ovn:
        # Until OVN has the change, the former interface would answer.
        own = {"device_id": other["id"], "network_id": network["id"]}
        eventually(lambda: cloud.api.find("ports", status="ACTIVE", **own))
        cloud.settle()
        reach([vm], ["10.0.0.1"])
    cloud.cleanup.callback(cloud.delete, "floatingips", floating["id"])
    cloud.update("floatingips", floating["id"], port_id=vm.port["id"])
    retire(cloud, heir)
    reach([site.outside], [address])
