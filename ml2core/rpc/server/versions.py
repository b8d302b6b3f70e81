"""The versions of the tables that agents follow.

A table has a version from its first fetch on, so one that nobody follows costs no message. Any
row may be deleted: its followers find that their versions differ, and fetch again.
"""

import time
from collections.abc import Collection, Iterable
from typing import Any

import msgspec
import sqlalchemy as sa

from ml2core.api import chunks
from ml2core.db import tables
from ml2core.db.database import Database
from ml2core.db.transaction import Transaction

from ..feeds.wire import Name

_DAY = 86_400
_versions, _followers = tables.feed_versions, tables.feed_followers
_NAMED = _versions.c.name.in_(sa.bindparam("names", expanding=True))
_READ = sa.select(_versions).where(_NAMED)
_LOCK = _READ.order_by(_versions.c.name).with_for_update()
_SET = _versions.update().where(_versions.c.name == sa.bindparam("which"))
_FOLLOWED = sa.select(_followers.c.names).where(_followers.c.id == sa.bindparam("id"))


class Versions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of(self, names: Iterable[Name]) -> dict[Name, int]:
        """Of those that have one."""
        return {name: row.version for name, row in self._rows(names).items()}

    def for_fetch(self, names: Collection[Name]) -> dict[Name, int]:
        """Each one's version. From now on its changes are sent."""
        rows = self._rows(names)
        if due := [n for n in names if n not in rows or rows[n].fetched_at < time.time() - _DAY]:
            # The commit of any change that it must catch takes the row to the disk.
            rows |= self._database.write(lambda tx: _renew(tx, due), durable=False)
        return {name: row.version for name, row in rows.items()}

    def advance(self, tx: Transaction, names: Iterable[Name]) -> dict[Name, tuple[int, int]]:
        """Lock those that have a version, and raise it. Returns the old and the new."""
        # By the clock, so that a database that is restored from a backup repeats no version.
        now = time.time_ns() // 1000
        rows = _select(tx, _LOCK, names)
        steps = {name: (row.version, max(row.version + 1, now)) for name, row in rows.items()}
        if steps:
            values = [{"which": _text(name), "version": new} for name, (_, new) in steps.items()]
            tx.connection.execute(_SET, values)
        return steps

    def followed_by(self, follower: str) -> list[Name]:
        text = self._database.read(lambda tx: tx.connection.scalar(_FOLLOWED, {"id": follower}))
        return msgspec.json.decode(text or "[]", type=list[Name])

    def note_follower(self, follower: str, names: list[Name]) -> None:
        """So that its next check need not name its tables."""
        row = {"names": msgspec.json.encode(names).decode(), "stored_at": int(time.time())}

        def store(tx: Transaction) -> None:
            update = _followers.update().where(_followers.c.id == follower)
            if not tx.connection.execute(update, row).rowcount:
                tx.lock_names(["new follower"])
                if not tx.connection.execute(update, row).rowcount:
                    tx.connection.execute(_followers.insert(), row | {"id": follower})

        if names != self.followed_by(follower):
            self._database.write(store, durable=False)

    def forget_unused(self) -> None:
        """An agent fetches all its tables several times a day."""
        long_ago = int(time.time()) - 3 * _DAY

        def forget(tx: Transaction) -> None:
            tx.connection.execute(_versions.delete().where(_versions.c.fetched_at < long_ago))
            tx.connection.execute(_followers.delete().where(_followers.c.stored_at < long_ago))

        self._database.write(forget, durable=False)

    def _rows(self, names: Iterable[Name]) -> dict[Name, Any]:
        return self._database.read(lambda tx: _select(tx, _READ, names))


def _renew(tx: Transaction, names: Collection[Name]) -> dict[Name, Any]:
    # There may be no row to lock yet, and another server may be answering for the same table.
    tx.lock_names(["new feed version"])
    known, now = _select(tx, _READ, names), time.time()
    if known:
        values = [{"which": _text(name), "fetched_at": int(now)} for name in sorted(known)]
        tx.connection.execute(_SET, values)
    if new := [name for name in names if name not in known]:
        first = {"version": int(now * 1e6), "fetched_at": int(now)}
        tx.connection.execute(_versions.insert(), [first | {"name": _text(name)} for name in new])
    return _select(tx, _READ, names)


def _select(tx: Transaction, query: sa.Executable, names: Iterable[Name]) -> dict[Name, Any]:
    by_text = {_text(name): name for name in names}
    return {
        by_text[row.name]: row
        for some in chunks(sorted(by_text))
        for row in tx.connection.execute(query, {"names": some})
    }


def _text(name: Name) -> str:
    return " ".join(name)
