"""The DHCP agent with a real dnsmasq. The test is the L2 agent: it puts each tap on one bridge."""

import contextlib
import os
import shutil
import signal
import tempfile
from ipaddress import ip_address
from pathlib import Path

import pytest

from ml2core.agent.dhcp.agent import DhcpAgent
from ml2core.api import RequestContext
from tests.processes import eventually
from tests.rpc.support import Line

from .dhcp_client import Client
from .host import Host

pytestmark = [pytest.mark.packets, pytest.mark.parametrize("database", ["sqlite"], indirect=True)]


class Site:
    def __init__(self, cloud, load, cleanup):
        self.cloud, self.load, self.cleanup = cloud, load, cleanup
        self.state = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.state.chmod(0o755)
        self.host = Host.start(cleanup)
        self.host.run("ip", "link", "add", "name", "br0", "up", "type", "bridge")
        cleanup.callback(self._end_servers)
        self.network = cloud.network()
        self.folder = self.state / "dhcp" / self.network["id"]

    def start_agent(self, options=""):
        conf = self.load(
            f"[DEFAULT]\nhost = h1\nstate_path = {self.state}\ndnsmasq_dns_servers = 192.0.2.53\n"
            f"[agent]\nrepair_interval = 0.3\n{options}"
        )
        agent = DhcpAgent(conf, Line(self.cloud.core.bus), self.host)
        agent.start()
        self.cleanup.callback(agent.stop)
        eventually(lambda: self.cloud.search("agent"))
        return agent

    def vm(self, **attributes):
        port = self.cloud.port(self.network, **attributes)
        return port, Client(self.cleanup).plug(self.host, port)

    def served(self, port):
        blocked = self.cloud.core.is_object_blocked
        eventually(lambda: not blocked(RequestContext(), port["id"], "port"))

    def until(self, ask):
        def attempt():
            for tap in self.host.taps():
                self.host.run("ip", "link", "set", "dev", tap, "master", "br0", "up", ok=(0, 1, 2))
            return ask()

        return eventually(attempt)

    def texts(self):
        return [path for path in self.folder.glob("*host*") if path.is_file()]

    def pid(self):
        return int((self.folder / "pid").read_text())

    def _end_servers(self):
        for path in self.state.glob("dhcp/*/pid"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(path.read_text()), signal.SIGKILL)


@pytest.fixture
def site(start, load, request):
    cloud = start(getattr(request, "param", ""), background=True)
    with contextlib.ExitStack() as cleanup:
        yield Site(cloud, load, cleanup)


def packed(*addresses):
    return b"".join(ip_address(each).packed for each in addresses)


def address_of(port):
    return port["fixed_ips"][0]["ip_address"]


def test_a_lease_has_the_subnets_settings_and_follows_them(site):
    route = {"destination": "10.5.0.0/16", "nexthop": "192.0.2.9"}
    servers = ["192.0.2.54", "192.0.2.53"]
    subnet = site.cloud.subnet(site.network, dns_nameservers=servers, host_routes=[route])
    site.start_agent()
    port, vm = site.vm()
    address, options = site.until(vm.lease)
    assert address == address_of(port)
    assert (options[1], options[3]) == (packed("255.255.255.0"), packed("192.0.2.1"))
    assert (options[6], int.from_bytes(options[26])) == (packed(*servers), 1450)
    routes = bytes([16, 10, 5]) + packed("192.0.2.9") + b"\0" + packed("192.0.2.1")
    assert options[121] == options[249] == routes
    pid = site.pid()
    assert "Uid:\t0" not in Path(f"/proc/{pid}/status").read_text()

    site.cloud.update("subnet", subnet, dns_nameservers=[], host_routes=[], gateway_ip=None)
    site.cloud.update("network", site.network, mtu=1400)
    site.until(lambda: (lease := vm.lease()) and int.from_bytes(lease[1][26]) == 1400)
    options = site.until(vm.lease)[1]
    assert options[6] == options[54] and not options.keys() & {3, 121}
    assert site.pid() == pid

    site.cloud.delete("port", port)
    site.until(lambda: not vm.lease())
    _, successor = site.vm(fixed_ips=[{"ip_address": address}])
    assert site.until(successor.lease)[0] == address


def test_odd_names_and_values_change_nothing_but_themselves(site):
    site.cloud.subnet(site.network, name='a"\n,b')
    site.start_agent()
    texts = {
        67: "a\",b\\\" # $(id) `id`; 'c'\\n\\",
        200: "x,option:router,192.0.2.66",
        201: "tag:y,é\t\u2028",
        202: '"' * 255,
    }
    options = {str(number): text for number, text in texts.items()} | {
        "tftp-server": "192.0.2.7",
        "ntp-server": "192.0.2.7, 192.0.2.8",
        "dns-server": "192.0.2.7",
        "domain-search": "a.example,b.example",
        "router": "",
        "tag:ipxe,203": "only for iPXE",
        "tag:!ipxe,204": "1:2:ff",
        "205": "é" * 255,
        "206": "\x01",
        "mtu,1": "9",
        "#": "x",
        "no-such-option": "x",
        "netmask": "nonsense",
        "0": "x",
    }
    sent = [{"opt_name": name, "opt_value": value} for name, value in options.items()]
    port, vm = site.vm(name="x\ndhcp-script=/bin/false", extra_dhcp_opts=sent)
    _, neighbour = site.vm()
    wanted = (42, 66, 67, 119, *range(200, 207))
    site.served(port)
    got = site.until(lambda: vm.lease(*wanted))[1]
    for number in (67, 200, 201, 202):
        assert got[number].rstrip(b"\0") == texts[number].encode()
    assert got[66].rstrip(b"\0") == b"192.0.2.7"
    assert (got[42], got[6]) == (packed("192.0.2.7", "192.0.2.8"), packed("192.0.2.7"))
    assert (got[204], got[119][:3]) == (b"\1\2\xff", b"\1a\7")
    assert not got.keys() & {3, 203, 205, 206}
    plain = site.until(lambda: neighbour.lease(*wanted))[1]
    assert plain[3] == packed("192.0.2.1") and not plain.keys() & set(wanted)
    assert (got[1], got[26]) == (plain[1], plain[26])
    pid = site.pid()
    site.cloud.update("port", port, extra_dhcp_opts=[{"opt_name": "200", "opt_value": "new"}])
    site.until(lambda: (lease := vm.lease(200)) and lease[1][200] == b"new")
    assert site.pid() == pid


@pytest.mark.parametrize("mode", ["dhcpv6-stateful", "dhcpv6-stateless"])
def test_dhcpv6(site, mode):
    site.cloud.subnet(site.network)
    site.cloud.subnet(site.network, "fd00::/64", ipv6_address_mode=mode, dns_nameservers=["fd::5"])
    site.start_agent()
    url, stateful = 'http://[fd00::9]/a,"b"', mode == "dhcpv6-stateful"
    port, vm = site.vm(extra_dhcp_opts=[{"opt_name": "59", "opt_value": url, "ip_version": 6}])
    site.served(port)
    addresses, options = site.until(lambda: (got := vm.lease6(stateful)) and 59 in got[1] and got)
    assert addresses == ([port["fixed_ips"][1]["ip_address"]] if stateful else [])
    assert (options[23], options[59]) == (packed("fd::5"), url.encode())
    assert site.until(vm.lease)[0] == address_of(port)


def test_each_subnet_of_a_network_is_served_and_names_resolve(site):
    site.cloud.subnet(site.network)
    site.cloud.subnet(site.network, "10.0.0.0/8", gateway_ip="198.51.100.1")
    pool = {"start": "fd00:0:0:7::2", "end": "fd00:0:0:7::ff"}
    site.cloud.subnet(site.network, "fd00::/48", allocation_pools=[pool])
    port, vm = site.vm(fixed_ips=[{"ip_address": "10.1.2.3"}, {"ip_address": "fd00:0:0:7::9"}])
    site.start_agent()
    address, options = site.until(vm.lease)
    assert (address, options[3]) == ("10.1.2.3", packed("198.51.100.1"))
    on_link = b"\x20" + packed("198.51.100.1", "0.0.0.0") + bytes([24, 192, 0, 2]) + bytes(4)
    assert options[121] == on_link + b"\0" + packed("198.51.100.1")
    assert site.until(vm.lease6)[0] == ["fd00:0:0:7::9"]
    vm.ip("address add 10.1.2.3/8 dev eth0")
    answer = site.until(
        lambda: vm.resolve(str(ip_address(options[6])), "host-10-1-2-3.openstacklocal")
    )
    assert answer == address_of(port)


@pytest.mark.parametrize(
    "site", ["[DEFAULT]\ndns_domain = Example.org.\n[ml2]\nextension_drivers = dns"], indirect=True
)
def test_ports_are_called_by_their_own_names(site):
    site.cloud.subnet(site.network)
    site.start_agent()
    port, vm = site.vm(dns_name="Web")
    address, options = site.until(lambda: vm.lease(12, 15))
    assert (options[12], options[15]) == (b"web", b"example.org")
    vm.ip(f"address add {address}/24 dev eth0")

    def resolve(name):
        return vm.resolve(str(ip_address(options[6])), name)

    site.until(lambda: resolve("web.example.org") == address)
    # To dnsmasq some of these are a keyword, or the length of a lease.
    for name in ("ignore", "12h", "120", "a.b", "db.example.org."):
        site.cloud.update("port", port, dns_name=name)
        short = name.removesuffix(".example.org.")
        site.until(lambda short=short: resolve(f"{short}.example.org") == address)
        lease = site.until(lambda: vm.lease(12))[1]
        assert (lease[12].decode(), int.from_bytes(lease[51])) == (short.split(".")[0], 86400)
        assert resolve(short) == address
    assert resolve("web.example.org") != address
    [unnamed] = site.cloud.update("port", port, dns_name="")["dns_assignment"]
    site.until(lambda: resolve(unnamed["fqdn"].removesuffix(".")) == address)


def test_a_restart_interrupts_nothing_and_catches_up(site):
    site.cloud.subnet(site.network)
    site.cloud.subnet(other := site.cloud.network(), "10.0.0.0/24")
    agent = site.start_agent()
    _, vm = site.vm()
    site.until(vm.lease)
    eventually(lambda: len(list(site.state.glob("dhcp/*/pid"))) == 2)
    pid = site.pid()
    agent.stop()
    assert site.until(vm.lease)
    site.cloud.delete("network", other)
    port, late = site.vm()
    assert site.cloud.core.is_object_blocked(RequestContext(), port["id"], "port")
    site.start_agent()
    site.served(port)
    assert site.until(late.lease)[0] == address_of(port)
    assert site.pid() == pid
    assert list(site.folder.parent.iterdir()) == [site.folder]
    assert len(site.host.taps()) == len(site.host.json("ip", "-j", "netns")) == 1


def test_an_idle_agent_only_checks_a_digest_and_so_finds_a_lost_notice(site):
    site.cloud.subnet(site.network)
    line = site.start_agent("resync_interval = 0.2").bus
    site.served(site.cloud.port(site.network))
    eventually(lambda: line.calls[-5:] == ["check_feeds"] * 5)
    line.drops = lambda: True
    port = site.cloud.port(site.network)
    eventually(lambda: port["mac_address"] in "".join(map(Path.read_text, site.texts())))
    assert line.topics == []


def test_a_full_subnet_is_served_once_it_has_an_address_for_the_agent(site):
    pool = {"start": "192.0.2.10", "end": "192.0.2.10"}
    site.cloud.subnet(site.network, allocation_pools=[pool])
    holder = site.cloud.port(site.network)
    line = site.start_agent("resync_interval = 0.2").bus
    eventually(lambda: line.calls.count("get_dhcp_networks") > 2)
    site.cloud.delete("port", holder)
    eventually(lambda: site.cloud.search("port", "device_owner=network:dhcp"))


def test_what_is_broken_by_hand_is_put_right(site):
    subnet = site.cloud.subnet(site.network)
    site.state.chmod(0o700)
    site.start_agent()
    port, vm = site.vm()
    namespace = f"qdhcp-{site.network['id']}"
    for damage in (
        lambda: os.kill(site.pid(), signal.SIGKILL),
        lambda: site.host.run("ip", "link", "delete", "dev", *site.host.taps()),
        lambda: site.host.run("ip", "netns", "delete", namespace),
        lambda: site.host.run("ip", "-n", namespace, "-4", "address", "flush", "scope", "global"),
        lambda: shutil.rmtree(site.folder, ignore_errors=True),
    ):
        site.until(vm.lease)
        damage()
        eventually(lambda: (site.folder / "pid").exists())
        eventually(
            lambda: len(site.host.run("ip", "netns", "pids", namespace, ok=(0, 1)).split()) == 1
        )
    site.until(vm.lease)
    site.cloud.delete("port", port)
    site.cloud.delete("subnet", subnet)
    eventually(lambda: not site.folder.exists())
    assert site.host.taps() == site.host.json("ip", "-j", "netns") == []
