"""Guests fetch metadata through real haproxies. The test is the L2 agent: a bridge a network."""

import contextlib
import http.client
import json
import os
import signal
import socket
import tempfile
from ipaddress import ip_network
from pathlib import Path

import pytest

from ml2core.agent.dhcp.agent import DhcpAgent
from ml2core.agent.l3.agent import L3Agent
from ml2core.agent.metadata.agent import MetadataAgent
from ml2core.api import RequestContext
from ml2core.api.datapath import tap_name
from ml2core.testing.machines import Machine
from tests.processes import eventually

from . import nova_metadata
from .host import Host
from .nova_metadata import instance

pytestmark = [pytest.mark.packets, pytest.mark.parametrize("database", ["sqlite"], indirect=True)]

IPV4, IPV6, LINK_LOCAL = "198.51.100.254", "2001:db8:f::254", "fe80::2001:db8"


class Guest(Machine):
    def fetch(self, address=IPV4, *headers, request="GET /", body="", source=None):
        """The status and the body; None if there is no answer."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        lines = [f"{request} HTTP/1.1", "Host: metadata", *headers, "", body]
        with self.open(family, socket.SOCK_STREAM) as sock, contextlib.suppress(OSError):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
            if source:
                sock.bind((source, 0))
            sock.settimeout(2)
            sock.connect((address, 80))
            sock.settimeout(20)
            sock.sendall("\r\n".join(lines).encode())
            with http.client.HTTPResponse(sock) as reply:
                reply.begin()
                return reply.status, reply.read()
        return None


class Site:
    def __init__(self, cloud, load, cleanup):
        self.cloud, self.load, self.cleanup = cloud, load, cleanup
        self.state = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="it's ")))
        self.state.chmod(0o755)
        self.host = Host.start(cleanup)
        cleanup.callback(self._end_daemons)
        self.nova = nova_metadata.serve(cleanup)
        self.agent = self.run(MetadataAgent)

    def run(self, kind, text="", ipv6=LINK_LOCAL):
        conf = self.load(
            f"[DEFAULT]\nhost = h1\nstate_path = {self.state}\n"
            f"metadata_ipv4_address = {IPV4}\nmetadata_ipv6_address = {ipv6}\n"
            f"nova_metadata_port = {self.nova.server_port}\n{text}\n"
            "[agent]\nrepair_interval = 1\n"
        )
        agent = kind(conf, self.cloud.core.bus, self.host)
        agent.start()
        self.cleanup.callback(agent.stop)
        return agent

    def network(self, number, router=None):
        network = self.cloud.network()
        self.host.run("ip", "link", "add", "name", f"br{network['id'][:8]}", "up", "type", "bridge")
        for cidr in map(ip_network, (f"10.0.{number}.0/24", f"2001:db8:{number}::/64")):
            subnet = self.cloud.subnet(network, str(cidr), gateway_ip=str(cidr[1]))
            if router:
                path = f"routers/{router['id']}/add_router_interface"
                self.cloud.call("PUT", path, {"subnet_id": subnet["id"]})
        return network

    def guest(self, network, name, via=1):
        """It sends to the address that ends in `via`."""
        port, guest = self.cloud.port(network, device_id=name), Guest(self.cleanup)
        ipv4, ipv6 = guest.addresses = [each["ip_address"] for each in port["fixed_ips"]]
        guest.commands.run("tee", "/proc/sys/net/ipv6/conf/default/accept_dad", stdin="0")
        guest.ip(
            f"link add name eth0 address {port['mac_address']} up type veth "
            f"peer name {tap_name(port['id'])} netns {self.host.pid}",
            f"address add {ipv4}/24 dev eth0",
            f"address add {ipv6}/64 dev eth0",
            f"route add default via {ipv4.rpartition('.')[0]}.{via}",
            f"route add default via {ipv6.rpartition(':')[0]}:{via}",
        )
        return guest

    def until(self, condition):
        def attempt():
            lines = [
                ["link", "set", tap_name(port["id"]), "master", f"br{port['network_id'][:8]}", "up"]
                for port in self.cloud.search("port")
            ]
            self.host.batch("ip", lines)
            return condition()

        return eventually(attempt)

    def serves(self, guest, name, address=IPV4):
        self.until(lambda: instance(guest.fetch(address)) == name)

    def proxies(self):
        return [int(path.read_text()) for path in self.state.glob("*/*/haproxy.pid")]

    def _end_daemons(self):
        for path in self.state.glob("*/*/*pid"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(path.read_text()), signal.SIGKILL)


@pytest.fixture
def site(start, load):
    cloud = start("[DEFAULT]\nservice_plugins = router", background=True)
    with contextlib.ExitStack() as cleanup:
        yield Site(cloud, load, cleanup)


def has_ended(pid):
    with contextlib.suppress(OSError):
        return not Path(f"/proc/{pid}/cmdline").read_text()
    return True


def test_behind_a_router_a_guest_gets_its_own_data_and_no_others(site):
    agent = site.run(L3Agent)
    router = site.cloud.create("router")
    red, blue = site.network(1, router), site.network(2, router)
    one, neighbour, far = site.guest(red, "one"), site.guest(red, "two"), site.guest(blue, "far")
    for guest, name in ((one, "one"), (neighbour, "two"), (far, "far")):
        site.serves(guest, name)
        site.serves(guest, name, LINK_LOCAL)
    [pid] = site.proxies()
    assert "Uid:\t0" not in Path(f"/proc/{pid}/status").read_text()

    for header in (
        f"X-Forwarded-For: {neighbour.addresses[0]}",
        f"X_Forwarded_For: {neighbour.addresses[0]}",
        f"x-neutron-network-id: {blue['id']}",
        f"X-Neutron-Router-ID: {router['id']}",
        "X-Instance-ID: two",
        "Connection: X-Forwarded-For, X-Neutron-Network-ID",
    ):
        assert instance(one.fetch(IPV4, header, header)) == "one"
    # With no port security here, a guest can use the address of one on the router's other network.
    one.ip(f"address add {far.addresses[0]}/32 dev eth0")
    assert instance(one.fetch(source=far.addresses[0])) in (404, None)
    _, body = one.fetch(IPV4, "Content-Length: 2", request="POST /password", body="pw")
    assert json.loads(body)["request"] == ["POST", "/password", "pw"]
    big = {"request": "POST /", "body": "x" * 70_000}
    assert one.fetch(IPV4, "Content-Length: 70000", **big)[0] == 413

    agent.stop()
    agent = site.run(L3Agent, ipv6=IPV6)
    site.serves(one, "one", IPV6)
    assert one.fetch(LINK_LOCAL) is None
    [pid] = site.proxies()
    agent.stop()
    site.run(L3Agent, "enable_metadata_proxy = false")
    eventually(lambda: has_ended(pid))
    listing = site.host.run("ip", "-n", f"qrouter-{router['id']}", "address")
    assert IPV4 not in listing and IPV6 not in listing


def test_an_isolated_network_is_served_through_restarts_and_damage(site):
    network = site.network(1)
    agent = site.run(DhcpAgent, "enable_isolated_metadata = true")
    eventually(lambda: site.cloud.search("port"))
    guest = site.guest(network, "one", via=2)
    site.serves(guest, "one")
    site.serves(guest, "one", LINK_LOCAL)
    [pid] = site.proxies()
    agent.stop()
    site.agent.stop()
    site.run(MetadataAgent)
    assert instance(guest.fetch()) == "one"
    late = site.cloud.port(network, device_id="two")
    site.run(DhcpAgent, "enable_isolated_metadata = true")
    eventually(lambda: not site.cloud.core.is_object_blocked(RequestContext(), late["id"], "port"))
    assert site.proxies() == [pid]

    namespace = f"qdhcp-{network['id']}"
    for damage in (
        lambda: os.kill(*site.proxies(), signal.SIGKILL),
        lambda: site.host.run("ip", "-n", namespace, "address", "delete", IPV4, "dev", "lo"),
        lambda: site.host.run("ip", "netns", "delete", namespace),
    ):
        damage()
        eventually(lambda pid=pid: has_ended(pid))
        site.serves(guest, "one")
        site.serves(guest, "one", LINK_LOCAL)
        [pid] = site.proxies()
    for port in site.cloud.search("port", "device_id=one&device_id=two"):
        site.cloud.delete("port", port)
    site.cloud.delete("network", network)
    eventually(lambda: has_ended(pid) and not site.proxies())


def test_a_guest_that_asks_too_often_is_refused_alone(site):
    network = site.network(1)
    limits = "rate_limit_enabled = true\nbase_window_duration = 600\nbase_query_rate_limit = 3"
    site.run(DhcpAgent, f"force_metadata = true\n[metadata_rate_limiting]\n{limits}")
    eventually(lambda: site.cloud.search("port"))
    eager, other = site.guest(network, "one", via=2), site.guest(network, "two", via=2)
    site.serves(eager, "one", LINK_LOCAL)
    assert [instance(eager.fetch()) for _ in range(4)] == ["one", "one", "one", 429]
    assert instance(other.fetch()) == "two"
    assert instance(eager.fetch(LINK_LOCAL)) == "one"
