"""Keep one kind of resource as JSON documents, with its columns and side tables in step."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from ml2core.db.transaction import chunks

from .resource import Document, Index, Resource

_KEYS = (sa.Index, sa.PrimaryKeyConstraint, sa.UniqueConstraint)


def decode(texts: Iterable[str]) -> list[Document]:
    documents: list[Document] = msgspec.json.decode(f"[{','.join(texts)}]")
    return documents


def clone(value: Any) -> Any:
    """A deep copy of JSON data, several times faster than `copy.deepcopy`."""
    return msgspec.json.decode(msgspec.json.encode(value))


class Store:
    """Each method is one statement a table, however many documents it is given."""

    def __init__(self, resource: Resource, indexes: Sequence[Index]) -> None:
        self.table = table = resource.table
        self.indexes = list(indexes)
        #: The columns, by the attribute that they copy.
        self.columns = {c.info.get("attribute", c.name): c for c in table.c if c.name != "document"}
        keys = (*table.indexes, *table.constraints)
        #: The columns by which the database can find rows without reading all.
        self.indexed = {key.columns[0] for key in keys if isinstance(key, _KEYS) and key.columns}
        self._column_names = [(name, column.name) for name, column in self.columns.items()]
        with_ids = table.c.id.in_(sa.bindparam("ids", expanding=True))
        self.documents = sa.select(table.c.document)
        self._get_one = self.documents.where(table.c.id == sa.bindparam("id"))
        self._lock_one = self._get_one.with_for_update()
        self._get = self.documents.where(with_ids)
        # Locking in one order keeps two bulk writes from deadlocking.
        self._lock = self._get.order_by(table.c.id).with_for_update()
        self._update = table.update().where(table.c.id == sa.bindparam("old_id"))
        self._delete = table.delete().where(with_ids)

    def get(
        self, connection: sa.Connection, ids: Iterable[str], *, lock: bool = False
    ) -> list[Document]:
        # No id has a NUL or a lone surrogate, and the databases would choke on one.
        wanted = sorted({each for each in ids if each.isprintable()})
        if len(wanted) == 1:
            statement = self._lock_one if lock else self._get_one
            return decode(connection.scalars(statement, {"id": wanted[0]}))
        statement = self._lock if lock else self._get
        found: list[Document] = []
        for some in chunks(wanted):
            found += decode(connection.scalars(statement, {"ids": some}))
        return found

    def find(self, connection: sa.Connection, *where: sa.ColumnElement[bool]) -> list[Document]:
        return decode(connection.scalars(self.documents.where(*where)))

    def insert(self, connection: sa.Connection, documents: Sequence[Document]) -> None:
        connection.execute(_insert_into(self.table), list(map(self._row, documents)))
        for index in self.indexes:
            _add_rows(connection, index, documents)

    def update(self, connection: sa.Connection, pairs: Sequence[tuple[Document, Document]]) -> None:
        """Replace the first document of each pair with the second."""
        rows = [self._row(new) for _, new in pairs]
        for row in rows:
            row["old_id"] = row.pop("id")
        connection.execute(self._update, rows)
        for index in self.indexes:
            moved = [(old, new) for old, new in pairs if [*index.rows(old)] != [*index.rows(new)]]
            _remove_rows(connection, index, [old for old, _ in moved])
            _add_rows(connection, index, [new for _, new in moved])

    def delete(self, connection: sa.Connection, documents: Sequence[Document]) -> None:
        for index in self.indexes:
            _remove_rows(connection, index, documents)
        for some in chunks(document["id"] for document in documents):
            connection.execute(self._delete, {"ids": some})

    def _row(self, document: Document) -> dict[str, Any]:
        row = {column: document.get(attribute) for attribute, column in self._column_names}
        row["document"] = msgspec.json.encode(document).decode()
        return row


@functools.cache
def _insert_into(table: sa.Table) -> sa.Insert:
    return table.insert().inline()


def _add_rows(connection: sa.Connection, index: Index, documents: Sequence[Document]) -> None:
    owner = index.owner.name
    if rows := [{owner: each["id"], **row} for each in documents for row in index.rows(each)]:
        connection.execute(_insert_into(index.owner.table), rows)


def _remove_rows(connection: sa.Connection, index: Index, documents: Sequence[Document]) -> None:
    for some in chunks(document["id"] for document in documents if any(index.rows(document))):
        connection.execute(index.owner.table.delete().where(index.owner.in_(some)))
