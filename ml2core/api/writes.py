"""How a service plugin reads and writes stored resources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .changes import Change
from .contexts import RequestContext, ResourceDict

if TYPE_CHECKING:
    import sqlalchemy as sa

_T = TypeVar("_T")

#: A resource as it is stored: its attributes, and keys that start with "_", which the API hides.
#: Never change one that you have read; make a new one, as in `document | {"name": "x"}`.
Document = dict[str, Any]
#: The attributes that a client sent, once they are validated. A service may add keys that start
#: with "_" as notes for its later hooks; they are not stored.
Request = dict[str, Any]


@dataclass(frozen=True)
class Edit:
    """A change that is about to be stored."""

    #: None for a delete. It may still be altered in place.
    document: Document | None
    #: None for a create.
    original: Document | None
    #: None unless this very change was asked for.
    request: Request | None


class Write(Protocol):
    """One transaction. Its methods take many resources of a kind, so a bulk request needs no more
    statements than a single one.

    Its code may run again from the start, so it must do nothing outside the database.
    """

    @property
    def context(self) -> RequestContext:
        """The context of the request that made this write."""

    @property
    def connection(self) -> sa.Connection:
        """The transaction's connection, for SQL on the service's own tables."""

    def get(self, kind: str, ids: Iterable[str]) -> dict[str, Document]:
        """The resources that exist, by id. Another write may change what this one has not
        locked.
        """

    def get_one(self, kind: str, resource_id: str) -> Document:
        """Like `get`, or raise `NotFound`."""

    def find(self, kind: str, *where: sa.ColumnElement[bool], **values: Any) -> list[Document]:
        """The resources whose rows meet the conditions.

        It is quickest with conditions that were built once, and the `values` of their `bindparam`s.
        """

    def lock(self, kind: str, ids: Iterable[str]) -> dict[str, Document]:
        """Like `get`, and no other write can change or use them until the commit.

        Ask in any order: the server keeps writes from deadlocking.
        """

    def lock_one(self, kind: str, resource_id: str) -> Document:
        """Like `lock`, or raise `NotFound`."""

    def require(self, kind: str, resource_id: str) -> Document:
        """Like `lock_one`, for an id that the client sent: it must be visible to the client."""

    def use_found(
        self, kind: str, condition: sa.ColumnElement[bool], **values: Any
    ) -> list[Document]:
        """Find resources and hold them as a `Reference` would, in one statement.

        One that another write is changing is left out. Build the condition once, with `bindparam`.
        """

    def lock_name(self, name: str, *more: str) -> None:
        """Lock these names, so that writes that use one take turns. Use it for something that has
        no row yet.
        """

    def view(self, kind: str, resource_id: str) -> ResourceDict:
        """The resource as the API shows it."""

    def create(self, kind: str, requests: Sequence[Request]) -> list[Document]:
        """Create resources as a POST would, but without checking policy or quotas."""

    def update(self, kind: str, resource_id: str, request: Request) -> Document:
        """Change a resource as a PUT would."""

    def delete(self, kind: str, resource_id: str) -> None:
        """Delete a resource as a DELETE would, if it exists."""

    def new_document(self, kind: str, request: Request, parent: Document | None = None) -> Document:
        """What the request says, with an id, an owner, timestamps and the defaults."""

    def add(
        self, kind: str, documents: Sequence[Document], requests: Sequence[Request] | None = None
    ) -> None:
        """Store new documents, and tell extensions and drivers."""

    def replace(
        self,
        kind: str,
        documents: Sequence[Document],
        requests: Sequence[Request] | None = None,
        *,
        derived: bool = False,
    ) -> None:
        """Store new revisions of locked documents, and tell extensions and drivers.

        One that is unchanged is skipped. No driver's hook fires for a `derived` change.
        """

    def is_followed(self, kind: str) -> bool:
        """Whether a driver has a hook for this kind's updates, or a service needs each of them.

        See `ResourceExtension.follows_revisions` and `Recipient.follows`.
        """

    def revise(self, kind: str, resource_id: str, work: Callable[[], Document]) -> None:
        """Like `replace`, for a locked resource whose `complete_views` reads many rows.

        `work` changes those rows, and returns the resource's new document, which must differ from
        the old one. The update is described only if the kind `is_followed`.
        """

    def remove(self, kind: str, documents: Sequence[Document]) -> None:
        """Tell extensions and drivers, and remove the rows of locked documents."""

    def amend(self, kind: str, document: Document) -> None:
        """Store internal data in a locked document. The revision does not change, and no hook is
        called.
        """

    def announce(self, change: Change) -> None:
        """Offer the journal's recipients a change that the service defines, such as a notice."""

    def notify(self, event_type: str, payload: Mapping[str, Any], *ids: str) -> None:
        """Tell billing and audit what a client has done, if notifications are on.

        Notifications about the same resource keep their order. The server itself notifies of a
        client's create, update and delete, so this is for actions.
        """

    def afterwards(self, step: Callable[[], object]) -> None:
        """Run `step` after the commit, as for a line in the log. A crash may lose it."""

    def is_waiting(self, recipient: str, resource_id: str) -> bool:
        """Whether the recipient has a pending call about this resource that has not started."""

    def charge_quota(self, kind: str, documents: Sequence[Document]) -> None:
        """Count resources that the request did not ask for against their projects' quotas."""

    def quota(self, project_id: str, name: str) -> int:
        """A project's limit, for one of `Resource.quotas`. A negative one is no limit."""


class Store(Protocol):
    """The stored resources of every kind and project. Inside a write, each method joins it."""

    def write(self, context: RequestContext, work: Callable[[Write], _T]) -> _T:
        """Run `work` in a transaction, deliver its changes, and return its result."""

    def get(self, kind: str, ids: Iterable[str]) -> dict[str, Document]:
        """The resources that exist, by id."""

    def find(self, kind: str, *where: sa.ColumnElement[bool], **values: Any) -> list[Document]:
        """The resources whose rows meet the conditions. `values` are as for `Write.find`."""

    def select(self, query: sa.Executable) -> Sequence[Any]:
        """The rows of a query."""

    def columns(self, kind: str) -> Mapping[str, sa.Column[Any]]:
        """A column for each attribute that the API can sort by, to build conditions from."""

    def visible(self, kind: str, context: RequestContext) -> sa.ColumnElement[bool]:
        """The condition for the rows that the context's caller may see."""

    def owned_or_shared(self, kind: str, project_id: str) -> sa.ColumnElement[bool]:
        """The same for a project, in a form that suits a subquery of `also_visible`."""

    def show(self, kind: str, document: Document) -> ResourceDict:
        """The document's attributes, without those that are computed on reading."""

    def views(
        self, context: RequestContext, kind: str, documents: Sequence[Document]
    ) -> list[ResourceDict]:
        """The documents as the API shows them, with all that is computed on reading.

        That includes the rules of a security group that has many.
        """
