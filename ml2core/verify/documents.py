"""Compare each kind's columns, indexes, references and copies with its documents."""

import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from ml2core.api import Document, Index, Reference, chunks
from ml2core.engine.catalogue import Catalogue
from ml2core.engine.kind import Kind, named_by

#: What code raises on a document that lacks a key, or has a value of the wrong type.
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


@dataclass(frozen=True)
class Fault:
    kind: str
    id: str
    problem: str


def faults(connection: sa.Connection, kinds: Catalogue) -> Iterator[Fault]:
    for kind in kinds.values():
        for page in kind.rows.pages(connection):
            try:
                yield from list(_of_rows(connection, kinds, kind, page))
            except _MALFORMED:
                yield from _one_by_one(connection, kinds, kind, page)
    indexes = {index.owner.table: index for kind in kinds.values() for index in kind.rows.indexes}
    for index in indexes.values():
        yield from _orphans(connection, index)


def _one_by_one(
    connection: sa.Connection, kinds: Catalogue, kind: Kind, page: Sequence[Any]
) -> Iterator[Fault]:
    for row in page:
        try:
            yield from _of_rows(connection, kinds, kind, [row])
        except _MALFORMED as error:
            problem = f"its document, or one that it copies from, is malformed: {error!r}"
            yield Fault(kind.name, row.id, problem)


def _of_rows(
    connection: sa.Connection, kinds: Catalogue, kind: Kind, page: Sequence[Any]
) -> Iterator[Fault]:
    documents = {row.id: msgspec.json.decode(row.document, type=Document) for row in page}
    found = [*_columns(kind, page, documents), *_copies(kind, documents)]
    for index in kind.rows.indexes:
        found += _index(connection, index, documents)
    for reference in kind.references:
        # Such a reference only orders the drivers' calls, and may point to a deleted resource.
        if reference.lock is not None:
            found += _reference(connection, reference, kinds[reference.kind], documents)
    return (Fault(kind.name, *each) for each in found)


_Documents = dict[str, Document]
#: A resource's id, with what is wrong.
_Problems = Iterator[tuple[str, str]]


def _columns(kind: Kind, page: Sequence[Any], documents: _Documents) -> _Problems:
    places = {column: at for at, column in enumerate(kind.table.c)}
    columns = [(name, each.name, places[each]) for name, each in kind.rows.columns.items()]
    for row in page:
        document = documents[row.id]
        for attribute, column, at in columns:
            if row[at] != (wanted := kind.rows.value(document, attribute)):
                yield row.id, f"the column {column} has {row[at]!r}, and the document {wanted!r}"


def _copies(kind: Kind, documents: _Documents) -> _Problems:
    for (own_id, old), new in zip(
        documents.items(), kind.recomputed(list(documents.values())), strict=True
    ):
        for key in changed_keys(old, new):
            has, wanted = reprlib.repr(old.get(key)), reprlib.repr(new.get(key))
            yield own_id, f"its {key} is {has}, but other resources make it {wanted}"


def changed_keys(old: Document, new: Document) -> list[str]:
    """A key that is absent is as good as one that is empty."""
    keys = () if old == new else new | old
    return [key for key in keys if (old.get(key) or None) != (new.get(key) or None)]


def _index(connection: sa.Connection, index: Index, documents: _Documents) -> _Problems:
    table, owner = index.owner.table, index.owner.name
    present: dict[str, list[dict[str, Any]]] = {each: [] for each in documents}
    for row in connection.execute(sa.select(table).where(index.owner.in_(documents))).mappings():
        present[row[owner]].append(dict(row))
    for own_id, document in documents.items():
        left = present[own_id]
        for wanted in index.rows(document):
            match = next((each for each in left if wanted.items() <= each.items()), None)
            if match is None:
                yield own_id, f"the table {table.name} lacks its row {dict(wanted)}"
            else:
                left.remove(match)
        for extra in left:
            yield (
                own_id,
                f"the table {table.name} has a row that the document does not have: {extra}",
            )


def _reference(
    connection: sa.Connection, reference: Reference, other: Kind, documents: _Documents
) -> _Problems:
    named = {own_id: named_by(reference, each) for own_id, each in documents.items()}
    missing = {each for ids in named.values() for each in ids}
    for some in chunks(list(missing)):
        query = sa.select(other.table.c.id).where(other.table.c.id.in_(some))
        missing.difference_update(connection.scalars(query))
    for own_id, ids in named.items():
        for each in sorted(missing.intersection(ids)):
            yield own_id, f"its {reference.path} names the {other.name} {each}, which is gone"


def _orphans(connection: sa.Connection, index: Index) -> Iterator[Fault]:
    """Tags may also belong to the resources of a service that is turned off."""
    inspector = sa.inspect(connection)
    owners = [key.target_fullname.split(".")[0] for key in index.owner.foreign_keys] or [
        name
        for (_, name), columns in inspector.get_multi_columns().items()
        if {"id", "document"} <= {column["name"] for column in columns}
    ]
    ids = [sa.table(name, sa.column("id")).c.id for name in owners]
    unowned = (~sa.exists().where(each == index.owner) for each in ids)
    for own_id in connection.scalars(sa.select(index.owner).distinct().where(*unowned)):
        yield Fault(index.owner.table.name, own_id, "it has rows of this resource, which is gone")
