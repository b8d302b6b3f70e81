"""Resolve security groups into rules that name addresses."""

import ipaddress
import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

from ml2core.api import RequestContext, ResourceDict
from ml2core.api.datapath import Prefix, Rule
from ml2core.rpc.callbacks import ConsumerRegistry
from ml2core.rpc.callbacks.resources import SEC_GROUP

LOG = logging.getLogger(__name__)

_ICMP = {4: 1, 6: 58}


class SecurityGroups:
    """The groups of this host's ports, and the groups that their rules name."""

    def __init__(self, resources: ConsumerRegistry, features: Collection[str] = ()) -> None:
        self._resources, self._features = resources, features
        self._held: dict[str, ResourceDict] = {}
        self._followed: set[str] = set()
        # By group ids: as the groups are now, and as they were before their last change.
        self._rules: dict[frozenset[str], frozenset[Rule]] = {}
        self._former_rules: dict[frozenset[str], frozenset[Rule]] = {}

    def subscribe(self, changed: Callable[[str], None], on_connect: Callable[[], None]) -> None:
        # A change of members has no revision, so a push is only a reason to pull.
        def pushed(context: RequestContext, _: str, groups: list[Any], event: str) -> None:
            for group in groups:
                changed(group.id)

        self._resources.register(pushed, SEC_GROUP, self._followed, on_connect=on_connect)

    def follow(self, ids: Collection[str], stale: Callable[[str], bool]) -> None:
        """Pull what is new or stale, and forget the rest."""
        groups = self._current(ids, stale)
        remote = {rule.get("remote_group_id") for g in groups.values() for rule in g["rules"]}
        groups |= self._current(filter(None, remote - groups.keys()), stale)
        self._followed.intersection_update(groups)
        if groups != self._held:
            self._held, self._former_rules, self._rules = groups, self._rules, {}

    def _current(self, ids: Iterable[str], stale: Callable[[str], bool]) -> dict[str, ResourceDict]:
        groups = {i: self._held.get(i) or {} for i in ids}
        due = sorted(i for i, group in groups.items() if not group or stale(i))
        self._followed.update(due)
        if due:
            # A group that has just been deleted allows nothing, and has no members.
            groups |= {i: {"rules": [], "member_addresses": []} for i in due}
            for group in self._resources.bulk_pull(SEC_GROUP, {"id": due}):
                document = groups[group.id] = group.to_document()
                document["rules"] = [*document["rules"], *document.pop("extended_rules", ())]
        return groups

    def rules_of(self, group_ids: Iterable[str]) -> frozenset[Rule]:
        """The same groups give the same object, for as long as their rules stay the same.

        Comparing equal ones would go through every remote address, and that for every port.
        """
        ids = frozenset(group_ids)
        if ids not in self._rules:
            groups = [self._held[i] for i in ids]
            resolved = (self._resolve(g, rule) for g in groups for rule in g["rules"])
            rules, former = frozenset(filter(None, resolved)), self._former_rules.get(ids)
            self._rules[ids] = former if former == rules else rules
        return self._rules[ids]

    def _resolve(self, group: ResourceDict, rule: ResourceDict) -> Rule | None:
        stateful = group.get("stateful", True)
        try:
            if not stateful and "stateless" not in self._features:
                raise ValueError("this host's datapath cannot enforce stateless groups")
            return replace(to_rule(rule, self._remotes(group, rule)), stateful=stateful)
        except (KeyError, TypeError, ValueError) as error:
            LOG.warning("Security group rule %s allows nothing: %r", rule.get("id"), error)
            return None

    def _remotes(self, group: ResourceDict, rule: ResourceDict) -> list[str] | None:
        if group_id := rule.get("remote_address_group_id"):
            return list(group["address_groups"][group_id])
        if group_id := rule.get("remote_group_id"):
            return list(self._held[group_id]["member_addresses"])
        return [rule["remote_ip_prefix"]] if rule.get("remote_ip_prefix") else None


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
