"""What follows from the references that resources declare."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import ApiError, Document, Reference, RequestContext, Write

from . import visibility
from .catalogue import Catalogue
from .documents import Documents, WorkingSet
from .kind import Kind, named_by

_Named = Mapping[str, Any]


class References:
    """Keeps the references whole during one write."""

    def __init__(self, write: Write, documents: WorkingSet, kinds: Catalogue) -> None:
        self._write, self._documents, self._kinds = write, documents, kinds
        self._parted: set[str] = set()

    def hold(
        self,
        among: Iterable[Reference],
        pairs: Sequence[tuple[Document, Document | None]],
        *,
        as_client: bool = False,
    ) -> None:
        """Keep what is newly named from being changed, deleted or unshared, or raise `NotFound`."""
        write = self._write
        for (name, is_shared), ids in _newly_named(among, pairs).items():
            kind = self._kinds[name]
            if is_shared and kind.has_own_locks:
                self._documents[kind].share(ids)
            else:
                write.lock(name, ids)
            held = kind.all_of(ids, self._documents[kind].among(ids))
            if as_client:
                visibility.check(write.connection, write.context, kind, held.values())

    def part_from_users(self, kind: Kind, ids: Sequence[str]) -> None:
        """Refuse the delete of these resources, or delete what refers to them."""
        if not (ids := [each for each in ids if each not in self._parted]):
            return
        self._parted.update(ids)
        for other, reference in kind.referrers:
            if reference.on_delete is None or reference.lock is None:
                continue
            limit = 1 if reference.on_delete == "refuse" else None
            for user in users(self._documents[other], other, reference, ids, limit=limit):
                if reference.on_delete == "refuse":
                    raise _in_use(self._write.context, kind, ids, other, reference, user)
                if user["id"] not in self._parted:
                    self._write.delete(other.name, user["id"])


def _newly_named(
    references: Iterable[Reference], pairs: Sequence[tuple[_Named, _Named | None]]
) -> dict[tuple[str, bool], list[str]]:
    """The ids that the first of a pair holds and the second does not, by kind and shared lock."""
    found: dict[tuple[str, bool], list[str]] = {}
    for reference in references:
        for new, old in pairs:
            named = named_by(reference, new)
            if old and named:
                had = set(named_by(reference, old))
                named = [each for each in named if each not in had]
            if named:
                found.setdefault((reference.kind, reference.lock == "shared"), []).extend(named)
    return found


def for_the_journal(kind: Kind, document: Document, original: Document | None) -> dict[str, Any]:
    """The `needs` and `had` of a change."""
    needs: dict[str, str] = {}
    had: list[str] = []
    for reference in kind.references:
        if original is not None:
            had += named_by(reference, original)
        needs |= dict.fromkeys(named_by(reference, document), reference.kind)
    for each in had:
        needs.pop(each, None)
    return {"needs": needs, "had": had}


def _in_use(
    context: RequestContext,
    kind: Kind,
    ids: Collection[str],
    other: Kind,
    reference: Reference,
    user: Document,
) -> ApiError:
    """The refusal of a delete, which gives away no id of another project."""
    used = next(each for each in named_by(reference, user) if each in ids)
    viewer, what = visibility.viewer_of(context), other.resource.object_type.replace("_", " ")
    is_foreign = viewer is not None and user.get("project_id") != viewer.project_id
    is_hidden = is_foreign and not (other.container is kind and reference is other.parent)
    return kind.resource.in_use(
        used, f"another project's {what}" if is_hidden else f"{what} {user['id']}"
    )


def users(
    documents: Documents,
    kind: Kind,
    reference: Reference,
    ids: Collection[str],
    *where: sa.ColumnElement[bool],
    limit: int | None = None,
) -> Sequence[Document]:
    """The other documents of this kind that name one of these ids in the reference."""
    if reference.kind in (kind.name, kind.resource.object_type):
        where = (*where, kind.table.c.id.not_in(ids))
    if (naming := kind.naming(reference, ids)) is not None:
        return documents.find(naming, *where, limit=limit)
    mentions = (kind.table.c.document.contains(each, autoescape=True) for each in ids)
    # One condition for each id would soon be more than SQLite can nest.
    found = documents.find(sa.or_(*mentions) if len(ids) < 100 else sa.true(), *where)
    return [each for each in found if not set(named_by(reference, each)).isdisjoint(ids)]
