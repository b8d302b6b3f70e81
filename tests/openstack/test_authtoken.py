"""What operators write under [keystone_authtoken] and in policy.yaml, with the real Keystone."""

import getpass
import json
import socket
import subprocess
import urllib.parse
import uuid

import keystoneauth1.identity
import keystoneauth1.session
import pytest

from tests.access.conftest import User
from tests.environments import from_pypi
from tests.processes import eventually, free_port

from .deployment import PACKAGES
from .keystone import Keystone

pytestmark = [
    pytest.mark.external,
    pytest.mark.xdist_group("keystone"),
    pytest.mark.parametrize("database", ["sqlite"], indirect=True),
]


@pytest.fixture(scope="module")
def keystone(tmp_path_factory):
    keystone = Keystone(from_pypi(*PACKAGES) / "bin", tmp_path_factory.mktemp("k") / "keystone")
    with keystone.running():
        yield keystone


@pytest.fixture(scope="module")
def authtoken(keystone):
    return keystone.enrol(f"http://127.0.0.1:{free_port()}")


@pytest.fixture
def member(keystone):
    def member(project=None, user=None):
        project_id = keystone.create("project", name=project or uuid.uuid4().hex)
        return keystone.add_user(user or uuid.uuid4().hex, project_id, "member")

    return member


class Memcached:
    def __init__(self):
        self.port = free_port()
        command = ["memcached", "-l", "127.0.0.1", "-p", str(self.port), "-u", getpass.getuser()]
        self.process = subprocess.Popen(command)

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def ask(self, command):
        with socket.create_connection(("127.0.0.1", self.port), timeout=20) as connection:
            connection.sendall(f"{command}\r\n".encode())
            reply = b""
            while not reply.endswith(b"END\r\n") and (more := connection.recv(65536)):
                reply += more
            return reply

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def memcached():
    server = Memcached()
    try:
        eventually(server.answers)
        yield server
    finally:
        server.stop()


def test_tokens_are_cached_encrypted_in_memcached(start, authtoken, member, memcached):
    cloud = start(
        f"{authtoken}memcached_servers = 127.0.0.1:{memcached.port}\n"
        "memcache_security_strategy = ENCRYPT\nmemcache_secret_key = not-a-secret\n"
    )
    session = member()
    user = User(cloud, session.get_project_id(), session.get_token())
    assert user.search("network") == user.search("network") == []
    assert b"STAT get_hits 1\r\n" in memcached.ask("stats")
    key = urllib.parse.unquote(memcached.ask("lru_crawler metadump hash").split()[0].decode())
    stored = memcached.ask(f"get {key.removeprefix('key=')}")
    assert stored.startswith(b"VALUE tokens/")
    assert user.project_id.encode() not in stored
    memcached.stop()
    assert user.search("network") == []


def test_with_no_cache_a_revoked_token_is_refused_at_once(start, keystone, authtoken, member):
    session = member()
    user = User(start(f"{authtoken}token_cache_time = -1\n"), None, session.get_token())
    for _ in range(3):
        assert user.request("GET", "networks").status == 200
    keystone.admin.delete(f"{keystone.url}/auth/tokens", headers={"X-Subject-Token": user.token})
    assert user.request("GET", "networks").status == 401


def test_a_remembered_token_lends_nothing_to_another_request(start, authtoken, member):
    user = User(start(authtoken), None, member().get_token())
    for _ in range(3):
        assert user.request("GET", "networks").status == 200
    assert user.request("GET", "networks", headers={"X-Service-Token": "forged"}).status == 401


@pytest.mark.parametrize("ini", ["", "service_type = network\ninclude_service_catalog = false"])
def test_an_application_credential_is_held_to_its_access_rules(
    start, keystone, authtoken, member, ini
):
    session = member()
    rules = [{"service": "network", "method": "GET", "path": "/v2.0/networks"}]
    made = session.post(
        f"{keystone.url}/users/{session.get_user_id()}/application_credentials",
        json={"application_credential": {"name": "lister", "access_rules": rules}},
    ).json()["application_credential"]
    login = keystoneauth1.identity.V3ApplicationCredential(
        keystone.url,
        application_credential_id=made["id"],
        application_credential_secret=made["secret"],
    )
    user = User(start(authtoken + ini), None, keystoneauth1.session.Session(login).get_token())
    for _ in range(3):
        assert user.request("GET", "networks").status == 200
    assert user.request("GET", "ports").status == 401
    assert user.request("POST", "networks", {"network": {}}).status == 401


def test_a_rule_sees_all_that_the_token_says(start, keystone, authtoken, member, tmp_path):
    demo = member("d\xe9mo", "ann")
    everything = [
        *("project_name:d\xe9mo", "tenant_name:d\xe9mo", "user_name:ann", "is_admin:False"),
        *("user_domain_id:default", "project_domain_id:default", "user_domain:default"),
        *("project_domain:default", "domain_id:None", "system_scope:None", "is_admin_project:True"),
        *("has_global_access:False", "can_set_project_id:False", f"user:{demo.get_user_id()}"),
        *("service_roles:admin", f"service_user_id:{keystone.admin.get_user_id()}"),
        *("service_user_domain_id:default", "service_project_domain_id:default"),
        f"service_project_id:{keystone.admin.get_project_id()}",
    ]
    rules = {
        "create_network": "role:member and not project_name:d\xe9mo",
        "create_security_group": " and ".join(everything),
    }
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    cloud = start(
        f"{authtoken}service_token_roles = admin\n"
        f"[oslo_policy]\npolicy_file = {tmp_path}/rules.json"
    )

    def create(kind, session):
        tokens = {"X-Service-Token": keystone.admin.get_token(), "X-Project-Name": "other"}
        user = User(cloud, None, session.get_token())
        return user.request("POST", f"{kind.replace('_', '-')}s", {kind: {}}, tokens).status

    other = member()
    assert (create("network", demo), create("network", other)) == (403, 201)
    assert (create("security_group", demo), create("security_group", other)) == (201, 403)
