"""Private database servers, and the fixtures that run a test on each database."""

import contextlib
import glob
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

from ml2core.db.schema import History
from ml2core.migrations.versions.r0010_address_groups import add_first_default_rules
from ml2core.testing import Cloud
from tests import all_tables
from tests.environments import from_conda_forge
from tests.processes import free_port, run


def _program(name, package):
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", *debian]))
    if not found:
        raise RuntimeError(f"{name} is missing: apt-get install {package}")
    return found


class Sqlite:
    name = "sqlite"

    def __init__(self, folder, template=None):
        self._path = Path(folder) / "test.db"
        self.url = f"sqlite:///{self._path}"
        if template:
            shutil.copy(template, self._path)

    def wipe(self):
        for path in self._path.parent.glob("test.db*"):
            path.unlink()


class _Server:
    """Listens on loopback. `url` stays the same across `stop` and `start`."""

    def __init__(self, *arguments, durable=False):
        #: More arguments for the server, from its next start on.
        self.arguments = list(arguments)
        self.port = free_port()
        self.url = self._url("ml2")
        self._durable = durable
        self._process = None
        self._admin = self._engine(self._url(self.admin_database))
        self._own = self._engine(self.url)
        # Not under pytest's folder, which no other user may enter.
        self._folder = Path(tempfile.mkdtemp(prefix=f"ml2-{self.name}-"))
        self._data, self._log = self._folder / "data", self._folder / "log"
        self._prefix = ["setpriv", "--pdeathsig", self.crash_signal.name.removeprefix("SIG")]
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(self._folder, user.pw_uid, user.pw_gid)
            self._prefix += [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]

    def __enter__(self):
        try:
            assert self._launch(self._install_command()).wait() == 0, self._log.read_text()
            self.start()
            self.wipe()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        """Return once it takes connections. It may be running already."""
        if self._process:
            return
        self._process = self._launch([*self._serve_command(), *self.arguments])
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(sa.exc.OperationalError), self._admin.connect():
                return
            time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"{self.name} did not start:\n{self._log.read_text()[-3000:]}")

    def stop(self):
        """Crash the server. What was committed is kept."""
        self._admin.dispose()
        self._own.dispose()
        if self._process:
            self._process.send_signal(self.crash_signal)
            self._process.wait()
            self._process = None

    @contextlib.contextmanager
    def frozen(self):
        """SIGSTOP: the kernel still takes connections and data, and nothing answers."""
        pid = self._process.pid
        os.kill(pid, signal.SIGSTOP)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for child in children:
            os.kill(int(child), signal.SIGSTOP)
        try:
            yield
        finally:
            for each in (*children, pid):
                os.kill(int(each), signal.SIGCONT)

    def wipe(self):
        """Leave not even a table."""
        self._own.dispose()
        with self._admin.connect() as connection:
            self._end_sessions(connection)
            connection.exec_driver_sql("DROP DATABASE IF EXISTS ml2")
            connection.exec_driver_sql("CREATE DATABASE ml2")

    def reset(self):
        """Leave only a new database's rows. The schema may stay, since making it is slow."""
        self.start()
        with self._own.connect() as connection:
            self._end_sessions(connection)
            names = set(sa.inspect(connection).get_table_names()) - {History().version_table}
            if names <= all_tables.metadata.tables.keys():
                connection.exec_driver_sql(self.ignore_foreign_keys)
                # The rows of `locks` hold nothing, and a migration has added some.
                for name in names - {"locks"}:
                    connection.exec_driver_sql(f"DELETE FROM {name}")
                if names:
                    add_first_default_rules(connection)
                return
        self.wipe()

    def _engine(self, url):
        return sa.create_engine(url, isolation_level="AUTOCOMMIT", pool_pre_ping=True)

    def _launch(self, command):
        with self._log.open("a") as log:
            return subprocess.Popen(
                [*self._prefix, *command],
                env={"PATH": os.environ["PATH"], "HOME": str(self._folder)},
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


class MariaDB(_Server):
    name = "mariadb"
    admin_database = "mysql"
    crash_signal = signal.SIGKILL
    ignore_foreign_keys = "SET foreign_key_checks = 0"

    def _url(self, database):
        return f"mysql+pymysql://root@127.0.0.1:{self.port}/{database}"

    def _options(self):
        hasty = ["--innodb-flush-log-at-trx-commit=2", "--debug-no-sync"]
        return [
            *("--no-defaults", f"--datadir={self._data}", f"--tmpdir={self._folder}"),
            *("--innodb-log-file-size=32M", "--innodb-use-native-aio=0"),
            *([] if self._durable else [*hasty, "--innodb-file-per-table=0"]),
        ]

    def _install_command(self):
        program = _program("mariadb-install-db", "mariadb-server")
        return [program, *self._options(), "--auth-root-authentication-method=normal"]

    def _serve_command(self):
        return [
            *(_program("mariadbd", "mariadb-server"), *self._options()),
            *("--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self._folder}/socket"),
        ]

    def _end_sessions(self, connection):
        others = (
            "SELECT id FROM information_schema.processlist "
            "WHERE db = 'ml2' AND id != CONNECTION_ID()"
        )
        for session in connection.exec_driver_sql(others).scalars().all():
            with contextlib.suppress(sa.exc.OperationalError):
                connection.exec_driver_sql(f"KILL {session}")


class MySQL(MariaDB):
    name = "mysql"

    def _program(self):
        installed = from_conda_forge("mysql-server=8.4.2")
        # The server's user may not enter the cache, so it gets the files in its own folder.
        own = self._folder / "mysql"
        link = ["cp", "-al", installed, own]
        if not own.exists() and subprocess.run(link, capture_output=True).returncode:
            run("cp", "-aTf", installed, own)
        hasty = [
            *("--innodb-flush-log-at-trx-commit=2", "--innodb-flush-method=nosync"),
            *("--innodb-doublewrite=0", "--innodb-log-writer-threads=0"),
        ]
        return [
            *(own / "bin/mysqld", "--no-defaults", f"--basedir={own}", f"--datadir={self._data}"),
            *(f"--tmpdir={self._folder}", "--innodb-use-native-aio=0", "--skip-log-bin"),
            "--performance-schema=0",
            *([] if self._durable else [*hasty, "--innodb-file-per-table=0"]),
        ]

    def _install_command(self):
        return [*self._program(), "--initialize-insecure"]

    def _serve_command(self):
        return [
            *(*self._program(), "--mysqlx=0", "--secure-file-priv=NULL"),
            *("--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self._folder}/socket"),
        ]


class PostgreSQL(_Server):
    name = "postgresql"
    admin_database = "postgres"
    crash_signal = signal.SIGQUIT
    ignore_foreign_keys = "SET session_replication_role = replica"

    def _url(self, database):
        return f"postgresql+psycopg://postgres@127.0.0.1:{self.port}/{database}"

    def _install_command(self):
        options = ["--username=postgres", "--auth=trust", "--locale=C.UTF-8", "--no-sync"]
        return [_program("initdb", "postgresql"), *options, self._data]

    def _serve_command(self):
        return [
            *(_program("postgres", "postgresql"), "-D", self._data, "-p", str(self.port)),
            *("-h", "127.0.0.1", "-k", self._folder, *([] if self._durable else ["-F"])),
        ]

    def _end_sessions(self, connection):
        connection.exec_driver_sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = 'ml2' AND pid != pg_backend_pid() AND backend_type = 'client backend'"
        )


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    """A file with the schema. Copying it is much quicker than migrating."""
    folder = tmp_path_factory.mktemp("template")
    Cloud(folder).close()
    return folder / "ml2core.db"


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with MySQL() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(
    params=[
        "sqlite",
        pytest.param("mariadb", marks=pytest.mark.databases),
        pytest.param("mysql", marks=pytest.mark.databases),
        pytest.param("postgresql", marks=pytest.mark.databases),
    ]
)
def database(request, tmp_path):
    """A database with no rows, though perhaps with the core's tables. It has `name` and `url`."""
    if request.param == "sqlite":
        return Sqlite(tmp_path, request.getfixturevalue("sqlite_template"))
    server = request.getfixturevalue(request.param)
    server.reset()
    return server


@pytest.fixture
def database_url(database):
    """A database with no tables, whose schema the test may alter. It costs about a second."""
    database.wipe()
    yield database.url
    database.wipe()
