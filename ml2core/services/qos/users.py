"""The `qos_policy_id` of networks and ports."""

import functools
from collections.abc import Sequence

import sqlalchemy as sa

from ml2core.api import Attribute, parsers
from ml2core.db.tables import ports
from ml2core.journal.change import Change
from ml2core.plugin.plugin import Plugin
from ml2core.plugin.resource import Document, Index
from ml2core.plugin.write import Edit, Write

from . import policies, tables

_OWN, _NETWORKS = "qos_policy_id", "qos_network_policy_id"


def attach(plugin: Plugin) -> None:
    own = Attribute(_OWN, parsers.optional(parsers.identifier), default=None)
    for kind, users in tables.users.items():
        resource = plugin.resources[kind]
        resource.add_attributes("qos", [own])
        resource.filters[_OWN] = functools.partial(_filter, resource.table.c.id, users)
        plugin.stores[kind].indexes.append(Index(users.c.owner_id, _rows))
        plugin.preparers[kind].append(_check_policies)
    plugin.resources["port"].add_attributes("qos", [Attribute(_NETWORKS, default=None)])
    plugin.preparers["network"].append(_give_defaults)
    plugin.preparers["port"].append(_copy_from_networks)
    plugin.subscribers["network"].append(_copy_to_ports)


def _rows(document: Document) -> list[dict[str, str]]:
    return [{"policy_id": document[_OWN]}] if document.get(_OWN) else []


def _filter(ids: sa.Column[str], users: sa.Table, values: Sequence[str]) -> sa.ColumnElement[bool]:
    return ids.in_(sa.select(users.c.owner_id).where(users.c.policy_id.in_(values)))


def _check_policies(write: Write, edits: Sequence[Edit]) -> None:
    named = {
        edit.document[_OWN]
        for edit in edits
        if edit.document and edit.document.get(_OWN) not in (None, (edit.original or {}).get(_OWN))
    }
    write.use(policies.Policies.name, sorted(named))


def _give_defaults(write: Write, edits: Sequence[Edit]) -> None:
    if bare := [e.document for e in edits if e.document and not (e.original or e.document[_OWN])]:
        found = policies.defaults(write, {network["project_id"] for network in bare})
        write.use(policies.Policies.name, found.values())
        for network in bare:
            network[_OWN] = found.get(network["project_id"])


def _copy_from_networks(write: Write, edits: Sequence[Edit]) -> None:
    """A port keeps a copy of its network's policy id, so reading it takes no second statement."""
    for port in (edit.document for edit in edits if edit.document):
        policy_id = write.get_one("network", port["network_id"]).get(_OWN)
        if policy_id != port.get(_NETWORKS):
            port[_NETWORKS] = policy_id


def _copy_to_ports(write: Write, changes: Sequence[Change]) -> None:
    for change in changes:
        network = change.current
        if change.original and change.original[_OWN] != network[_OWN]:
            for port in write.find("port", ports.c.network_id == network["id"]):
                write.amend("port", port | {_NETWORKS: network[_OWN]})
