"""Reads and transactions, with deadlocks repeated and outages named."""

import contextlib
import logging
import random
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import sqlalchemy as sa
from oslo_config import cfg
from oslo_db import exception as db_errors

from ml2core.api import Conflict, ServiceUnavailable

from . import faults, tables
from .engine import LOCK_SECONDS, begin_snapshot, connector, create_engine
from .locks import StartAgain, Wanted
from .statements import fetch_sql, link_of, send_sql
from .transaction import Transaction
from .turns import Turns, writers_allowed
from .watch import Watch

LOG = logging.getLogger(__name__)
_T = TypeVar("_T")

#: These end the transaction and repeat it, also when they come out of a driver's hook.
RETRIED_ERRORS = (db_errors.DBDeadlock, db_errors.RetryRequest)
#: What a manager must let through when a driver's statement raises it.
TRANSIENT_ERRORS = (*RETRIED_ERRORS, db_errors.DBConnectionError)

_OUTAGES = (
    db_errors.DBConnectionError,
    db_errors.DBNonExistentDatabase,
    sa.exc.OperationalError,
    sa.exc.InterfaceError,
    sa.exc.TimeoutError,
)
_MAX_TRIES = 20


class DatabaseUnavailable(ServiceUnavailable):
    """`cause` is for the operator; the message, which clients see, names no host or account."""

    def __init__(self, cause: object, fault: str | None = None) -> None:
        super().__init__(
            f"The database cannot store changes: {fault}. Its operator must fix that."
            if fault
            else "The database is unreachable or too busy. Try again shortly."
        )
        self.cause = " ".join(str(faults.unwrapped(cause)).split())

    def __str__(self) -> str:
        return f"the database is unavailable: {self.cause}"


class _ConnectionLost(db_errors.RetryRequest):  # type: ignore[misc]
    """Before the commit, so the transaction can run again."""


class _ThreadState(threading.local):
    transaction: Transaction | None = None


class Database:
    """A read or write that starts inside a thread's open transaction joins it."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.engine = create_engine(conf)
        self._thread = _ThreadState()
        self._is_sqlite = self.engine.dialect.name == "sqlite"
        self._writers = Turns(writers_allowed(conf), LOCK_SECONDS)
        # SQLite's writers poll for their turn; this process's threads queue here instead.
        self._sqlite_writer = Turns(1, LOCK_SECONDS) if self._is_sqlite else None
        self._sqlite_synchronous: bool = conf.database.sqlite_synchronous
        self._watch = None if self._is_sqlite else Watch(self.engine, connector(self.engine))
        self._failed_to_store = False

    @property
    def in_transaction(self) -> bool:
        return self._thread.transaction is not None and self._thread.transaction.writable

    @property
    def is_in_use(self) -> bool:
        """Whether this thread's next read joins a read, a snapshot or a write."""
        return self._thread.transaction is not None

    def close(self) -> None:
        self.engine.dispose()
        if self._watch:
            self._watch.stop()

    def check_health(self) -> None:
        """Raise `DatabaseUnavailable` unless it answers and, as far as is known, can store."""
        self.read(lambda tx: tx.connection.scalar(sa.select(tables.networks.c.id).limit(1)))
        if self._is_sqlite and (fault := faults.of_file(self.engine.url.database or "")):
            raise DatabaseUnavailable(fault, fault)
        if self._failed_to_store:
            # A load balancer sends a sick server no write that could show it to be well again.
            pools, name = tables.pools, f"health/{uuid.uuid4()}"
            add = pools.insert().values(name=name, taken="[]".ljust(faults.ROOM_BYTES))
            self.write(lambda tx: tx.connection.execute(add))
            self.write(lambda tx: tx.connection.execute(pools.delete().where(pools.c.name == name)))
            self._failed_to_store = False

    def log_warnings(self) -> None:
        query = sa.text("SHOW GLOBAL VARIABLES WHERE variable_name = 'wsrep_on' AND value = 'ON'")
        is_mysql = self.engine.dialect.name == "mysql"
        if is_mysql and self.read(lambda tx: tx.connection.execute(query).first()):
            LOG.warning(
                "the database is a Galera cluster, whose nodes do not share row locks. Send every "
                "server to the same node: with several writers, two creates can pass one quota, "
                "and a resource can be deleted while another starts to use it."
            )

    def read(self, work: Callable[[Transaction], _T]) -> _T:
        if self._thread.transaction is not None:
            return work(self._thread.transaction)
        with self._named_errors():
            try:
                with self._open(writable=False) as tx:
                    return work(tx)
            except db_errors.DBConnectionError:
                # With no pings, this is how a pool learns that the server was restarted.
                with self._open(writable=False) as tx:
                    return work(tx)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Transaction]:
        """This thread's reads inside the block all see one moment, and keep no writer waiting."""
        with self._named_errors(), self._open(writable=False) as tx:
            begin_snapshot(tx.connection)
            try:
                yield tx
            finally:
                _roll_back(tx.connection)

    def glance(self, query: sa.Select[Any]) -> Callable[..., list[Any]]:
        """A function that reads one text column, given the query's parameters, at a third the cost.

        It bypasses SQLAlchemy and any open transaction, and finds nothing if the database fails:
        use it only for a short cut that has an ordinary read behind it.
        """
        compiled = query.compile(self.engine)
        text, order = str(compiled), compiled.positiontup

        def read(**values: str) -> list[Any]:
            try:
                with contextlib.closing(self.engine.raw_connection()) as connection:
                    cursor = connection.cursor()
                    cursor.execute(text, [values[name] for name in order] if order else values)
                    return [row[0] for row in cursor.fetchall()]
            except (self.engine.dialect.loaded_dbapi.Error, *_OUTAGES):
                return []

        return read

    def write(self, work: Callable[[Transaction], _T], *, durable: bool = True) -> _T:
        """Run `work` in a transaction, again after a deadlock; then what it left for afterwards.

        Unless it is `durable`, the commit need not reach the disk before the next one that is.
        Such bookkeeping also passes the queue of other writes, where a lease could run out.
        """
        if (outer := self._thread.transaction) and outer.writable:
            return work(outer)
        deadline = time.monotonic() + LOCK_SECONDS
        tries = 0
        first_locks: Wanted = {}
        while True:
            try:
                with self._committing(durable=durable, repeatable=True) as tx:
                    tx.locks.take_all(first_locks)
                    result = work(tx)
                break
            except RETRIED_ERRORS as error:
                tries += 1
                if isinstance(error, _ConnectionLost) and tries > 1:
                    raise DatabaseUnavailable(error.inner_exc) from error
                if tries == _MAX_TRIES or time.monotonic() > deadline:
                    raise DatabaseUnavailable(error) from error
                LOG.debug("repeating a transaction after %r", error)
                if isinstance(error, StartAgain):
                    first_locks = error.wanted
                else:
                    time.sleep(random.uniform(0, min(0.002 * 2**tries, 0.2)))
        for step in tx.after_commit:
            step()
        return result

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Like `write`, for a block of code, which cannot be repeated."""
        if (outer := self._thread.transaction) and outer.writable:
            yield outer
            return
        with self._committing() as tx:
            yield tx
        for step in tx.after_commit:
            step()

    @contextlib.contextmanager
    def _open(self, *, writable: bool, repeatable: bool = False) -> Iterator[Transaction]:
        outer = self._thread.transaction
        tx = Transaction(self.engine.connect(), writable=writable, repeatable=repeatable)
        self._thread.transaction = tx
        try:
            yield tx
        finally:
            self._thread.transaction = outer
            tx.close()

    @contextlib.contextmanager
    def _committing(
        self, *, durable: bool = True, repeatable: bool = False
    ) -> Iterator[Transaction]:
        with (
            self._named_errors(),
            self._turn(self._writers if durable else None),
            self._turn(self._sqlite_writer),
            self._open(writable=True, repeatable=repeatable) as tx,
        ):
            connection = tx.connection
            link = link_of(connection)
            if link and repeatable:
                send_sql(connection, "BEGIN")
            else:
                self._begin_now(connection, durable)
            is_committing = False
            try:
                yield tx
                tx.flush()
                if link and link.held[:1] == ["BEGIN"]:
                    # A lost COMMIT cannot be repeated, so first learn that the connection lives.
                    fetch_sql(connection, link.held.pop())
                is_committing = True
                _commit(connection)
            except BaseException as error:
                unheard = link and link.failure
                _roll_back(connection)
                if link and repeatable and not is_committing and connection.invalidated:
                    raise _ConnectionLost(error) from error
                cause = _cause_in_database(error)
                if cause is not error and (unheard or faults.of_error(cause)):
                    # It is not the fault of the driver whose statement it came out of.
                    raise cause from None
                raise

    def _begin_now(self, connection: sa.Connection, durable: bool) -> None:
        try:
            self._begin(connection, durable)
        except db_errors.DBConnectionError:
            # With no pings, this is how a pool learns that the server was restarted.
            connection.rollback()
            self._begin(connection, durable)

    def _begin(self, connection: sa.Connection, durable: bool) -> None:
        if self._is_sqlite:
            level = "FULL" if durable and self._sqlite_synchronous else "NORMAL"
            connection.connection.cursor().execute(f"PRAGMA synchronous = {level}")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        elif not durable and connection.dialect.name == "postgresql":
            connection.exec_driver_sql("BEGIN; SET LOCAL synchronous_commit = off")
        else:
            connection.exec_driver_sql("BEGIN")

    @contextlib.contextmanager
    def _turn(self, turns: Turns | None) -> Iterator[None]:
        with turns.take() if turns else contextlib.nullcontext(True) as has_come:
            if not has_come:
                raise DatabaseUnavailable(
                    f"no write has finished for {LOCK_SECONDS} seconds; a driver's precommit "
                    "hook may hang, or another program may hold a lock"
                )
            yield

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (db_errors.DBDuplicateEntry, db_errors.DBReferenceError) as error:
            LOG.info("a constraint refused a write: %s", error)
            raise Conflict(
                "The request conflicts with another resource: it repeats a value that must be "
                "unique, or names something that is gone or still in use."
            ) from error
        except (*_OUTAGES, db_errors.DBError, sa.exc.DBAPIError, sqlite3.Error) as error:
            if fault := faults.of_error(error):
                self._failed_to_store = True
            elif not isinstance(error, _OUTAGES):
                raise
            raise DatabaseUnavailable(error, fault) from error


def _commit(connection: sa.Connection) -> None:
    # After a failed statement PostgreSQL turns COMMIT into ROLLBACK, and reports no error.
    info = getattr(connection.connection.driver_connection, "info", None)
    if info is not None and info.transaction_status.name == "INERROR":
        raise RuntimeError("a driver swallowed a database error, so nothing was written")
    fetch_sql(connection, "COMMIT")


def _cause_in_database(error: BaseException) -> BaseException:
    cause: BaseException | None = error
    # A driver that raises one exception object again can close the chain into a ring.
    seen = set()
    while cause is not None and id(cause) not in seen:
        if isinstance(cause, db_errors.DBError | sa.exc.DBAPIError):
            return cause
        seen.add(id(cause))
        cause = cause.__cause__ or cause.__context__
    return error


def _roll_back(connection: sa.Connection) -> None:
    try:
        if not connection.invalidated:
            connection.connection.rollback()
    except Exception:
        connection.invalidate()
