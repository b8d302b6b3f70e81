"""Each type of network carries packets, and only its own."""

import pytest

from ml2core.api.datapath import tap_name
from ml2core.lab import machines
from tests.processes import eventually

pytestmark = pytest.mark.packets

#: By whether the lab has OVN. Its BFD, which has the VNI 0, is left out.
TUNNELLED = {False: "udp", True: "udp port 6081 and udp[12:4] != 0"}


def assert_connected(one, other, mtu):
    eventually(lambda: one.pings(other.address))
    assert one.pings(other.address, "-Mdo", "-s", mtu - 28)
    assert other.pings(one.address, "-Mdo", "-s", mtu - 28)
    assert one.pings(other.address6, "-Mdo", "-s", mtu - 48)
    assert one.pings(other.address, "-s", 2 * mtu)
    other.serve_echo(7)
    assert one.connection(other.address, 7)()


@pytest.mark.parametrize(
    ("kind", "first", "second", "on_the_wire"),
    [
        ("vxlan", "lb1", "ovs2", ("underlay", "udp port 4789")),
        pytest.param(
            *("gre", "ovs1", "ovs2", ("underlay", "ip proto 47")),
            marks=pytest.mark.agents_only("OVN has no GRE networks"),
        ),
        ("geneve", "ovs1", "ovs2", ("underlay", "udp port 6081")),
        ("flat", "lb1", "ovs2", ("physnet1", "icmp")),
        ("vlan", "ovs1", "ovs2", ("physnet1", "vlan {} and icmp")),
    ],
)
def test_vms_get_a_lease_and_talk_at_the_full_mtu(cloud, kind, first, second, on_the_wire):
    (switch, expression), size = on_the_wire, {}
    if cloud.lab.has_ovn and kind == "vxlan":
        # OVN's hosts choose their tunnel, whatever the network's type. The lab's have Geneve.
        expression, size = "udp port 6081", {"mtu": 1442}
    network = cloud.network(kind, ipv6=True, dhcp=True, **size)
    one, other = cloud.vm(network, first), cloud.vm(network, second)
    assert (one.lease["ip"], one.lease["mtu"]) == (one.address, str(network["mtu"]))
    seen = cloud.capture_wire(
        switch, second, expression.format(network["provider:segmentation_id"])
    )
    assert_connected(one, other, network["mtu"])
    assert "ICMP echo request" in seen()


@pytest.mark.agents_only("OVN tunnels a local network like any other")
def test_a_local_network_stays_on_its_host(cloud, host):
    network = cloud.network("local")
    one, beside, away = (cloud.vm(network, name) for name in (host, host, "ovs1"))
    assert one.pings(beside.address)
    assert not one.pings(away.address)


@pytest.mark.agents_only("it is about Linux bridge")
def test_linux_bridge_joins_a_vlan_through_a_stand_in_for_its_vlan_device(cloud):
    """Not every kernel has 802.1Q, so an access port of Open vSwitch adds the tags."""
    machines.wire(cloud.lab, "lb1", "physnet1.300", "ovs1", "access300")
    tagger = cloud.machine("ovs1")
    cloud.cleanup.callback(tagger.run, "ip", "link", "delete", "access300", check=False)
    tagger.run("ip", "link", "set", "access300", "up")
    tagger.run("ovs-vsctl", "add-port", "br-physnet1", "access300", "tag=300")
    cloud.cleanup.callback(tagger.run, "ovs-vsctl", "del-port", "access300")
    network = cloud.network("vlan", ipv6=True, **{"provider:segmentation_id": 300})
    assert_connected(cloud.vm(network, "lb1"), cloud.vm(network, "ovs2"), network["mtu"])


@pytest.mark.parametrize(
    ("kinds", "first"),
    [(("vxlan", "vxlan"), "lb1"), (("vlan", "vlan"), "ovs1"), (("flat", "vlan"), "ovs1")],
)
def test_networks_with_the_same_addresses_do_not_hear_each_other(cloud, kinds, first):
    def vm(network, host, number):
        return cloud.vm(
            network,
            host,
            mac_address=f"fa:16:3e:00:00:{number}",
            fixed_ips=[{"ip_address": f"10.0.0.{number}"}],
            port_security_enabled=False,
        )

    red, blue = (cloud.network(kind) for kind in kinds)
    red_one, red_two = vm(red, first, 11), vm(red, "ovs2", 12)
    blue_one, blue_two = vm(blue, first, 11), vm(blue, "ovs2", 12)
    eventually(lambda: red_one.pings("10.0.0.12") and blue_one.pings("10.0.0.12"))
    captures = [blue.capture("eth0", "icmp or arp host 10.0.0.99") for blue in (blue_one, blue_two)]
    assert red_one.pings("10.0.0.12") and red_two.pings("10.0.0.11")
    assert not red_one.pings("10.0.0.99")
    assert [seen() for seen in captures] == ["", ""]


def test_known_addresses_are_not_flooded_and_idle_hosts_get_nothing(cloud):
    network, tunnelled = cloud.network(), TUNNELLED[cloud.lab.has_ovn]
    # One address has no port, and ARP for it shows that the captures can see ARP.
    everyone = [cloud.vm(network, name) for name in ("lb1", "ovs2", "ovs2")]
    leaver = cloud.vm(network, "lb2")
    for vm in everyone:
        eventually(lambda vm=vm: vm.pings(leaver.address) and vm.pings(everyone[0].address))
    cloud.delete("ports", leaver.port["id"])

    def quiet_at_lb2():
        seen = cloud.capture_wire("underlay", "lb2", tunnelled)
        for vm in everyone[:2]:
            vm.pings("10.0.0.255", "-b")
        return not seen()

    eventually(quiet_at_lb2)
    captures = {h.name: cloud.capture_wire("underlay", h.name, tunnelled) for h in cloud.lab.hosts}
    for vm in everyone:
        vm.run("ip", "neigh", "flush", "all")
        assert all(vm.pings(other.address) for other in everyone)
    assert not everyone[0].pings("10.0.0.99")
    seen = {name: stop() for name, stop in captures.items()}

    assert (seen["lb2"], seen["ovs1"]) == ("", "")
    questions = [line for line in seen["ovs2"].splitlines() if "who-has" in line]
    assert questions and all("who-has 10.0.0.99" in line for line in questions)
    assert "ICMP echo request" in seen["ovs2"]


def test_a_port_follows_its_admin_state_its_mtu_and_a_move(cloud, host):
    network = cloud.network()
    peer, vm = cloud.vm(network, "lb2"), cloud.vm(network, host)
    eventually(lambda: peer.pings(vm.address))

    vm.update(admin_state_up=False)
    eventually(lambda: vm.status() == "DOWN" and not peer.pings(vm.address))
    vm.update(admin_state_up=True)
    eventually(lambda: vm.status() == "ACTIVE" and peer.pings(vm.address))

    cloud.update("networks", network["id"], mtu=1400)
    tap = tap_name(vm.port["id"])
    # With OVN the device is the hypervisor's to change.
    if not cloud.lab.has_ovn:
        eventually(lambda: " mtu 1400 " in cloud.machine(host).run("ip", "link", "show", tap))

    moved = cloud.plug(vm.port, "ovs1")
    eventually(lambda: peer.pings(moved.address))
    assert tap not in cloud.machine(host).run("ip", "link", "show")


def test_a_flat_network_on_public_reaches_the_outside_host(cloud):
    [network] = cloud.api.find("networks", name="public")
    assert cloud.vm(network, "ovs2").pings("203.0.113.1")
