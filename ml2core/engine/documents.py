"""The documents that one transaction has read, locked and changed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import Document, Reference, Write
from ml2core.db.locks import Query
from ml2core.db.statements import Values
from ml2core.db.transaction import Transaction

from .catalogue import Catalogue
from .kind import Kind
from .store import decode, possible_ids


class Documents:
    """Those of one kind. Each is read once, unless it must be read again under its lock."""

    def __init__(self, tx: Transaction, kind: Kind) -> None:
        self._connection, self._locks, self._rows = tx.connection, tx.locks, kind.rows
        self.known: dict[str, Document] = {}
        self._locked: set[str] = set()
        self._shared: set[str] = set()
        # For each changed document, what its row still holds.
        self._unsaved: dict[str, Document] = {}

    def among(self, ids: Iterable[str]) -> dict[str, Document]:
        return {each: self.known[each] for each in ids if each in self.known}

    def get(self, ids: Sequence[str]) -> dict[str, Document]:
        if missing := [each for each in ids if each not in self.known]:
            self._remember(self._rows.get(self._connection, missing))
        return self.among(ids)

    def find(
        self, *where: sa.ColumnElement[bool], limit: int | None = None, values: Values | None = None
    ) -> list[Document]:
        return self._remember(self._rows.find(self._connection, *where, limit=limit, values=values))

    def unlocked(self, ids: Iterable[str]) -> list[str]:
        return possible_ids(set(ids) - self._locked)

    def lock(self, ids: Sequence[str]) -> None:
        self._read_again(ids, self._locks.take(self._rows.lockable, ids))
        self._locked.update(ids)

    def lock_found(self, query: Query, values: Mapping[str, Any]) -> list[Document]:
        """Lock the one document that a query of `lockable.where` finds."""
        texts = self._locks.take_found(self._rows.lockable, query, values)
        self._read_again(self.unlocked(texts), texts)
        self._locked.update(texts)
        return list(self.among(texts).values())

    def guarded(self, ids: Sequence[str]) -> None:
        """Read documents that count as locked, since what guards them is."""
        self._read_again(ids, self._rows.lockable.read(self._connection, ids))
        self._locked.update(ids)

    def share(self, ids: Iterable[str]) -> None:
        if new := self.unlocked(set(ids) - self._shared):
            self._read_again(new, self._locks.take(self._rows.lockable, new, shared=True))
            self._shared.update(new)

    def share_free(self, query: Query, values: Mapping[str, Any]) -> list[Document]:
        """Share the documents that a query finds, but for those that another write is changing."""
        texts = self._locks.share_free(self._rows.lockable, query, values)
        self._read_again(self.unlocked(texts), texts)
        self._shared.update(texts)
        return list(self.among(texts).values())

    def add(self, documents: Sequence[Document]) -> None:
        self._rows.insert(self._connection, documents)
        self.known.update((each["id"], each) for each in documents)
        self._locked.update(each["id"] for each in documents)

    def replace(self, document: Document) -> None:
        """Until `save`, SQL still selects by the old row."""
        own_id = document["id"]
        self._unsaved.setdefault(own_id, self.known[own_id])
        self.known[own_id] = document
        self._locked.add(own_id)

    def remove(self, ids: Collection[str]) -> None:
        stored = [self._unsaved.pop(each, self.known.pop(each)) for each in ids]
        self._rows.delete(self._connection, stored)

    def save(self) -> None:
        if pairs := [(row, self.known[each]) for each, row in self._unsaved.items()]:
            self._rows.update(self._connection, pairs)
            self._unsaved.clear()

    def _remember(self, read: Sequence[Document]) -> list[Document]:
        self.known.update((each["id"], each) for each in read if each["id"] not in self._unsaved)
        return [self.known[each["id"]] for each in read]

    def _read_again(self, ids: Sequence[str], texts: Mapping[str, str]) -> None:
        fresh = {each["id"]: each for each in decode(texts[i] for i in ids if i in texts)}
        for each in ids:
            if each in self.known and self.known.pop(each) != fresh.get(each):
                # It changed before the lock came, so what was decided from it may be wrong.
                self._locks.start_again_if_possible()
        self.known.update(fresh)


class WorkingSet(dict[Kind, Documents]):
    """Those of every kind."""

    def __init__(self, tx: Transaction, kinds: Catalogue) -> None:
        super().__init__()
        self._tx, self._kinds = tx, kinds

    def __missing__(self, kind: Kind) -> Documents:
        return self.setdefault(kind, Documents(self._tx, kind))

    def save(self) -> None:
        for documents in self.values():
            documents.save()

    def lock(
        self, write: Write, kind: Kind, ids: Sequence[str], parents: Sequence[str] = ()
    ) -> dict[str, Document]:
        """Lock each resource, through its parent's lock, a lock that its kind chooses, or
        its own.
        """
        documents = self[kind]
        if unlocked := documents.unlocked(ids):
            if kind.parent is not None:
                self._lock_parents(write, kind, kind.parent, unlocked, parents)
                documents.guarded(unlocked)
            elif kind.resource.lock_guard(write, unlocked):
                documents.guarded(unlocked)
            else:
                documents.lock(unlocked)
        return documents.among(ids)

    def _lock_parents(
        self, write: Write, kind: Kind, parent: Reference, ids: Sequence[str], known: Sequence[str]
    ) -> None:
        read, outer = self[kind].among(ids), self._kinds[parent.kind]
        kind.rows.lockable.expect(self._tx.connection, ids)
        if known or len(read) == len(ids):
            self.lock(write, outer, known or [each[parent.path] for each in read.values()])
        elif len(ids) == 1 and outer.has_own_locks:
            query = outer.rows.parent_of(kind.table.c[parent.path])
            self[outer].lock_found(query, {"id": ids[0]})
        else:
            # With an IN subquery MariaDB would lock these rows too, and out of order.
            self.lock(write, outer, list(kind.rows.values(self._tx.connection, parent.path, ids)))
