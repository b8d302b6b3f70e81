import functools
import json

import pytest

from ml2core.api.datapath import tap_name
from ml2core.lab import vms
from ml2core.lab.layout import CONTROLLER
from tests.processes import eventually

from .routed import Routed

pytestmark = pytest.mark.packets

ADDRESSES = ("198.51.100.254", "[fe80::2001:db8%25eth0]")


def server_of(vm, address, *headers):
    url = f"http://{address}/openstack/latest/meta_data.json"
    options = [word for header in headers for word in ("--header", header)]
    said = vm.run("curl", "-gsf", "--noproxy", "*", "--max-time", 5, *options, url, check=False)
    return said and json.loads(said)["uuid"]


def check(one, other):
    for address in ADDRESSES:
        for vm, neighbour in ((one, other), (other, one)):
            forged = (
                f"X-Forwarded-For: {neighbour.address}",
                f"X-Instance-ID: {neighbour.port['device_id']}",
                f"X-Neutron-Network-ID: {neighbour.port['network_id']}",
            )
            found = eventually(functools.partial(server_of, vm, address, *forged))
            assert found == vm.port["device_id"] != neighbour.port["device_id"]


@pytest.mark.ovn_in_ci
def test_on_an_isolated_network_a_vm_fetches_its_own_metadata(cloud):
    network = cloud.network(dhcp=True, ipv6=True)
    named = cloud.vm(network, "lb1", dns_name="web")
    assert (named.lease["hostname"], named.lease["domain"]) == ("web", "lab.example")
    check(named, cloud.vm(network, "ovs2"))
    if cloud.lab.has_ovn:
        # The guest still knows the proxy, so it does not introduce itself again.
        inside = ("ip", "-n", f"ovnmeta-{network['id']}")
        cloud.machine("lb1").run(*inside, "neigh", "flush", "all")
        assert server_of(named, ADDRESSES[1]) == named.port["device_id"]


def test_behind_a_router_a_vm_fetches_its_own_metadata(cloud):
    # On OVN the route to the proxy comes by DHCP.
    site = Routed(cloud, dhcp=cloud.lab.has_ovn)
    check(site.a, site.b)


@pytest.mark.ovn_only
def test_an_ovn_host_serves_through_outages_and_damage_until_its_last_guest_has_gone(cloud):
    def is_served(vm):
        return server_of(vm, ADDRESSES[0]) == vm.port["device_id"]

    red, blue = cloud.network(dhcp=True), cloud.network(dhcp=True)
    same = {"fixed_ips": [{"ip_address": "10.0.0.50"}]}
    vm, twin = cloud.vm(red, "lb2", **same), cloud.vm(blue, "lb2", **same)
    host, namespace = cloud.machine("lb2"), f"ovnmeta-{red['id']}"
    eventually(lambda: is_served(vm) and is_served(twin))
    assert namespace not in cloud.machine("lb1").run("ip", "netns")
    vm.update(device_id="rebuilt")
    eventually(lambda: is_served(vm))

    proxy = host.run("ip", "netns", "pids", namespace)
    with cloud.killed(CONTROLLER, "ovn-sb"):
        assert is_served(vm)
        with cloud.killed("lb2", "ovn-metadata"):
            assert not is_served(vm)
    eventually(lambda: is_served(vm))
    # The agent's own commands run there for a moment too.
    eventually(lambda: host.run("ip", "netns", "pids", namespace) == proxy)

    host.run("ovs-vsctl", "del-port", tap_name(red["id"]))
    host.run("ip", "netns", "delete", f"ovnmeta-{blue['id']}")
    eventually(lambda: is_served(vm) and is_served(twin), 60)

    # What Neutron's agent would have left.
    outer = f"tap{red['id'][:10]}0"
    with cloud.killed("lb2", "ovn-metadata"):
        host.run("ip", "link", "delete", tap_name(red["id"]))
        peer = ("peer", "name", f"{outer[:-1]}1", "netns", namespace)
        host.run("ip", "link", "add", outer, "type", "veth", *peer)
        host.run("ovs-vsctl", "add-port", "br-int", outer)
    eventually(lambda: is_served(vm))
    assert outer not in host.run("ip", "link") + host.run("ovs-vsctl", "show")

    vms.unplug(cloud.lab, vm.port["id"])
    eventually(lambda: namespace not in host.run("ip", "netns"))
    assert tap_name(red["id"]) not in host.run("ovs-vsctl", "show")
    assert is_served(twin)


@pytest.mark.ovn_only
def test_an_ovn_hosts_agent_is_listed_and_dies_alone(cloud):
    def alive():
        return {each["agent_type"]: each["alive"] for each in cloud.api.find("agents", host="lb1")}

    with cloud.killed("lb1", "ovn-metadata"):
        eventually(
            lambda: alive() == {"OVN Controller agent": True, "OVN Metadata agent": False}, 60
        )
    eventually(lambda: alive()["OVN Metadata agent"])
