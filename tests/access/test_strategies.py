import base64
import importlib
import socket
import ssl
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import bcrypt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ml2core.api import ConfigError
from tests.processes import ServerProcess, free_port

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

KEYSTONE = "[keystone_authtoken]\nauth_type = password\nusername = u\npassword = p\n"
MEMCACHED = "memcached_servers = 127.0.0.1:1\n"
ENCRYPT = "memcache_security_strategy = ENCRYPT\nmemcache_secret_key = k\n"


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def test_http_basic(start, tmp_path):
    def set_password(password):
        users.write_text(f"ironic:{bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()}\n")

    def status(headers):
        return cloud.request("POST", "networks", {"network": {"shared": True}}, headers).status

    users = tmp_path / "htpasswd"
    set_password("sécret")
    cloud = start(f"[DEFAULT]\nauth_strategy = http_basic\nhttp_basic_auth_user_file = {users}")
    assert cloud.request("GET", "/").status == 200
    assert cloud.request("GET", "networks").headers["www-authenticate"].startswith("Basic")
    assert status(basic("ironic", "sécret")) == 201
    wrong = [
        basic("ironic", ""),
        basic("ironic", "x" * 99),
        basic("", ""),
        {"Authorization": "Basic ?"},
    ]
    assert [status(headers) for headers in (*wrong, {"X-Roles": "admin"})] == [401] * 5
    set_password("another")
    assert (status(basic("ironic", "sécret")), status(basic("ironic", "another"))) == (401, 201)


@pytest.mark.timeout(60)
def test_a_frozen_keystone_gives_each_client_503(start, monkeypatch):
    monkeypatch.setattr("ml2core.access.keystone.PATIENCE_SECONDS", 0.5)
    # The kernel takes the connections, and nobody answers them.
    with ThreadPoolExecutor(8) as clients, socket.create_server(("127.0.0.1", 0)) as frozen:
        url = f"http://127.0.0.1:{frozen.getsockname()[1]}/v3"
        cloud = start(
            f"{KEYSTONE}auth_url = {url}\nwww_authenticate_uri = {url}\n"
            "http_request_max_retries = 0"
        )
        tokens = [{"X-Auth-Token": f"token-{n}"} for n in range(8)]
        replies = clients.map(lambda token: cloud.request("GET", "networks", None, token), tokens)
        assert [reply.status for reply in replies] == [503] * 8


def test_a_filled_in_keystone_section_means_keystone_and_its_outage_lets_nobody_in(start):
    nobody = f"http://127.0.0.1:{free_port()}/v3"
    cloud = start(
        f"{KEYSTONE}auth_url = {nobody}\nwww_authenticate_uri = {nobody}\n"
        "delay_auth_decision = true\nhttp_request_max_retries = 0"
    )
    forged = {"X-Identity-Status": "Confirmed", "X-Project-Id": "p", "X-Roles": "admin"}
    assert cloud.request("GET", "networks", headers=forged).error == (401, "HTTPUnauthorized")
    assert cloud.request("GET", "networks", headers={"X-Auth-Token": "any"}).status == 503


@pytest.mark.parametrize(
    ("ini", "complaint"),
    [
        ("bind_host = 0.0.0.0", "not a loopback"),
        ("bind_host = ::", "not a loopback"),
        ("auth_strategy = keystonee", "auth_strategy"),
        ("auth_strategy = keystone", r"needs \[keystone_authtoken\]"),
        ("auth_strategy = http_basic\nhttp_basic_auth_user_file = /nowhere", "htpasswd -B"),
        ("use_ssl = true", "cert_file"),
        ("use_ssl = true\n[ssl]\ncert_file = /dev/null", "PEM"),
    ],
)
def test_a_configuration_that_cannot_protect_the_api_stops_the_start(start, ini, complaint):
    with pytest.raises(ConfigError, match=complaint):
        start(f"[DEFAULT]\n{ini}")


@pytest.mark.parametrize(
    ("missing", "ini", "complaint"),
    [
        ("keystonemiddleware", "", "'keystone' extra"),
        ("memcache", MEMCACHED, "memcached_servers: .* 'keystone' extra"),
        ("cryptography", MEMCACHED + ENCRYPT, "memcache_security_strategy: .* 'keystone' extra"),
        ("bmemcached", MEMCACHED + "memcache_tls_enabled = true", "python-binary-memcached"),
        ("", "memcached_servers = 127.0.0.1:eleven", "HOST:PORT"),
        ("", "memcache_security_strategy = ENCRYPT", "secret_key"),
        ("", "cafile = /nowhere", "cafile: /nowhere cannot be read"),
        ("", "use_oslo_cache = true\n[cache]\nenabled = true\nbackend = none.such", "none.such"),
    ],
)
def test_what_would_fail_every_token_stops_the_start(start, monkeypatch, missing, ini, complaint):
    importlib.import_module("keystonemiddleware.auth_token")
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ConfigError, match=complaint):
        start(f"{KEYSTONE}auth_url = http://127.0.0.1:{free_port()}/v3\n{ini}")


@pytest.mark.parametrize(
    ("trusting", "href"), [(True, "https://cloud.example/net/v2.0/"), (False, "http://inner/v2.0/")]
)
def test_links_behind_a_proxy(start, trusting, href):
    cloud = start(f"[oslo_middleware]\nenable_proxy_headers_parsing = {trusting}")
    forwarded = {"Proto": "https", "Host": "cloud.example", "Prefix": "/net"}
    headers = {f"X-Forwarded-{name}": value for name, value in forwarded.items()} | {
        "Host": "inner"
    }
    assert (
        cloud.request("GET", "/", headers=headers).body["versions"][0]["links"][0]["href"] == href
    )


def test_https(tmp_path, database):
    class Secure(ServerProcess):
        def _send(self, method, target, data, headers):
            context = ssl.create_default_context(cafile=pem)
            opener = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
            )
            with opener.open(f"https://127.0.0.1:{self.tcp_port}{target}") as reply:
                return reply.status, reply.read(), {"content-type": "json"}

    pem = tmp_path / "server.pem"
    pem.write_bytes(self_signed("127.0.0.1"))
    with Secure(tmp_path, f"use_ssl = true\n[ssl]\ncert_file = {pem}") as server:
        assert server.call("GET", "/")[0]["links"][0]["href"].startswith("https://")


def self_signed(address):
    """A key and its certificate."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
        )
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]), False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return private + certificate.public_bytes(Encoding.PEM)
