"""The work of one transaction. `ml2core.api.Write` documents what service plugins may use."""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import sqlalchemy as sa

from ml2core import logs
from ml2core.api import Change, Document, Edit, Request, RequestContext, ResourceDict
from ml2core.api.changes import Operation
from ml2core.db.transaction import Transaction
from ml2core.journal import calls
from ml2core.journal.holds import Hold
from ml2core.managers.extension_manager import ExtensionManager

from . import limits, validation, visibility
from .catalogue import Catalogue
from .documents import WorkingSet
from .kind import Kind
from .quotas import Account, OwnLimits, Quotas
from .references import References, for_the_journal
from .store import clone
from .views import Views

#: The kind of a change that names a resource with a new revision, and does not show it.
REVISED = "revised"


def timestamp(seconds: float | None = None, form: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return time.strftime(form, time.gmtime(seconds))


def _notes(request: Request | None) -> list[str]:
    return [name for name in request or () if name[0] == "_"]


class Plugin(Protocol):
    """What the engine asks of the core plugin, which knows the resources and the drivers."""

    def surroundings(
        self, write: Write, kind: str, document: Document, original: Document | None
    ) -> dict[str, Any]:
        """The further fields of this resource's `Change`."""

    def is_followed(self, kind: str) -> bool:
        """Whether a driver or a recipient needs every update of this kind."""

    def precommit(self, write: Write, changes: Sequence[Change]) -> None:
        """Call the mechanism drivers' precommit hooks."""

    def notify(
        self, write: Write, event_type: str, payload: Mapping[str, Any], ids: Sequence[str]
    ) -> None:
        """Tell the service plugins what a client has done."""

    def bind(
        self, write: Write, undo: Callable[[Collection[str]], bool]
    ) -> Mapping[str, ResourceDict]:
        """Bind what the committed write left `unbound`, and return the new views by id.

        If a hook refuses a binding, `undo` may take the write back; the refusal is then raised.
        """

    def release(self, tx: Transaction, freed: Sequence[Mapping[str, Any]]) -> None:
        """The other half of `Write.free`."""


@dataclass(frozen=True)
class Tools:
    """What all of a server's writes work with."""

    kinds: Catalogue
    views: Views
    quotas: Quotas
    extension_drivers: ExtensionManager
    plugin: Plugin


class Write:
    def __init__(self, tools: Tools, tx: Transaction, context: RequestContext) -> None:
        self._tools, self._kinds = tools, tools.kinds
        self.tx = tx
        self.connection = tx.connection
        self.context = dataclasses.replace(
            context,
            # A hook that calls back with a context of its own still works for the same request.
            request_id=logs.current_request_id() or context.request_id,
            _session=lambda: tx.session,
        )
        self.now = timestamp()
        self.documents = WorkingSet(tx, tools.kinds)
        self._references = References(self, self.documents, tools.kinds)
        #: These are what the engine's later steps act on.
        self.changes: list[Change] = []
        self.freed: list[Hold] = []
        self.added: Counter[Account] = Counter()
        self.charged: set[Account] = set()
        self.unbound: list[Change] = []
        #: The core plugin's own.
        self.memo: Any = None
        self._request = self.context.to_dict()
        self._views: dict[str, ResourceDict] = {}
        self._limits: OwnLimits = {}

    # Reading and locking.

    def get(self, kind: str, ids: Iterable[str]) -> dict[str, Document]:
        return self.documents[self._kinds[kind]].get(list(ids))

    def get_one(self, kind: str, resource_id: str) -> Document:
        described = self._kinds[kind]
        if known := self.documents[described].known.get(resource_id):
            return known
        return described.all_of([resource_id], self.get(kind, [resource_id]))[resource_id]

    def find(self, kind: str, *where: sa.ColumnElement[bool], **values: Any) -> list[Document]:
        return self.documents[self._kinds[kind]].find(*where, values=values)

    def lock(
        self, kind: str, ids: Iterable[str], *, parents: Iterable[str] = ()
    ) -> dict[str, Document]:
        """Lock resources. Passing the ids of their `parents` saves a statement."""
        return self.documents.lock(self, self._kinds[kind], list(ids), list(parents))

    def lock_one(self, kind: str, resource_id: str) -> Document:
        return self._kinds[kind].all_of([resource_id], self.lock(kind, [resource_id]))[resource_id]

    def require(self, kind: str, resource_id: str) -> Document:
        document = self.lock_one(kind, resource_id)
        visibility.check(self.connection, self.context, self._kinds[kind], [document])
        return document

    def lock_name(self, name: str, *more: str) -> None:
        self.tx.lock_names([name, *more])

    def use_found(
        self, kind: str, condition: sa.ColumnElement[bool], **values: Any
    ) -> list[Document]:
        described = self._kinds[kind]
        return self.documents[described].share_free(described.rows.meeting(condition), values)

    # Whole operations, as a resource defines them.

    def create(self, kind: str, requests: Sequence[Request]) -> list[Document]:
        described = self._kinds[kind]
        parsed = [validation.parse_own(described, each, creating=True) for each in requests]
        return self.run_create(described, parsed, as_client=False) if parsed else []

    def update(self, kind: str, resource_id: str, request: Request) -> Document:
        described, document = self._kinds[kind], self.lock_one(kind, resource_id)
        parsed = validation.parse_own(described, request)
        self.run_update(described, document, parsed, as_client=False)
        return self.get_one(kind, resource_id)

    def delete(self, kind: str, resource_id: str) -> None:
        described = self._kinds[kind]
        for document in self.lock(kind, [resource_id]).values():
            for part in described.parts:
                part.before_delete(self, document)
            self._references.part_from_users(described, [resource_id])
            described.resource.delete(self, self.get_one(kind, resource_id))

    def run_create(
        self, kind: Kind, requests: Sequence[Request], *, as_client: bool
    ) -> list[Document]:
        named = [(request, None) for request in requests]
        self._references.hold(kind.exclusive_references, named, as_client=as_client)
        for part in kind.parts:
            part.before_create(self, requests)
        self._references.hold(kind.shared_references, named, as_client=as_client)
        return kind.resource.create(self, requests)

    def run_update(
        self, kind: Kind, document: Document, request: Request, *, as_client: bool
    ) -> None:
        self._references.hold(kind.locking_references, [(request, document)], as_client=as_client)
        kind.resource.update(self, document, request)

    # Storing documents, and telling extensions and drivers.

    def new_document(self, kind: str, request: Request, parent: Document | None = None) -> Document:
        project_id = self.context.project_id or ""
        return self._kinds[kind].new_document(request, parent, project_id, self.now)

    def add(
        self, kind: str, documents: Sequence[Document], requests: Sequence[Request] | None = None
    ) -> None:
        described = self._kinds[kind]
        if edits := self._prepare(described, documents, [None] * len(documents), requests):
            self.documents[described].add(documents)
            self.added.update((each.get("project_id", ""), kind) for each in documents)
            self._tell(described, self._process(described, "create", edits, [None] * len(edits)))

    def replace(
        self,
        kind: str,
        documents: Sequence[Document],
        requests: Sequence[Request] | None = None,
        *,
        derived: bool = False,
        lazily: bool = False,
    ) -> None:
        """`lazily` leaves the rows to the commit, which saves a statement if a hook amends one."""
        described = self._kinds[kind]
        stored = self.documents[described]
        originals = [stored.known[document["id"]] for document in documents]
        edits = [
            edit
            for edit in self._prepare(described, documents, originals, requests)
            if edit.document != edit.original
            or any(name in (edit.request or ()) for name in described.unstored)
        ]
        pairs = [(e.original, e.document) for e in edits if e.original and e.document]
        if not pairs:
            return
        before = self._views_of(described, [old for old, _ in pairs])
        for old, new in pairs:
            new.update(self._next_revision(old))
            stored.replace(new)
        if not lazily:
            stored.save()
        self._tell(described, self._process(described, "update", edits, before, derived))

    def is_followed(self, kind: str) -> bool:
        return self._kinds[kind].is_followed or self._tools.plugin.is_followed(kind)

    def revise(self, kind: str, resource_id: str, work: Callable[[], Document]) -> None:
        if self.is_followed(kind):
            # The update's `original` must be built before `work` alters it.
            self.view(kind, resource_id)
            self.replace(kind, [work()])
            return
        document = work()
        self.amend(kind, document | self._next_revision(document))
        self._views.pop(resource_id, None)
        named = {"id": resource_id, "kind": kind}
        self.announce(
            Change(kind=REVISED, operation="update", current=named, request=self._request)
        )

    def _next_revision(self, old: Document) -> Document:
        if "revision_number" not in old:
            return {}
        return {"revision_number": old["revision_number"] + 1, "updated_at": self.now}

    def remove(self, kind: str, documents: Sequence[Document]) -> None:
        """The precommit hooks run while the rows are still there."""
        if not documents:
            return
        described, ids = self._kinds[kind], [each["id"] for each in documents]
        self._references.part_from_users(described, ids)
        self._prepare(described, [None] * len(documents), documents, None)
        self._views_of(described, documents)
        self._tell(described, [self.describe(kind, "delete", each) for each in documents])
        self.tx.flush_session()
        self.documents[described].remove(ids)

    def amend(self, kind: str, document: Document) -> None:
        stored = self.documents[self._kinds[kind]]
        if document != stored.known[document["id"]]:
            stored.replace(document)

    def _prepare(
        self,
        kind: Kind,
        documents: Sequence[Document | None],
        originals: Sequence[Document | None],
        requests: Sequence[Request | None] | None,
    ) -> list[Edit]:
        """Let extensions alter or refuse the documents; then check and hold what they name."""
        edits = list(map(Edit, documents, originals, requests or [None] * len(documents)))
        if not edits:
            return edits
        for part in kind.parts:
            part.prepare(self, edits)
        for edit in edits:
            if edit.document is not None:
                for name in (*kind.unstored, *_notes(edit.request)):
                    edit.document.pop(name, None)
                limits.check(kind, edit.document, edit.original, edit.request)
        self._references.hold(
            kind.locking_references, [(e.document, e.original) for e in edits if e.document]
        )
        return edits

    def _process(
        self,
        kind: Kind,
        operation: Operation,
        edits: Sequence[Edit],
        before: Sequence[ResourceDict | None],
        derived: bool = False,
    ) -> list[Change]:
        """Run the extension drivers on stored edits, and describe the outcome."""
        pairs = list(zip(edits, before, strict=True))
        views = [self._process_one(kind, operation, edit, old) for edit, old in pairs]
        self._tools.views.complete(self.tx, self.context, kind, views)
        self._views.update((view["id"], view) for view in views)
        known = self.documents[kind].known
        return [
            self._change(
                kind, operation, known[view["id"]], e.original, original=old, derived=derived
            )
            for (e, old), view in zip(pairs, views, strict=True)
        ]

    def _process_one(
        self, kind: Kind, operation: Operation, edit: Edit, before: ResourceDict | None
    ) -> ResourceDict:
        assert edit.document is not None
        plain = kind.show(edit.document)
        # Only extension drivers edit what a view holds, and a group's rules are dear to copy.
        is_edited = edit.request is not None or self._tools.extension_drivers.extends(kind.name)
        view: ResourceDict = clone(plain) if is_edited else plain
        if before is not None:
            view.update((name, before[name]) for name in kind.unstored if name in before)
        if edit.request is not None:
            hook = f"process_{operation}_{kind.name}"
            data = {name: value for name, value in edit.request.items() if name[0] != "_"}
            self._tools.extension_drivers.process(self.context, hook, data, view)
            if view != plain:
                stored = (n for n in view if n in kind.by_name and kind.by_name[n].stored)
                kept = {name: view[name] for name in stored if view[name] != plain.get(name)}
                self.amend(kind.name, self.get_one(kind.name, view["id"]) | clone(kept))
        return view

    def _tell(self, kind: Kind, changes: Sequence[Change]) -> None:
        # Recorded first: a change that a hook makes must follow the one that it was called for.
        self.changes += changes
        self._tools.plugin.precommit(self, changes)
        for part in kind.parts:
            part.changed(self, changes)

    # Views and changes.

    def view(self, kind: str, resource_id: str) -> ResourceDict:
        if resource_id not in self._views:
            self._views_of(self._kinds[kind], [self.get_one(kind, resource_id)])
        return self._views[resource_id]

    def describe(self, kind: str, operation: Operation, document: Document) -> Change:
        """A change that shows the resource as it is."""
        self.view(kind, document["id"])
        original = None if operation == "create" else document
        return self._change(self._kinds[kind], operation, document, original)

    def _views_of(self, kind: Kind, documents: Sequence[Document]) -> list[ResourceDict]:
        missing = [each for each in documents if each["id"] not in self._views]
        for view in self._tools.views.of(self.tx, self.context, kind, missing):
            self._views[view["id"]] = view
        return [self._views[each["id"]] for each in documents]

    def _change(
        self,
        kind: Kind,
        operation: Operation,
        document: Document,
        former: Document | None,
        **update: Any,
    ) -> Change:
        return Change(
            kind=kind.name,
            operation=operation,
            current=self._views[document["id"]],
            request=self._request,
            **for_the_journal(kind, document, former),
            **self._tools.plugin.surroundings(
                self, kind.name, document, former if update else None
            ),
            **update,
        )

    # What the engine acts on at the commit.

    def announce(self, change: Change) -> None:
        self.changes.append(change)

    def notify(self, event_type: str, payload: Mapping[str, Any], *ids: str) -> None:
        self._tools.plugin.notify(self, event_type, payload, ids)

    def afterwards(self, step: Callable[[], object]) -> None:
        self.tx.after_commit.append(step)

    def is_waiting(self, recipient: str, resource_id: str) -> bool:
        return calls.is_waiting(self.connection, recipient, resource_id)

    def free(self, scope: str, **freed: Any) -> None:
        """Have `Plugin.release` free something, once no call about `scope` is pending."""
        self.freed.append(Hold(scope, freed))

    def charge_quota(self, kind: str, documents: Sequence[Document]) -> None:
        own = self.context.project_id or ""
        projects = [each.get("project_id") or own for each in documents]
        self._tools.quotas.refuse_too_many(self.connection, kind, projects, self._limits)
        self.charged.update((project, kind) for project in projects)

    def quota(self, project_id: str, name: str) -> int:
        return self._tools.quotas.limits(self.connection, name, [project_id], self._limits)[
            project_id
        ]
