import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from ipaddress import ip_network

import pytest

from ml2core import config
from ml2core.agent.l2.datapaths import choose_datapath, load_datapath
from ml2core.api import ConfigError
from ml2core.api.commands import Commands
from ml2core.api.datapath import HostState, Rule
from ml2core.config.options import AGENT_OPTIONS
from ml2core.testing import DatapathContract
from ml2core.testing.machines import eventually, received
from ml2core.testing.site import SiteFixtures
from ml2drivers.datapath.openvswitch.switch import Switch


def start_daemon(host, *words):
    variables = [f"{name}={value}" for name, value in host.commands.environment.items()]
    argv = ["ip", "netns", "exec", host.namespace, "env", *variables, *words]
    daemon = host.cleanup.enter_context(subprocess.Popen([*argv, "--pidfile", "-voff"]))
    host.cleanup.callback(daemon.kill)
    return daemon


def losing_nothing(a, b, disturb):
    """Send datagrams to and fro, between a and port 7 of b, for as long as `disturb` runs."""
    with (
        a.bound(4, socket.SOCK_DGRAM) as client,
        b.bound(4, socket.SOCK_DGRAM, 7) as server,
        ThreadPoolExecutor(1) as thread,
    ):
        disturbance = thread.submit(disturb)
        while not disturbance.done():
            for sender, receiver in ((client, server), (server, client)):
                sender.sendto(b"x", receiver.getsockname())
                assert next(received(receiver, 10), None), "a packet was lost"
        disturbance.result()


class UserspaceSwitch(SiteFixtures):
    datapath = "openvswitch"
    network_types = ("vxlan", "gre", "geneve", "flat", "vlan", "local")
    datapath_type = "netdev"
    copy_routes = True

    def start_vswitchd(self, host):
        flags = ["--disable-system-route"] if self.copy_routes else []
        flags += ["--disable-system"] if self.datapath_type == "netdev" else []
        host.vswitchd = start_daemon(host, "ovs-vswitchd", *flags)

    def prepare_host(self, host):
        folders = dict.fromkeys(("OVS_RUNDIR", "OVS_DBDIR", "OVS_SYSCONFDIR"), str(host.directory))
        host.commands = replace(host.commands, environment=folders)
        host.commands.run("ovsdb-tool", "create")
        start_daemon(host, "ovsdb-server", "--remote=punix:db.sock")
        assert eventually((host.directory / "db.sock").exists)
        host.commands.run("ovs-vsctl", "--retry", "--no-wait", "init")
        self.start_vswitchd(host)
        for bridge, device in (("br-underlay", host.uplink), ("br-ex", host.provider)):
            steps = f"add-br {bridge} -- add-port {bridge} {device} -- set Bridge {bridge}"
            host.commands.run("ovs-vsctl", *steps.split(), f"datapath_type={self.datapath_type}")
            host.ip(f"link set dev {device} arp off addrgenmode none")
        prefix = "64 nodad" if ":" in host.address else "24"
        host.ip(
            "link set dev br-underlay up", f"address add dev br-underlay {host.address}/{prefix}"
        )
        return (
            "[agent]\ntunnel_types = vxlan,gre,geneve\n"
            f"[ovs]\ndatapath_type = {self.datapath_type}\n"
            f"local_ip = {host.address}\nbridge_mappings = physnet1:br-ex\n"
            f"copy_routes = {self.copy_routes}\n"
        )


@pytest.mark.packets
class TestOpenVSwitch(UserspaceSwitch, DatapathContract):
    def test_whatever_is_changed_by_hand_is_put_right(self, site):
        a, b = site.pair()
        b.change(**self.fully_featured(b) | {"rules": frozenset({Rule("ingress", 4, 6, (80, 80))})})
        site.apply()
        tap = b.port.device
        for damage in (
            "ovs-vsctl del-br br-int",
            "ovs-vsctl del-port ml2-vxlan",
            "ovs-vsctl set Interface ml2-vxlan options:dst_port=1",
            "ovs-vsctl set-fail-mode br-int standalone",
            "ovs-vsctl set Bridge br-int protocols=OpenFlow10",
            f"ovs-vsctl del-port {tap} -- add-port br-ex {tap}",
            f"ip link set dev {tap} down mtu 1000",
            "ovs-ofctl del-flows br-int table=51",
            "ovs-ofctl add-flow br-int priority=999,actions=NORMAL",
            "ovs-ofctl mod-flows br-int table=43,actions=drop",
            "ovs-ofctl -O OpenFlow13 del-meters br-int",
        ):
            b.host.commands.run(*damage.split())
            site.apply()
            assert eventually(lambda: a.connects(b, 80)), damage
            assert not a.connects(b, 81), damage

    def test_a_repair_that_finds_nothing_leaves_the_flows_alone(self, site, monkeypatch):
        a, b = site.pair()
        for vm in (a, b):
            vm.change(**self.fully_featured(vm))
        groups = [
            frozenset(map(ip_network, ("10.0.0.1", other))) for other in ("10.1.0.0", "0.0.0.0/0")
        ]
        named = [
            Rule("ingress", 4, 6, ports, remotes=group, stateful=stateful)
            for group, own in zip(groups, ((None, (1, 1)), ((0, 65535), (2, 2))), strict=True)
            for ports in (*own, (80, 90))
            for stateful in (True, False)
        ]
        b.change(rules=b.port.rules.union(named))
        site.apply()
        assert eventually(lambda: a.connects(b))
        verbs, ofctl = [], Switch._ofctl

        def noted(switch, *words, **options):
            verbs.append(words[0])
            return ofctl(switch, *words, **options)

        monkeypatch.setattr(Switch, "_ofctl", noted)
        site.apply()
        assert set(verbs) == {"dump-meters", "diff-flows"}

    def test_a_watched_switchs_flows_are_read_only_after_a_change(self, site, monkeypatch):
        a, b = site.vm(0, 1), site.vm(0, 2, rules=frozenset({Rule("ingress", 4, 6, (80, 80))}))
        for worker in a.host.datapath.watch(lambda: None):
            worker.start()
            a.cleanup.callback(worker.wait)
            a.cleanup.callback(worker.stop)
        read, set_flows = [], Switch.set_flows
        monkeypatch.setattr(Switch, "set_flows", lambda *args: read.append(set_flows(*args)))

        def repair_reads():
            read.clear()
            a.host.datapath.apply(site.wanted(a.host))
            return bool(read)

        for damage in (
            "ovs-ofctl del-flows br-int table=51",
            "ovs-ofctl add-flow br-int priority=999,actions=NORMAL",
            "ovs-ofctl mod-flows br-int table=43,actions=drop",
            "ovs-vsctl del-br br-int",
        ):
            assert eventually(lambda: not repair_reads())
            a.host.commands.run(*damage.split())
            assert eventually(repair_reads), damage
            assert eventually(lambda: a.connects(b, 80)), damage
            assert not a.connects(b, 81), damage

    def test_an_extensions_flows_and_meters_stay_and_all_others_go(self, site):
        a, b = site.vm(0, 1), site.vm(0, 2)
        site.apply()

        def ofctl(verb, *words):
            return a.host.commands.run("ovs-ofctl", "-O", "OpenFlow14", verb, "br-int", *words)

        cookie, meter = "cookie=0x6d6c000000000001", "meter=131072"
        ofctl("add-meter", f"{meter},kbps,band=type=drop,rate=1000")
        ofctl("add-flow", f"{cookie},priority=9,tcp,tp_dst=81,actions=drop")
        ofctl("add-flow", f"{cookie},table=60,priority=9,tcp,tp_dst=82,actions={meter}")
        for stray in ("cookie=0x6d6c,priority=9,tcp,tp_dst=82", "hard_timeout=99", "table=10"):
            ofctl("add-flow", f"{stray},actions=drop")
        try:
            site.apply()
            site.vm(0, 3)
            site.restart()
            site.apply()
            assert eventually(lambda: a.connects(b, 82))
            assert not a.connects(b, 81)
            assert ofctl("dump-flows").count(cookie) == 2
        finally:
            ofctl("del-flows", f"{cookie}/-1")
            ofctl("del-meter", meter)

    def test_ovsdb_connection_names_the_folder_of_the_sockets(self, hosts, load):
        host = hosts[0]
        conf = load(f"{host.ini.read_text()}ovsdb_connection = unix:{host.directory}/db.sock\n")
        datapath = load_datapath("openvswitch", conf, Commands(host.namespace))
        datapath.initialize()
        assert datapath.apply(HostState()) == {}

    def test_a_port_that_nova_added_is_used_and_left(self, site):
        a, b = site.vm(0, 1), site.vm(0, 2)
        run = a.host.commands.run
        run("ovs-vsctl", "add-port", "br-int", a.port.device)
        site.apply()
        assert eventually(lambda: a.connects(b))
        site.vms.clear()
        site.apply()
        ports = run("ovs-vsctl", "list-ports", "br-int").split()
        assert a.port.device in ports and b.port.device not in ports
        assert eventually(lambda: not a.connects(b))
        run("ovs-vsctl", "del-port", a.port.device)

    def test_the_host_ignores_what_a_port_sends(self, site):
        vm = site.vm(0, 1)
        site.apply()
        vm.ip(f"route add {vm.host.address} dev eth0")
        vm.commands.run("ping", "-c1", "-w1", vm.host.address, ok=[1])
        assert "lladdr" not in vm.commands.run("ip", "neigh", "show", vm.host.address)

    def test_a_physical_bridge_in_secure_mode_gets_a_flow(self, site):
        flat = site.new_segment("flat")
        a, b = site.vm(0, 1, flat), site.vm(1, 2, flat)
        a.host.commands.run("ovs-vsctl", "set-fail-mode", "br-ex", "secure")
        site.apply()
        assert eventually(lambda: a.connects(b))

    @pytest.mark.parametrize(
        ("old", "new", "said"),
        [
            ("physnet1:br-ex", "physnet1:br-none", "ovs-vsctl add-br br-none"),
            ("local_ip = 192.0.2.", "local_ip = 10.9.9.", "no interface of this host has 10.9.9.1"),
        ],
    )
    def test_what_the_host_lacks_is_named(self, hosts, load, old, new, said):
        conf = load(hosts[0].ini.read_text().replace(old, new))
        with pytest.raises(ConfigError, match=said):
            load_datapath("openvswitch", conf, hosts[0].commands).initialize()

    def test_bridges_of_another_datapath_type_are_named(self, hosts, load):
        (other,) = {"netdev", "system"} - {self.datapath_type}
        conf = load(hosts[0].ini.read_text().replace(self.datapath_type, other))
        with pytest.raises(ConfigError, match=f"that of br-ex is {self.datapath_type}"):
            load_datapath("openvswitch", conf, hosts[0].commands).initialize()

    def test_devices_that_come_and_go_cost_no_tunnelled_packet(self, site):
        a, b = site.pair()
        site.apply()
        assert eventually(lambda: a.echoes(b))
        churn = ["link add name x up type veth peer name y", "link set dev y up", "link delete x"]
        losing_nothing(a, b, lambda: [b.host.ip(*churn) for _ in range(60)])

    def test_changes_of_members_and_of_other_rules_cost_no_packet(self, site):
        a, b = site.vm(0, 1), site.vm(0, 2)

        def allow(count):
            group = frozenset(ip_network(f"10.0.0.{n}") for n in range(1, count + 1))
            ports = (7, *range(100, 100 + count % 3))
            rules = (Rule("ingress", 4, 17, (port, port), remotes=group) for port in ports)
            b.change(rules=frozenset(rules))
            site.apply()

        allow(1)
        assert eventually(lambda: a.echoes(b, port=7))
        losing_nothing(a, b, lambda: [allow(count) for count in (*range(2, 12), 1)])

    def test_the_switchs_routes_follow_the_kernels(self, site):
        a, b = site.pair()
        for verb, count in (("add", 1), ("delete", 0)):
            a.host.ip(f"route {verb} default via 192.0.2.9")
            site.apply()
            assert a.host.commands.run("ovs-appctl", "ovs/route/show").count("GW") == count
            assert eventually(lambda: a.connects(b))

    def test_its_watcher_restores_a_switch_that_has_restarted(self, site):
        a, b = site.pair()
        a.change(**self.fully_featured(a))
        site.apply()
        datapath = a.host.datapath
        before = datapath.devices()
        for worker in datapath.watch(lambda: None):
            worker.start()
            a.cleanup.callback(worker.wait)
            a.cleanup.callback(worker.stop)
        assert eventually(lambda: datapath.devices() != before)
        a.host.vswitchd.kill()
        a.host.vswitchd.wait()
        self.start_vswitchd(a.host)
        assert eventually(lambda: a.connects(b))

    def test_all_comes_back_after_a_crash_of_the_switch(self, site):
        a, b = site.vm(0, 1), site.vm(0, 2)
        a.change(**self.fully_featured(a))
        site.apply()
        a.host.vswitchd.kill()
        a.host.vswitchd.wait()
        self.start_vswitchd(a.host)
        assert eventually(lambda: a.host.commands.run("ovs-ofctl", "show", "br-int", ok=[0, 1]))
        assert not a.connects(b)
        site.apply()
        assert eventually(lambda: a.connects(b))


@pytest.mark.packets
class TestIpv6Underlay(UserspaceSwitch):
    def prepare_host(self, host):
        host.address = f"2001:db8::{host.address.rpartition('.')[2]}"
        return super().prepare_host(host)

    @pytest.mark.parametrize("kind", ["vxlan", "geneve"])
    def test_tunnels_carry_packets(self, site, kind):
        segment = site.new_segment(kind)
        a, b = site.vm(0, 1, segment), site.vm(1, 2, segment)
        site.apply()
        assert eventually(lambda: a.connects(b) and b.connects(a, version=6))


@pytest.mark.packets
class TestSystemRoutes(UserspaceSwitch):
    copy_routes = False

    def test_tunnels_carry_packets(self, site):
        a, b = site.pair()
        site.apply()
        assert eventually(lambda: a.connects(b))


def test_an_operators_file_becomes_the_heartbeat(load):
    conf = load(
        "[DEFAULT]\nhost = node1\n[AGENT]\ntunnel_types = vxlan, gre\nl2_population = True\n"
        "[OVS]\nlocal_ip = 198.51.100.21\nbridge_mappings = physnet1:br-ex, physnet2 : br-data,\n"
        "ovsdb_connection = tcp:127.0.0.1:6640\n"
        "resource_provider_bandwidths = br-ex:1000:2000,br-data::3000,rp_tunnelled\n"
        "resource_provider_hypervisors = br-ex:node1.example.com\n"
        "resource_provider_inventory_defaults = allocation_ratio:1.5,reserved:10\n"
    )
    config.register(conf, AGENT_OPTIONS)
    reported = load_datapath(choose_datapath(conf), conf, Commands()).configurations()
    assert reported == reported | {
        "tunnel_types": ["vxlan", "gre"],
        "tunneling_ip": "198.51.100.21",
        "bridge_mappings": {"physnet1": "br-ex", "physnet2": "br-data"},
        "resource_provider_bandwidths": {
            "br-ex": {"egress": 1000, "ingress": 2000},
            "br-data": {"egress": None, "ingress": 3000},
            "rp_tunnelled": {"egress": None, "ingress": None},
        },
        "resource_provider_hypervisors": {
            "br-ex": "node1.example.com",
            "br-data": "node1",
            "rp_tunnelled": "node1",
        },
        "resource_provider_inventory_defaults": {"allocation_ratio": 1.5, "reserved": 10},
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[agent]\ntunnel_types = vxlan", "needs .ovs. local_ip"),
        ("[agent]\ntunnel_types = stt", "tunnel_types"),
        ("[ovs]\nintegration_bridge = --db=x", "integration_bridge"),
        ("[ovs]\nbridge_mappings = physnet1", "not PHYSICAL_NETWORK:BRIDGE"),
        ("[ovs]\nbridge_mappings = a:br-ex,b:br-ex", "repeats a name"),
        ("[ovs]\nbridge_mappings = a:br-int", "not the integration bridge"),
    ],
)
def test_a_bad_option_is_named(load, text, said):
    with pytest.raises(ConfigError, match=said):
        load_datapath("openvswitch", load(text), Commands())
