"""The nftables ruleset: anti-spoofing, security groups and DSCP marks.

The `bridge` family sees ports but, on many kernels, no connections; the `inet` family sees
connections but only the bridge. So the first marks a packet with its port, and the second filters
it by that mark: once as it leaves a port, and once for each port that it enters.

Every packet is filtered by the first packet of its connection. So a connection ends with the rule
that allowed it, even if the rule went while the agent was stopped. A stateless rule looks at the
packet alone. Its connections are tracked all the same, for the other ports of the bridge.
"""

import ipaddress
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ml2core.api.datapath import Port, Prefix, Rule

_BRIDGE, _INET = "bridge ml2core", "inet ml2core"
#: The chains at which packets enter each table, with their hooks and priorities.
HOOKS = {
    _BRIDGE: {
        "sent": ("prerouting", -200),
        # After the `inet` table, and just before the bridge looks for questions to answer.
        "disguise": ("prerouting", 100),
        "received": ("forward", -200),
        "unjudged": ("postrouting", -200),
        "to_host": ("input", -200),
        "from_host": ("output", -200),
    },
    _INET: {
        # Before reassembly, so that networks do not share fragments either.
        "zone": ("prerouting", -450),
        "sent": ("prerouting", -150),
        "received": ("forward", -10),
    },
}
#: It begins the name of each chain and set, and is replaced when they are loaded.
GENERATION = "~"

_MARK = 0x6D6C0000
_MARKED = f"meta mark & 0xffff0000 == {_MARK:#x}"
_IP = {4: "ip", 6: "ip6"}
_ICMP = (1, 58)
# 802.1Q, 802.1ad, and the type that older switches use for an outer tag.
_TAGGED = "ether type { 0x8100, 0x88a8, 0x9100 }"
# The address that a neighbour advertisement claims.
_TARGET = "@th,64,128"
# The flag that makes an advertisement an answer, with the rest of its 16 bits.
_FLAGS, _SOLICITED = "@th,32,16", 0x4000
_NEIGHBOUR = "nd-neighbor-solicit, nd-neighbor-advert"
_FROM_HOSTS = "nd-router-solicit, mld-listener-report, mld-listener-done, mld2-listener-report"


@dataclass(frozen=True)
class Layout:
    """What the ruleset depends on."""

    #: The ports that are up, by the ifindex of their device.
    ports: Mapping[int, Port]
    #: The names of the bridges on which the host has no business of its own, by ifindex.
    private_bridges: Mapping[int, str]
    #: The devices that belong on the ports' bridges.
    members: frozenset[str]
    private_members: frozenset[str]


def render(layout: Layout) -> dict[str, str]:
    """For each table, a script that declares the chains and sets, and hooks none of them."""
    numbers = _numbers(index for index, port in layout.ports.items() if port.rules is not None)
    marks = {layout.ports[index].device: _MARK | number for index, number in numbers.items()}
    tables = {_BRIDGE: _bridge_table(layout, marks), _INET: _inet_table(layout, marks)}
    return {name: _block(f"table {name}", contents) for name, contents in tables.items()}


def _numbers(indexes: Iterable[int]) -> dict[int, int]:
    """Give each device 16 bits of its own, which it keeps while others come and go."""
    owners: dict[int, int] = {}
    for index in sorted(indexes):
        number = index % 0xFFFF + 1
        while number in owners:
            number = number % 0xFFFF + 1
        owners[number] = index
    return {index: number for number, index in owners.items()}


def _block(head: str, lines: Iterable[str]) -> str:
    return "\n".join([f"{head} {{", *lines, "}"])


def _chain(name: str, *rules: str) -> str:
    return _block(f"chain ~{name}", rules)


def _collection(head: str, declaration: str, elements: Iterable[object]) -> str:
    listed = ", ".join(sorted(map(str, elements)))
    return _block(head, [declaration, f"elements = {{ {listed} }}" if listed else ""])


def _names(name: str, devices: Iterable[str]) -> str:
    # A name that nft cannot quote stays out, and so counts as an unknown device.
    return _collection(f"set ~{name}", "type ifname", (f'"{d}"' for d in devices if _plain(d)))


def _plain(name: str) -> bool:
    return name.isascii() and name.isprintable() and not set(name) & set('"\\*~')


def _bridge_table(layout: Layout, marks: Mapping[str, int]) -> Iterator[str]:
    yield _names("members", layout.members)
    yield _names("private", layout.private_members)
    yield _names("filtered", marks)
    # A flat network shares its wire with VLANs, so there a tag names another network. So it does
    # on a trunk's parent, whose subports' frames never reach its bridge.
    flat = {port.device for port in layout.ports.values() if port.segment.network_type == "flat"}
    parents = {port.parent_device for port in layout.ports.values() if port.parent_device}
    yield _names("untagged", sorted(flat | parents))
    pairs = (f'"{device}" : {mark}' for device, mark in marks.items())
    yield _collection("map ~marks", "type ifname : mark", pairs)
    yield _chain("plain_frames", "ether type != { ip, ip6, arp } drop")
    yield from _anti_spoofing([port for port in layout.ports.values() if port.sources is not None])
    dscps = {port.qos.dscp for port in layout.ports.values()} - {None}
    for dscp in dscps:
        yield _names(f"dscp{dscp}", (p.device for p in layout.ports.values() if p.qos.dscp == dscp))
    yield _chain(
        "sent",
        *(f"iifname @~dscp{dscp} {ip} dscp set {dscp}" for dscp in dscps for ip in _IP.values()),
        f"iifname @~untagged {_TAGGED} drop",
        "iifname @~filtered jump ~plain_frames",
        "ether type != arp meta mark set iifname map @~marks",
        "iifname @~secured goto ~anti_spoofing",
    )
    yield from _announcements(layout)
    yield _chain(
        "received",
        "iifname @~tunnelled meta pkttype { broadcast, multicast } jump ~reveal",
        # Nova puts a tap on its bridge before the agent knows of the port.
        'iifname "tap*" iifname != @~members oifname @~members drop',
        'oifname "tap*" oifname != @~members iifname @~members drop',
        "oifname @~filtered jump ~plain_frames",
        # A packet that still has its mark was never filtered: the bridge does not call netfilter.
        f"{_MARKED} drop",
        "ether type { ip, ip6 } meta mark set oifname map @~marks",
    )
    # Only this hook also sees what the host sends, as it does for a VLAN on an operator's bridge.
    yield _chain("unjudged", f"{_MARKED} drop", f"oifname @~untagged {_TAGGED} drop")
    yield _chain("to_host", "iifname @~private drop", f"{_MARKED} drop")


def _announcements(layout: Layout) -> Iterator[str]:
    """Let gratuitous ARP and unsolicited advertisements cross a tunnel: addresses move by them.

    A bridge that answers ARP keeps them out of the tunnel, and has no setting for that alone. So
    they pass it as kinds that it leaves alone, and are changed back before they go anywhere.
    """
    ports = layout.ports.values()
    yield _names("tunnelled", (p.device for p in ports if p.segment.network_type == "vxlan"))
    # nft cannot compare two fields, so each byte of ARP's two addresses is looked up as a pair.
    pairs = [f"@nh,{112 + bit},8 . @nh,{192 + bit},8" for bit in (0, 8, 16, 24)]
    yield _collection("set ~equal", f"typeof {pairs[0]}", (f"{n} . {n}" for n in range(256)))
    gratuitous = " ".join(f"{pair} @~equal" for pair in pairs)
    advertisement = "icmpv6 type nd-neighbor-advert"
    yield _chain(
        "disguise",
        "meta pkttype != { broadcast, multicast } accept",
        "iifname != @~tunnelled accept",
        f"arp operation request {gratuitous} arp operation set rrequest",
        f"arp operation reply {gratuitous} arp operation set rreply",
        f"{advertisement} {_FLAGS} set {_FLAGS} | {_SOLICITED:#x}",
    )
    yield _chain(
        "reveal",
        "arp operation rrequest arp operation set request",
        "arp operation rreply arp operation set reply",
        f"{advertisement} {_FLAGS} set {_FLAGS} & {0xFFFF ^ _SOLICITED:#x}",
    )
    # A port that received what the agent announces for it would take its address for a duplicate.
    own = (f'"{port.device}" . {port.mac}' for port in ports)
    yield _collection("set ~own", "type ifname . ether_addr", own)
    yield _chain("from_host", "oifname . ether saddr @~own drop")


def _anti_spoofing(ports: Sequence[Port]) -> Iterator[str]:
    """Single addresses are looked up in sets. The rare pair that is a whole prefix gets rules."""
    macs = {f'"{port.device}" . {port.mac}' for port in ports}
    single: dict[int, set[str]] = {4: set(), 6: set()}
    targets, prefix_rules, target_rules = set(), [], []
    for port in ports:
        for source in port.sources or ():
            tap, mac, prefix = f'"{port.device}"', source.mac, source.prefix
            first = prefix.network_address
            macs.add(f"{tap} . {mac}")
            if prefix.prefixlen == prefix.max_prefixlen:
                single[prefix.version].add(f"{tap} . {mac} . {first}")
                if prefix.version == 6:
                    targets.add(f"{tap} . {int(first):#x}")
            elif prefix.version == 4:
                prefix_rules.append(f"iifname {tap} ether saddr {mac} ip saddr {prefix}")
                prefix_rules.append(f"iifname {tap} arp saddr ether {mac} arp saddr ip {prefix}")
            else:
                prefix_rules.append(f"iifname {tap} ether saddr {mac} ip6 saddr {prefix}")
                within = f"& {int(prefix.netmask):#x} == {int(first):#x}"
                target_rules.append(f"iifname {tap} {_TARGET} {within} return")
    yield _names("secured", (port.device for port in ports))
    yield _collection("set ~macs", "type ifname . ether_addr", macs)
    yield _collection("set ~targets", f"typeof iifname . {_TARGET}", targets)
    for version, elements in single.items():
        yield _collection(
            f"set ~ipv{version}", f"type ifname . ether_addr . ipv{version}_addr", elements
        )
    yield _chain("advertised", f"iifname . {_TARGET} @~targets return", *target_rules, "drop")
    yield _chain(
        "anti_spoofing",
        "iifname . ether saddr != @~macs drop",
        "jump ~plain_frames",
        "meta protocol ip udp sport 67 udp dport 68 drop",
        "meta protocol ip6 udp sport 547 udp dport 546 drop",
        "icmpv6 type { nd-router-advert, nd-redirect } drop",
        "icmpv6 type nd-neighbor-advert jump ~advertised",
        "iifname . ether saddr . ip saddr @~ipv4 accept",
        "iifname . ether saddr . ip6 saddr @~ipv6 accept",
        "iifname . arp saddr ether . arp saddr ip @~ipv4 accept",
        # What a machine sends before it has an address.
        "ip saddr 0.0.0.0 ip daddr 255.255.255.255 udp sport 68 udp dport 67 accept",
        "arp saddr ip 0.0.0.0 arp operation request accept",
        f"ip6 saddr :: icmpv6 type {{ nd-neighbor-solicit, {_FROM_HOSTS} }} accept",
        *(f"{rule} accept" for rule in prefix_rules),
        "drop",
    )


def _inet_table(layout: Layout, marks: Mapping[str, int]) -> Iterator[str]:
    # Ports with the same rules share their chains, and rules with the same remotes their set.
    profiles: dict[frozenset[Rule], list[int]] = {}
    for port in layout.ports.values():
        if port.rules is not None:
            profiles.setdefault(port.rules, []).append(marks[port.device])
    remotes = {(r.ip_version, r.remotes) for rules in profiles for r in rules if r.remotes}
    sets = {key: f"remotes{number}" for number, key in enumerate(remotes)}
    for (version, prefixes), name in sets.items():
        declaration = f"type ipv{version}_addr; flags interval"
        yield _collection(f"set ~{name}", declaration, _collapse(version, prefixes))
    yield _chain(
        "always_sent",
        "meta mark set 0",
        "meta nfproto ipv4 udp sport 68 udp dport 67 accept",
        "meta nfproto ipv6 udp sport 546 udp dport 547 accept",
        f"icmpv6 type {{ {_NEIGHBOUR}, {_FROM_HOSTS} }} accept",
    )
    yield _chain(
        "always_received",
        "meta mark set 0",
        "meta nfproto ipv4 udp sport 67 udp dport 68 accept",
        "meta nfproto ipv6 udp sport 547 udp dport 546 accept",
        f"icmpv6 type {{ nd-router-advert, {_NEIGHBOUR}, mld-listener-query }} accept",
    )
    for number, rules in enumerate(profiles):
        yield from _profile(number, rules, sets)
    for way in ("sent", "received"):
        jumps = (
            f"{mark} : goto ~{way}{number}"
            for number, sharers in enumerate(profiles.values())
            for mark in sharers
        )
        yield _collection(f"map ~{way}", "type mark : verdict", jumps)
        yield _chain(way, f"meta mark vmap @~{way}")
    # Networks may use the same addresses, so each has its own connections.
    zones = _numbers(layout.private_bridges)
    pairs = (f'"{name}" : {zones[index]}' for index, name in layout.private_bridges.items())
    yield _collection("map ~zones", "typeof iifname : ct zone", pairs)
    yield _chain("zone", "ct zone set iifname map @~zones")


def _profile(number: int, rules: frozenset[Rule], sets: Mapping[Any, str]) -> Iterator[str]:
    def accepts(direction: str, stateful: bool) -> list[str]:
        chosen = (r for r in rules if (r.direction, r.stateful) == (direction, stateful))
        return sorted({f"{match} accept" for rule in chosen if (match := _match(rule, sets))})

    errors = ["ct state related accept"] if any(rule.stateful for rule in rules) else []
    for way, original, reply in (("sent", "egress", "ingress"), ("received", "ingress", "egress")):
        yield _chain(f"{original}{number}", *accepts(original, stateful=True), "drop")
        yield _chain(
            f"{way}{number}",
            f"jump ~always_{way}",
            *errors,
            *accepts(original, stateful=False),
            f"ct direction original goto ~{original}{number}",
            f"ct direction reply goto ~{reply}{number}",
            "drop",
        )


def _collapse(version: int, prefixes: Iterable[Prefix]) -> Sequence[Prefix]:
    """nft refuses a set whose elements overlap."""
    same_version: list[Any] = [prefix for prefix in prefixes if prefix.version == version]
    return list(ipaddress.collapse_addresses(same_version))


def _match(rule: Rule, sets: Mapping[Any, str]) -> str | None:
    words = [f"meta nfproto ipv{rule.ip_version}"]
    if rule.protocol is not None:
        words.append(f"meta l4proto {rule.protocol}")
    ports = rule.ports
    if rule.protocol in _ICMP and rule.icmp_type is not None:
        # A connection keeps ICMP's type and code where it keeps another protocol's port.
        low, high = (0, 255) if rule.icmp_code is None else (rule.icmp_code, rule.icmp_code)
        ports = rule.icmp_type << 8 | low, rule.icmp_type << 8 | high
    if ports:
        span = ports[0] if ports[0] == ports[1] else f"{ports[0]}-{ports[1]}"
        in_packet = "@th,0,16" if rule.protocol in _ICMP else "th dport"
        words.append(f"{'ct original proto-dst' if rule.stateful else in_packet} {span}")
    if rule.remotes is not None:
        if not rule.remotes:
            return None
        end = "saddr" if rule.direction == "ingress" else "daddr"
        name = sets[rule.ip_version, rule.remotes]
        tracked = "ct original " if rule.stateful else ""
        words.append(f"{tracked}{_IP[rule.ip_version]} {end} @~{name}")
    return " ".join(words)
