"""The flows of anti-spoofing, and those that lead a packet through its port's rules.

Every packet is checked against the current rules, by the addresses and ports of the packet that
began its connection. So a connection ends with its rule, and nobody has to find it in the
connection table. A stateless rule looks at the packet alone, and nothing is written to the table.
"""

from collections.abc import Iterator

from ml2core.api.datapath import Source

from .tables import ALLOWED, FILTERED, RULES, TRACKED, UNTRACKED, Table, flow, put, visit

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
_ZONE = f"zone={FILTERED}[0..15]"


def shared_flows() -> Iterator[str]:
    for match in _UNADDRESSED:
        yield flow(Table.UNADDRESSED, 1, match, visit(Table.EGRESS))
    for match in (*_DHCP_REPLIES, _ROUTER_ADVERTISEMENT, _NEIGHBOUR_ADVERTISEMENT):
        yield flow(Table.CLAIMS, 1, match)
    yield flow(Table.CLAIMS, 0, "", visit(Table.EGRESS))
    yield flow(Table.RULE_SET, 0, "", put(RULES, 0))
    yield from _filter(
        (Table.EGRESS, Table.EGRESS_TRACKED, Table.EGRESS_VERDICT, Table.SWITCH),
        _DHCP_REQUESTS,
        forward=Table.EGRESS_RULES,
        reply=Table.INGRESS_RULES,
        stateless=Table.EGRESS_STATELESS,
    )
    yield from _filter(
        (Table.INGRESS, Table.INGRESS_TRACKED, Table.INGRESS_VERDICT, Table.DELIVER),
        _DHCP_REPLIES,
        forward=Table.INGRESS_RULES,
        reply=Table.EGRESS_RULES,
        stateless=Table.INGRESS_STATELESS,
    )


def _filter(
    stages: tuple[Table, Table, Table, Table],
    dhcp: tuple[str, ...],
    forward: Table,
    reply: Table,
    stateless: Table,
) -> Iterator[str]:
    entry, tracked, verdict, onward = stages
    yield flow(entry, 3, f"{FILTERED}=0", visit(onward))
    for match in ("arp", *dhcp, *_DISCOVERY):
        yield flow(entry, 2, match, visit(onward))
    for family in ("ip", "ipv6"):
        yield flow(entry, 1, family, f"ct({_ZONE},table={tracked})")
        new = f"{family},{ALLOWED}={TRACKED},ct_state=+trk+new"
        yield flow(verdict, 2, new, f"ct(commit,{_ZONE})", visit(onward))
    # The switch caches what comes before `ct` apart from what comes after, and renews the two at
    # different moments. A set of rules that was chosen before it could be gone after it.
    begin = put(ALLOWED, 0), visit(Table.RULE_SET), visit(stateless)
    for state, rules in (("-rpl", forward), ("+rpl", reply)):
        yield flow(tracked, 1, f"ct_state=+trk-inv{state}", *begin, visit(rules), visit(verdict))
    yield flow(tracked, 0, "", *begin, visit(verdict))
    for allowed in (TRACKED, UNTRACKED):
        yield flow(verdict, 1, f"{ALLOWED}={allowed}", visit(onward))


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
