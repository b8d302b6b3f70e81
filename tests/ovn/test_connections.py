"""TLS and clusters, on real servers."""

import re
import signal
import subprocess
import time

import pytest

from ml2core.api import ConfigError, ServiceUnavailable
from ml2drivers.mechanism.ovn import mirror
from ml2drivers.mechanism.ovn.options import TLS_FILES
from ml2drivers.mechanism.ovn.ovsdb import Database
from tests.journal.support import catch_up, owed
from tests.processes import ServerProcess, eventually, free_port

from .central import NAMES, SCHEMAS, Server
from .conftest import resync

pytestmark = pytest.mark.ovn


def key_pair(folder, name):
    """Self-signed, so the certificate is its own authority."""
    files = folder / f"{name}.key", folder / f"{name}.crt"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-keyout", files[0]]
    subprocess.run([*command, "-out", files[1]], check=True, capture_output=True)
    return files


def test_tls_to_a_host_name_with_a_certificate_for_each_database(empty, start):
    ini = ""
    for server in empty.servers:
        side, port = server.side, free_port()
        (key, own), (client_key, client) = (key_pair(empty.folder, f"{n}-{side}") for n in "sc")
        server.arguments = [f"--remote=pssl:{port}:127.0.0.1", "-p", key, "-c", own, "-C", client]
        ini += f"ovn_{side}_connection = ssl:localhost:{port}\novn_{side}_ca_cert = {own}\n"
        ini += f"ovn_{side}_private_key = {client_key}\novn_{side}_certificate = {client}\n"
    empty.create()
    empty.add_chassis("h1")
    deceived = start(f"{ini}ovn_nb_ca_cert = {key_pair(empty.folder, 'other')[1]}")
    deceived.network()
    deceived.drain()
    assert "CERTIFICATE_VERIFY_FAILED" in owed(deceived)[0].last_error
    cloud = start(ini, background=True)
    eventually(lambda: cloud.search("agent", "host=h1") and empty.nb.rows("Logical_Switch"))


def cluster(central, side):
    members, first = [], None
    for number in range(3):
        port, peer = free_port(), f"unix:{central.folder}/{side}{number}.raft"
        member = Server(
            central.folder, side, f"{side}{number}", [f"--remote=ptcp:{port}:127.0.0.1"]
        )
        if first:
            member.tool("join-cluster", member.file, NAMES[side], peer, first)
        else:
            member.tool("create-cluster", member.file, SCHEMAS.format(side), first := peer)
        central.servers.append(member)
        member.start()
        members.append((member, f"tcp:127.0.0.1:{port}"))
    eventually(lambda: all(state(member)["connected"] for member, _ in members))
    members[0][0].ctl("init")
    # The leader comes last, so that the driver has to look for it.
    return dict(reversed(members))


def state(member):
    where = [["name", "==", NAMES[member.side]]]
    query = {"op": "select", "table": "Database", "where": where}
    rows = member.transact(query, database="_Server")[0]["rows"]
    return rows[0] if rows else {"connected": False}


def test_clusters_lose_their_leaders(empty, start):
    north, south = cluster(empty, "nb"), cluster(empty, "sb")
    empty.nb, empty.sb = next(iter(north)), next(iter(south))
    ini = f"ovn_nb_connection = {','.join(north.values())}\n"
    cloud = start(f"{ini}ovn_sb_connection = {','.join(south.values())}\n", background=True)
    for count, host in enumerate(("h1", "h2"), start=1):
        empty.add_chassis(host)
        cloud.network()
        eventually(lambda n=count: len(empty.nb.rows("Logical_Switch")) == n)
        eventually(lambda n=count: len(cloud.search("agent", "alive=true")) == n)
        if count == 1:
            for members in (north, south):
                next(member for member in members if state(member)["leader"]).stop()
            cloud.create("router")
            empty.nb, empty.sb = (
                eventually(lambda m=members: [s for s in m if s.is_running and state(s)["leader"]])[
                    0
                ]
                for members in (north, south)
            )
    eventually(lambda: empty.nb.rows("Logical_Router") and not owed(cloud))


def test_a_worker_that_hangs_delays_the_others_once_and_never_writes(ovn, start):
    cloud = start("ovsdb_connection_timeout = 1")
    late = {"op": "insert", "table": "Logical_Switch", "row": {"name": "late"}}
    hung = Database(cloud.core.conf.ovn, "nb").session()
    with pytest.raises(ServiceUnavailable, match="not owner"), hung as session:
        cloud.network()
        cloud.drain()
        # Any further wait would outlast the test.
        cloud.driver("ovn")._northbound._timeout = 3600
        cloud.network()
        cloud.drain()
        session.write([late])
    assert len(ovn.nb.rows("Logical_Switch")) == 2


def test_a_frozen_database_only_delays_the_calls(ovn, start):
    cloud = start("ovsdb_connection_timeout = 1")
    ovn.nb.process.send_signal(signal.SIGSTOP)
    port = cloud.port()
    cloud.drain()
    assert "timed out" in owed(cloud)[0].last_error
    ovn.nb.process.send_signal(signal.SIGCONT)
    catch_up(cloud)
    assert not owed(cloud) and ovn.nb.rows("Logical_Switch_Port", name=port["id"])


def test_a_long_comparison_outlasts_the_servers_probes(empty, start, monkeypatch):
    port = free_port()
    empty.nb.arguments = ["--remote=db:OVN_Northbound,NB_Global,connections"]
    empty.create()
    empty.nb.ctl("--inactivity-probe=1000", "set-connection", f"ptcp:{port}:127.0.0.1")
    cloud = start(f"ovn_nb_connection = tcp:127.0.0.1:{port}")
    translate = mirror.translate
    monkeypatch.setattr(mirror, "translate", lambda *given: time.sleep(3) or translate(*given))
    resync(cloud)
    assert not owed(cloud) and empty.nb.rows("Port_Group")


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("ovn_nb_connection = 127.0.0.1:6641", "Write tcp:HOST:PORT"),
        ("ovn_sb_connection =", "Write tcp:HOST:PORT"),
        ("ovn_sb_connection = ssl:127.0.0.1:6642", "ovn_sb_private_key must name a PEM file"),
        ("ovn_nb_connection = tcp:127.0.0.1:66410", "Write tcp:HOST:PORT"),
        ("ovn_nb_connection = tcp:127.0..1:6641", "Write tcp:HOST:PORT"),
        (
            "ovn_sb_connection = ssl:127.0.0.1:6642\n"
            + "".join(f"ovn_sb_{each} = {__file__}\n" for each in TLS_FILES),
            "must be readable PEM files",
        ),
    ],
)
def test_a_bad_connection_stops_the_start(start, setting, complaint):
    with pytest.raises(ConfigError, match=complaint):
        start(setting)


def test_of_neutrons_options_only_those_that_we_ignore_are_reported(tmp_path):
    ignored = "neutron_sync_mode = off\novn_l3_scheduler = chance\ndns_records_ovn_owned = true\n"
    heeded = "ovn_metadata_enabled = true\nenable_distributed_floating_ip = true\n"
    usual = "[DEFAULT]\nservice_plugins = ovn-router\n[ml2]\nmechanism_drivers = ovn\n"
    done = ServerProcess(tmp_path, f"{usual}[ovn]\n{ignored}{heeded}").ml2("config", "check")
    said = done.stdout + done.stderr
    assert done.returncode == 0, said
    assert re.findall(r"\[ovn\] (\w+) is ignored", said) == re.findall(r"(\w+) =", ignored)
    assert "never called" not in said
