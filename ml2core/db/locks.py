"""Row locks, which every transaction waits for in one order: by rank, and then by key.

So no two transactions can wait for each other. A lock that is asked for out of order is taken
only if it is free. Otherwise the transaction starts again, and first takes all its locks in order.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from oslo_db.exception import RetryRequest

from ml2core.api import chunks

from . import tables
from .statements import expect, fetch, fetch_sql, send_sql

#: Resources have the ranks below these.
_NAMES_RANK, _POOLS_RANK, _ORDER_RANK = range(1_000_000, 1_000_003)


class Lockable:
    """A table whose rows are locked by `key`. Taking a lock also reads the row's `value`."""

    def __init__(self, rank: int, key: sa.Column[str], value: sa.Column[str]) -> None:
        self.rank, self.key, self.value = rank, key, value
        self._one = self.where(key == sa.bindparam("key"))
        self._many = self.where(key.in_(sa.bindparam("keys", expanding=True)), key)

    def where(self, clause: sa.ColumnElement[bool], order: Any = None) -> "Query":
        rows = sa.select(self.key, self.value).where(clause).order_by(order)
        # In a small table MariaDB would rather read, and so wait for, every row.
        return Query(rows.with_hint(self.key.table, "FORCE INDEX (PRIMARY)", "mysql"))

    def read(
        self, connection: sa.Connection, keys: Sequence[str], mode: str = "none"
    ) -> dict[str, str]:
        if len(keys) == 1:
            return self._one.run(connection, mode, {"key": keys[0]})
        found: dict[str, str] = {}
        for some in chunks(keys):
            found |= self._many.run(connection, mode, {"keys": some})
        return found

    def expect(self, connection: sa.Connection, keys: Sequence[str]) -> None:
        """Have a plain `read` of one key travel with the statement before it."""
        if len(keys) == 1:
            expect(connection, self._one.by_mode["none"], {"key": keys[0]})

    def wait_for(self, connection: sa.Connection, keys: Sequence[str], mode: str) -> dict[str, str]:
        return self.read(connection, keys, mode)

    def is_anything_missed(self, connection: sa.Connection, keys: Sequence[str]) -> bool:
        """Whether a try that found no row for these keys has failed to get a lock."""
        return bool(self.read(connection, keys))


class Named(Lockable):
    """A table that gains a row, with the value `blank`, whenever a new name is locked."""

    def __init__(self, rank: int, table: sa.Table, blank: str = "") -> None:
        super().__init__(rank, table.c.name, table.c.values()[-1])
        self._new_row = f"(?, '{blank}')" if blank else "(?)"
        self._has_values = bool(blank)

    def wait_for(self, connection: sa.Connection, keys: Sequence[str], mode: str) -> dict[str, str]:
        dialect, table = connection.dialect, self.key.table.name
        row = self._new_row if dialect.name == "sqlite" else self._new_row.replace("?", "%s")
        on = "DUPLICATE KEY UPDATE" if dialect.name == "mysql" else "CONFLICT (name) DO UPDATE SET"
        returns = self._has_values and dialect.insert_returning
        found: dict[str, str] = {}
        for some in chunks(keys):
            text = (
                f"INSERT INTO {table} VALUES {', '.join([row] * len(some))} "
                f"ON {on} name = {table}.name"
                + (f" RETURNING name, {self.value.name}" if returns else "")
            )
            if self.rank == _ORDER_RANK:
                # It only has to come before the journal's rows.
                send_sql(connection, text, tuple(some))
            else:
                found.update(map(tuple, fetch_sql(connection, text, tuple(some))))
        return self.read(connection, keys) if self._has_values and not returns else found

    def is_anything_missed(self, connection: sa.Connection, keys: Sequence[str]) -> bool:
        # Adding a row may mean waiting for another transaction that adds it.
        return True


class Query:
    """A query of keys and values, ready to run in each mode of locking."""

    def __init__(self, rows: sa.Select[str, str]) -> None:
        self.by_mode = {
            "none": rows,
            "exclusive": rows.with_for_update(),
            "shared": rows.with_for_update(read=True, key_share=True),
            "try exclusive": rows.with_for_update(skip_locked=True),
            "try shared": rows.with_for_update(read=True, key_share=True, skip_locked=True),
        }

    def run(
        self, connection: sa.Connection, mode: str, values: Mapping[str, Any]
    ) -> dict[str, str]:
        return {row[0]: row[1] for row in fetch(connection, self.by_mode[mode], values)}


#: For what has no row to lock yet, or too many.
NAMES = Named(_NAMES_RANK, tables.locks)
POOLS = Named(_POOLS_RANK, tables.pools, blank="[]")
#: The journal's order keys are locked just before the commit. Only the quotas come later.
ORDER_KEYS = Named(_ORDER_RANK, tables.locks)

#: Keys by table, each with its mode: "shared" or "exclusive".
Wanted = Mapping[Lockable, Mapping[str, str]]


class StartAgain(RetryRequest):  # type: ignore[misc]
    """Roll back, and begin the transaction's next run by taking these locks."""

    def __init__(self, wanted: Wanted) -> None:
        super().__init__("other writes kept taking the locks that this one needs")
        self.wanted = wanted


class Locks:
    """The locks of one transaction. One that is not `repeatable` can only wait, in any order."""

    def __init__(self, connection: sa.Connection, *, repeatable: bool) -> None:
        self._connection = connection
        # SQLite has one writer at a time.
        self._is_alone = connection.dialect.name == "sqlite"
        self._keeps_order = repeatable and not self._is_alone
        self._held: dict[Lockable, dict[str, str]] = {}
        self._highest = (-1, "")

    def take_all(self, wanted: Wanted) -> None:
        for table in sorted(wanted, key=lambda each: each.rank):
            self.take(table, wanted[table], shared="exclusive" not in wanted[table].values())

    def take_names(self, table: Named, names: Iterable[str]) -> None:
        """Keep out every other transaction that locks one of these names."""
        if not self._is_alone:
            self.take(table, set(names).difference(self._held.get(table, ())))

    def take(self, table: Lockable, keys: Iterable[str], *, shared: bool = False) -> dict[str, str]:
        """Lock the rows that exist, and return their values. Only `shared` locks can coexist."""
        if not (wanted := sorted(set(keys))):
            return {}
        mode, held = "shared" if shared else "exclusive", self._held.get(table, {})
        new = [key for key in wanted if held.get(key) not in (mode, "exclusive")]
        if not new:
            return table.read(self._connection, wanted)
        if not self._keeps_order or (table.rank, new[0]) > self._highest:
            found = table.wait_for(self._connection, wanted, mode)
            self._note(table, new, mode)
            return found
        found = table.read(self._connection, wanted, f"try {mode}")
        self._note(table, new, mode)
        missing = [key for key in new if key not in found]
        if missing and table.is_anything_missed(self._connection, missing):
            raise StartAgain(self._held)
        return found

    def take_found(
        self, table: Lockable, query: Query, values: Mapping[str, Any]
    ) -> dict[str, str]:
        """Like `take`, for the one row that a query of `table.where` finds by a subquery."""
        in_order = not self._keeps_order or table.rank > self._highest[0]
        found = query.run(self._connection, "exclusive" if in_order else "try exclusive", values)
        if not found and not in_order:
            return self.take(table, query.run(self._connection, "none", values))
        self._note(table, found, "exclusive")
        return found

    def share_free(
        self, table: Lockable, query: Query, values: Mapping[str, Any]
    ) -> dict[str, str]:
        """Take a shared lock on the rows that any query finds, leaving out those that are busy."""
        found = query.run(self._connection, "try shared", values)
        self._note(table, found, "shared")
        return found

    def take_free(self, table: Lockable, keys: Iterable[str]) -> set[str]:
        """Lock those of the rows that are not busy, and return their keys."""
        found = set(table.read(self._connection, sorted(keys), "try exclusive"))
        self._note(table, found, "exclusive")
        return found

    def start_again_if_possible(self) -> None:
        if self._keeps_order:
            raise StartAgain(self._held)

    def _note(self, table: Lockable, keys: Collection[str], mode: str) -> None:
        held = self._held.setdefault(table, {})
        held.update((key, mode) for key in keys if held.get(key) != "exclusive")
        if keys:
            self._highest = max(self._highest, (table.rank, max(keys)))
