"""Turn stored documents into what the API shows."""

from collections.abc import Sequence

from ml2core.api import Document, RequestContext, ResourceDict
from ml2core.db.transaction import Transaction
from ml2core.managers.extension_manager import ExtensionManager

from .kind import Kind
from .store import clone

#: In a document: the projects that RBAC policies share it with by name. To them it is `shared`.
SHARED_WITH = "_shared_with"


class Views:
    def __init__(self, extension_drivers: ExtensionManager) -> None:
        self._drivers = extension_drivers

    def of(
        self,
        tx: Transaction,
        context: RequestContext,
        kind: Kind,
        documents: Sequence[Document],
        *,
        brief: bool = False,
    ) -> list[ResourceDict]:
        """A `brief` view lacks what the resource itself completes, such as a group's many rules."""
        views = list(map(kind.show, documents))
        if kind.resource.shareable:
            for document, view in zip(documents, views, strict=True):
                if context.project_id in document.get(SHARED_WITH, ()):
                    view["shared"] = True
        if self._drivers.extends(kind.name):
            # A view shares its lists with the document and the defaults, and drivers may edit it.
            views = clone(views)
        self.complete(tx, context, kind, views, brief=brief)
        return views

    def complete(
        self,
        tx: Transaction,
        context: RequestContext,
        kind: Kind,
        views: Sequence[ResourceDict],
        *,
        brief: bool = False,
    ) -> None:
        """Add what services and extension drivers compute on reading."""
        if views:
            for part in kind.parts[1:] if brief else kind.parts:
                part.complete_views(context, views)
            self._drivers.extend(tx, context, kind.name, views)
