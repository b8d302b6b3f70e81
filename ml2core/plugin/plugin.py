"""The plugin holds the resources, and is the way in for every read and write."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace
from oslo_config import cfg

from ml2core.api import (
    ApiError,
    ConfigError,
    Filters,
    MechanismDriverError,
    RequestContext,
    ResourceDict,
)
from ml2core.db.database import Database
from ml2core.db.transaction import Transaction
from ml2core.journal.calls import Call
from ml2core.journal.change import Change
from ml2core.journal.journal import Journal
from ml2core.managers.drivers import Drivers
from ml2core.managers.loading import as_api_error

from . import tags, validation, visibility
from .listing import Listing, Page
from .resource import Action, Document, Request, Resource
from .store import Store, clone
from .write import Edit, Write

LOG = logging.getLogger(__name__)
_T = TypeVar("_T")


class RevisionNumberConstraintFailed(ApiError):
    status = 412


class Plugin:
    #: Writes lock these kinds in this order, and any other kind after them.
    lock_order: Sequence[str] = ()

    def __init__(self, conf: cfg.ConfigOpts, database: Database, drivers: Drivers) -> None:
        self.conf = conf
        self.database = database
        self.drivers = drivers
        self.journal = Journal(conf, database, self)
        self.resources: dict[str, Resource] = {}
        self.stores: dict[str, Store] = {}
        #: What /v2.0/extensions lists: a description for each alias.
        self.aliases: dict[str, str] = {}
        #: Routes that belong to no resource, and the defaults of their rules.
        self.actions: list[Action] = []
        self.rules: dict[str, str] = {}
        #: Asked first in a create that is a request of its own; they may refuse it.
        self.admissions: list[Callable[[Write, str, Sequence[Request]], None]] = []
        #: By kind. Told of edits before their rows are written; they may alter or refuse them.
        self.preparers: dict[str, list[Callable[[Write, Sequence[Edit]], None]]] = defaultdict(list)
        #: By kind. Told of changes inside their transaction. For after it, add a recipient to the
        #: journal.
        self.subscribers: dict[str, list[Callable[[Write, Sequence[Change]], None]]]
        self.subscribers = defaultdict(list)

    def add_resource(self, resource: Resource) -> None:
        if resource.name in self.resources:
            raise ConfigError(f"two service plugins define the resource {resource.name!r}")
        self.resources[resource.name] = resource
        self.stores[resource.name] = Store(
            resource, resource.indexes, self._lock_rank(resource.name)
        )
        self.aliases.update(resource.aliases)
        if "tags" in resource.by_name:
            tags.attach(self, resource)

    def _lock_rank(self, kind: str) -> int:
        if kind in self.lock_order:
            return self.lock_order.index(kind)
        return len(self.lock_order) + len(self.stores)

    def write(self, context: RequestContext, work: Callable[[Write], _T]) -> _T:
        """Run `work` in a transaction, or in the one that is open; then deliver its changes."""

        def run(tx: Transaction) -> _T:
            if tx.attachment is None:
                tx.attachment = Write(self, tx, context)
            return work(tx.attachment)

        return self.database.write(run)

    def read(self, work: Callable[[Transaction], _T]) -> _T:
        def run(tx: Transaction) -> _T:
            if tx.attachment is not None:
                tx.attachment.save_amendments()
            return work(tx)

        return self.database.read(run)

    def create(
        self, context: RequestContext, kind: str, bodies: Sequence[Any]
    ) -> list[ResourceDict]:
        """Create all or none. If a driver fails one of them, all are deleted again."""
        resource, nested = self.resources[kind], self.database.in_transaction
        requests = [validation.parse(resource, body, creating=True) for body in bodies]

        def work(write: Write) -> tuple[Write, list[str]]:
            for admit in () if nested else self.admissions:
                admit(write, kind, requests)
            ids = [document["id"] for document in resource.create(write, clone(requests))]
            if not nested:
                write.undo = lambda call, error: self._undo(write, resource, ids, call, error)
            return write, ids

        write, ids = self.write(context, work)
        return [write.view(kind, each) for each in ids]

    def update(
        self,
        context: RequestContext,
        kind: str,
        resource_id: str,
        body: Any,
        if_revision: int | None = None,
    ) -> ResourceDict:
        resource = self.resources[kind]
        request = validation.parse(resource, body, creating=False)

        def work(write: Write) -> Write:
            resource.update(write, self.lock(write, kind, resource_id, if_revision), clone(request))
            write.view(kind, resource_id)
            return write

        return self.write(context, work).view(kind, resource_id)

    def delete(
        self, context: RequestContext, kind: str, resource_id: str, if_revision: int | None = None
    ) -> None:
        resource = self.resources[kind]

        def work(write: Write) -> None:
            document = self.lock(write, kind, resource_id, if_revision)
            for clear in resource.before_delete:
                clear(write, document)
            resource.delete(write, document)

        self.write(context, work)

    def lock(
        self, write: Write, kind: str, resource_id: str, if_revision: int | None = None
    ) -> Document:
        document = write.lock_one(kind, resource_id)
        revision = document.get("revision_number")
        if if_revision is not None and revision != if_revision:
            raise RevisionNumberConstraintFailed(
                f"If-Match asks for revision_number {if_revision}, but the {kind} is at {revision}."
            )
        return document

    def if_revision(
        self,
        context: RequestContext,
        kind: str,
        resource_id: str,
        revision: int | None,
        run: Callable[[], _T],
    ) -> _T:
        """Run an action's writes only if the resource is at this revision, and keep it there."""

        def work(write: Write) -> _T:
            self.lock(write, kind, resource_id, revision)
            return run()

        return run() if revision is None else self.write(context, work)

    def show(self, context: RequestContext, kind: str, resource_id: str) -> ResourceDict:
        def work(tx: Transaction) -> list[ResourceDict]:
            found = self.stores[kind].get(tx.connection, [resource_id])
            visibility.check_named(tx.connection, context, self.resources[kind], found)
            return self.views(tx, context, kind, found)

        if views := self.read(work):
            return views[0]
        raise self.resources[kind].not_found(resource_id)

    def search(
        self,
        context: RequestContext,
        kind: str,
        filters: Filters | None = None,
        *,
        for_caller: bool = False,
    ) -> list[ResourceDict]:
        """In every project or, `for_caller`, in what the context's caller may see."""
        pieces = self.browse(context, kind, filters or {}, Page(), list, for_caller=for_caller)
        return [view for piece in pieces for view in piece]

    def browse(
        self,
        context: RequestContext,
        kind: str,
        filters: Filters,
        page: Page,
        digest: Callable[[list[ResourceDict]], _T],
        *,
        for_caller: bool,
    ) -> list[_T]:
        """Like `search`, but of each piece of the list only its digest is kept."""
        resource, plain = self.resources[kind], dict(filters)
        viewer = visibility.viewer_of(context) if for_caller else None
        personal = [
            make(context.project_id or "", plain.pop(name))
            for name, make in resource.personal_filters.items()
            if name in plain
        ]
        listing = Listing(resource, self.stores[kind], plain, page, personal, viewer)
        resource.before_search(context, filters)

        def work(tx: Transaction) -> list[_T]:
            make_views = functools.partial(self.views, tx, context, kind)
            return list(map(digest, listing.pieces(tx.connection, make_views)))

        return self.read(work)

    def documents(self, kind: str, ids: Iterable[str]) -> dict[str, Document]:
        """The stored form, private keys included, of those that exist."""
        found = self.read(lambda tx: self.stores[kind].get(tx.connection, ids))
        return {document["id"]: document for document in found}

    def views(
        self, tx: Transaction, context: RequestContext, kind: str, documents: Sequence[Document]
    ) -> list[ResourceDict]:
        views = list(map(self.resources[kind].show, documents))
        for adjust in self.resources[kind].personal_views:
            for document, view in zip(documents, views, strict=True):
                adjust(context, document, view)
        if self.drivers.extensions.extends(kind):
            # A view shares its lists with the document and the defaults, and drivers may edit it.
            views = clone(views)
        self.extend(tx, context, kind, views)
        return views

    def extend(
        self, tx: Transaction, context: RequestContext, kind: str, views: Sequence[ResourceDict]
    ) -> None:
        if views:
            self.resources[kind].complete_views(context, views)
            self.drivers.extensions.extend(tx, context, kind, views)

    def release(self, tx: Transaction, freed: Sequence[Mapping[str, Any]]) -> None:
        """The other half of `Write.free`."""
        tx.load_pools(each["pool"] for each in freed if "pool" in each)
        for each in freed:
            if "segment" in each:
                self.drivers.types.release(tx, each["segment"])
            for number in each.get("numbers", ()):
                tx.pool(each["pool"]).give_back(number)

    def latest(self, tx: Transaction, change: Change) -> Change:
        resource = self.resources.get(change.kind)
        if resource is None or change.operation == "refresh":
            return change

        def work(write: Write) -> Change:
            for document in resource.lock_many(write, [change.current["id"]]).values():
                now = write.describe(change.kind, "update", document)
                return replace(now, original=change.current, original_levels=change.levels)
            return replace(change, operation="delete", original=None, original_levels=[])

        return self.write(change.context, work)

    def _undo(
        self, write: Write, resource: Resource, ids: Sequence[str], call: Call, error: BaseException
    ) -> bool:
        if call.resource_id not in ids or not self.undo_create(write, resource.name, ids):
            return False
        write.fail(as_api_error(error, MechanismDriverError, call.driver, call.hook, write.context))
        return True

    def undo_create(self, created: Write, kind: str, ids: Sequence[str]) -> bool:
        """Delete what `created` made, and cancel the creates still owed. False if it must stand."""
        resource = self.resources[kind]

        def work(write: Write) -> None:
            for document in resource.lock_many(write, ids).values():
                resource.undo_create(write, document)
            self.journal.cancel_creates(write.tx, ids, created.recorded.token)

        try:
            self.write(created.context, work)
        except ApiError as refusal:
            LOG.warning("the new %s stands, since undoing it was refused: %s", kind, refusal)
            return False
        return True
