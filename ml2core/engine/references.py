"""What follows from the references that resources declare."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import ApiError, Document, Reference, RequestContext

from .documents import Documents
from .kind import Kind, named_by
from .visibility import viewer_of

_Named = Mapping[str, Any]


def newly_named(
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
    """The `needs` and `refers_to` of a change."""
    needs: dict[str, str] = {}
    had: list[str] = []
    for reference in kind.references:
        if original is not None:
            had += named_by(reference, original)
        needs |= dict.fromkeys(named_by(reference, document), reference.kind)
    for each in had:
        needs.pop(each, None)
    return {"needs": needs, "had": had}


def in_use(
    context: RequestContext,
    kind: Kind,
    ids: Collection[str],
    other: Kind,
    reference: Reference,
    user: Document,
) -> ApiError:
    """The refusal of a delete, which gives away no id of another project."""
    used = next(each for each in named_by(reference, user) if each in ids)
    viewer, what = viewer_of(context), other.resource.object_type.replace("_", " ")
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
