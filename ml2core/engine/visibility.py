"""Keep projects apart.

A list shows a caller what `Kind.visible_to` selects. Every id in a request's path, and in the
references that its resource declares, must be of something that the caller could list. What the
server reads for its own purposes, such as the other ports of a shared network, is not limited.
"""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from ml2core.api import Document, RequestContext, chunks

from .kind import Kind


@dataclass(frozen=True)
class Viewer:
    """A caller who sees only one project."""

    project_id: str
    #: Gives all that the request says.
    contents: Callable[[], object]

    def has_sent(self, resource_id: str) -> bool:
        """Drivers declare no references. This tells when one looks up an id for the caller."""
        return resource_id.replace("-", "") in repr(self.contents()).lower().replace("-", "")


def limited(context: RequestContext, contents: Callable[[], object]) -> RequestContext:
    return dataclasses.replace(context, _viewer=Viewer(context.project_id or "", contents))


def viewer_of(context: RequestContext) -> Viewer | None:
    """None for a caller who sees everything."""
    return context._viewer if isinstance(context._viewer, Viewer) else None


def check(
    connection: sa.Connection, context: RequestContext, kind: Kind, documents: Iterable[Document]
) -> None:
    """Raise `NotFound` for a document that the caller may not see."""
    if (viewer := viewer_of(context)) is None:
        return
    ids = kind.table.c.id
    for some in chunks({d["id"] for d in documents if d.get("project_id") != viewer.project_id}):
        visible = sa.select(ids).where(ids.in_(some), kind.visible_to(viewer.project_id))
        if hidden := set(some).difference(connection.scalars(visible)):
            raise kind.resource.not_found(min(hidden))
