"""The metadata agent, asked at its socket as a proxy would ask; and what proxies are given."""

import contextlib
import hmac
import http.client
import json
import os
import socket
import ssl
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from ml2core import config
from ml2core.agent.dhcp import files
from ml2core.agent.dhcp.metadata import Metadata
from ml2core.agent.dhcp.network import Network
from ml2core.agent.metadata.agent import MetadataAgent
from ml2core.agent.metadata.proxies import Proxies
from ml2core.api import ConfigError, ServiceUnavailable
from ml2core.api.commands import Commands
from ml2core.config.options import AGENT_OPTIONS
from tests.processes import eventually, free_port
from tests.services.routing import MISSING, Site

from . import nova_metadata
from .nova_metadata import instance

only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def site(start):
    return Site(start("[DEFAULT]\nservice_plugins = router"))


@pytest.fixture
def settings(load, tmp_path_factory):
    folder = tmp_path_factory.mktemp("m")

    def settings(text=""):
        conf = load(
            f"[DEFAULT]\nstate_path = {folder}\nmetadata_proxy_user = {os.getuid()}\n{text}\n"
            "[agent]\nrepair_interval = 0.1\n"
        )
        config.register(conf, AGENT_OPTIONS)
        return conf

    return settings


@pytest.fixture
def run(site, settings, cleanup):
    def run(text="", port=None):
        port = port or nova_metadata.serve(cleanup).server_port
        conf = settings(f"nova_metadata_port = {port}\nmetadata_proxy_shared_secret = s3\n{text}")
        agent = MetadataAgent(conf, site.cloud.core.bus)
        agent.start()
        cleanup.callback(agent.stop)
        return agent

    return run


def ask(agent, address, *more, network=None, request="GET /", body=""):
    lines = [f"{request} HTTP/1.1", *more, f"X-Forwarded-For: {address}"]
    lines += [f"X-Neutron-Network-ID: {network['id']}"] if network else []
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(agent.conf.metadata_proxy_socket)
        sock.sendall("\r\n".join([*lines, "", body]).encode())
        with http.client.HTTPResponse(sock) as reply:
            reply.begin()
            return reply.status, reply.read()


def guest(site, name, address="10.0.0.5", network=None, **more):
    ips = [{"ip_address": address}]
    return site.cloud.port(network or site.private, device_id=name, fixed_ips=ips, **more)


def test_a_request_is_signed_for_the_one_port_with_its_address(site, run):
    cloud, agent = site.cloud, run()
    port = guest(site, "red", project_id="p", mac_address="fa:16:3e:01:02:03")
    cloud.subnet(other := cloud.network(), "10.0.0.0/24")
    cloud.subnet(other, "2001:db8::/64")
    guest(site, "blue", network=other)
    guest(site, "green", "2001:db8::5", other)
    forged = ("X-Instance-ID: blue", "X-Metadata-Provider: x", "X-Forwarded-For: 10.0.0.6")
    post = {"request": "POST /a?b=%2F", "body": "pw"}
    _, body = ask(agent, "10.0.0.5", *forged, "Content-Length: 2", network=site.private, **post)
    asked = json.loads(body)
    assert asked["request"] == ["POST", "/a?b=%2F", "pw"]
    assert sorted(each for each in asked["headers"] if each[0].startswith("X-")) == [
        ["X-Forwarded-For", "10.0.0.5"],
        ["X-Instance-ID", "red"],
        ["X-Instance-ID-Signature", hmac.digest(b"s3", b"red", "sha256").hex()],
        ["X-Tenant-ID", "p"],
    ]
    for address, here, there in (
        ("10.0.0.5", "red", "blue"),
        ("2001:db8:0::5", 404, "green"),
        ("fe80::f816:3eff:fe01:203", "red", 404),
        ("fe80::f816:3e00:1:203", 404, 404),
        ("10.0.0.6", 404, 404),
    ):
        got = [instance(ask(agent, address, network=each)) for each in (site.private, other)]
        assert got == [here, there]

    cloud.delete("port", port)
    port = guest(site, "successor")
    assert instance(ask(agent, "10.0.0.5", network=site.private)) == "successor"
    for change in (
        {"device_id": ""},
        {"device_id": "a\r\nX-Tenant-ID: b"},
        {"device_id": "a", "device_owner": "network:thing"},
    ):
        cloud.update("port", port, change)
        assert instance(ask(agent, "10.0.0.5", network=site.private)) == 404


@only_sqlite
def test_neutrons_proxy_may_name_a_router(site, run):
    cloud, agent, router = site.cloud, run(), site.router()
    guest(site, "red", mac_address="fa:16:3e:01:02:03")
    guest(site, "outsider", "203.0.113.99", site.public)
    behind = f"X-Neutron-Router-ID: {router['id']}"
    assert instance(ask(agent, "10.0.0.5", behind)) == "red"
    assert instance(ask(agent, "203.0.113.99", behind)) == 404
    assert instance(ask(agent, "10.0.0.5", f"X-Neutron-Router-ID: {MISSING}")) == 404
    assert instance(ask(agent, "10.0.0.5", behind, network=site.private)) == 404
    assert instance(ask(agent, "10.0.0.5")) == 404
    site.add(router, subnet_id=cloud.subnet(other := cloud.network(), "10.0.1.0/24")["id"])
    assert instance(ask(agent, "fe80::f816:3eff:fe01:203", behind)) == "red"
    guest(site, "twin", "10.0.1.5", other, mac_address="fa:16:3e:01:02:03")
    assert instance(ask(agent, "fe80::f816:3eff:fe01:203", behind)) == 404


@only_sqlite
def test_bad_requests_and_outages_get_their_status(site, run, monkeypatch):
    guest(site, "red")
    agent = run()

    def status(*more, **options):
        return ask(agent, "10.0.0.5", *more, network=site.private, **options)[0]

    assert [status(request=f"GET /{n}") for n in (403, 404, 409, 302)] == [403, 404, 409, 500]
    assert status(request="GET http://example.org/") == status(request="GET /é") == 400
    assert status("Transfer-Encoding: chunked") == status("Content-Length: -1") == 411
    assert status("Content-Length: 65537") == 413
    agent.stop()
    agent = run(port=free_port())
    assert status() == 503

    def away(*_, **__):
        raise ServiceUnavailable("no reply")

    agent.stop()
    agent = run()
    monkeypatch.setattr(site.cloud.core.bus, "call", away)
    assert status() == 503


@only_sqlite
def test_the_agent_reports_and_keeps_its_socket_private(site, run):
    guest(site, "red")
    agent = run()
    [listed] = eventually(lambda: site.cloud.search("agent"))
    assert (listed["agent_type"], "s3" in str(listed.values())) == ("Metadata agent", False)
    path = Path(agent.conf.metadata_proxy_socket)

    def is_served():
        with contextlib.suppress(OSError):
            is_private = path.stat().st_mode & 0o777 == 0o600
            return is_private and instance(ask(agent, "10.0.0.5", network=site.private)) == "red"

    for damage in (path.unlink, lambda: path.chmod(0o666)):
        damage()
        eventually(is_served)


@only_sqlite
def test_tls_to_nova(site, run, cleanup, tmp_path):
    guest(site, "red")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    words = "req -x509 -newkey ed25519 -nodes -subj /CN=nova -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *words.split(), "-out", cert, "-keyout", key], check=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    tls.load_cert_chain(cert, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    port = nova_metadata.serve(cleanup, tls).server_port
    client = f"nova_client_cert = {cert}\nnova_client_priv_key = {key}\n"
    for text, expected in (
        (client, 503),
        (f"auth_ca_cert = {cert}", 503),
        (f"{client}auth_ca_cert = {cert}", "red"),
        (f"{client}nova_metadata_insecure = true", "red"),
    ):
        agent = run(f"nova_metadata_protocol = https\n{text}", port)
        assert instance(ask(agent, "10.0.0.5", network=site.private)) == expected
        agent.stop()


@pytest.mark.parametrize(
    "option", ["auth_ca_cert", "nova_client_cert", "metadata_proxy_user", "metadata_proxy_socket"]
)
def test_a_bad_option_is_named(settings, bus, option):
    conf = settings("nova_metadata_protocol = https")
    conf.set_override(option, "/dev/null/x")
    with pytest.raises(ConfigError, match=rf"\[DEFAULT\] {option}: "):
        MetadataAgent(conf, bus).start()


@dataclass(frozen=True)
class Recorded(Commands):
    """It runs nothing, so the well-known addresses are only read."""

    lines: list = field(default_factory=list)

    def json(self, *words):
        addresses = [{"local": "10.0.0.1"}, {"local": "fe80::1"}]
        return [{"ifname": "qr-1", "ifindex": 2, "flags": ["UP"], "addr_info": addresses}]

    def batch(self, tool, lines):
        self.lines.extend(" ".join(map(str, line)) for line in lines)

    def run(self, *words):
        self.lines.append(words[0])


def test_proxies_default_to_the_well_known_addresses_once_there_is_an_agent(settings, tmp_path):
    conf, inside = settings(), Recorded()
    proxies = Proxies(conf)
    proxies.converge(inside, tmp_path, {"qr-1": MISSING})
    assert inside.lines == []
    with socket.socket(socket.AF_UNIX) as agents:
        agents.bind(conf.metadata_proxy_socket)
    proxies.converge(inside, tmp_path, {"qr-1": MISSING})
    assert sorted(line.partition(" noprefixroute")[0] for line in inside.lines) == [
        "address add 169.254.169.254 dev lo",
        "address add fe80::a9fe:a9fe dev qr-1",
        "haproxy",
    ]
    rendered = (tmp_path / "haproxy.cfg").read_text()
    assert "bind 169.254.169.254:80 interface qr-1\n" in rendered
    assert "bind fe80::a9fe:a9fe:80 interface qr-1\n" in rendered


@only_sqlite
@pytest.mark.parametrize(
    ("option", "isolated", "routed"),
    [
        ("", None, "10.0.0.1"),
        ("enable_isolated_metadata = true", "10.0.0.2", "10.0.0.1"),
        ("force_metadata = true", "10.0.0.2", "10.0.0.2"),
    ],
)
def test_leases_route_the_well_known_address(site, settings, option, isolated, routed):
    cloud, metadata = site.cloud, Metadata(settings(option))
    cloud.agent("h1", "DHCP agent")
    agent_id = cloud.search("agent")[0]["id"]
    cloud.request("POST", f"agents/{agent_id}/dhcp-networks", {"network_id": site.private["id"]})
    asking = {"host": "h1", "network_ids": [site.private["id"]]}
    for via in (isolated, routed):
        [sent] = cloud.core.bus.call(None, "q-plugin", "get_dhcp_networks", asking)
        network = Network.parse(sent, "")
        options = files.render(network, metadata.routes(network))["options"]
        route = f"option:classless-static-route,169.254.169.254/32,{via},0.0.0.0/0,10.0.0.1\n"
        assert route in options if via else "169.254" not in options
        assert metadata.is_ours(network) == (via == "10.0.0.2")
        if not cloud.search("router"):
            site.router()
