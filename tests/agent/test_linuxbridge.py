"""What the contract leaves to each datapath: repairs, and living among an operator's devices."""

import re
from dataclasses import replace
from ipaddress import ip_network

import pytest

from ml2core.api import ConfigError
from ml2core.api.commands import CommandFailed, Commands
from ml2core.api.datapath import Qos, RateLimit, Rule
from ml2core.testing import DatapathContract, frames
from ml2core.testing.datapath import frames_that_pass
from ml2core.testing.machines import eventually
from ml2drivers.datapath.linuxbridge.links import bridge_name

pytestmark = pytest.mark.packets

WEB = frozenset({Rule("ingress", 4, 6, (80, 80), remotes=frozenset({ip_network("10.0.0.1")}))})


def snapshot(host):
    run = host.commands.run
    links = {
        link["ifname"]: (link.get("master"), link["mtu"], "UP" in link["flags"])
        for link in host.commands.json("ip", "-json", "link", "show")
    }
    entries = [line for line in run("bridge", "fdb").splitlines() if re.search("dst|static", line)]
    return (
        links,
        sorted(entries),
        sorted(run("ip", "neighbour", "show", "nud", "permanent").splitlines()),
        sorted(re.findall(r"dev \S+ root .* rate \S+", run("tc", "qdisc"))),
    )


@pytest.fixture
def reconfigure(site):
    """Restart a host's datapath with more options, until the test ends."""
    originals = {host: host.ini.read_text() for host in site.hosts}

    def reconfigure(text, host=site.hosts[0]):
        host.ini.write_text(originals[host] + text)
        host.start("linuxbridge")

    yield reconfigure
    for host in site.hosts:
        reconfigure("", host)


class TestLinuxBridge(DatapathContract):
    datapath = "linuxbridge"
    network_types = ("vxlan", "flat", "local")

    def prepare_host(self, host):
        host.ip(f"address add {host.address}/24 dev {host.uplink}")
        # Filtering must not depend on the machine-wide switch.
        for name in ("iptables", "ip6tables"):
            host.commands.run("tee", f"/proc/sys/net/bridge/bridge-nf-call-{name}", stdin="0")
        return (
            f"[vxlan]\nlocal_ip = {host.address}\n"
            f"[linux_bridge]\nphysical_interface_mappings = physnet1:{host.provider}\n"
        )

    def subport(self, site, *arguments):
        host = site.hosts[0]
        try:
            host.commands.run(
                *f"ip link add link {host.provider} name probe type vlan id 1".split()
            )
        except CommandFailed:
            pytest.skip("the kernel has no 802.1Q")
        host.ip("link delete dev probe")
        return super().subport(site, *arguments)

    def test_whatever_is_changed_by_hand_is_put_right(self, site):
        a, b = site.pair()
        limit = RateLimit(50_000)
        b.change(sources=b.own_sources(), rules=WEB, qos=Qos(limit, limit))
        site.apply()
        site.apply()
        before = snapshot(b.host)
        tap, bridge = b.port.device, bridge_name(site.segment.network_id)
        for damage in (
            f"ip link delete dev {bridge}",
            f"ip link set dev {bridge} down type bridge nf_call_iptables 0",
            "ip link delete dev vxlan-100",
            "ip link set dev vxlan-100 nomaster",
            f"ip link set dev {tap} down nomaster mtu 1300",
            f"ip link delete dev ifb{tap[3:]}",
            f"ip neighbour flush dev {bridge} nud permanent",
            "bridge fdb del 00:00:00:00:00:00 dev vxlan-100",
            "bridge fdb append 00:00:00:00:00:00 dev vxlan-100 dst 192.0.2.9",
            f"bridge fdb replace {a.mac} dev vxlan-100 dst 192.0.2.9",
            f"tc qdisc del dev {tap} root",
            f"tc filter del dev {tap} ingress",
            "nft flush ruleset",
            "nft flush chain inet ml2core received",
            "nft add chain bridge ml2core sent { policy drop ; }",
            "nft add table inet ml2core { flags dormant ; }",
        ):
            b.host.commands.run(*damage.split())
            site.apply()
            assert snapshot(b.host) == before, damage
            assert eventually(lambda: a.connects(b, 80)), damage
            shut = a.frame(frames.udp("10.0.0.1", "10.0.0.2", (9, 9)), b)
            assert not a.delivers(b, shut=shut), damage

    @pytest.mark.parametrize("is_shared", [True, False])
    def test_only_its_own_limits_are_removed(self, site, reconfigure, is_shared):
        a, b = site.pair()
        site.apply()
        tap, run, limit = b.port.device, b.host.commands.run, RateLimit(50_000)

        def shaping():
            return run("tc", "qdisc", "show", "dev", tap) + run(
                "tc", "filter", "show", "dev", tap, "ingress"
            )

        if is_shared:
            for line in (
                f"qdisc add dev {tap} root handle 1: tbf rate 90mbit burst 90k limit 200k",
                f"qdisc add dev {tap} ingress",
                f"filter add dev {tap} ingress u32 match u32 0 0 flowid :1",
            ):
                run("tc", *line.split())
        before = shaping()
        site.apply()
        assert shaping() == before
        for loses_ifb in (False, True):
            b.change(qos=Qos(egress=limit, ingress=None if is_shared else limit))
            site.apply()
            assert "Redirect to device ifb" in shaping()
            if loses_ifb:
                b.host.ip(f"link delete dev ifb{tap[3:]}")
            b.change(qos=Qos())
            reconfigure("", b.host)
            site.apply()
            assert shaping() == before
            assert eventually(lambda: a.connects(b))
        b.change(qos=Qos(limit, limit))
        site.apply()
        assert "tbf 6d6c: root" in shaping()

    def test_a_repair_that_finds_nothing_only_reads(self, site, monkeypatch):
        for vm in site.pair():
            vm.change(**self.fully_featured(vm))
        site.apply()
        site.apply()
        scripts = []
        run = Commands._run
        monkeypatch.setattr(Commands, "_run", lambda *args: scripts.append(args[2]) or run(*args))
        site.apply()
        assert not [script for script in scripts if script and "show" not in script]

    def test_a_repair_reads_only_what_the_kernel_says_has_changed(self, site, monkeypatch):
        vm = site.vm(0, 1, site.new_segment("local"), rules=WEB)
        tools, run = [], Commands._run
        monkeypatch.setattr(Commands, "_run", lambda *args: tools.append(args[1][0]) or run(*args))

        def repair():
            tools.clear()
            vm.host.datapath.apply(site.wanted(vm.host))
            return set(tools)

        assert eventually(lambda: not repair())
        vm.host.commands.run("nft", "flush", "ruleset")
        assert "nft" in repair()
        assert "table inet ml2core" in vm.host.commands.run("nft", "list", "tables")

    def test_a_tap_that_nova_attaches_passes_nothing_before_its_rules(self, site):
        a, early = site.vm(0, 1), site.vm(0, 2)
        site.vms.remove(early)
        site.apply()
        a.host.ip(
            f"link set dev {early.port.device} master {bridge_name(site.segment.network_id)} up"
        )
        for one, other in ((a, early), (early, a)):
            assert not one.delivers(
                other, arp=one.frame(frames.arp(one.mac, "10.0.0.9", "10.0.0.8"))
            )

    def test_a_host_without_ipv6_carries_it_for_its_ports(self, site):
        a, b = site.pair()
        setting = "/proc/sys/net/ipv6/conf/default/disable_ipv6"
        a.host.commands.run("tee", setting, stdin="1")
        try:
            site.apply()
        finally:
            a.host.commands.run("tee", setting, stdin="0")
        assert b.addresses[4] in a.host.commands.run("ip", "neighbour", "show", "nud", "permanent")
        assert eventually(lambda: a.connects(b, version=6))

    def test_a_port_cannot_reach_its_host(self, site):
        a = site.vm(0, 1)
        site.apply()
        with a.host.capture(bridge_name(site.segment.network_id)) as bridge, a.capture() as out:
            out.send(a.frame(frames.arp(a.mac, "10.0.0.1", a.host.address)))
            bridge.settimeout(0.25)
            with pytest.raises(TimeoutError):
                bridge.recv(2000)

    def test_an_operators_bridge_is_used_and_kept(self, site, reconfigure):
        host = site.hosts[0]
        host.ip("link add name br-ex up type bridge", f"link set dev {host.provider} master br-ex")
        host.ip("address add 10.0.0.200/24 dev br-ex")
        reconfigure("physical_interface_mappings =\nbridge_mappings = physnet1:br-ex\n")
        flat = site.new_segment("flat")
        a, b = site.vm(0, 1, flat, rules=frozenset({Rule("egress", 4)})), site.vm(1, 2, flat)
        site.apply()
        assert eventually(lambda: a.connects(b))
        assert not b.connects(a)
        # The VLAN devices of such a host sit on the bridge itself.
        unfiltered = site.vm(0, 3, flat)
        site.apply()
        with unfiltered.capture() as inside, host.capture("br-ex") as bridge:
            assert frames_that_pass(inside, bridge, unfiltered.mac) == {"untagged"}
            assert frames_that_pass(bridge, inside, "fa:16:3e:00:00:77") == {"untagged"}
        site.vms.clear()
        site.apply()
        assert snapshot(host)[0][host.provider][0] == "br-ex"
        assert snapshot(host)[0][a.port.device][0] is None
        host.ip("link delete dev br-ex")

    def test_a_tunnel_carries_the_tags_of_a_port_without_port_security(self, site):
        a, b = site.pair()
        site.apply()
        with a.capture() as out, b.capture() as into:
            assert eventually(lambda: "802.1Q" in frames_that_pass(out, into, a.mac))

    def test_the_hosts_own_address_is_not_cut_off(self, site):
        host = site.hosts[0]
        host.ip(f"address add 198.51.100.1/24 dev {host.provider}")
        a = site.vm(0, 1, site.new_segment("flat"))
        assert "eth1 has an IP address" in site.try_apply()[a.port_id]
        host.ip(f"address flush dev {host.provider}")
        # Neutron's agent moved the address to the bridge of the flat network of the day.
        host.ip("link add name brq00000000-00 type bridge")
        host.ip(f"link set dev {host.provider} master brq00000000-00")
        host.ip("address add 198.51.100.1/24 dev brq00000000-00")
        assert "eth1 is in use" in site.try_apply()[a.port_id]
        host.ip("link delete dev brq00000000-00")
        site.apply()

    def test_tunnels_run_over_ipv6_with_arp_flooded(self, site, reconfigure, monkeypatch):
        for number, host in enumerate(site.hosts):
            monkeypatch.setattr(host, "address", f"2001:db8::{number + 1}")
            host.ip(f"address add {host.address}/64 dev {host.uplink} nodad")
            reconfigure(f"[vxlan]\nlocal_ip = {host.address}\narp_responder = false\nttl = 9", host)
        a, b = site.pair()
        site.apply()
        index = a.host.commands.device_indexes()["vxlan-100"]
        site.apply()
        assert a.host.commands.device_indexes()["vxlan-100"] == index
        assert eventually(lambda: a.connects(b))
        assert a.delivers(b, garp=a.frame(frames.arp(a.mac, "10.0.0.1", "10.0.0.1")))

    def test_neutrons_devices_are_taken_over(self, site):
        a, b = site.pair()
        bridge = bridge_name(site.segment.network_id)
        a.host.ip(f"link add name {bridge} up type bridge")
        a.host.ip(
            f"link add name vxlan-100 master {bridge} up type vxlan id 100 dstport 8472 proxy"
        )
        site.apply()
        assert eventually(lambda: a.connects(b))
        site.vms.clear()
        site.apply()
        assert not {bridge, "vxlan-100"} & snapshot(a.host)[0].keys()

    def test_a_vlan_uses_the_subinterface_that_it_finds(self, site):
        """A veth stands in for eth1.100, since not every kernel has 802.1Q."""
        vlan = replace(site.new_segment("vlan"), segmentation_id=100)
        a, b = site.vm(0, 1, vlan), site.vm(1, 2, vlan)
        a.host.wire("eth1.100", b.host, "eth1.100")
        site.apply()
        assert eventually(lambda: a.connects(b))
        a.host.ip("link delete dev eth1.100")
        failed = site.try_apply()
        if failed:
            assert "ip link add name eth1.100 link eth1 type vlan id 100: " in failed[a.port_id]
        else:
            assert eventually(lambda: a.connects(b))

    def test_ports_whose_uplink_cannot_be_made_do_not_escape_their_rules(self, site):
        a, b = site.vm(0, 1), site.vm(0, 2)
        b.change(sources=b.own_sources(), rules=WEB)
        site.apply()
        a.host.ip("link delete dev vxlan-100")
        a.host.ip("link add name rival type vxlan id 100 dstport 4789")
        try:
            assert b.port_id in site.try_apply()
            assert not a.delivers(b, shut=a.frame(frames.udp("10.0.0.1", "10.0.0.2", (9, 9)), b))
        finally:
            a.host.ip("link delete dev rival")
        site.apply()
        assert eventually(lambda: a.connects(b, 80))

    def test_a_network_changes_its_segment(self, site):
        a, b = site.pair()
        for changes in (
            {"network_type": "flat", "physical_network": "physnet1", "segmentation_id": None},
            {"segmentation_id": 7},
            {},
        ):
            for vm in (a, b):
                vm.change(segment=replace(site.segment, **changes))
            site.apply()
            assert eventually(lambda: a.connects(b))
        links = snapshot(a.host)[0]
        assert {name for name, link in links.items() if link[0]} == {a.port.device, "vxlan-100"}

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("bridge_mappings = other:br-none", "no device br-none"),
            ("bridge_mappings = other:lo", "lo is in the wrong list"),
            ("bridge_mappings = physnet1:br-ex", "repeats a physical network"),
            ("bridge_mappings = other", "is not PHYSICAL_NETWORK:DEVICE"),
            ("[vxlan]\nlocal_ip = 192.0.2.99", "no device of this host has 192.0.2.99"),
            ("[vxlan]\nlocal_ip =", "enable_vxlan = false"),
        ],
    )
    def test_a_mistake_in_the_options_is_named(self, reconfigure, text, message):
        with pytest.raises(ConfigError, match=message):
            reconfigure(text)
