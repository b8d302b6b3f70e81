"""Resolve security groups into rules that name addresses."""

import ipaddress
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ml2core.api import ResourceDict
from ml2core.api.datapath import Prefix, Rule
from ml2core.rpc.feeds import Name, Subscription, Table

LOG = logging.getLogger(__name__)

_ICMP = {4: 1, 6: 58}
_STATEFUL = "stateful"
#: The feed that has the addresses, for each way in which a rule names some.
_REMOTE_FEEDS = {
    "remote_address_group_id": "address_group",
    "remote_group_id": "security_group_members",
}


def names_of(group_ids: Iterable[str]) -> set[Name]:
    """The tables with these groups' rules."""
    return {("security_group", each) for each in group_ids}


class SecurityGroups:
    """The groups of this host's ports, and the addresses that their rules name."""

    def __init__(self, feeds: Subscription, features: Collection[str] = ()) -> None:
        self._feeds, self._features = feeds, features
        self._groups: dict[str, Table] = {}
        self._remotes: dict[Name, _Addresses] = {}
        # By group ids: as the groups are now, and as they were before their last change.
        self._rules: dict[frozenset[str], frozenset[Rule]] = {}
        self._former_rules: dict[frozenset[str], frozenset[Rule]] = {}

    def follow(self, ids: Collection[str]) -> set[Name]:
        """Take these groups as they now are. Returns the tables that this needs."""
        groups = {key: table for (_, key), table in self._feeds.follow(names_of(ids)).items()}
        named: Iterable[Name] = self._remotes
        if is_changed := not _are_same(groups, self._groups):
            rules = (rule for group in groups.values() for _, rule in _rules_in(group))
            named = set(filter(None, map(_remote_of, rules)))
        tables = self._feeds.follow(named)
        if is_changed or not _are_same(tables, {n: r.table for n, r in self._remotes.items()}):
            self._groups, self._former_rules, self._rules = groups, self._rules, {}
            self._remotes = {name: self._remotes.get(name) or _Addresses() for name in tables}
            for name, table in tables.items():
                self._remotes[name].take(table)
        return names_of(ids) | tables.keys()

    def rules_of(self, group_ids: Iterable[str]) -> frozenset[Rule]:
        """The same groups give the same object, for as long as their rules stay the same.

        Comparing equal ones would go through every remote address, and that for every port.
        """
        ids = frozenset(group_ids)
        if ids not in self._rules:
            groups = [self._groups[i] for i in ids]
            resolved = (self._resolve(g, *rule) for g in groups for rule in _rules_in(g))
            rules, former = frozenset(filter(None, resolved)), self._former_rules.get(ids)
            self._rules[ids] = former if former == rules else rules
        return self._rules[ids]

    def _resolve(self, group: Table, rule_id: str, rule: ResourceDict) -> Rule | None:
        stateful = group.get(_STATEFUL, True)
        try:
            if not stateful and "stateless" not in self._features:
                raise ValueError("this host's datapath cannot enforce stateless groups")
            prefix = rule.get("remote_ip_prefix")
            made = replace(to_rule(rule, [prefix] if prefix else None), stateful=stateful)
        except (KeyError, TypeError, ValueError) as error:
            LOG.warning("Security group rule %s allows nothing: %r", rule_id, error)
            return None
        if name := _remote_of(rule):
            return replace(made, remotes=self._remotes[name].by_version[made.ip_version])
        return made


class _Addresses:
    """The prefixes in a table whose items are lists of them. Each is parsed once."""

    def __init__(self) -> None:
        self.table: Table = {}
        #: The rules that name the table share these.
        self.by_version: dict[int, frozenset[Prefix]] = {4: frozenset(), 6: frozenset()}
        self._parsed: dict[str, Prefix] = {}

    def take(self, table: Table) -> None:
        if table is self.table:
            return
        known, texts = self._parsed, (text for item in table.values() for text in item)
        parsed = {text: known.get(text) or ipaddress.ip_network(text, False) for text in texts}
        self.table, self._parsed = table, parsed
        for version, former in self.by_version.items():
            prefixes = frozenset(each for each in parsed.values() if each.version == version)
            self.by_version[version] = former if prefixes == former else prefixes


def _rules_in(group: Table) -> Iterator[tuple[str, ResourceDict]]:
    return ((name, item) for name, item in group.items() if name != _STATEFUL)


def _remote_of(rule: ResourceDict) -> Name | None:
    return next(((feed, rule[key]) for key, feed in _REMOTE_FEEDS.items() if rule.get(key)), None)


def _are_same(now: Mapping[Any, Table], before: Mapping[Any, Table]) -> bool:
    return now.keys() == before.keys() and all(now[key] is before[key] for key in now)


def to_rule(rule: ResourceDict, remotes: Iterable[str] | None) -> Rule:
    version: Any = {"IPv4": 4, "IPv6": 6}[rule["ethertype"]]
    protocol = int(rule.get("protocol") or 0) or None
    if version == 6 and protocol == _ICMP[4]:
        protocol = _ICMP[6]
    prefixes: frozenset[Prefix] | None = None
    if remotes is not None:
        parsed = (ipaddress.ip_network(remote, strict=False) for remote in remotes)
        prefixes = frozenset(prefix for prefix in parsed if prefix.version == version)
    low, high = rule.get("port_range_min"), rule.get("port_range_max")
    if protocol == _ICMP[version]:
        return Rule(rule["direction"], version, protocol, None, low, high, prefixes)
    ports = None if low is None and high is None else (low or 0, high or low or 0)
    return Rule(rule["direction"], version, protocol, ports, remotes=prefixes)
