"""Open a database so that SQLite, MariaDB, MySQL and PostgreSQL behave alike."""

import os
import re
import sqlite3
import time
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg
from oslo_db.sqlalchemy import exc_filters

from ml2core import config
from ml2core.api import ConfigError

from .watch import Connect

#: How long a request waits for a lock before it gets 503.
LOCK_SECONDS = 30
# After this long the database ends the transaction of a server that froze or lost its power.
_IDLE_SECONDS = 60
# After this long a server gives up a connection whose other end has vanished without a word.
_SILENCE_SECONDS = 10

_DIALECTS = {
    "sqlite": "sqlite",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
    "postgresql": "postgresql+psycopg",
    "postgres": "postgresql+psycopg",
}


def database_url(conf: cfg.ConfigOpts) -> sa.URL:
    """The configured URL, checked without a connection."""
    if not conf.database.connection:
        path = os.path.join(os.path.expanduser(conf.state_path), "ml2core.db")
        return sa.URL.create("sqlite", database=os.path.abspath(path))
    where = config.location(conf, "database", "connection")
    url = parse_url(conf.database.connection, where)
    if url.drivername == "sqlite" and url.database in (None, "", ":memory:"):
        raise ConfigError(
            f"{where} names no file, and workers cannot share a database in memory. "
            "Write sqlite:////path/to/ml2core.db, or leave the option out."
        )
    return url.update_query_string(conf.database.connection_parameters.lstrip("?&"))


def parse_url(text: str, where: str) -> sa.URL:
    """With the driver that we use for that database, whichever the text names."""
    try:
        url = sa.make_url(text)
        url = url.set(drivername=_DIALECTS[url.get_backend_name()])
        # After an @ in a password, its rest would be taken for the host, and shown.
        if "@" in (url.host or "") or re.match(r"[^/]*//[^:/]*:[^@]*@[^=]*@", text):
            raise ValueError
    except (sa.exc.ArgumentError, ValueError, KeyError):
        # The value is left out: it may hold a password.
        raise ConfigError(
            f"{where} is not a URL that starts with sqlite:///, mysql+pymysql:// or "
            "postgresql://. Write an @ in a password as %40."
        ) from None
    return url


def begin_snapshot(connection: sa.Connection) -> None:
    """From here on a connection in autocommit mode reads one moment, until it rolls back."""
    statements = {
        "sqlite": ["BEGIN"],
        "postgresql": ["BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"],
        "mysql": [
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
            "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
        ],
    }
    for statement in statements[connection.dialect.name]:
        connection.exec_driver_sql(statement)


def describe(url: sa.URL) -> str:
    """The URL without its secrets."""
    return url.set(query={}).render_as_string(hide_password=True)


def create_engine(conf: cfg.ConfigOpts) -> sa.Engine:
    """An engine in autocommit mode: a read is one round trip, and a write says BEGIN itself.

    oslo.db's own factory would ping at every checkout, and begin SQLite's writers deferred; only
    its translation of errors is used.
    """
    url = database_url(conf)
    backend = url.get_backend_name()
    if backend == "mysql":
        url = url.update_query_dict({"charset": "utf8mb4"})
    try:
        engine = sa.create_engine(
            url,
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
            hide_parameters=True,
            pool_size=conf.database.max_pool_size,
            max_overflow=conf.database.max_overflow,
            pool_timeout=conf.database.pool_timeout,
            pool_recycle=conf.database.connection_recycle_time,
            pool_use_lifo=True,
            connect_args={k: v for k, v in _connect_args(backend).items() if k not in url.query},
        )
    except ImportError as error:
        raise ConfigError(
            f"[database] connection needs the module {error.name}; "
            f"install ml2core with its '{backend}' extra."
        ) from None
    except (sa.exc.ArgumentError, TypeError, ValueError) as error:
        raise _bad_parameters(error) from None
    if backend == "sqlite":
        _prepare_sqlite(engine)
    else:
        setup = _session_settings(backend, conf)
        # SQLAlchemy must find MariaDB's sql_mode set, but psycopg must be in autocommit by then.
        first = backend == "mysql"
        sa.event.listen(engine, "connect", lambda new, _: _run_all(new, setup), insert=first)
    # Not its `register_engine`: any listener on connections slows each statement by a tenth.
    sa.event.listen(engine, "handle_error", exc_filters.handler, retval=True)
    return engine


def _session_settings(backend: str, conf: cfg.ConfigOpts) -> tuple[str, ...]:
    # Under READ COMMITTED the transaction that gets a lock sees what its last holder wrote.
    if backend == "postgresql":
        return (
            "SET default_transaction_isolation = 'read committed';"
            f"SET lock_timeout = '{LOCK_SECONDS}s';"
            f"SET idle_in_transaction_session_timeout = '{_IDLE_SECONDS}s'",
        )
    sync_wait = conf.database.mysql_wsrep_sync_wait
    return (
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        # With standard string literals PyMySQL has only quotes to escape, ten times faster.
        "SET sql_mode = 'TRADITIONAL,NO_BACKSLASH_ESCAPES', time_zone = '+00:00'",
        f"SET innodb_lock_wait_timeout = {LOCK_SECONDS}"
        f" /*M! , idle_transaction_timeout = {_IDLE_SECONDS} */"
        # MySQL can only end every idle session. One that the pool had is then replaced unseen.
        f" /*!80000 , wait_timeout = {_IDLE_SECONDS} */",
        *([] if sync_wait is None else [f"SET wsrep_sync_wait = {sync_wait}"]),
    )


def _connect_args(backend: str) -> dict[str, Any]:
    if backend == "sqlite":
        return {"timeout": LOCK_SECONDS}
    if backend == "mysql":
        return {"connect_timeout": 10}
    return {
        "connect_timeout": 5,
        "client_encoding": "utf8",
        "keepalives_idle": _SILENCE_SECONDS // 2,
        "keepalives_interval": 1,
        "tcp_user_timeout": _SILENCE_SECONDS * 1000,
        # A prepared plan made while the journal was empty would scan it once it is not.
        "prepare_threshold": None,
    }


def connector(engine: sa.Engine) -> Connect:
    """How to open a connection to the engine's server."""
    if engine.dialect.name == "mysql":
        from .mysql import Connector

        try:
            return Connector(
                dict(engine.dialect.create_connect_args(engine.url)[1]), _SILENCE_SECONDS
            )
        except (OSError, TypeError, ValueError, NotImplementedError) as error:
            raise _bad_parameters(error) from None

    def connect(options: dict[str, Any], attach: Callable[[int], None]) -> Any:
        connection = engine.dialect.connect(**options)
        attach(connection.fileno())
        return connection

    return connect


def _bad_parameters(error: Exception) -> ConfigError:
    return ConfigError(
        "[database] connection_parameters, or the part of [database] connection after its ?, has "
        f"an unknown name, a bad value or a file that cannot be read: {error}"
    )


def _run_all(connection: Any, statements: tuple[str, ...]) -> None:
    cursor = connection.cursor()
    for statement in statements:
        cursor.execute(statement)
    cursor.close()


def _prepare_sqlite(engine: sa.Engine) -> None:
    pragmas = ("PRAGMA journal_mode = WAL", "PRAGMA foreign_keys = ON")

    @sa.event.listens_for(engine, "do_connect")
    def make_folder(*_: object) -> None:
        folder = os.path.dirname(os.path.abspath(engine.url.database or ""))
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"cannot create {folder} for the database: {error.strerror}. "
                "Set [DEFAULT] state_path or [database] connection to a place that you can write."
            ) from None

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # Switching a new file to WAL does not wait for another process that is doing the same.
        for _ in range(100):
            try:
                return _run_all(connection, pragmas)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                time.sleep(0.05)
        return _run_all(connection, pragmas)
