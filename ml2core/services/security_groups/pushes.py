"""Security groups as versioned objects, for those who listen to pushes."""

import functools

import sqlalchemy as sa

from ml2core.api import Change, Core, ResourceDict, chunks

from . import tables
from .address_groups import AddressGroups
from .groups import Groups
from .matching import protocol_number
from .members import memberships

_TYPE = "SecurityGroup"
_ADDRESS_GROUP = "remote_address_group_id"


def publish(core: Core) -> None:
    """A group is also pushed when addresses that it stands for or names change.

    That is no revision of it.
    """

    def complete(groups: list[ResourceDict]) -> None:
        _add_members(core, groups)
        _add_address_groups(core, groups)

    core.producer.publish(_TYPE, Groups.name, _for_agents, complete)
    core.producer.republish(Groups.name, functools.partial(_groups_affected, core))


def _add_members(core: Core, groups: list[ResourceDict]) -> None:
    members = tables.members.c
    found: dict[str, set[str]] = {group["id"]: set() for group in groups}
    query = sa.select(members.security_group_id, members.addresses)
    for some in chunks(found):
        for row in core.store.select(query.where(members.security_group_id.in_(some))):
            found[row.security_group_id].update(row.addresses.split())
    for group in groups:
        group["member_addresses"] = sorted(found[group["id"]])


def _add_address_groups(core: Core, groups: list[ResourceDict]) -> None:
    def named_by(group: ResourceDict) -> set[str]:
        return {rule[_ADDRESS_GROUP] for rule in group["extended_rules"]} - {None}

    if named := {each for group in groups for each in named_by(group)}:
        found = core.store.get(AddressGroups.name, named)
        for group in groups:
            group["address_groups"] = {i: found[i]["addresses"] for i in named_by(group) & {*found}}


def _for_agents(view: ResourceDict) -> ResourceDict:
    """An agent that knows no address groups or stateless rules would read them as wider ones.

    So they stand under a key of their own, and such an agent allows nothing for them.
    """
    group: ResourceDict = view | {"rules": [], "extended_rules": []}
    for rule in group.pop("security_group_rules"):
        is_plain = group["stateful"] and not rule[_ADDRESS_GROUP]
        numbered = rule | {"protocol": protocol_number(rule)}
        group["rules" if is_plain else "extended_rules"].append(numbered)
    return group


def _groups_affected(core: Core, change: Change) -> set[str]:
    if change.kind == AddressGroups.name and change.alters("addresses"):
        rules = tables.rules.c
        naming = rules.remote_address_group_id == change.current["id"]
        return {
            row[0] for row in core.store.select(sa.select(rules.security_group_id).where(naming))
        }
    if change.kind != "port":
        return set()
    return {group for group, _ in memberships(change.current) ^ memberships(change.original)}
