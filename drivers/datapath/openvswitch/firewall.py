"""The flows of anti-spoofing and security groups.

Every packet is judged anew, by the addresses and ports of the packet that began its connection.
So a connection ends with its rule, and nobody has to find it in the connection table.
A stateless rule passes a packet before that, and nothing is written to the table.
"""

from collections.abc import Iterator
from itertools import product

from ml2core.api.datapath import Rule, Source

from .tables import ALLOWED, FILTERED, RULES, Table, flow, key, put, visit

_DHCP_REQUESTS = ("udp,tp_src=68,tp_dst=67", "udp6,tp_src=546,tp_dst=547")
_DHCP_REPLIES = ("udp,tp_src=67,tp_dst=68", "udp6,tp_src=547,tp_dst=546")
_ROUTER_ADVERTISEMENT = "icmp6,icmp_type=134"
_NEIGHBOUR_ADVERTISEMENT = "icmp6,icmp_type=136"
# Multicast listener discovery and neighbour discovery.
_DISCOVERY = tuple(f"icmp6,icmp_type={kind}" for kind in (*range(130, 137), 143))
# What a port sends before it has an address.
_UNADDRESSED = (
    "udp,nw_src=0.0.0.0,nw_dst=255.255.255.255,tp_src=68,tp_dst=67",
    *(f"icmp6,ipv6_src=::,ipv6_dst=ff02::/16,icmp_type={kind}" for kind in (131, 133, 135, 143)),
)
# Open vSwitch cannot read the ports of other protocols from a packet.
_PORT_FIELDS = {6: "tcp_dst", 17: "udp_dst", 132: "sctp_dst"}
_ZONE = f"zone={FILTERED}[0..15]"


def shared_flows() -> Iterator[str]:
    for match in _UNADDRESSED:
        yield flow(Table.UNADDRESSED, 1, match, visit(Table.EGRESS))
    for match in (*_DHCP_REPLIES, _ROUTER_ADVERTISEMENT, _NEIGHBOUR_ADVERTISEMENT):
        yield flow(Table.CLAIMS, 1, match)
    yield flow(Table.CLAIMS, 0, "", visit(Table.EGRESS))
    yield from _filter(
        (Table.EGRESS, Table.EGRESS_TRACKED, Table.EGRESS_VERDICT, Table.SWITCH),
        _DHCP_REQUESTS,
        forward=Table.EGRESS_RULES,
        reply=Table.INGRESS_RULES,
    )
    yield from _filter(
        (Table.INGRESS, Table.INGRESS_TRACKED, Table.INGRESS_VERDICT, Table.DELIVER),
        _DHCP_REPLIES,
        forward=Table.INGRESS_RULES,
        reply=Table.EGRESS_RULES,
    )


def _filter(
    stages: tuple[Table, Table, Table, Table], dhcp: tuple[str, ...], forward: Table, reply: Table
) -> Iterator[str]:
    entry, tracked, verdict, onward = stages
    yield flow(entry, 3, f"{RULES}=0", visit(onward))
    for match in ("arp", *dhcp, *_DISCOVERY):
        yield flow(entry, 2, match, visit(onward))
    for family in ("ip", "ipv6"):
        yield flow(entry, 1, family, f"ct({_ZONE},table={tracked})")
        new = f"{family},{ALLOWED}=1,ct_state=+trk+new"
        yield flow(verdict, 2, new, f"ct(commit,{_ZONE})", visit(onward))
    for state, rules in (("-rpl", forward), ("+rpl", reply)):
        match = f"ct_state=+trk-inv{state}"
        yield flow(tracked, 1, match, put(ALLOWED, 0), visit(rules), visit(verdict))
    yield flow(verdict, 1, f"{ALLOWED}=1", visit(onward))


def source_flows(number: int, sources: frozenset[Source]) -> Iterator[str]:
    """Let the OpenFlow port `number` send as `sources` alone."""
    onward = visit(Table.CLAIMS)
    for mac in {source.mac for source in sources}:
        sender = f"in_port={number},dl_src={mac}"
        yield flow(Table.SOURCES, 1, f"{sender},arp,arp_sha={mac},arp_spa=0.0.0.0", onward)
        yield flow(Table.SOURCES, 0, sender, visit(Table.UNADDRESSED))
    for source in sources:
        sender, prefix = f"in_port={number},dl_src={source.mac}", str(source.prefix)
        if source.prefix.version == 4:
            arp = f"arp,arp_sha={source.mac},arp_spa={prefix}"
            yield flow(Table.SOURCES, 2, f"{sender},{arp}", onward)
            yield flow(Table.SOURCES, 2, f"{sender},ip,nw_src={prefix}", onward)
        else:
            claim = f"{_NEIGHBOUR_ADVERTISEMENT},nd_target={prefix}"
            yield flow(Table.SOURCES, 2, f"{sender},ipv6,ipv6_src={prefix}", onward)
            yield flow(Table.CLAIMS, 2, f"{sender},{claim}", visit(Table.EGRESS))


def compile_rules(rules: frozenset[Rule]) -> tuple[int, list[str]]:
    """Return the rules' key and flows, which all ports with these rules share."""
    stateful = sorted({(r.direction, m) for r in rules if r.stateful for m in _matches(r)})
    stateless = sorted({(r.direction, m) for r in rules if not r.stateful for m in _packets(r)})
    name = key(repr(stateful + [("stateless", *each) for each in stateless]))
    own, flows = f"{RULES}={name:#x}", []
    for direction, match in stateful:
        table = Table.EGRESS_RULES if direction == "egress" else Table.INGRESS_RULES
        flows.append(flow(table, 1, f"{own},ct_state=+trk-inv,{match}", put(ALLOWED, 1)))
    for direction, match in stateless:
        table = Table.EGRESS_TRACKED if direction == "egress" else Table.INGRESS_TRACKED
        onward = Table.SWITCH if direction == "egress" else Table.DELIVER
        flows.append(flow(table, 2, f"{own},{match}", visit(onward)))
    return name, flows


def _remotes(rule: Rule, fields: str) -> list[str]:
    """A match for each remote prefix, in a connection's `fields` ("ct_") or a packet's ("")."""
    family, address = ("ip", "nw") if rule.ip_version == 4 else ("ipv6", "ipv6")
    if rule.remotes is None:
        return [family]
    field = f"{fields}{address}_{'src' if rule.direction == 'ingress' else 'dst'}"
    return [f"{family},{field}={each}" for each in rule.remotes if each.version == rule.ip_version]


def _packets(rule: Rule) -> Iterator[str]:
    """The matches of a stateless rule."""
    choices = [_remotes(rule, "")]
    if rule.protocol is not None:
        choices.append([f"nw_proto={rule.protocol}"])
    if _services(rule):
        choices.append([f"ip_frag=no,{service}" for service in _packet_services(rule)])
        # In user space a fragment's ports read as 0, but the connection tracker has seen them.
        yield from (f"ct_state=+trk+new,{match}" for match in _matches(rule))
    elif rule.protocol is not None and rule.ip_version == 6:
        # Only the first fragment names its protocol, and the others are useless alone.
        yield from (f"{remote},ip_frag=later" for remote in choices[0])
    yield from map(",".join, product(*choices))


def _packet_services(rule: Rule) -> list[str]:
    if rule.ports is not None:
        field = _PORT_FIELDS.get(rule.protocol or 0)
        return [f"{field}={block}" for block in _blocks(*rule.ports) if field]
    icmp = "icmp" if rule.ip_version == 4 else "icmpv6"
    code = "" if rule.icmp_code is None else f",{icmp}_code={rule.icmp_code}"
    return [f"{icmp}_type={rule.icmp_type}{code}"]


def _matches(rule: Rule) -> Iterator[str]:
    # A match holds one choice from each of these.
    choices = [_remotes(rule, "ct_")]
    if rule.protocol is not None:
        choices.append([f"ct_nw_proto={rule.protocol}"])
    if services := _services(rule):
        # In user space only a packet's first fragment has ports, and the others are useless alone.
        choices.append([*services, "ip_frag=later"])
    return map(",".join, product(*choices))


def _services(rule: Rule) -> list[str]:
    if rule.ports is not None:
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
