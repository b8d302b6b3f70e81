"""The OVN metadata agent's view of a real southbound database. tests/lab has its packets."""

import contextlib
import importlib
import subprocess
import uuid
from ipaddress import ip_interface

import pytest

from ml2core import config
from ml2core.agent.metadata.nova import Guest
from ml2core.agent.ovn_metadata import networks
from ml2core.agent.ovn_metadata.networks import Binding, LocalPort
from ml2core.api import ConfigError
from ml2core.config.metadata import OVN_METADATA_OPTIONS
from tests.processes import ML2, eventually, free_port, run

RED, BLUE, LOCAL = (str(uuid.UUID(int=n)) for n in (1, 2, 3))
MAC = "fa:16:3e:00:00:05"


def guest(server, *mac, network=RED, owner="compute:nova", kind=""):
    ids = {"device_id": server, "project_id": "p", "device_owner": owner}
    ids["network_name"] = f"neutron-{network}"
    return Binding(server, kind, mac, {f"neutron:{key}": value for key, value in ids.items()})


def local_port(network=RED, port_id=LOCAL):
    ids = guest("", network=network, owner="network:distributed").external_ids
    ids |= {"neutron:cidrs": "10.0.0.2/24", "neutron:mtu": "1442"}
    return Binding(port_id, "localport", ["fa:16:3e:00:00:02 10.0.0.2"], ids)


def test_a_guest_is_known_by_its_addresses_on_its_own_network():
    found = networks.read(
        [guest("web", "unknown", f"{MAC} 10.0.0.5 FD00:0::5"), local_port(), local_port(BLUE)]
    )
    assert found.guests == {
        (RED, address): Guest("web", "p", address)
        for address in ("10.0.0.5", "fd00::5", "fe80::f816:3eff:fe00:5")
    }
    addresses = frozenset([ip_interface("10.0.0.2/24")])
    assert found.ports == {RED: LocalPort(LOCAL, "fa:16:3e:00:00:02", 1442, addresses, {MAC})}


@pytest.mark.parametrize(
    "bindings",
    [
        [guest("one", f"{MAC} 10.0.0.5"), guest("other", "fa:16:3e:00:00:06 10.0.0.5")],
        [guest("", f"{MAC} 10.0.0.5")],
        [guest("router", f"{MAC} 10.0.0.5", owner="network:router_gateway")],
        [guest("vip", f"{MAC} 10.0.0.5", kind="virtual")],
        [guest("odd", f"{MAC} 10.0.0.5 dynamic")],
        [guest("odd", f"{MAC} 10.0.0.5", network="../../etc")],
        [Binding("a stranger's", "", [f"{MAC} 10.0.0.5"], {})],
    ],
)
def test_an_address_that_is_not_plainly_one_servers_is_nobodys(bindings):
    guests = networks.read(bindings).guests
    assert not any(found for (_, address), found in guests.items() if address == "10.0.0.5")


def test_an_allowed_pair_does_not_take_a_neighbours_link_local_address():
    bindings = [guest("web", f"{MAC} 10.0.0.5"), guest("vm", MAC, "fa:16:3e:00:00:06 10.0.0.6")]
    assert networks.read(bindings).guests[RED, "fe80::f816:3eff:fe00:5"].instance_id == "web"


@pytest.fixture
def southbound():
    """Only the tests that need the extra `ovn` import it."""
    return importlib.import_module("ml2core.agent.ovn_metadata.southbound")


def settings(load, text):
    conf = load(f"[ovn]\n{text}")
    config.register(conf, OVN_METADATA_OPTIONS)
    return conf


@pytest.mark.ovn
@pytest.mark.parametrize("text", ["ovn_sb_connection = sb:6642", "ovn_sb_connection = ssl:[::1]:1"])
def test_a_bad_connection_is_named(southbound, load, text):
    with pytest.raises(ConfigError, match="ovn_sb_connection"):
        southbound.set_up_tls(settings(load, text))


def test_the_file_of_neutrons_agent_is_understood(tmp_path):
    (tmp_path / "agent.ini").write_text(
        "[DEFAULT]\nnova_metadata_host = 192.0.2.20\nmetadata_proxy_shared_secret = s3\n"
        "[ovs]\novsdb_connection = tcp:127.0.0.1:6640\n"
        "[ovn]\novn_sb_connection = tcp:192.0.2.1:6642,tcp:192.0.2.2:6642\n"
    )
    said = run(ML2, "config", "check", "--config-file", tmp_path / "agent.ini")
    assert "ovn_sb_connection" not in said and "ovsdb_connection" not in said


class Database:
    """A southbound database that takes TLS, with two chassis."""

    def __init__(self, folder):
        self.folder, self.port, self.pem = folder, free_port(), folder / "all.pem"
        subject = ("-subj", "/CN=test", "-keyout", self.pem, "-out", self.pem)
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject)
        run("ovsdb-tool", "create", folder / "sb.db", "/usr/share/ovn/ovn-sb.ovsschema")
        self._keys = iter(range(1, 100))

    @contextlib.contextmanager
    def running(self):
        remotes = (f"--remote=punix:{self.folder}/sb", f"--remote=pssl:{self.port}:127.0.0.1")
        tls = (f"--{name}={self.pem}" for name in ("private-key", "certificate", "ca-cert"))
        words = ["ovsdb-server", self.folder / "sb.db", f"--unixctl={self.folder}/ctl"]
        with subprocess.Popen([*words, *remotes, *tls]) as process:
            try:
                eventually((self.folder / "sb").exists)
                yield
            finally:
                process.terminate()

    def ctl(self, *words):
        return run("ovn-sbctl", f"--db=unix:{self.folder}/sb", *words).strip()

    def chassis(self, name, address):
        self.ctl("chassis-add", name, "geneve", address)
        self.ctl("create", "Chassis_Private", f"name={name}")
        return self.ctl("get", "Chassis", name, "_uuid")

    def bind(self, binding, *columns):
        key = f"tunnel_key={next(self._keys)}"
        self.ctl(
            *("--id=@switch", "create", "Datapath_Binding", key, "--", "create", "Port_Binding"),
            *("datapath=@switch", key, f'logical_port="{binding.logical_port}"', *columns),
            *(f'type="{binding.type}"', f'mac="{binding.mac[0]}"'),
            *(f'external_ids:"{name}"="{text}"' for name, text in binding.external_ids.items()),
        )


@pytest.mark.ovn
def test_it_follows_its_own_chassis_over_tls_and_across_an_outage(southbound, load, tmp_path):
    def until(condition):
        eventually(lambda: follower.follow() or condition())

    def servers():
        return views and {each.instance_id for each in views[-1].guests.values()}

    def signed():
        return database.ctl("get", "Chassis_Private", "here", "external_ids")

    database, views = Database(tmp_path), []
    files = (
        f"ovn_sb_{name} = {database.pem}" for name in ("private_key", "certificate", "ca_cert")
    )
    remotes = f"unix:{tmp_path}/gone,ssl:localhost:{database.port}"
    conf = settings(load, "\n".join([f"ovn_sb_connection = {remotes}", *files]))
    southbound.set_up_tls(conf)
    follower = southbound.Southbound(conf, "here", views.append)
    with contextlib.closing(follower):
        follower.follow()
        with database.running():
            here, there = (
                database.chassis("here", "192.0.2.1"),
                database.chassis("far", "192.0.2.2"),
            )
            database.bind(local_port())
            database.bind(guest("web", f"{MAC} 10.0.0.5"), f"chassis={here}")
            database.bind(local_port(BLUE, BLUE))
            database.bind(guest("db", f"{MAC} 10.0.0.5", network=BLUE), f"chassis={there}")
            until(lambda: servers() == {"web"})
            # With a first view that lacked the local port, a restart would remove the proxy.
            assert list(views[0].ports) == [RED]
            until(lambda: "neutron:ovn-metadata-id" in signed())
        follower.follow()
        assert servers() == {"web"}
        with database.running():
            database.ctl("set", "Port_Binding", "db", f"additional_chassis={here}")
            until(lambda: set(views[-1].ports) == {RED, BLUE})
            database.ctl("clear", "Port_Binding", "web", "chassis")
            until(lambda: (servers(), list(views[-1].ports)) == ({"db"}, [BLUE]))
            database.ctl("set", "Chassis_Private", "here", "nb_cfg=7")
            until(lambda: 'sb-cfg"="7"' in signed())
