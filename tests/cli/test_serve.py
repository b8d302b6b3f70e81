"""The real command, with drivers from a separate package."""

import json
import signal
import socket
import sqlite3
import subprocess
import sys

import pytest

from tests.processes import ML2, ServerProcess, install
from tests.recorder import HOOKS

PACKAGE = """

    from oslo_config import cfg
    from ml2core.api import MechanismDriver

    class Witness(MechanismDriver):
        options = {"witness": [cfg.StrOpt("path")]}

    def note(hook):
        def run(self, context):
            with open(cfg.CONF.witness.path, "a") as file:
                print(hook, file=file)
        return run

    for hook in %r:
        setattr(Witness, hook, note(hook))

    class Sulky(MechanismDriver):
        def initialize(self):
            raise OSError("the controller is asleep")

    class Stranger:
        pass
"""
ENTRY_POINTS = """
    [ml2core.mechanism_drivers]
    witness = acme:Witness
    sulky = acme:Sulky
    stranger = acme:Stranger
    lost = acme_missing:Driver
"""
EVERY_HOOK = [*HOOKS, "bind_port", "check_vlan_transparency"]


@pytest.fixture(autouse=True)
def _package(tmp_path):
    install(tmp_path / "site", "acme", PACKAGE % EVERY_HOOK, ENTRY_POINTS)


def refusal(server):
    result = server.ml2("serve")
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_driver_that_is_named_in_the_ini_file_sees_every_hook(tmp_path):
    ini = f"[ml2]\nmechanism_drivers = witness,linuxbridge\n[witness]\npath = {tmp_path}/seen"
    with ServerProcess(tmp_path, ini) as server:
        subnet = server.subnet(network := server.network(vlan_transparent=True))
        port = server.port(network, host="h1", name="web")
        explained = server.ml2("explain", "web")
        as_json = json.loads(server.ml2("explain", port["id"], "--json").stdout)
        for kind, resource in [("port", port), ("subnet", subnet), ("network", network)]:
            server.update(kind, resource, name="renamed")
            server.delete(kind, resource)
        assert "could not be found" in server.ml2("explain", "web").stderr
        server.process.terminate()
        assert server.process.wait(30) == 0
    assert set((tmp_path / "seen").read_text().split()) == set(EVERY_HOOK)
    assert "linuxbridge declined: host h1 has no Linux bridge agent" in explained.stdout
    assert [each["driver"] for each in as_json["declined"]] == ["witness", "linuxbridge"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("witnes", "Did you mean witness?"),
        ("lost", "No module named 'acme_missing'"),
        ("sulky", "the controller is asleep"),
        ("stranger", "does not subclass ml2core.api.MechanismDriver"),
    ],
)
def test_a_driver_that_cannot_be_had_stops_the_start(tmp_path, name, cause):
    message = refusal(ServerProcess(tmp_path, f"[ml2]\nmechanism_drivers = ovs,{name}"))
    assert f"'{name}'" in message
    assert cause in message
    assert "Installed: " in message
    assert "linuxbridge" in message


@pytest.mark.parametrize(
    ("ini", "cause"),
    [
        ("[ml2]\ntype_drivers = vlan", "'vxlan' has no driver"),
        ("[ml2]\nexternal_network_type = atm", "external_network_type"),
        ("bind_host = 0.0.0.0", "auth_strategy = noauth"),
        ("[database]\nconnection = oracle://u:hunter2@h/d", "[database] connection"),
        ("[database]\nconnection = sqlite:////dev/null/x.db", "cannot create"),
    ],
)
def test_a_bad_configuration_stops_the_start(tmp_path, ini, cause):
    message = refusal(ServerProcess(tmp_path, ini))
    assert cause in message
    assert "hunter2" not in message


def test_a_port_in_use_stops_the_start(tmp_path):
    server = ServerProcess(tmp_path)
    with socket.create_server(("127.0.0.1", server.tcp_port)):
        assert "bind_port" in refusal(server)


def test_a_schema_that_is_not_the_codes_is_refused_with_the_cure(tmp_path):
    def run_sql(statement):
        with sqlite3.connect(tmp_path / "ml2core.db") as connection:
            connection.execute(statement)

    server = ServerProcess(tmp_path)
    assert "ml2 db upgrade" in server.ml2("db", "check").stderr
    assert server.ml2("db", "upgrade").returncode == 0
    assert json.loads(server.ml2("db", "current", "--json").stdout)[0]["state"] == "current"
    run_sql("UPDATE alembic_version SET version_num = 'future'")
    assert "newer than the code" in refusal(server)
    run_sql("DELETE FROM alembic_version")
    assert "ml2 db upgrade" in refusal(server)
    assert server.ml2("db", "upgrade").returncode == server.ml2("db", "check").returncode == 0


def test_an_interrupted_start_does_not_wait_for_the_check_of_the_schema():
    script = """if True:
        import signal
        from multiprocessing.connection import Connection
        from ml2core.rest.daemon import run_aside

        Connection.recv = lambda _: signal.default_int_handler(signal.SIGINT, None)
        run_aside(signal.pause)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert result.returncode == -signal.SIGINT


def test_drivers_list_shows_what_is_installed_and_what_is_on(tmp_path):
    server = ServerProcess(tmp_path, "[ml2]\nmechanism_drivers = witness")
    rows = {row["name"]: row for row in json.loads(server.ml2("drivers", "list", "--json").stdout)}
    assert (rows["witness"]["enabled"], rows["witness"]["package"]) == (True, "acme")
    assert not rows["openvswitch"]["enabled"]
    assert "acme_missing" in rows["lost"]["summary"]


def test_help_loads_nothing_heavy():
    environment = {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = subprocess.run(
        [ML2, "--help"], capture_output=True, text=True, env=environment
    ).stderr
    assert "ml2core.cli.main" in imports
    for heavy in ("sqlalchemy", "alembic", "oslo_db", "oslo_versionedobjects", "oslo_messaging"):
        assert heavy not in imports
