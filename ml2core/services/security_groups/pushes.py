"""Security groups as agents get them."""

from collections.abc import Sequence

import sqlalchemy as sa

from ml2core.api import Bus, ResourceDict
from ml2core.db.transaction import Transaction, chunks
from ml2core.journal.change import Change
from ml2core.plugin.plugin import Plugin
from ml2core.rpc import topics
from ml2core.rpc.server.publisher import Publisher

from . import tables
from .groups import Groups
from .matching import protocol_number
from .members import addresses_of

_TYPE = "SecurityGroup"


class Pushes:
    """Also pushes a group when its members' addresses change, which is no revision of it."""

    def __init__(self, plugin: Plugin, bus: Bus, producer: Publisher) -> None:
        self._plugin, self._bus, self._producer = plugin, bus, producer
        producer.publish(_TYPE, Groups.name, _for_agents, self._add_members)

    def wants(self, change: Change) -> bool:
        return (
            change.kind == "port"
            and bool(_groups_affected(change))
            and self._bus.is_heard(topics.resource_topic(_TYPE))
        )

    def deliver(self, changes: Sequence[Change]) -> None:
        from ml2core.rpc.callbacks.objects import SecurityGroup

        ids = {group_id for change in changes for group_id in _groups_affected(change)}
        groups = self._plugin.documents(Groups.name, ids).values()
        views = map(self._plugin.resources[Groups.name].show, groups)
        objects = [SecurityGroup.from_document(_for_agents(view)) for view in views]
        self._producer.push(objects, "updated", changes[-1].context)

    def _add_members(self, groups: list[ResourceDict]) -> None:
        members = tables.members.c
        found: dict[str, set[str]] = {group["id"]: set() for group in groups}

        def read(tx: Transaction) -> None:
            query = sa.select(members.security_group_id, members.addresses)
            for some in chunks(found):
                for row in tx.connection.execute(query.where(members.security_group_id.in_(some))):
                    found[row.security_group_id].update(row.addresses.split())

        self._plugin.read(read)
        for group in groups:
            group["member_addresses"] = sorted(found[group["id"]])


def _for_agents(view: ResourceDict) -> ResourceDict:
    group = dict(view)
    rules = group.pop("security_group_rules")
    return group | {"rules": [rule | {"protocol": protocol_number(rule)} for rule in rules]}


def _groups_affected(change: Change) -> set[str]:
    return {group for group, _ in _memberships(change.current) ^ _memberships(change.original)}


def _memberships(port: ResourceDict | None) -> set[tuple[str, str]]:
    if port is None:
        return set()
    return {(g, address) for g in port.get("security_groups", ()) for address in addresses_of(port)}
