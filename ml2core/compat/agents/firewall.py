"""Security groups for the agents that ask by call: Linux bridge, macvtap and Hyper-V."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import Change, Core, RequestContext, ResourceDict, chunks
from ml2core.rpc import as_service, checked

from .census import ASKING, Census
from .guard import Guard
from .messenger import Sender

_TOPIC = "q-agent-notifier-security_group-update"
_IDS_PER_CAST = 5000
_PREFIX_KEYS = {"ingress": "source_ip_prefix", "egress": "dest_ip_prefix"}
_OPTIONAL = (
    *("protocol", "port_range_min", "port_range_max"),
    *("remote_group_id", "remote_address_group_id"),
)
_ROUTER_ADVERTISEMENT = 134

#: By the id of a group or an address group, and then by ethertype: addresses, each with its MAC.
_Members = dict[str, dict[str, list[tuple[str, str | None]]]]


class FirewallCalls:
    def __init__(self, core: Core, census: Census, guard: Guard) -> None:
        self._core, self._census, self._guard = core, census, guard

    def security_group_info_for_devices(
        self, context: RequestContext, devices: Any, **_: Any
    ) -> dict[str, Any]:
        """The agent lets all traffic through for a device that is left out."""
        context, names = as_service(context), checked("devices", devices, list[str])
        self._census.settle(ASKING)
        found = self._ports(names)
        if {port["device"] for port in found} != set(names):
            self._guard.check()
        ports = [port for port in found if not port["device_owner"].startswith("network:")]
        ids = sorted({each for port in ports for each in port.get("security_groups", ())})
        # A group that has just been deleted allows nothing.
        rules: dict[str, list[ResourceDict]] = {each: [] for each in ids}
        for group in self._core.get_resources(context, "security_group", {"id": ids}):
            rules[group["id"]] = [_rule(group, each) for each in group["security_group_rules"]]
        return {
            "devices": {port["id"]: _device(port, rules) for port in ports},
            "security_groups": rules,
            "sg_member_ips": self._members(context, [r for own in rules.values() for r in own]),
        }

    def _ports(self, names: Sequence[str]) -> list[ResourceDict]:
        """Each with its `device`, which is its id, its tap's name or its MAC address."""
        store, found = self._core.store, []
        columns = store.columns("port")
        keys = {name: name.lower().removeprefix("tap") for name in names}
        usable = [name for name in keys if re.fullmatch("[0-9a-f:-]{11,36}", keys[name])]
        # SQLite limits how deep a statement's conditions may nest.
        for some in chunks(usable, 250):
            where = sa.or_(
                columns["mac_address"].in_([keys[name] for name in some]),
                *(columns["id"].between(keys[name], f"{keys[name]}~") for name in some),
            )
            for port in store.find("port", where):
                found += [
                    store.show("port", port) | {"device": name}
                    for name in some
                    if port["id"].startswith(keys[name]) or port["mac_address"] == keys[name]
                ]
        return found

    def _members(self, context: RequestContext, rules: Sequence[ResourceDict]) -> _Members:
        members: _Members = defaultdict(dict)
        for rule in rules:
            if remote := rule.get("remote_group_id") or rule.get("remote_address_group_id"):
                members[remote][rule["ethertype"]] = []

        def add(remote: str, addresses: Iterable[tuple[str, str | None]]) -> None:
            for address, mac in addresses:
                members.get(remote, {}).get(_ethertype(address), []).append((address, mac))

        if ids := _named(rules, "remote_group_id"):
            for port in self._core.get_resources(context, "port", {"security_groups": ids}):
                for group_id in port["security_groups"]:
                    add(group_id, _addresses(port))
        if ids := _named(rules, "remote_address_group_id"):
            for group in self._core.get_resources(context, "address_group", {"id": ids}):
                add(group["id"], ((each, None) for each in group["addresses"]))
        return members


class FirewallCasts(Sender):
    """Each names groups, about whose ports the agents then ask again."""

    def audience(self, change: Change) -> Collection[str]:
        is_news = _with_new_rules(change) or _with_new_members(change) or _is_readdressed(change)
        return ASKING if is_news else ()

    def send(self, changes: Sequence[Change]) -> None:
        context = as_service(changes[-1].context)
        groups = set().union(*map(_with_new_rules, changes))
        if ids := [change.current["id"] for change in changes if _is_readdressed(change)]:
            naming = {"remote_address_group_id": ids}
            rules = self._core.get_resources(context, "security_group_rule", naming)
            groups.update(rule["security_group_id"] for rule in rules)
        self._cast(context, "security_groups_rule_updated", groups)
        groups = set().union(*map(_with_new_members, changes))
        self._cast(context, "security_groups_member_updated", groups)

    def _cast(self, context: RequestContext, method: str, groups: Collection[str]) -> None:
        for some in chunks(sorted(groups), _IDS_PER_CAST):
            arguments = {"security_groups": some}
            self._core.bus.cast(context, _TOPIC, method, arguments, version="1.1", fanout=True)


def _with_new_rules(change: Change) -> set[str]:
    return {change.current["security_group_id"]} if change.kind == "security_group_rule" else set()


def _with_new_members(change: Change) -> set[str]:
    if change.kind != "port":
        return set()
    now, before = (
        {(group, each) for group in port.get("security_groups", ()) for each in _addresses(port)}
        for port in (change.current, change.original or {})
    )
    return {group for group, _ in now ^ before}


def _is_readdressed(change: Change) -> bool:
    return change.kind == "address_group" and change.alters("addresses")


def _addresses(port: ResourceDict) -> Iterator[tuple[str, str]]:
    for each in (*port["fixed_ips"], *port["allowed_address_pairs"]):
        yield each["ip_address"], each.get("mac_address", port["mac_address"])


def _rule(group: ResourceDict, rule: ResourceDict) -> ResourceDict:
    described = {key: rule[key] for key in ("direction", "ethertype")}
    described |= {key: rule[key] for key in _OPTIONAL if rule.get(key) is not None}
    if prefix := rule["normalized_cidr"] or rule["remote_ip_prefix"]:
        described[_PREFIX_KEYS[rule["direction"]]] = prefix
    return described | {"stateful": group["stateful"]}


def _device(port: ResourceDict, rules: dict[str, list[ResourceDict]]) -> ResourceDict:
    groups = port.get("security_groups", [])
    own = [rule for each in groups for rule in rules[each]]
    addresses = [ip["ip_address"] for ip in port["fixed_ips"]]
    return port | {
        "fixed_ips": addresses,
        "port_security_enabled": port.get("port_security_enabled", True),
        "security_groups": groups,
        "security_group_source_groups": _named(own, "remote_group_id"),
        "security_group_remote_address_groups": _named(own, "remote_address_group_id"),
        "security_group_rules": list(_basic_rules(addresses)),
    }


def _basic_rules(addresses: Sequence[str]) -> Iterator[ResourceDict]:
    """They let router advertisements and DHCP's replies in."""
    if any(":" in each for each in addresses):
        icmp = {"direction": "ingress", "ethertype": "IPv6", "protocol": "ipv6-icmp"}
        yield icmp | {"source_port_range_min": _ROUTER_ADVERTISEMENT}
    own = [f"{each}/128" if ":" in each else f"{each}/32" for each in addresses]
    for prefix in (*own, "255.255.255.255/32", "fe80::/64"):
        server, client = (547, 546) if ":" in prefix else (67, 68)
        yield {
            "direction": "ingress",
            "ethertype": _ethertype(prefix),
            "protocol": "udp",
            **dict.fromkeys(("source_port_range_min", "source_port_range_max"), server),
            **dict.fromkeys(("port_range_min", "port_range_max"), client),
            "dest_ip_prefix": prefix,
        }


def _named(rules: Iterable[ResourceDict], key: str) -> list[str]:
    return sorted({rule[key] for rule in rules if key in rule})


def _ethertype(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"
