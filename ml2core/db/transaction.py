"""One use of a connection, with the locks and pools that it holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import sqlalchemy as sa

from . import tables
from .ranges import RangeSet

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_T = TypeVar("_T")

_pools = tables.pools
_READ_POOLS = sa.select(_pools).where(_pools.c.name.in_(sa.bindparam("names", expanding=True)))
_SAVE_POOL = _pools.update().where(_pools.c.name == sa.bindparam("pool"))
_DROP_POOLS = _pools.delete().where(_pools.c.name.in_(sa.bindparam("names", expanding=True)))


def chunks(items: Iterable[_T], size: int = 5000) -> Iterator[list[_T]]:
    """Pieces that fit every database's limit on the values of one statement."""
    items = list(items)
    return (items[start : start + size] for start in range(0, len(items), size))


class Transaction:
    """A transaction if `writable`; otherwise each statement stands alone."""

    def __init__(self, connection: sa.Connection, *, writable: bool) -> None:
        self.connection = connection
        self.writable = writable
        #: What a higher layer keeps for the length of the transaction.
        self.attachment: Any = None
        self.before_commit: list[Callable[[], None]] = []
        #: These run once the connection is back in the pool.
        self.after_commit: list[Callable[[], None]] = []
        self._session: Session | None = None
        self._pools: dict[str, RangeSet] = {}
        self._locked: set[str] = set()

    @property
    def session(self) -> Session:
        """For drivers. Its commit() only flushes: the transaction is not theirs to end."""
        if self._session is None:
            from sqlalchemy.orm import Session

            self._session = Session(self.connection, join_transaction_mode="rollback_only")
        return self._session

    def lock_names(self, names: Iterable[str]) -> None:
        """Wait for, and keep out, every other transaction that locks one of these names."""
        wanted = sorted(set(names) - self._locked)
        # SQLite has one writer at a time anyway.
        if wanted and self.connection.dialect.name != "sqlite":
            for some in chunks(wanted):
                self._lock_rows(tables.locks, "(?)", some)
            self._locked.update(wanted)

    def pool(self, name: str) -> RangeSet:
        self.load_pools([name])
        return self._pools[name]

    def load_pools(self, names: Iterable[str]) -> None:
        """Lock and read many pools at the cost of one."""
        for wanted in chunks(sorted(set(names) - self._pools.keys())):
            taken = {row.name: row.taken for row in self._read_pools(wanted)}
            for name in wanted:
                self._pools[name] = RangeSet(msgspec.json.decode(taken.get(name, "[]")))

    def flush_session(self) -> None:
        if self._session is not None:
            self._session.flush()

    def flush(self) -> None:
        """Write out all that was put off until the commit."""
        for step in self.before_commit:
            step()
        self.flush_session()
        changed = [
            {"pool": name, "taken": msgspec.json.encode(pool.ranges).decode()}
            for name, pool in self._pools.items()
            if pool.changed and pool.ranges
        ]
        if changed:
            self.connection.execute(_SAVE_POOL, changed)
        for empty in chunks(name for name, pool in self._pools.items() if not pool.ranges):
            self.connection.execute(_DROP_POOLS, {"names": empty})

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
        self.connection.close()
        # These refer back to the transaction; dropping them spares the garbage collector.
        self.attachment, self.before_commit = None, []

    def _read_pools(self, names: Sequence[str]) -> Iterable[sa.Row[Any]]:
        if self.writable:
            if self.connection.dialect.insert_returning:
                return self._lock_rows(_pools, "(?, '[]')", names, "RETURNING name, taken")
            self._lock_rows(_pools, "(?, '[]')", names)
        return self.connection.execute(_READ_POOLS, {"names": names})

    def _lock_rows(
        self, table: sa.Table, new_row: str, names: Sequence[str], ending: str = ""
    ) -> sa.CursorResult[Any]:
        """Add the rows that are missing, and lock them whether they were or not."""
        dialect = self.connection.dialect.name
        row = new_row if dialect == "sqlite" else new_row.replace("?", "%s")
        conflict = "DUPLICATE KEY UPDATE" if dialect == "mysql" else "CONFLICT (name) DO UPDATE SET"
        return self.connection.exec_driver_sql(
            f"INSERT INTO {table.name} VALUES {', '.join([row] * len(names))} "
            f"ON {conflict} name = {table.name}.name {ending}",
            tuple(names),
        )
