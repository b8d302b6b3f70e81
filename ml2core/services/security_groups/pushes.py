"""Security groups as agents get them."""

import functools

import sqlalchemy as sa

from ml2core.api import Change, Core, ResourceDict, chunks

from . import tables
from .groups import Groups
from .matching import protocol_number
from .members import addresses_of

_TYPE = "SecurityGroup"


def publish(core: Core) -> None:
    """A group is also pushed when its members' addresses change, which is no revision of it."""
    core.producer.publish(_TYPE, Groups.name, _for_agents, functools.partial(_add_members, core))
    core.producer.republish(Groups.name, _groups_affected)


def _add_members(core: Core, groups: list[ResourceDict]) -> None:
    members = tables.members.c
    found: dict[str, set[str]] = {group["id"]: set() for group in groups}
    query = sa.select(members.security_group_id, members.addresses)
    for some in chunks(found):
        for row in core.store.select(query.where(members.security_group_id.in_(some))):
            found[row.security_group_id].update(row.addresses.split())
    for group in groups:
        group["member_addresses"] = sorted(found[group["id"]])


def _for_agents(view: ResourceDict) -> ResourceDict:
    group = dict(view)
    rules = group.pop("security_group_rules")
    return group | {"rules": [rule | {"protocol": protocol_number(rule)} for rule in rules]}


def _groups_affected(change: Change) -> set[str]:
    if change.kind != "port":
        return set()
    return {group for group, _ in _memberships(change.current) ^ _memberships(change.original)}


def _memberships(port: ResourceDict | None) -> set[tuple[str, str]]:
    if port is None:
        return set()
    return {(g, address) for g in port.get("security_groups", ()) for address in addresses_of(port)}
