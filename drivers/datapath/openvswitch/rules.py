"""The flows of security groups' rules.

A rule allows some services for some remote addresses. A flow for each pair would be too many, so
a set of addresses becomes a conjunction: one flow for each address, one for each service of any
port's rules that name the set, and one that matches when a flow of each kind does.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ml2core.api.datapath import Prefix, Rule

from .tables import ALLOWED, FILTERED, RULES, TRACKED, UNTRACKED, Table, flow, put

_STATEFUL = {"egress": Table.EGRESS_RULES, "ingress": Table.INGRESS_RULES}
_STATELESS = {"egress": Table.EGRESS_STATELESS, "ingress": Table.INGRESS_STATELESS}
# Open vSwitch cannot read the ports of other protocols from a packet.
_PORT_FIELDS = {6: "tcp_dst", 17: "udp_dst", 132: "sctp_dst"}
_ALL_PORTS = (0, 65535)
# One flow may be part of them all, and its actions must fit in an OpenFlow message.
_MAX_CONJUNCTIONS = 4000


class _View(NamedTuple):
    """Where a rule looks: at a packet, or at the first packet of its connection."""

    table: Table
    #: What every one of its flows matches.
    condition: str
    #: The field that has the remote address.
    field: str

    def flow(self, priority: int, match: str, *actions: str) -> str:
        return flow(self.table, priority, f"{self.condition},{match}", *actions)

    @property
    def allow(self) -> str:
        return put(ALLOWED, TRACKED if self.table in _STATEFUL.values() else UNTRACKED)


class _Service(NamedTuple):
    """All that a rule matches but the remote address."""

    rule_set: int
    match: str

    def __str__(self) -> str:
        return f"{RULES}={self.rule_set},{self.match}"


def rule_flows(ports: Mapping[int, frozenset[Rule]]) -> Iterator[str]:
    """The flows for each OpenFlow port's rules. Ports that have the same rules share them."""
    rule_sets: dict[frozenset[Rule], int] = {}
    for number, rules in sorted(ports.items()):
        rule_set = rule_sets.setdefault(rules, number)
        yield flow(Table.RULE_SET, 1, f"{FILTERED}={number}", put(RULES, rule_set))

    services: dict[tuple[_View, int, frozenset[Prefix] | None], set[_Service]] = defaultdict(set)
    for rules, rule_set in rule_sets.items():
        for rule in rules:
            for view, match in _matches(rule):
                services[view, rule.ip_version, rule.remotes].add(_Service(rule_set, match))

    # By their services, so that a set of addresses keeps its number as its members change.
    addresses: dict[tuple[tuple[_Service, ...], _View], set[Prefix]] = defaultdict(set)
    for (view, version, remotes), allowed in services.items():
        if remotes is None:
            yield from (view.flow(2, str(service), view.allow) for service in allowed)
        elif prefixes := {prefix for prefix in remotes if prefix.version == version}:
            addresses[tuple(sorted(allowed)), view] |= prefixes
    yield from _remote_flows(addresses)


def _remote_flows(
    addresses: Mapping[tuple[tuple[_Service, ...], _View], Collection[Prefix]],
) -> Iterator[str]:
    # A table has one flow for a match, so conjunctions that have a match in common share its flow.
    parts: dict[tuple[_View, str], list[str]] = defaultdict(list)
    number = 0
    for services, view in sorted(addresses):
        remotes = [f"{view.field}={prefix}" for prefix in addresses[services, view]]
        if len(remotes) == 1 or number == _MAX_CONJUNCTIONS:
            yield from (view.flow(2, f"{s},{r}", view.allow) for s in services for r in remotes)
            continue
        number += 1
        yield flow(view.table, 1, f"conj_id={number}", view.allow)
        for remote in remotes:
            parts[view, remote].append(f"conjunction({number},1/2)")
        for service in services:
            parts[view, str(service)].append(f"conjunction({number},2/2)")
    yield from (view.flow(1, match, *actions) for (view, match), actions in parts.items())


def _matches(rule: Rule) -> Iterator[tuple[_View, str]]:
    """What the rule allows, whatever the remote address. No match has two spellings."""
    family, address = ("ip", "nw") if rule.ip_version == 4 else ("ipv6", "ipv6")
    field = f"{address}_{'src' if rule.direction == 'ingress' else 'dst'}"
    if rule.stateful:
        connection = _View(_STATEFUL[rule.direction], f"{family},ct_state=+trk-inv", f"ct_{field}")
        yield from ((connection, match) for match in _connection_matches(rule))
        return
    packet = _View(_STATELESS[rule.direction], family, field)
    protocol = "" if rule.protocol is None else f"nw_proto={rule.protocol}"
    if _connection_services(rule):
        yield from ((packet, f"{protocol},ip_frag=no,{each}") for each in _packet_services(rule))
        # In user space a fragment's ports read as 0, but the connection tracker has seen them.
        connection = _View(packet.table, f"{family},ct_state=+trk+new", f"ct_{field}")
        yield from ((connection, match) for match in _connection_matches(rule))
        return
    yield packet, protocol
    if protocol and rule.ip_version == 6:
        # Only the first fragment names its protocol, and the others are useless alone.
        yield packet, "ip_frag=later"


def _packet_services(rule: Rule) -> list[str]:
    if rule.ports is not None:
        field = _PORT_FIELDS.get(rule.protocol or 0)
        return [f"{field}={block}" for block in _blocks(*rule.ports) if field]
    icmp = "icmp" if rule.ip_version == 4 else "icmpv6"
    code = "" if rule.icmp_code is None else f",{icmp}_code={rule.icmp_code}"
    return [f"{icmp}_type={rule.icmp_type}{code}"]


def _connection_matches(rule: Rule) -> list[str]:
    protocol = "" if rule.protocol is None else f"ct_nw_proto={rule.protocol}"
    if services := _connection_services(rule):
        # In user space only a packet's first fragment has ports, and the others are useless alone.
        return [f"{protocol},{each}" for each in (*services, "ip_frag=later")]
    return [protocol]


def _connection_services(rule: Rule) -> list[str]:
    if rule.ports is not None and rule.ports != _ALL_PORTS:
        return [f"ct_tp_dst={block}" for block in _blocks(*rule.ports)]
    if rule.icmp_type is None:
        return []
    # The connection table keeps ICMP's type and code where the ports would be.
    code = "" if rule.icmp_code is None else f",ct_tp_dst={rule.icmp_code}"
    return [f"ct_tp_src={rule.icmp_type}{code}"]


def _blocks(first: int, last: int) -> Iterator[str]:
    """Cover a range of ports with as few VALUE/MASK pairs as can be."""
    while first <= last:
        size = first & -first or 0x10000
        while first + size - 1 > last:
            size //= 2
        yield f"{first:#x}/{0x10000 - size:#x}"
        first += size
