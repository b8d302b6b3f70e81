"""The one external network with `is_default`, to which auto-allocated routers lead."""

from collections.abc import Sequence

import sqlalchemy as sa

from ml2core.api import Change, Conflict, Document, ResourceExtension, Store, Write


def _is_default(network: Document | None) -> bool:
    return bool(network and network["router:external"] and network["is_default"])


def default_networks(store: Store, *where: sa.ColumnElement[bool]) -> list[Document]:
    """The oldest comes first: a database from before the rule of one may have several."""
    external = store.find("network", store.columns("network")["router:external"], *where)
    return sorted(filter(_is_default, external), key=lambda each: (each["created_at"], each["id"]))


class DefaultNetwork(ResourceExtension):
    name = "network"

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        for change in changes:
            network = change.current
            if change.operation == "delete" or _is_default(change.original):
                continue
            if _is_default(network):
                write.lock_name("default external network")
                is_other = self.core.store.columns("network")["id"] != network["id"]
                if others := default_networks(self.core.store, is_other):
                    raise Conflict(
                        f"A default external network already exists: {others[0]['id']}. Set its "
                        "is_default to false first.",
                        error_type="DefaultExternalNetworkExists",
                    )
