"""Keep projects apart.

A list shows a caller what `Resource.visible_to` selects. Beyond that there is one rule: every id
that a request names, in its path or body, must be of something that the caller could list.
It is checked wherever a document is read, so no resource needs a check of its own. What the server
reads for its own purposes, such as the other ports of a shared network, is not limited.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ml2core.api import RequestContext, parsers
from ml2core.db.transaction import chunks

from .resource import Document, Resource


@dataclass(frozen=True)
class Viewer:
    project_id: str
    named_ids: frozenset[str]


def limited(context: RequestContext, request: Any) -> RequestContext:
    """The context of a caller who sees only one project, for a request with this JSON in it."""
    viewer = Viewer(context.project_id or "", frozenset(_ids_in(request)))
    return dataclasses.replace(context, _viewer=viewer)


def viewer_of(context: RequestContext) -> Viewer | None:
    """None for a caller who sees everything."""
    return context._viewer if isinstance(context._viewer, Viewer) else None


def check_named(
    connection: sa.Connection,
    context: RequestContext,
    resource: Resource,
    documents: Sequence[Document],
) -> None:
    """Raise `NotFound` for a document that the caller has named and may not see."""
    if (viewer := viewer_of(context)) is None:
        return
    foreign = {
        each["id"]
        for each in documents
        if each["id"] in viewer.named_ids and each.get("project_id") != viewer.project_id
    }
    ids = resource.table.c.id
    for some in chunks(foreign):
        visible = sa.select(ids).where(ids.in_(some), resource.visible_to(viewer.project_id))
        if hidden := set(some).difference(connection.scalars(visible)):
            raise resource.not_found(min(hidden))


def _ids_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _ids_in(item)
    elif isinstance(value, str) and 32 <= len(value) <= 36:
        with contextlib.suppress(ValueError):
            yield parsers.identifier(value)
