"""The one description of a kind of resource. The server's own are described in the same way."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal

from . import parsers
from .attributes import Attribute
from .changes import Change
from .contexts import RequestContext, ResourceDict
from .core import Core, Filters
from .errors import ApiError, InUse, NotFound
from .writes import Document, Edit, Request, Write

if TYPE_CHECKING:
    import sqlalchemy as sa
    from typing_extensions import TypeVar

    _W = TypeVar("_W", bound=Write, default=Write)
else:
    from typing import TypeVar

    _W = TypeVar("_W")

#: Turns the values of a query parameter into a condition.
FilterClause = Callable[[Sequence[str]], "sa.ColumnElement[bool]"]

#: The attributes of a table that `tables.resource_table` has made.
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


@dataclass(frozen=True, eq=False)
class Reference:
    """An attribute that holds the id, or a list of the ids, of another resource.

    A client may refer only to a resource that it can see. That resource is locked until the commit.
    Drivers get its create before this resource's, and its delete after this resource's.
    """

    #: The attribute. "fixed_ips.subnet_id" is a key of the objects in it.
    path: str
    #: The kind of resource that it names.
    kind: str
    _: KW_ONLY
    #: How the other resource is locked. "shared" lets other writes use it meanwhile, and
    #: "exclusive" does not. With "parent", its lock also covers this resource. None checks nothing,
    #: and only orders the calls.
    lock: Literal["shared", "exclusive", "parent"] | None = "shared"
    #: What becomes of its delete: it is refused, or deletes this resource too. None leaves that
    #: to the service.
    on_delete: Literal["refuse", "cascade"] | None = "refuse"
    #: The column of an `Index` that holds the id. A column of the attribute's name is found
    #: without it. With neither, a delete reads every document of this kind.
    column: sa.Column[Any] | None = None


@dataclass(frozen=True)
class Index:
    """A side table that the server keeps in step with the documents, to find them by."""

    #: The column that holds the resource's id.
    owner: sa.Column[Any]
    #: The other columns of each row that a document has there.
    rows: Callable[[Document], Iterable[Mapping[str, Any]]]


@dataclass(frozen=True)
class Action:
    """A route beyond create, show, list, update and delete, such as `{id}/add_router_interface`."""

    method: str
    #: Below the resource's path, or below /v2.0 for a service's own. Each `{name}` reaches `run`
    #: as a keyword argument.
    path: str
    #: Takes the context and the request's JSON (None without one). Returning None gives 204.
    run: Callable[..., Mapping[str, Any] | None]
    _: KW_ONLY
    #: The name of the policy's rule. It is checked against the resource with the path's `{id}`.
    rule: str
    #: That rule's default, such as `rules.MEMBER`, unless it is another route's too.
    default: str | None = None
    status: int = 200
    #: Query parameters that reach `run` as keyword arguments, each as the list of its values.
    query: Sequence[str] = ()
    #: The JSON Schemas of the request and of the reply, for /openapi.json. `run` does the checking.
    body: Mapping[str, Any] | None = None
    reply: Mapping[str, Any] | None = None


class ResourceExtension(Generic[_W]):
    """What a service adds to a kind of resource: attributes, routes, and hooks for its changes."""

    #: The kind, such as "port".
    name: str
    attributes: Sequence[Attribute] = ()
    references: Sequence[Reference] = ()
    indexes: Sequence[Index] = ()
    actions: Sequence[Action] = ()
    #: The policy's default rules by name, where they differ from the usual ones.
    rules: Mapping[str, str] = {}
    #: The names that it brings to /v2.0/extensions, each with a line of description.
    aliases: Mapping[str, str] = {}
    #: Whether its `prepare` and `changed` need the updates that `Write.revise` could leave out.
    follows_revisions: bool = True

    #: Set before any method is called.
    core: Core

    def __str__(self) -> str:
        return f"{type(self).__module__}.{type(self).__name__}"

    def before_create(self, write: _W, requests: Sequence[Request]) -> None:
        """Complete the requests in place. What they refer to exclusively is locked by now."""

    def before_delete(self, write: _W, document: Document) -> None:
        """Remove anything that should not block the delete of this resource, which is locked."""

    def prepare(self, write: _W, edits: Sequence[Edit]) -> None:
        """Alter documents before they are stored, or raise an `ApiError` to refuse the change."""

    def changed(self, write: _W, changes: Sequence[Change]) -> None:
        """Make further changes in response to these, in the same transaction. Raising rolls all of
        them back.
        """

    def complete_views(self, context: RequestContext, views: Sequence[ResourceDict]) -> None:
        """Add the attributes that are computed on reading, for a page of resources at once."""

    def recompute(self, documents: Sequence[Document]) -> Iterable[Document]:
        """Return the documents, with the values that they copy from other resources computed again.

        `ml2 db verify` compares the result with what is stored, and an import stores it.
        """
        return documents

    def explain(self, document: Document) -> Sequence[str]:
        """Further lines for `ml2 explain`, which asks this of a port's extensions."""
        return ()

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        """The query parameters that need SQL of their own, by name."""
        return {}

    def also_visible(self, project_id: str) -> Sequence[sa.ColumnElement[bool]]:
        """Conditions for the rows that a project may see, though it does not own them."""
        return ()

    def projects_using(self, resource_id: str) -> Sequence[sa.Select[Any]]:
        """Queries of the projects with which it must stay shared.

        Those that name it in a `Reference` whose delete is refused are found without this.
        """
        return ()


class Resource(ResourceExtension[_W]):
    """A kind of resource. `name`, `collection`, `table` and `attributes` are enough.

    From them come validation, routes, filters, pages, tags, revisions, a quota, the default
    policy, and the drivers' hooks.
    """

    #: The plural, such as "security_groups".
    collection: str
    table: sa.Table
    #: Below /v2.0/, if it is not the collection. With `racks/{rack_id}/slots` the attribute
    #: `rack_id` comes from the URL.
    path: str | None = None
    #: Further paths that its actions are served below.
    action_paths: Sequence[str] = ()
    #: It is a part of the resource that its "parent" reference names, and visible with that.
    #: The policy calls the parent `ext_parent`.
    nested: bool = False
    #: RBAC policies can share it with other projects.
    shareable: bool = False
    #: The names of further quotas, which the service checks itself with `Write.quota`.
    quotas: Sequence[str] = ()
    first_revision: int = 1

    @property
    def title(self) -> str:
        """The kind's name in error types, as in `SecurityGroupNotFound`."""
        return self.name.title().replace("_", "")

    @property
    def rule_name(self) -> str:
        """The kind's name in policy rules, as in `create_security_group`."""
        return self.name

    @property
    def object_type(self) -> str:
        """The kind's name in hooks, as in `create_security_group_postcommit`, and in RBAC
        policies.
        """
        return self.name

    def create(self, write: _W, requests: Sequence[Request]) -> list[Document]:
        documents = [write.new_document(self.name, request) for request in requests]
        write.add(self.name, documents, requests)
        return documents

    def update(self, write: _W, document: Document, request: Request) -> None:
        """Update a resource. Its document is already locked, as it is in `delete`."""
        write.replace(self.name, [document | request], [request])

    def delete(self, write: _W, document: Document) -> None:
        write.remove(self.name, [document])

    def undo_create(self, write: _W, document: Document) -> None:
        """Delete what a driver failed to create. Raise an `ApiError` to keep it."""
        self.delete(write, document)

    def lock_guard(self, write: _W, ids: Collection[str]) -> bool:
        """To use one lock in place of these resources' own, take it and return True."""
        return False

    def before_search(self, context: RequestContext, filters: Filters) -> None:
        """Create any default resources that a list must show."""

    def computed(self, document: Document) -> Mapping[str, Any]:
        """Attributes that follow from the document alone, such as from its hidden keys."""
        return {}

    def not_found(self, resource_id: str) -> NotFound:
        return NotFound(
            f"{self.title} {resource_id} could not be found.", error_type=f"{self.title}NotFound"
        )

    def in_use(self, resource_id: str, user: str) -> ApiError:
        """The error for a delete that a `Reference` refuses. `user` is such as "port 1a2b…"."""
        return InUse(
            f"{self.title} {resource_id} is in use by {user}. Change or delete that first.",
            error_type=f"{self.title}InUse",
        )
