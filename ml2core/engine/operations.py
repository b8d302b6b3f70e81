"""What a write can be asked to do. `Engine.perform` takes each through the same steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from ml2core.api import ApiError, Document, Request, ResourceDict

from . import notifications, validation
from .kind import Kind
from .store import clone
from .write import Write

_T = TypeVar("_T")


class RevisionNumberConstraintFailed(ApiError):
    status = 412


class Guard(Protocol):
    """The policy, as it applies to one client. An operation without one is the server's own."""

    def check_create(self, kind: Kind, requests: Sequence[Request]) -> None: ...

    def check_update(self, kind: Kind, resource_id: str, request: Request) -> None: ...

    def check_delete(self, kind: Kind, resource_id: str) -> None: ...


class Operation(ABC, Generic[_T]):
    #: The kind and the ids of what a client has asked to create.
    created: tuple[Kind, Sequence[str]] | None = None

    def check(self) -> None:
        """Validate the request, and apply the policy."""

    @abstractmethod
    def apply(self, write: Write) -> None:
        """Do the work inside the transaction. It may be asked again."""

    @abstractmethod
    def answer(self, write: Write, newer: Mapping[str, ResourceDict]) -> _T:
        """`newer` has the views that have changed since the commit, by id."""


class Create(Operation[list[ResourceDict]]):
    """All are created, or none."""

    def __init__(self, kind: Kind, bodies: Sequence[Any], guard: Guard, bulk: bool = False) -> None:
        self._kind, self._bodies, self._guard, self._bulk = kind, bodies, guard, bulk

    def check(self) -> None:
        self._requests = [
            validation.parse(self._kind, each, creating=True) for each in self._bodies
        ]
        self._guard.check_create(self._kind, self._requests)

    def apply(self, write: Write) -> None:
        write.charge_quota(self._kind.name, self._requests)
        documents = write.run_create(self._kind, clone(self._requests), as_client=True)
        self._ids = [document["id"] for document in documents]
        self.created = self._kind, self._ids
        notifications.created(write, self._kind, self._bodies, self._ids, self._bulk)

    def answer(self, write: Write, newer: Mapping[str, ResourceDict]) -> list[ResourceDict]:
        return [newer.get(each) or write.view(self._kind.name, each) for each in self._ids]


class Update(Operation[ResourceDict]):
    def __init__(
        self,
        kind: Kind,
        resource_id: str,
        body: Any,
        guard: Guard | None = None,
        if_revision: int | None = None,
    ) -> None:
        self._kind, self._id, self._body = kind, resource_id, body
        self._guard, self._if_revision = guard, if_revision

    def check(self) -> None:
        self._request = validation.parse(self._kind, self._body, creating=False)
        if self._guard is not None:
            self._guard.check_update(self._kind, self._id, self._request)

    def apply(self, write: Write) -> None:
        document = lock_revision(write, self._kind, self._id, self._if_revision)
        as_client = self._guard is not None
        write.run_update(self._kind, document, clone(self._request), as_client=as_client)
        view = write.view(self._kind.name, self._id)
        if as_client:
            notifications.updated(write, self._kind, self._body, view)

    def answer(self, write: Write, newer: Mapping[str, ResourceDict]) -> ResourceDict:
        return newer.get(self._id) or write.view(self._kind.name, self._id)


class Delete(Operation[None]):
    def __init__(
        self, kind: Kind, resource_id: str, guard: Guard, if_revision: int | None = None
    ) -> None:
        self._kind, self._id, self._guard, self._if_revision = kind, resource_id, guard, if_revision

    def check(self) -> None:
        self._guard.check_delete(self._kind, self._id)

    def apply(self, write: Write) -> None:
        lock_revision(write, self._kind, self._id, self._if_revision)
        write.delete(self._kind.name, self._id)
        notifications.deleted(write, self._kind, [self._id])

    def answer(self, write: Write, newer: Mapping[str, ResourceDict]) -> None:
        pass


class Work(Operation[_T]):
    """Any function of a write."""

    def __init__(self, work: Callable[[Write], _T]) -> None:
        self._work = work

    def apply(self, write: Write) -> None:
        self._result = self._work(write)

    def answer(self, write: Write, newer: Mapping[str, ResourceDict]) -> _T:
        return self._result


def lock_revision(write: Write, kind: Kind, resource_id: str, wanted: int | None) -> Document:
    """Lock a resource, and apply If-Match to it."""
    document = write.lock_one(kind.name, resource_id)
    revision = document.get("revision_number")
    if wanted is not None and revision != wanted:
        raise RevisionNumberConstraintFailed(
            f"If-Match asks for revision_number {wanted}, but the {kind.name} is at {revision}."
        )
    return document
