"""One write: rows, extension drivers, precommit hooks and the journal, in one transaction."""

from __future__ import annotations

import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from ml2core import logs
from ml2core.api import ApiError, RequestContext, ResourceDict
from ml2core.db.locks import Query
from ml2core.db.transaction import Transaction
from ml2core.journal.change import Change, Operation
from ml2core.journal.delivery import Undo, deliver
from ml2core.journal.holds import Hold
from ml2core.journal.journal import Recorded

from . import limits, visibility
from .resource import Document, Request, Resource
from .store import clone, decode, possible_ids

if TYPE_CHECKING:
    from .contexts import HostAgents
    from .plugin import Plugin


@dataclass(frozen=True)
class Edit:
    """A change that is about to be written. A subscriber may still alter `document` in place."""

    #: None for a delete.
    document: Document | None
    #: None for a create.
    original: Document | None
    #: None unless a client asked for this very change.
    request: Request | None


def timestamp(seconds: float | None = None, form: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return time.strftime(form, time.gmtime(seconds))


class Write:
    """Every method takes many documents of one kind, so that a bulk costs what one does."""

    def __init__(self, plugin: Plugin, tx: Transaction, context: RequestContext) -> None:
        self.plugin = plugin
        self.tx = tx
        self.connection = tx.connection
        self.context = dataclasses.replace(
            context,
            # A hook that calls back with a context of its own still works for the same request.
            request_id=logs.current_request_id() or context.request_id,
            _session=lambda: tx.session,
        )
        self.now = timestamp()
        self.changes: list[Change] = []
        #: Set by a create whose client is waiting.
        self.undo: Undo | None = None
        #: Set by a binding, so that its hooks see the agents that `bind_port` saw.
        self.host_agents: HostAgents | None = None
        self.recorded = Recorded(token=None, deferred=(), held=())
        self._request = self.context.to_dict()
        self._known: dict[str, dict[str, Document]] = defaultdict(dict)
        self._locked: dict[str, set[str]] = defaultdict(set)
        self._used: dict[str, set[str]] = defaultdict(set)
        # For each amended document, what its row still holds.
        self._unsaved: dict[str, dict[str, Document]] = defaultdict(dict)
        self._views: dict[tuple[str, str], ResourceDict] = {}
        self._freed: list[Hold] = []
        self._afterwards: list[Callable[[], None]] = []
        self._failure: ApiError | None = None
        tx.before_commit.append(self._record)
        tx.after_commit.append(self._deliver)

    def get(self, kind: str, ids: Iterable[str]) -> dict[str, Document]:
        """The documents that exist, by id. They stay true only under the lock that guards them."""
        ids, known = list(ids), self._known[kind]
        missing = [each for each in ids if each not in known]
        self.remember(kind, self.plugin.stores[kind].get(self.connection, missing))
        return {each: known[each] for each in ids if each in known}

    def lock(
        self, kind: str, ids: Iterable[str], *, by_parent: bool = False
    ) -> dict[str, Document]:
        """Like `get`, with their rows locked; `by_parent` says that another row guards them."""
        ids, known = list(ids), self._known[kind]
        rows, missing = self.plugin.stores[kind].rows, possible_ids(set(ids) - self._locked[kind])
        if by_parent:
            texts = rows.read(self.connection, missing)
        else:
            texts = self.tx.locks.take(rows, missing)
        self._reread(kind, missing, decode(texts.values()), locked=True)
        return {each: known[each] for each in ids if each in known}

    def use(self, kind: str, ids: Iterable[str]) -> dict[str, Document]:
        """Keep these from being changed, deleted or unshared until the commit, or raise `NotFound`.

        Other writes may use them meanwhile.
        """
        ids, known = list(ids), self._known[kind]
        missing = possible_ids(set(ids) - self._locked[kind] - self._used[kind])
        self._used[kind].update(missing)
        texts = self.tx.locks.take(self.plugin.stores[kind].rows, missing, shared=True)
        self._reread(kind, missing, decode(texts.values()), locked=False)
        return self.all_of(kind, ids, {each: known[each] for each in ids if each in known})

    def lock_found(self, kind: str, query: Query, values: Mapping[str, Any]) -> list[Document]:
        """Lock the one resource that a query of the store's `rows.where` finds."""
        texts = self.tx.locks.take_found(self.plugin.stores[kind].rows, query, values)
        new = {each: text for each, text in texts.items() if each not in self._locked[kind]}
        self._reread(kind, new, decode(new.values()), locked=True)
        return [self._known[kind][each] for each in texts if each in self._known[kind]]

    def use_free(self, kind: str, query: Query, values: Mapping[str, Any]) -> list[Document]:
        """Like `use`, for what a query finds. What another write is changing is left out."""
        texts = self.tx.locks.share_free(self.plugin.stores[kind].rows, query, values)
        new = {each: text for each, text in texts.items() if each not in self._locked[kind]}
        self._reread(kind, new, decode(new.values()), locked=False)
        self._used[kind].update(texts)
        return [self._known[kind][each] for each in texts]

    def _reread(
        self, kind: str, ids: Iterable[str], read: Sequence[Document], *, locked: bool
    ) -> None:
        known, fresh = self._known[kind], {each["id"]: each for each in read}
        for each in ids:
            if each in known and each not in self._unsaved[kind] and known[each] != fresh.get(each):
                # It changed before the lock came, so what was decided from it may be wrong.
                if self.tx.locks.can_start_again:
                    raise self.tx.locks.start_again()
                del known[each]
                self._views.pop((kind, each), None)
        self.remember(kind, read, locked=locked)

    def is_locked(self, kind: str, resource_id: str) -> bool:
        return resource_id in self._locked[kind]

    def get_one(self, kind: str, resource_id: str) -> Document:
        return self.all_of(kind, [resource_id], self.get(kind, [resource_id]))[resource_id]

    def lock_one(self, kind: str, resource_id: str) -> Document:
        found = self.plugin.resources[kind].lock_many(self, [resource_id])
        return self.all_of(kind, [resource_id], found)[resource_id]

    def all_of(
        self, kind: str, ids: Iterable[str], found: dict[str, Document]
    ) -> dict[str, Document]:
        """`found`, or `NotFound` for the first id that is not in it."""
        for each in ids:
            if each not in found:
                raise self.plugin.resources[kind].not_found(each)
        return found

    def find(self, kind: str, *where: sa.ColumnElement[bool]) -> list[Document]:
        return self.remember(kind, self.plugin.stores[kind].find(self.connection, *where))

    def remember(self, kind: str, read: Sequence[Document], locked: bool = False) -> list[Document]:
        """Note documents that were just read; one that this write has amended stays as amended."""
        visibility.check_named(self.connection, self.context, self.plugin.resources[kind], read)
        known, unsaved = self._known[kind], self._unsaved[kind]
        known.update((each["id"], each) for each in read if each["id"] not in unsaved)
        if locked:
            self._locked[kind].update(each["id"] for each in read)
        return [known[each["id"]] for each in read]

    def view(self, kind: str, resource_id: str) -> ResourceDict:
        """What the API shows of a resource that this write knows."""
        if (kind, resource_id) not in self._views:
            self._views_of(kind, [self.get_one(kind, resource_id)])
        return self._views[kind, resource_id]

    def describe(self, kind: str, operation: Operation, document: Document) -> Change:
        """A change that shows the resource as it is."""
        around = self.plugin.resources[kind].surroundings(self, document, None)
        return self._change(kind, operation, self.view(kind, document["id"]), **around)

    def insert(
        self, kind: str, documents: Sequence[Document], requests: Sequence[Request] | None = None
    ) -> None:
        edits = self._prepare(kind, documents, [None] * len(documents), requests)
        if edits:
            self.plugin.stores[kind].insert(self.connection, documents)
            self.remember(kind, documents, locked=True)
            self._announce(kind, "create", edits, [None] * len(edits))

    def update(
        self,
        kind: str,
        documents: Sequence[Document],
        requests: Sequence[Request] | None = None,
        *,
        derived: bool = False,
        lazily: bool = False,
    ) -> None:
        """Replace documents that this write has read. One that is unchanged is skipped.

        `lazily` writes the rows with the amendments, which spares a statement if a hook makes one.
        Until then `find` and other SQL select by the old rows; a read of the plugin's never does.
        """
        resource, known = self.plugin.resources[kind], self._known[kind]
        originals = [known[document["id"]] for document in documents]
        edits = [
            edit
            for edit in self._prepare(kind, documents, originals, requests)
            if edit.document != edit.original
            or any(name in (edit.request or ()) for name in resource.unstored)
        ]
        pairs = [(edit.original, edit.document) for edit in edits]
        changed = [(old, new) for old, new in pairs if old is not None and new is not None]
        if not changed:
            return
        before = self._views_of(kind, [old for old, _ in changed])
        for old, new in changed:
            if "revision_number" in old:
                new.update(revision_number=old["revision_number"] + 1, updated_at=self.now)
            self._unsaved[kind].setdefault(new["id"], old)
            known[new["id"]] = new
            self._locked[kind].add(new["id"])
        if not lazily:
            self._save(kind)
        self._announce(kind, "update", edits, before, derived=derived)

    def delete(self, kind: str, documents: Sequence[Document]) -> None:
        """The precommit hooks run while the rows are still there."""
        if not self._prepare(kind, [None] * len(documents), documents, None):
            return
        self._views_of(kind, documents)
        self._precommit(kind, [self.describe(kind, "delete", each) for each in documents])
        known, unsaved = self._known[kind], self._unsaved[kind]
        rows = [unsaved.pop(each["id"], known.pop(each["id"])) for each in documents]
        self.tx.flush_session()
        self.plugin.stores[kind].delete(self.connection, rows)

    def amend(self, kind: str, document: Document) -> None:
        """Store bookkeeping: no new revision, and nobody is told."""
        known = self._known[kind]
        if document != known[document["id"]]:
            self._unsaved[kind].setdefault(document["id"], known[document["id"]])
            known[document["id"]] = document
            self._locked[kind].add(document["id"])

    def save_amendments(self) -> None:
        for kind in self._unsaved:
            self._save(kind)

    def free(self, scope: str, **freed: Any) -> None:
        """Give up a `segment`, or `numbers` of a `pool`, once no call about `scope` is owed."""
        self._freed.append(Hold(scope, freed))

    def afterwards(self, step: Callable[[], None]) -> None:
        """Run `step` after the commit and the postcommit hooks. A crash may lose it."""
        self._afterwards.append(step)

    def fail(self, error: ApiError) -> None:
        """The write was undone after its commit: raise this instead of going on."""
        self._failure = error

    def adopt_views(self, later: Write) -> None:
        """Answer the client with what a follow-up write, such as a binding, has made of it."""
        self._views.update(later._views)

    def _save(self, kind: str) -> None:
        known, unsaved = self._known[kind], self._unsaved[kind]
        if pairs := [(row, known[each]) for each, row in unsaved.items()]:
            self.plugin.stores[kind].update(self.connection, pairs)
            unsaved.clear()

    def _prepare(
        self,
        kind: str,
        documents: Sequence[Document | None],
        originals: Sequence[Document | None],
        requests: Sequence[Request | None] | None,
    ) -> list[Edit]:
        edits = list(map(Edit, documents, originals, requests or [None] * len(documents)))
        for subscriber in self.plugin.preparers[kind] if edits else ():
            subscriber(self, edits)
        for edit in edits:
            if edit.document is not None:
                limits.check(
                    self.plugin.resources[kind], edit.document, edit.original, edit.request
                )
        return edits

    def _views_of(self, kind: str, documents: Sequence[Document]) -> list[ResourceDict]:
        missing = [each for each in documents if (kind, each["id"]) not in self._views]
        for view in self.plugin.views(self.tx, self.context, kind, missing):
            self._views[kind, view["id"]] = view
        return [self._views[kind, each["id"]] for each in documents]

    def _announce(
        self,
        kind: str,
        operation: Operation,
        edits: Sequence[Edit],
        before: Sequence[ResourceDict | None],
        *,
        derived: bool = False,
    ) -> None:
        resource = self.plugin.resources[kind]
        views = [
            self._process(resource, operation, edit, old)
            for edit, old in zip(edits, before, strict=True)
        ]
        self.plugin.extend(self.tx, self.context, kind, views)
        self._views.update(((kind, view["id"]), view) for view in views)
        changes = []
        for edit, old, view in zip(edits, before, views, strict=True):
            around = resource.surroundings(self, self._known[kind][view["id"]], edit.original)
            changes.append(
                self._change(kind, operation, view, original=old, derived=derived, **around)
            )
        self._precommit(kind, changes)

    def _process(
        self, resource: Resource, operation: Operation, edit: Edit, before: ResourceDict | None
    ) -> ResourceDict:
        """Run the extension drivers on a client's change, and keep what they store."""
        assert edit.document is not None
        view: ResourceDict = clone(resource.show(edit.document))
        if before is not None:
            view.update((n, before[n]) for n in resource.unstored if n in before)
        if edit.request is not None:
            hook, plain = f"process_{operation}_{resource.name}", resource.show(edit.document)
            self.plugin.drivers.extensions.process(self.context, hook, edit.request, view)
            if view != plain:
                kept = {
                    n: v for n, v in view.items() if n in resource.by_name and v != plain.get(n)
                }
                latest = self._known[resource.name][view["id"]]
                self.amend(resource.name, latest | clone(resource.stored_part(kept)))
        return view

    def _change(self, kind: str, operation: Operation, view: ResourceDict, **more: Any) -> Change:
        return Change(kind=kind, operation=operation, current=view, request=self._request, **more)

    def _precommit(self, kind: str, changes: Sequence[Change]) -> None:
        # Recorded first: a change that a hook makes must follow the one that it hears of.
        self.changes += changes
        for subscriber in self.plugin.subscribers[kind]:
            subscriber(self, changes)

    def _record(self) -> None:
        self.save_amendments()
        self.recorded = self.plugin.journal.record(self.tx, self.changes, self._freed)

    def _deliver(self) -> None:
        with logs.serving(self.context.request_id):
            deliver(self.plugin.journal, self.recorded, self.context.request_id, self.undo)
            if self._failure is not None:
                raise self._failure
            for step in self._afterwards:
                step()
