"""An import is all or nothing, overwrites nothing, and shows no password."""

import json
import signal
import subprocess
import sys

import pytest
import sqlalchemy as sa

from ml2core.api import ConfigError
from ml2core.cli.main import main
from ml2core.compat.database import import_cloud, rehearse
from tests.processes import ServerProcess, free_port

from .conftest import SERVICES

only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

# Runs the command, and dies as it reports the first ports.
_KILLED = """
import os, signal, sys
from ml2core.cli.main import main

class Stderr:
    def write(self, text):
        if "ports" in text:
            os.kill(os.getpid(), signal.SIGKILL)
    def flush(self):
        pass

sys.stderr = Stderr()
main(sys.argv[1:])
"""


def quiet(*_):
    pass


def test_a_killed_import_is_not_served_and_a_second_replaces_it(source, database, tmp_path):
    source.port(source.network(1, "10.0.0.0/24"), "10.0.0.2")
    url = source.write(f"sqlite:///{tmp_path}/neutron.db")
    server = ServerProcess(tmp_path / "ours", f"[database]\nconnection = {database.url}\n")

    command = [sys.executable, "-c", _KILLED, "db", "import", url, "--config-file", server.ini]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    refused = server.ml2("serve")
    assert (refused.returncode, "Run `ml2 db import` again" in refused.stderr) == (1, True)

    again = server.ml2("db", "import", url, "--json")
    assert again.returncode == 0, again.stderr
    report = json.loads(again.stdout)
    assert (report["imported"], report["counts"]["port"]) == (True, 1)
    assert server.ml2("db", "check").returncode == 0


@only_sqlite
def test_a_stopped_import_leaves_nothing_to_serve(source, run_import, start):
    source.network(1, "10.0.0.0/24")
    source.add("unknown", id="1")
    assert run_import()["obstacles"]
    with pytest.raises(ConfigError, match="has not finished"):
        start()


@only_sqlite
def test_a_database_in_use_is_refused_and_still_served(run_import, start):
    network = start().network()
    with pytest.raises(ConfigError, match="is not empty: it has networks"):
        run_import()
    assert ["not empty" in each for each in run_import(work=rehearse)["warnings"]] == [True]
    assert start().search("network") == [network]


@only_sqlite
def test_agents_that_a_server_heard_too_early_are_replaced(source, run_import, start):
    start().agent("a")
    agent = source.agent("Open vSwitch agent", "a")
    run_import()
    assert [each["id"] for each in start(SERVICES).search("agent")] == [agent["id"]]


@only_sqlite
def test_what_a_server_counted_too_early_is_forgotten(source, run_import, start):
    ini = "[quotas]\nquota_network = 2"
    project = source.network(1, "10.0.0.0/24")["project_id"]
    source.network(2, "10.0.1.0/24")
    early, body = start(ini), {"network": {"project_id": project}}
    early.delete("network", early.network(project_id=project))
    for group in early.search("security_group"):
        early.delete("security_group", group)
    versions, table = early.core.producer.feeds.versions, ("host_ports", "a")
    before = versions.for_fetch([table])
    run_import()
    assert start(ini).request("POST", "networks", body).error == (409, "OverQuota")
    # An agent that has this version would not look for the imported ports.
    assert versions.of([table]) != before


@only_sqlite
def test_a_dry_run_creates_nothing(source, run_import, database, tmp_path):
    database.wipe()
    source.network(1, "10.0.0.0/24")
    assert run_import(work=rehearse)["counts"] == {"network": 1, "subnet": 1}
    assert list(tmp_path.glob("test.db*")) == []


@only_sqlite
def test_neutrons_own_database_is_never_the_target(source, unstarted, database):
    database.wipe()
    url = source.write(database.url)
    with unstarted() as server, pytest.raises(ConfigError, match="is a database of Neutron's"):
        import_cloud(server, url, (), quiet)
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        assert set(sa.inspect(connection).get_table_names()) == source.tables.keys()


@only_sqlite
@pytest.mark.parametrize("revision", ["5881373af7f5", "ffffffffffff"])
def test_a_release_that_is_too_old_or_unknown_is_refused(source, run_import, revision):
    source.tables["alembic_version"][0]["version_num"] = revision
    with pytest.raises(ConfigError, match=f"{revision}.* Neutron from 2023.1 to"):
        run_import()


@pytest.mark.databases
@only_sqlite
@pytest.mark.parametrize("sort", ["mariadb", "mysql", "postgresql"])
def test_it_reads_one_moment_while_neutron_writes(source, unstarted, request, sort):
    neutron = request.getfixturevalue(sort)
    neutron.wipe()
    request.addfinalizer(neutron.wipe)
    source.port(source.network(1, "10.0.0.0/24"), "10.0.0.2")
    source.write(neutron.url)

    def meddle(*_):
        with sa.create_engine(neutron.url, poolclass=sa.NullPool).begin() as connection:
            connection.exec_driver_sql("DELETE FROM ports")

    with unstarted() as server:
        assert import_cloud(server, neutron.url, (), meddle).counts["port"] == 1


@pytest.mark.databases
@only_sqlite
def test_an_account_that_only_reads_is_enough(source, unstarted, mariadb, request):
    mariadb.wipe()
    request.addfinalizer(mariadb.wipe)
    source.network(1, "10.0.0.0/24")
    with sa.create_engine(source.write(mariadb.url), poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql("GRANT SELECT ON ml2.* TO reader@localhost IDENTIFIED BY 'hush'")
    url = f"{mariadb.url}?charset=utf8&plugin=dbcounter"

    with unstarted() as server:
        with pytest.raises(ConfigError, match=r"reader:\*\*\*@.*Access denied"):
            import_cloud(server, url.replace("root", "reader:wrong"), (), quiet)
        assert import_cloud(server, url.replace("root", "reader:hush"), (), quiet).counts["subnet"]


@only_sqlite
@pytest.mark.parametrize(
    "url",
    [
        "mysql+pymysql://neutron:hush@127.0.0.1:{port}/neutron",
        "postgresql://neutron:hush@127.0.0.1:{port}/neutron",
        "mysql://neutron@127.0.0.1:{port}/neutron?password=hush",
        "mysql://neutron:hush@127.0.0.1:{port}/neutron?no_such_option=hush",
        "mysql://neutron:x@hush@127.0.0.1:{port}/neutron",
        "mysql://neutron:x@127.0.0.1:{port}/hush@127.0.0.1/neutron",
        "mysql://neutron:hush/neutron",
        "oracle://neutron:hush@127.0.0.1:{port}/neutron",
        "neutron:hush@127.0.0.1:{port}",
        "sqlite:////nowhere/neutron.db",
    ],
)
def test_a_bad_url_is_explained_without_its_password(unstarted, url, caplog):
    caplog.set_level("DEBUG")
    with unstarted() as server, pytest.raises(ConfigError) as caught:
        import_cloud(server, url.format(port=free_port()), (), quiet)
    assert "hush" not in f"{caught.value}{caplog.text}"
    assert caught.value.__suppress_context__


def test_a_misplaced_url_is_not_repeated(capsys):
    with pytest.raises(SystemExit):
        main(["db", "import", "first", "mysql://neutron:hush@db/neutron"])
    assert "mysql://***@db/neutron" in capsys.readouterr().err
