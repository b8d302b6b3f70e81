"""The options of a connection: TLS, Galera, and what cannot work."""

import os
import tempfile
from pathlib import Path

import pytest

from ml2core.api import ConfigError
from ml2core.testing import Cloud
from tests.access.test_strategies import self_signed
from tests.databases import MariaDB, PostgreSQL
from tests.processes import ServerProcess, free_port

pytestmark = pytest.mark.databases


@pytest.fixture(scope="module")
def certificates():
    # Not under pytest's folder, which the database's user may not enter.
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        for each in ("right", "wrong"):
            (folder / each).write_bytes(self_signed("127.0.0.1"))
        yield folder


@pytest.fixture(scope="module")
def tls_mariadb(certificates):
    with MariaDB(f"--ssl-cert={certificates}/right", f"--ssl-key={certificates}/right") as server:
        yield server


def ask(folder, url, parameters, statement):
    ini = f"[database]\nconnection = {url}\nconnection_parameters = {parameters}"
    with Cloud(folder, ini) as cloud:
        return cloud._server.database.read(
            lambda tx: tx.connection.exec_driver_sql(statement).one()
        )


@pytest.mark.parametrize(
    ("host", "parameters", "outcome"),
    [
        ("127.0.0.1", "", "encrypted"),
        ("127.0.0.1", "ssl=true", "encrypted"),
        ("127.0.0.1", "ssl_disabled=true", "plain"),
        ("127.0.0.1", "ssl_disabled=false", "encrypted"),
        ("127.0.0.1", "ssl_ca={}/right", "encrypted"),
        ("127.0.0.1", "ssl_ca={}/right&ssl_verify_cert=true&ssl_verify_identity=true", "encrypted"),
        ("127.0.0.1", "ssl_ca={}/wrong", "refused"),
        ("127.0.0.1", "ssl_ca={}/wrong&ssl_verify_cert=true", "refused"),
        ("127.0.0.1", "ssl_ca={}/wrong&ssl_verify_cert=false", "encrypted"),
        ("127.0.0.1", "ssl_verify_cert=true", "refused"),
        ("127.0.0.1", "ssl_check_hostname=true", "refused"),
        ("localhost", "ssl_ca={}/right", "refused"),
        ("localhost", "ssl_ca={}/right&ssl_verify_identity=true", "refused"),
        ("localhost", "ssl_ca={}/right&ssl_verify_identity=false", "encrypted"),
        ("localhost", "ssl_ca={}/right&ssl_check_hostname=false", "encrypted"),
    ],
)
def test_tls_to_mariadb(tmp_path, certificates, tls_mariadb, host, parameters, outcome):
    url, parameters = tls_mariadb.url.replace("127.0.0.1", host), parameters.format(certificates)
    if outcome == "refused":
        with pytest.raises(ConfigError, match="certificate verify failed"):
            ask(tmp_path, url, parameters, "SELECT 1")
    else:
        _, cipher = ask(tmp_path, url, parameters, "SHOW STATUS LIKE 'Ssl_cipher'")
        assert bool(cipher) == (outcome == "encrypted")


def test_tls_to_postgresql(tmp_path, certificates):
    with PostgreSQL() as server:
        key, owner = server._data / "server.key", server._data.stat()
        key.write_bytes((certificates / "right").read_bytes())
        key.chmod(0o600)
        os.chown(key, owner.st_uid, owner.st_gid)
        server.arguments = ["--ssl=on", f"--ssl_cert_file={key}"]
        server.stop()
        server.start()
        verify = f"sslmode=verify-full&sslrootcert={certificates}"
        query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        assert ask(tmp_path, server.url, f"{verify}/right", query) == (True,)
        with pytest.raises(ConfigError, match="certificate verify failed"):
            ask(tmp_path, server.url, f"{verify}/wrong", query)


def test_a_unix_socket(tmp_path, tls_mariadb):
    socket = f"unix_socket={tls_mariadb._folder}/socket"
    assert ask(tmp_path, "mysql://root@/ml2", socket, "SELECT 1") == (1,)


@pytest.mark.parametrize(
    ("server", "parameters", "cause"),
    [
        ("mariadb", "ssl_ca={}/right", "SSL is required"),
        ("mariadb", "ssl_ca={}/missing", "No such file"),
        ("mariadb", "ssl_verify_cert=maybe", "maybe"),
        ("mariadb", "ssl_verifi_cert=true", "ssl_verifi_cert"),
        ("mariadb", "plugin=dbcounter", "dbcounter"),
        ("postgresql", "sslmode=require", "does not support SSL"),
        ("postgresql", "sslmod=require", "sslmod"),
    ],
)
def test_parameters_that_cannot_work_stop_the_start(
    request, tmp_path, certificates, server, parameters, cause
):
    url = request.getfixturevalue(server).url
    with pytest.raises(ConfigError, match=cause):
        ask(tmp_path, url, parameters.format(certificates), "SELECT 1")


def test_galera_is_warned_of_and_gets_its_option(tmp_path, mariadb):
    listen = f"gmcast.listen_addr=tcp://127.0.0.1:{free_port()};gcache.size=8M"
    with MariaDB(
        *("--wsrep-on", "--wsrep-provider=/usr/lib/galera/libgalera_smm.so", "--binlog-format=ROW"),
        *("--wsrep-cluster-address=gcomm://", "--wsrep-node-address=127.0.0.1"),
        f"--wsrep-provider-options={listen}",
    ) as galera:
        mariadb.reset()
        for database in (galera, mariadb):
            with ServerProcess(tmp_path, f"[database]\nconnection = {database.url}") as server:
                assert ("can pass one quota" in server.log.read_text()) == (database is galera)
        option = "\nmysql_wsrep_sync_wait = 7"
        assert ask(tmp_path, galera.url, option, "SELECT @@wsrep_sync_wait") == (7,)
