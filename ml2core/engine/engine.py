"""The way in for every read and write. `Engine.perform` is the path of a write."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import sqlalchemy as sa
from msgspec.structs import replace
from oslo_config import cfg

from ml2core import logs
from ml2core.api import (
    Change,
    Conflict,
    Document,
    Filters,
    Prerequisite,
    RequestContext,
    ResourceDict,
)
from ml2core.db.database import Database
from ml2core.db.transaction import Transaction
from ml2core.journal.delivery import deliver
from ml2core.journal.journal import Journal, Recorded
from ml2core.managers.extension_manager import ExtensionManager

from . import visibility
from .catalogue import Catalogue
from .listing import Listing, Page
from .operations import Operation, Work
from .quotas import Quotas
from .undo import Undo
from .views import Views
from .write import Plugin, Tools, Write

_T = TypeVar("_T")
_MAX_PREREQUISITES = 50


class Engine:
    """It implements `ml2core.api.Store`, and the journal's `Source`."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        database: Database,
        extension_drivers: ExtensionManager,
        plugin: Plugin,
    ) -> None:
        self.database = database
        self.kinds = Catalogue()
        self.quotas = Quotas(conf, self.kinds)
        self.journal = Journal(conf, database, self)
        self._plugin = plugin
        self._views = Views(extension_drivers)
        self._tools = Tools(self.kinds, self._views, self.quotas, extension_drivers, plugin)

    def perform(self, context: RequestContext, operation: Operation[_T]) -> _T:
        """One write, from validation to answer. Inside another write, it joins that one."""
        # 1. Validate against the description, and apply the policy.
        operation.check()
        if self.database.in_transaction:
            return self._join(context, operation)

        # 2. In one transaction: locks, rows, extension drivers, precommit hooks, the journal.
        def transact(tx: Transaction) -> tuple[Write, Recorded]:
            write = tx.attachment = Write(self._tools, tx, context)
            operation.apply(write)
            return write, self._record(write)

        # 3. Commit. Any error rolls all of it back, and a clash of locks repeats step 2.
        write, owed = self._commit(transact)

        with logs.serving(write.context.request_id):
            # 4. Call the postcommit hooks. If a driver fails a create, that is taken back.
            undo = Undo(self.write, self.journal, write, operation.created, owed)
            deliver(self.journal, owed, write.context.request_id, undo.after_failed_call)
            undo.raise_if_undone()
            # 5. Bind, outside any transaction. The result is stored by this same path.
            bound = self._plugin.bind(write, undo.after_refusal)

        # 6. Answer.
        return operation.answer(write, bound)

    def _commit(self, transact: Callable[[Transaction], _T]) -> _T:
        """Run the transaction, and again inside each step that a hook says it needs."""
        step: AbstractContextManager[object] = nullcontext()
        for _ in range(_MAX_PREREQUISITES):
            try:
                with step:
                    return self.database.write(transact)
            except Prerequisite as missing:
                step, message = missing.step, missing.message
        raise Conflict(message)

    def _record(self, write: Write) -> Recorded:
        """The last steps before the commit. What many writes lock is locked only now."""
        write.documents.save()
        write.tx.store_claims()
        owed = self.journal.record(write.tx, write.changes, write.freed)
        self.quotas.settle(write.connection, write.added, write.charged)
        return owed

    def _join(self, context: RequestContext, operation: Operation[_T]) -> _T:
        tx = self.database.write(lambda open_one: open_one)
        if tx.attachment is None:
            # The transaction is a driver's own, or the journal's.
            write = tx.attachment = Write(self._tools, tx, context)

            def finish(owed: Recorded) -> None:
                deliver(self.journal, owed, write.context.request_id, None)
                self._plugin.bind(write, lambda ids: False)

            def record() -> None:
                owed = self._record(write)
                tx.after_commit.append(lambda: finish(owed))

            tx.before_commit.append(record)
        operation.apply(tx.attachment)
        return operation.answer(tx.attachment, {})

    def write(self, context: RequestContext, work: Callable[[Write], _T]) -> _T:
        return self.perform(context, Work(work))

    def read(self, work: Callable[[Transaction], _T]) -> _T:
        def run(tx: Transaction) -> _T:
            if tx.attachment is not None:
                tx.attachment.documents.save()
            return work(tx)

        return self.database.read(run)

    def get(self, kind: str, ids: Iterable[str]) -> dict[str, Document]:
        wanted = list(ids)
        found = self.read(lambda tx: self.kinds[kind].rows.get(tx.connection, wanted))
        return {document["id"]: document for document in found}

    def find(self, kind: str, *where: sa.ColumnElement[bool], **values: Any) -> list[Document]:
        return self.read(
            lambda tx: self.kinds[kind].rows.find(tx.connection, *where, values=values)
        )

    def select(self, query: sa.Executable) -> Sequence[Any]:
        return self.read(lambda tx: tx.connection.execute(query).all())

    def columns(self, kind: str) -> Mapping[str, sa.Column[Any]]:
        return self.kinds[kind].rows.columns

    def visible(self, kind: str, context: RequestContext) -> sa.ColumnElement[bool]:
        viewer = visibility.viewer_of(context)
        return sa.true() if viewer is None else self.kinds[kind].visible_to(viewer.project_id)

    def owned_or_shared(self, kind: str, project_id: str) -> sa.ColumnElement[bool]:
        return self.kinds[kind].visible_to(project_id, by_index=True)

    def show(self, kind: str, document: Document) -> ResourceDict:
        return self.kinds[kind].show(document)

    def views(
        self,
        context: RequestContext,
        kind: str,
        documents: Sequence[Document],
        *,
        brief: bool = False,
    ) -> list[ResourceDict]:
        described = self.kinds[kind]
        return self.read(lambda tx: self._views.of(tx, context, described, documents, brief=brief))

    def view(
        self,
        context: RequestContext,
        kind: str,
        resource_id: str,
        *,
        for_caller: bool = False,
        brief: bool = False,
    ) -> ResourceDict:
        """One resource, in any project or, `for_caller`, among what the caller may see."""
        described = self.kinds[kind]

        def work(tx: Transaction) -> list[ResourceDict]:
            found = described.rows.get(tx.connection, [resource_id])
            if for_caller:
                visibility.check(tx.connection, context, described, found)
            return self._views.of(tx, context, described, found, brief=brief)

        if views := self.read(work):
            return views[0]
        raise described.resource.not_found(resource_id)

    def search(
        self,
        context: RequestContext,
        kind: str,
        filters: Filters | None = None,
        *,
        for_caller: bool = False,
    ) -> list[ResourceDict]:
        pieces = self.browse(context, kind, filters or {}, Page(), list, for_caller=for_caller)
        return [view for piece in pieces for view in piece]

    def browse(
        self,
        context: RequestContext,
        kind: str,
        filters: Filters,
        page: Page,
        consume: Callable[[Iterator[list[ResourceDict]]], _T],
        *,
        for_caller: bool,
    ) -> _T:
        """Like `search`, a piece at a time. After a lost connection `consume` starts again."""
        described = self.kinds[kind]
        listing = Listing(described, context, filters, page, for_caller=for_caller)
        described.resource.before_search(context, filters)
        alone = not self.database.is_in_use

        def work(tx: Transaction) -> _T:
            def make_views(documents: Sequence[Document]) -> list[ResourceDict]:
                return self._views.of(tx, context, described, documents)

            return consume(listing.pieces(tx.connection, make_views, alone=alone))

        return self.read(work)

    def release(self, tx: Transaction, freed: Sequence[Mapping[str, Any]]) -> None:
        self._plugin.release(tx, freed)

    def latest(self, tx: Transaction, change: Change) -> Change:
        if change.kind not in self.kinds or change.operation == "refresh":
            return change

        def work(write: Write) -> Change:
            for document in write.lock(change.kind, [change.current["id"]]).values():
                now = write.describe(change.kind, "update", document)
                return replace(now, original=change.current, original_levels=change.levels)
            return replace(change, operation="delete", original=None, original_levels=[])

        return self.write(change.context, work)
