"""The one description of a kind of resource, and the operations that it may define."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import sqlalchemy as sa

from ml2core.api import (
    ATTR_NOT_SPECIFIED,
    Attribute,
    ConfigError,
    Filters,
    NotFound,
    RequestContext,
    ResourceDict,
    parsers,
)

if TYPE_CHECKING:
    from .plugin import Plugin
    from .write import Write

#: A resource as it is stored: its attributes, and private keys that start with "_".
#: A document is never changed in place; a write is given a new one.
Document = dict[str, Any]
#: The validated attributes that a client sent.
Request = dict[str, Any]
#: Turns the values of a query parameter into SQL.
FilterClause = Callable[[Sequence[str]], sa.ColumnElement[bool]]

#: For a table made by `ml2core.db.columns.resource_table`.
STANDARD_ATTRIBUTES = (
    Attribute("id"),
    Attribute("name", parsers.text(), default=""),
    Attribute("description", parsers.text(), default=""),
    Attribute("project_id", parsers.text(), allow_put=False),
    Attribute("tenant_id", parsers.text(), allow_put=False),
    Attribute("tags", default=[]),
    Attribute("revision_number"),
    Attribute("created_at"),
    Attribute("updated_at"),
)


@dataclass(frozen=True)
class Index:
    """A side table that the store keeps in step with the documents, for filters and constraints."""

    #: The column that holds the resource's id.
    owner: sa.Column[Any]
    #: The other columns of each row that a document has there.
    rows: Callable[[Document], Iterable[Mapping[str, Any]]]


@dataclass(frozen=True)
class Action:
    """A route beyond create, show, list, update and delete, such as `{id}/add_router_interface`."""

    method: str
    #: Below the path of the resource that lists it, or below /v2.0 if the plugin does. Each
    #: `{name}` reaches `run` as a keyword argument.
    path: str
    #: Takes the context and the request's JSON (None without one). Returning None gives 204.
    run: Callable[..., Mapping[str, Any] | None]
    status: int = 200
    #: The name of the policy's rule for it. Its target is the resource with the path's `{id}`, or
    #: else the path's fields. Without a rule, nobody who has authenticated may call it.
    rule: str = ""


class Resource:
    """Subclass this and call `Plugin.add_resource` to get storage, routes, filters and journalling.

    `create`, `update` and `delete` run inside the transaction, and may run again after a deadlock.
    """

    name: ClassVar[str]
    collection: ClassVar[str]
    #: Below /v2.0/, if it is not the collection. In `policies/{policy_id}/rules` the attribute
    #: `policy_id` comes from the URL.
    path: ClassVar[str | None] = None
    #: Further paths that its actions are served below.
    action_paths: ClassVar[Sequence[str]] = ()
    table: ClassVar[sa.Table]
    attributes: ClassVar[Sequence[Attribute]]
    indexes: ClassVar[Sequence[Index]] = ()
    #: The API extensions that the resource brings, by alias, each with a line of description.
    aliases: ClassVar[Mapping[str, str]] = {}
    first_revision: ClassVar[int] = 1
    #: Default rules of the policy, by name, where a project's members changing and its readers
    #: seeing its own resources is not all there is to say.
    rules: ClassVar[Mapping[str, str]] = {}
    #: For a part of another resource: that one's kind, and the attribute that holds its id. The
    #: policy calls it `ext_parent`.
    parent_kind: ClassVar[str] = ""
    parent_key: ClassVar[str] = ""

    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        #: The class's attributes, and those that extensions and service plugins add.
        self.by_name: dict[str, Attribute] = {}
        #: Query parameters that need SQL of their own. Other attributes are filtered by their
        #: column or, lacking one, in Python.
        self.filters: dict[str, FilterClause] = {}
        self.actions: list[Action] = []
        #: Each takes a project's id, and selects more that it may see than what it owns.
        self.shared_with: list[Callable[[str], sa.ColumnElement[bool]]] = []
        #: Run before a client's delete, to remove what should not stand in its way.
        self.before_delete: list[Callable[[Write, Document], None]] = []
        #: Each takes a resource's id, and selects the projects that use it. Having one makes the
        #: resource shareable by RBAC policies.
        self.used_by: list[Callable[[str], sa.Select[str]]] = []
        #: For an attribute whose value depends on who asks: these adjust a document's view, and
        #: make a filter's SQL from the caller's project.
        self.personal_views: list[Callable[[RequestContext, Document, ResourceDict], None]] = []
        self.personal_filters: dict[
            str, Callable[[str, Sequence[str]], sa.ColumnElement[bool]]
        ] = {}
        #: What service plugins compute on reading, for a page of views at once.
        self.completers: list[Callable[[Sequence[ResourceDict]], None]] = []
        self.required: list[str] = []
        self.unstored: list[str] = []
        self._defaults: dict[str, Any] = {}
        self.add_attributes(self.name, self.attributes)

    def add_attributes(self, owner: str, attributes: Iterable[Attribute]) -> None:
        for attribute in attributes:
            if attribute.name in self.by_name or attribute.name.startswith("_"):
                raise ConfigError(
                    f"{owner} cannot add the attribute {attribute.name!r} to {self.collection}: "
                    "the name is taken, or starts with an underscore."
                )
            self.by_name[attribute.name] = attribute
            if attribute.required:
                self.required.append(attribute.name)
            if not attribute.stored:
                self.unstored.append(attribute.name)
            if attribute.default is not ATTR_NOT_SPECIFIED:
                self._defaults[attribute.name] = attribute.default

    @property
    def title(self) -> str:
        """As in the error type `SecurityGroupNotFound`."""
        return self.name.title().replace("_", "")

    @property
    def rule_name(self) -> str:
        """As in the policy's rule `create_security_group`."""
        return self.name

    @property
    def object_type(self) -> str:
        """As RBAC policies name it."""
        return self.name

    def visible_to(self, project_id: str, *, by_index: bool = False) -> sa.ColumnElement[bool]:
        """The rows that a project's users may see.

        Plainly it is a test for rows that something else selects: the databases answer its OR by
        reading the whole table. `by_index` finds the rows instead, at a cost for each.
        """
        columns = self.table.c
        own = columns.project_id == project_id if "project_id" in columns else sa.false()
        ways = [own, *(shared(project_id) for shared in self.shared_with)]
        if not by_index or len(ways) == 1:
            return sa.or_(*ways)
        found = sa.union(*(sa.select(columns.id).where(way).correlate(None) for way in ways))
        return columns.id.in_(sa.select(found.subquery()))

    def not_found(self, resource_id: str) -> NotFound:
        return NotFound(
            f"{self.title} {resource_id} could not be found.", error_type=f"{self.title}NotFound"
        )

    def show(self, document: Document) -> ResourceDict:
        """The API's view: defaults for attributes newer than the document, and none turned off."""
        view = self._defaults | document
        for name in view.keys() - self.by_name.keys():
            del view[name]
        return view

    def with_defaults(self, request: Request) -> Request:
        return self._defaults | request

    def stored_part(self, request: Request) -> Document:
        return {name: value for name, value in request.items() if self.by_name[name].stored}

    def new_document(
        self, write: Write, request: Request, parent: Document | None = None
    ) -> Document:
        """What the request says, with an id, an owner, timestamps and the defaults."""
        document = {n: value for n, value in self._defaults.items() if self.by_name[n].stored}
        if parent is not None:
            inherited = (n for n, a in self.by_name.items() if a.inherit and n in parent)
            document.update((name, parent[name]) for name in inherited)
        project_id = request.get("project_id", write.context.project_id or "")
        identity = {
            "id": str(uuid.uuid4()),
            "project_id": project_id,
            "tenant_id": project_id,
            "revision_number": self.first_revision,
            "created_at": write.now,
            "updated_at": write.now,
        }
        return document | self.stored_part(request) | identity

    def check_scope(self, context: RequestContext, scope: Mapping[str, str]) -> None:
        """Raise `NotFound` if a parent that the URL names does not exist."""

    def before_search(self, context: RequestContext, filters: Filters) -> None:
        """Make what a list must find, though nobody has created it."""

    def lock_many(self, write: Write, ids: Iterable[str]) -> dict[str, Document]:
        """Take the locks that guard these resources, and return those that exist, by id."""
        return write.lock(self.name, ids)

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        documents = [self.new_document(write, request) for request in requests]
        write.insert(self.name, documents, requests)
        return documents

    def update(self, write: Write, document: Document, request: Request) -> None:
        write.update(self.name, [document | self.stored_part(request)], [request])

    def delete(self, write: Write, document: Document) -> None:
        write.delete(self.name, [document])

    def undo_create(self, write: Write, document: Document) -> None:
        """Delete what a driver failed to create. Raise an `ApiError` to let it stand."""
        self.delete(write, document)

    def surroundings(
        self, write: Write, document: Document, original: Document | None
    ) -> dict[str, Any]:
        """The further fields of this resource's `Change`."""
        return {}

    def complete_views(self, context: RequestContext, views: Sequence[ResourceDict]) -> None:
        """Add what is computed on reading."""
        for complete in self.completers:
            complete(views)
