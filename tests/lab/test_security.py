"""Security groups and anti-spoofing, on each datapath."""

import pytest

from tests.processes import eventually

pytestmark = pytest.mark.packets


def allow(cloud, group, **rule):
    return cloud.create(
        "security-group-rules", security_group_id=group["id"], direction="ingress", **rule
    )


def test_a_group_blocks_then_allows_then_blocks_an_open_connection(cloud, host):
    network, group = cloud.network(ipv6=True), cloud.create("security-groups", name="web")
    client = cloud.vm(network, "ovs1", port_security_enabled=False)
    server = cloud.vm(network, host, security_groups=[group["id"]])
    server.serve_echo(80)
    server.serve_echo(90)
    # The group lets the server start anything, and the replies need no rule.
    eventually(lambda: server.pings(client.address) and server.pings(client.address6))
    connections = [client.connection(address, 80) for address in (server.address, server.address6)]
    assert not any(works() for works in connections)

    ports = {"protocol": "tcp", "port_range_min": 75, "port_range_max": 89}
    rules = [allow(cloud, group, ethertype=family, **ports) for family in ("IPv4", "IPv6")]
    for works in connections:
        eventually(works)
    assert not client.connection(server.address, 90)()

    cloud.delete("security-group-rules", rules[0]["id"])
    eventually(lambda: not connections[0]())
    eventually(connections[1])
    cloud.delete("security-group-rules", rules[1]["id"])
    eventually(lambda: not connections[1]())
    assert not connections[0]()


def test_a_remote_group_follows_its_members(cloud, host):
    network = cloud.network()
    servers, clients = (cloud.create("security-groups", name=name) for name in ("db", "app"))
    allow(cloud, servers, protocol="icmp", port_range_min=8, remote_group_id=clients["id"])
    server = cloud.vm(network, host, security_groups=[servers["id"]])
    member = cloud.vm(network, host, security_groups=[clients["id"]])
    stranger = cloud.vm(network, "lb2")
    eventually(lambda: member.pings(server.address))
    # On a switch in user space, OVN lets no fragments pass by a rule that names an ICMP type.
    if not cloud.lab.has_ovn:
        assert member.pings(server.address, "-s", 3000)
    assert not stranger.pings(server.address)

    stranger.update(security_groups=[clients["id"]])
    member.update(security_groups=[servers["id"]])
    eventually(lambda: stranger.pings(server.address))
    eventually(lambda: not member.pings(server.address))


def test_spoofed_addresses_are_dropped_until_a_pair_allows_them(cloud, host):
    network = cloud.network(ipv6=True)
    witness = cloud.vm(network, "ovs1", port_security_enabled=False)
    vm = cloud.vm(network, host)
    eventually(lambda: vm.pings(witness.address) and vm.pings(witness.address6))
    vm.run("ip", "address", "add", "10.0.0.77/32", "dev", "eth0")
    vm.run("ip", "address", "add", "fd00:10::77/128", "dev", "eth0", "nodad")

    def pin_neighbour():
        for address in (witness.address, witness.address6):
            mac = witness.port["mac_address"]
            vm.run("ip", "neigh", "replace", address, "lladdr", mac, "dev", "eth0")

    pin_neighbour()
    forged_mac = "fa:16:3e:00:00:77"
    forged = f"src host 10.0.0.77 or src host fd00:10::77 or ether src {forged_mac}"
    seen = witness.capture("eth0", forged)
    vm.pings(witness.address, "-I", "10.0.0.77")
    vm.pings(witness.address6, "-I", "fd00:10::77")
    # The VM's kernel answers these questions, with ARP and with a neighbour advertisement.
    witness.pings("10.0.0.77")
    witness.pings("fd00:10::77")
    vm.run("ip", "link", "set", "eth0", "address", forged_mac)
    pin_neighbour()
    vm.pings(witness.address)
    assert seen() == ""

    vm.update(allowed_address_pairs=[{"ip_address": "10.0.0.77", "mac_address": forged_mac}])
    eventually(lambda: vm.pings(witness.address, "-I", "10.0.0.77"))
    assert not vm.pings(witness.address, "-I", vm.address)


def test_a_stateless_group_follows_its_address_group(cloud, host):
    network = cloud.network()
    friend, stranger = (cloud.vm(network, "ovs1", port_security_enabled=False) for _ in "12")
    listed = cloud.create("address-groups", addresses=[f"{friend.address}/32"])
    group = cloud.create("security-groups", stateful=False)
    allow(cloud, group, protocol="icmp", remote_address_group_id=listed["id"])
    server = cloud.vm(network, host, security_groups=[group["id"]])
    eventually(lambda: friend.pings(server.address))
    assert friend.pings(server.address, "-s", 3000) and server.pings(friend.address, "-s", 3000)
    assert not stranger.pings(server.address)
    # The group lets it send anything, but the reply has no rule.
    assert not server.pings(stranger.address)

    for verb, vm in (("add", stranger), ("remove", friend)):
        path = f"address-groups/{listed['id']}/{verb}_addresses"
        cloud.api.request("PUT", path, {"addresses": [vm.address]})
    eventually(lambda: stranger.pings(server.address))
    eventually(lambda: not friend.pings(server.address))
