"""A kind of resource as the server has it: the resource, with all that extends it."""

import re
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    ATTR_NOT_SPECIFIED,
    Attribute,
    ConfigError,
    Document,
    FilterClause,
    Reference,
    Request,
    RequestContext,
    Resource,
    ResourceDict,
    ResourceExtension,
)

from .store import Rows, clone


def fields_of(path: str) -> list[str]:
    """The names that a route's path has in braces."""
    return re.findall(r"\{(\w+)\}", path)


def stored_type(column: sa.Column[Any]) -> sa.types.TypeEngine[Any]:
    return column.type.impl_instance if isinstance(column.type, sa.TypeDecorator) else column.type


def named_by(reference: Reference, document: Mapping[str, Any]) -> list[str]:
    """The ids that a document or a request holds in this reference."""
    if "." not in reference.path and not document.get(reference.path):
        return []
    values: list[Any] = [document]
    for key in reference.path.split("."):
        outer, values = values, []
        for each in outer:
            if value := each.get(key):
                values += filter(None, value) if isinstance(value, list) else [value]
    return values


class Kind:
    def __init__(
        self, resource: Resource[Any], extensions: Sequence[ResourceExtension[Any]], rank: int
    ) -> None:
        self.resource = resource
        self.name, self.collection, self.table = resource.name, resource.collection, resource.table
        #: Their hooks are called in this order.
        self.parts: list[ResourceExtension[Any]] = [resource, *extensions]
        self.references = [each for part in self.parts for each in part.references]
        self.actions = [each for part in self.parts for each in part.actions]
        self.by_name: dict[str, Attribute] = {}
        for part in self.parts:
            self._add_attributes(part)
        attributes = self.by_name.values()
        self.required = [each.name for each in attributes if each.required]
        self.unstored = [each.name for each in attributes if not each.stored]
        self.invisible = [each.name for each in attributes if not each.visible]
        self._defaults = {
            a.name: a.default for a in attributes if a.default is not ATTR_NOT_SPECIFIED
        }
        indexes = [each for part in self.parts for each in part.indexes]
        self.rows = Rows(self.table, indexes, rank, self._defaults)
        #: The reference whose lock also covers this kind.
        self.parent = next((each for each in self.references if each.lock == "parent"), None)
        self.has_own_locks = (
            self.parent is None and type(resource).lock_guard is Resource.lock_guard
        )
        self._computes = type(resource).computed is not Resource.computed
        #: Whether one of its parts needs each of its updates.
        self.is_followed = any(
            getattr(type(part), hook) is not getattr(ResourceExtension, hook)
            for part in self.parts
            if part.follows_revisions
            for hook in ("prepare", "changed")
        )
        self.exclusive_references = [
            r for r in self.references if r.lock in ("exclusive", "parent")
        ]
        self.shared_references = [r for r in self.references if r.lock == "shared"]
        self.locking_references = self.exclusive_references + self.shared_references
        #: Its parent's kind. The catalogue sets this and the next two.
        self.outer: Kind | None = None
        #: The same, if it is nested.
        self.container: Kind | None = None
        #: The references to this kind, each with the kind that has it.
        self.referrers: list[tuple[Kind, Reference]] = []

    def _add_attributes(self, part: ResourceExtension[Any]) -> None:
        for attribute in part.attributes:
            if attribute.name in self.by_name or attribute.name.startswith("_"):
                raise ConfigError(
                    f"{part} cannot add the attribute {attribute.name!r} to {self.collection}: "
                    "the name is taken, or starts with an underscore."
                )
            self.by_name[attribute.name] = attribute

    def show(self, document: Document) -> ResourceDict:
        """The API's view: defaults for attributes newer than the document, and none turned off."""
        view = self._defaults | document
        for name in view.keys() - self.by_name.keys():
            del view[name]
        if self._computes:
            view.update(self.resource.computed(document))
        return view

    def with_defaults(self, request: Request) -> Request:
        return self._defaults | request

    def new_document(
        self, request: Request, parent: Document | None, project_id: str, now: str
    ) -> Document:
        # A hook may alter a new document in place, its default lists too.
        document: Document = clone(self._defaults)
        if parent is not None:
            inherited = (n for n, a in self.by_name.items() if a.inherit and n in parent)
            document.update((name, parent[name]) for name in inherited)
        document |= request
        document["id"] = str(uuid.uuid4())
        if "project_id" in self.by_name:
            document["project_id"] = document["tenant_id"] = request.get("project_id", project_id)
        if "revision_number" in self.by_name:
            document["revision_number"] = self.resource.first_revision
            document["created_at"] = document["updated_at"] = now
        return document

    def recomputed(self, documents: Sequence[Document]) -> Sequence[Document]:
        for part in self.parts:
            documents = list(part.recompute(documents))
        return documents

    def filters(self, context: RequestContext) -> dict[str, FilterClause]:
        return {name: each for part in self.parts for name, each in part.filters(context).items()}

    def visible_to(self, project_id: str, *, by_index: bool = False) -> sa.ColumnElement[bool]:
        """The rows that a project's users may see.

        Plainly it is a test for rows that something else selects: the databases answer its OR by
        reading the whole table. `by_index` finds the rows instead, at a cost for each.
        """
        columns = self.table.c
        if self.container is not None and self.parent is not None:
            visible = self.container.visible_to(project_id, by_index=by_index)
            return columns[self.parent.path].in_(
                sa.select(self.container.table.c.id).where(visible)
            )
        own = columns.project_id == project_id if "project_id" in columns else sa.false()
        ways = [own, *(way for part in self.parts for way in part.also_visible(project_id))]
        if not by_index or len(ways) == 1:
            return sa.or_(*ways)
        found = sa.union(*(sa.select(columns.id).where(way).correlate(None) for way in ways))
        return columns.id.in_(sa.select(found.subquery()))

    def naming(self, reference: Reference, ids: Collection[str]) -> sa.ColumnElement[bool] | None:
        """The condition for the rows that name one of these ids; None if no column has them."""
        column = reference.column
        if column is None:
            column = self.rows.columns.get(reference.path)
        if column is None:
            return None
        if column.table is self.table:
            return column.in_(ids)
        owner = next(i.owner for i in self.rows.indexes if i.owner.table is column.table)
        return self.table.c.id.in_(sa.select(owner).where(column.in_(ids)))

    def all_of(self, ids: Iterable[str], found: dict[str, Document]) -> dict[str, Document]:
        """`found`, or `NotFound` for the first id that is not in it."""
        for each in ids:
            if each not in found:
                raise self.resource.not_found(each)
        return found
