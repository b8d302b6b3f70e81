"""The `qos_policy_id` of networks and ports."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from ml2core.api import (
    Attribute,
    Change,
    Document,
    Edit,
    FilterClause,
    Index,
    Reference,
    RequestContext,
    ResourceExtension,
    Write,
    parsers,
)

from . import policies, tables
from .allocations import allocation_of

_OWN, _NETWORKS = "qos_policy_id", "qos_network_policy_id"


def _rows(document: Document) -> list[dict[str, str]]:
    return [{"policy_id": document[_OWN]}] if document.get(_OWN) else []


class _Users(ResourceExtension):
    attributes: Sequence[Attribute] = (
        Attribute(_OWN, parsers.optional(parsers.identifier), default=None),
    )

    def __init__(self) -> None:
        self._users = users = tables.users[self.name].c
        self.indexes = [Index(users.owner_id, _rows)]
        self.references = [Reference(_OWN, policies.Policies.name, column=users.policy_id)]

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        ids, owners = self.core.store.columns(self.name)["id"], sa.select(self._users.owner_id)
        return {_OWN: lambda values: ids.in_(owners.where(self._users.policy_id.in_(values)))}


class Networks(_Users):
    name = "network"

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        """A new network that names no policy gets its project's default."""
        if bare := [
            e.document for e in edits if e.document and not (e.original or e.document[_OWN])
        ]:
            found = policies.defaults(write, {network["project_id"] for network in bare})
            for network in bare:
                network[_OWN] = found.get(network["project_id"])

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.alters(_OWN):
                on_it = self.core.store.columns("port")["network_id"] == change.current["id"]
                allocated = []
                for port in write.find("port", on_it):
                    port = port | {_NETWORKS: change.current[_OWN]}
                    if allocation_of(port) and not port.get(_OWN):
                        allocated.append(port)
                    else:
                        write.amend("port", port)
                # These go through the ports' hooks, which move their allocations along.
                write.replace("port", allocated)


class Ports(_Users):
    """A port keeps a copy of its network's policy id, so reading it takes no second statement."""

    name = "port"
    attributes = (*_Users.attributes, Attribute(_NETWORKS, default=None))

    def __init__(self) -> None:
        super().__init__()
        inherited = Reference(_NETWORKS, policies.Policies.name, lock=None, on_delete=None)
        self.references = [*self.references, inherited]

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        for port in (edit.document for edit in edits if edit.document):
            policy_id = write.get_one("network", port["network_id"]).get(_OWN)
            if policy_id != port.get(_NETWORKS):
                port[_NETWORKS] = policy_id

    def recompute(self, documents: Sequence[Document]) -> list[Document]:
        users = tables.users["network"].c
        query = sa.select(users.owner_id, users.policy_id).where(
            users.owner_id.in_({port["network_id"] for port in documents})
        )
        found = {row.owner_id: row.policy_id for row in self.core.store.select(query)}
        return [port | {_NETWORKS: found.get(port["network_id"])} for port in documents]
