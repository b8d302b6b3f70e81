"""Keep one kind of resource as JSON documents, with its columns and side tables in step."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from ml2core.api import BadRequest, Document, Index, chunks
from ml2core.db.locks import Lockable, Query
from ml2core.db.statements import Values, fetch, send

_KEYS = (sa.Index, sa.PrimaryKeyConstraint, sa.UniqueConstraint)


def decode(texts: Iterable[str]) -> list[Document]:
    documents: list[Document] = msgspec.json.decode(f"[{','.join(texts)}]")
    return documents


def clone(value: Any) -> Any:
    """A deep copy of JSON data, several times faster than `copy.deepcopy`."""
    return msgspec.json.decode(msgspec.json.encode(value))


def possible_ids(ids: Iterable[str]) -> list[str]:
    """No id has a NUL or a lone surrogate, and the databases would choke on one."""
    return sorted({each for each in ids if each.isprintable()})


class Rows:
    """The rows of one kind. Each method is one statement a table, for any number."""

    def __init__(
        self, table: sa.Table, indexes: Sequence[Index], rank: int, defaults: Mapping[str, Any]
    ) -> None:
        self.table = table
        self._defaults = defaults
        self.indexes = list(indexes)
        #: The columns, by the attribute that they copy.
        self.columns = {c.info.get("attribute", c.name): c for c in table.c if c.name != "document"}
        keys = (*table.indexes, *table.constraints)
        #: The columns by which the database can find rows without reading all.
        self.indexed = {key.columns[0] for key in keys if isinstance(key, _KEYS) and key.columns}
        with_ids = table.c.id.in_(sa.bindparam("ids", expanding=True))
        self.documents = sa.select(table.c.document)
        self.lockable = Lockable(rank, table.c.id, table.c.document)
        #: Statements are slow to build, so these keep theirs.
        self._kept = functools.lru_cache(64)(self._query)
        self.parent_of = functools.cache(self._parent_of)
        self.meeting = functools.lru_cache(64)(self._meeting)
        self._update = table.update().where(table.c.id == sa.bindparam("old_id"))
        self._delete = table.delete().where(with_ids)

    def get(self, connection: sa.Connection, ids: Iterable[str]) -> list[Document]:
        return decode(self.lockable.read(connection, possible_ids(ids)).values())

    def find(
        self,
        connection: sa.Connection,
        *where: sa.ColumnElement[bool],
        limit: int | None = None,
        values: Values | None = None,
    ) -> list[Document]:
        """Conditions that come with `values` have been built once, so their query is kept."""
        if values:
            return decode(row[0] for row in fetch(connection, self._kept(where, limit), values))
        return decode(connection.scalars(self._query(where, limit)))

    def _query(self, where: Sequence[sa.ColumnElement[bool]], limit: int | None) -> sa.Select[Any]:
        return self.documents.where(*where).limit(limit)

    def pages(self, connection: sa.Connection, size: int = 1000) -> Iterator[Sequence[Any]]:
        """Every row, whole, a page at a time."""
        query = rest = sa.select(self.table).order_by(self.table.c.id).limit(size)
        while page := connection.execute(rest).all():
            yield page
            rest = query.where(self.table.c.id > page[-1].id)

    def values(self, connection: sa.Connection, column: str, ids: Iterable[str]) -> set[str]:
        """What these rows have in a column."""
        query, own_id = sa.select(self.table.c[column]).distinct(), self.table.c.id
        return {
            v for some in chunks(ids) for v in connection.scalars(query.where(own_id.in_(some)))
        }

    def _parent_of(self, link: sa.Column[str]) -> Query:
        """Finds the row that another table's row, with the parameter `id`, names in `link`."""
        named = sa.select(link).where(link.table.c.id == sa.bindparam("id"))
        return self.lockable.where(self.lockable.key == named.scalar_subquery())

    def _meeting(self, condition: sa.ColumnElement[bool]) -> Query:
        return Query(sa.select(self.table.c.id, self.table.c.document).where(condition))

    def insert(self, connection: sa.Connection, documents: Sequence[Document]) -> None:
        send(connection, _insert_into(self.table), list(map(self._row, documents)))
        for index in self.indexes:
            _add_rows(connection, index, _rows(index, documents))

    def update(self, connection: sa.Connection, pairs: Sequence[tuple[Document, Document]]) -> None:
        """Replace the first document of each pair with the second."""
        rows = [self._row(new) for _, new in pairs]
        for row in rows:
            row["old_id"] = row.pop("id")
        send(connection, self._update, rows)
        for index in self.indexes:
            moved = [(old, new) for old, new in pairs if [*index.rows(old)] != [*index.rows(new)]]
            if moved:
                _move_rows(connection, index, moved)

    def delete(self, connection: sa.Connection, documents: Sequence[Document]) -> None:
        for index in self.indexes:
            _remove_rows(connection, index, documents)
        for some in chunks(document["id"] for document in documents):
            send(connection, self._delete, [{"ids": some}])

    def value(self, document: Document, attribute: str) -> Any:
        """What its column holds. A document may be older than the attribute."""
        return document.get(attribute, self._defaults.get(attribute))

    def _row(self, document: Document) -> dict[str, Any]:
        row = {}
        for attribute, column in self.columns.items():
            row[column.name] = value = self.value(document, attribute)
            if value is None and not column.nullable:
                raise BadRequest(f"Each of the {self.table.name} needs a value for {attribute}.")
        row["document"] = msgspec.json.encode(document).decode()
        return row


@functools.cache
def _insert_into(table: sa.Table) -> sa.Insert:
    return table.insert().inline()


@functools.cache
def _delete_by(column: sa.Column[str]) -> sa.Delete:
    return column.table.delete().where(column.in_(sa.bindparam("ids", expanding=True)))


def _rows(index: Index, documents: Iterable[Document]) -> list[dict[str, Any]]:
    owner = index.owner.name
    return [{owner: each["id"], **row} for each in documents for row in index.rows(each)]


def _add_rows(connection: sa.Connection, index: Index, rows: Sequence[dict[str, Any]]) -> None:
    send(connection, _insert_into(index.owner.table), rows)


def _move_rows(
    connection: sa.Connection, index: Index, pairs: Sequence[tuple[Document, Document]]
) -> None:
    """Touch only the rows that differ: writing one locks whatever its foreign keys name."""
    before, after = (
        {tuple(sorted(row.items())): row for row in _rows(index, side)}
        for side in zip(*pairs, strict=True)
    )
    table = index.owner.table
    key = sa.tuple_(*table.primary_key)
    for gone in chunks((row for values, row in before.items() if values not in after), 500):
        keys = [tuple(row[column.name] for column in table.primary_key) for row in gone]
        owners = {row[index.owner.name] for row in gone}
        connection.execute(table.delete().where(index.owner.in_(owners), key.in_(keys)))
    _add_rows(connection, index, [row for values, row in after.items() if values not in before])


def _remove_rows(connection: sa.Connection, index: Index, documents: Sequence[Document]) -> None:
    for some in chunks(document["id"] for document in documents if any(index.rows(document))):
        send(connection, _delete_by(index.owner), [{"ids": some}])
