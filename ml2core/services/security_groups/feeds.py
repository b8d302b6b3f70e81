"""Security groups as our agents follow them: a message has one rule, member or address."""

from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa

from ml2core.api import Change, Feed, ResourceDict, Store, chunks

from . import tables
from .address_groups import AddressGroups
from .groups import Groups
from .matching import protocol_number
from .members import memberships
from .rules import Rules

_STATEFUL = "stateful"
_RULE_KEYS = (
    *("direction", "ethertype", "port_range_min", "port_range_max"),
    *("remote_ip_prefix", "remote_group_id", "remote_address_group_id"),
)


class _StoreFeed(Feed):
    def __init__(self, store: Store) -> None:
        self._store = store


class GroupRules(_StoreFeed):
    """By group: its rules by id, and the item `stateful`."""

    name = "security_group"

    def touched(self, change: Change) -> Iterable[tuple[str, str]]:
        if change.kind == Rules.name:
            return [(change.current["security_group_id"], change.current["id"])]
        if change.kind == Groups.name and (
            change.alters(_STATEFUL) or change.operation == "delete"
        ):
            return [(change.current["id"], _STATEFUL)]
        return ()

    def read(self, key: str, items: Collection[str] | None) -> dict[str, Any]:
        if items is None:
            rules = self._store.find(Rules.name, tables.rules.c.security_group_id == key)
        else:
            rules = list(self._store.get(Rules.name, items).values())
        found: dict[str, Any] = {rule["id"]: _brief(rule) for rule in rules}
        if items is None or _STATEFUL in items:
            for group in self._store.get(Groups.name, [key]).values():
                found[_STATEFUL] = self._store.show(Groups.name, group)[_STATEFUL]
        return found


class GroupMembers(_StoreFeed):
    """By group: the addresses of each port, for the hosts whose rules name the group."""

    name = "security_group_members"

    def touched(self, change: Change) -> Iterable[tuple[str, str]]:
        if change.kind != "port":
            return ()
        altered = memberships(change.current) ^ memberships(change.original)
        return {(group_id, change.current["id"]) for group_id, _ in altered}

    def read(self, key: str, items: Collection[str] | None) -> dict[str, Any]:
        members = tables.members.c
        whole = sa.select(members.port_id, members.addresses)
        whole = whole.where(members.security_group_id == key)
        parts = [whole.where(members.port_id.in_(some)) for some in chunks(items or ())]
        return {
            row.port_id: row.addresses.split()
            for query in ([whole] if items is None else parts)
            for row in self._store.select(query)
            if row.addresses
        }


class Addresses(_StoreFeed):
    """By address group: each prefix is an item."""

    name = "address_group"

    def touched(self, change: Change) -> Iterable[tuple[str, str]]:
        if change.kind != AddressGroups.name:
            return ()
        before = change.original["addresses"] if change.original else ()
        altered = {*change.current["addresses"]} ^ {*before}
        return [(change.current["id"], prefix) for prefix in altered]

    def read(self, key: str, items: Collection[str] | None) -> dict[str, Any]:
        groups = self._store.get(AddressGroups.name, [key]).values()
        return {prefix: [prefix] for group in groups for prefix in group["addresses"]}


def _brief(rule: ResourceDict) -> ResourceDict:
    facts = {key: rule.get(key) for key in _RULE_KEYS} | {"protocol": protocol_number(rule)}
    return {key: value for key, value in facts.items() if value is not None}
