import functools
import json

import pytest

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


def test_on_an_isolated_network_a_vm_fetches_its_own_metadata(cloud):
    network = cloud.network(dhcp=True, ipv6=True)
    named = cloud.vm(network, "lb1", dns_name="web")
    assert (named.lease["hostname"], named.lease["domain"]) == ("web", "lab.example")
    check(named, cloud.vm(network, "ovs2"))


def test_behind_a_router_a_vm_fetches_its_own_metadata(cloud):
    site = Routed(cloud)
    check(site.a, site.b)
