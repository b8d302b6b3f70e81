"""The translations of a router's port forwardings. Only parsed values get into the rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from ml2core.api import ResourceDict, parsers, stored

_PROTOCOLS = {"tcp": 6, "udp": 17, "dccp": 33, "sctp": 132}


@dataclass(frozen=True)
class Forwarding:
    protocol: str
    outer: IPv4Address
    outer_ports: range
    inner: IPv4Address
    #: As many as the outer ones, or just one.
    inner_ports: range

    def inner_port(self, outer_port: int) -> int:
        return self.inner_ports[self.outer_ports.index(outer_port) % len(self.inner_ports)]


def forwardings_of(router: ResourceDict) -> list[Forwarding]:
    return [
        Forwarding(
            parsers.one_of(*_PROTOCOLS)(each["protocol"]),
            IPv4Address(floating["floating_ip_address"]),
            stored.forwarded_ports(each, "external"),
            IPv4Address(each["internal_ip_address"]),
            stored.forwarded_ports(each, "internal"),
        )
        for floating in router.get("_pf_floatingips", ())
        for each in floating["port_forwardings"]
    ]


def render(forwardings: Sequence[Forwarding]) -> str:
    head = "chain prerouting {\ntype nat hook prerouting priority dstnat; policy accept;"
    return "\n".join([head, *map(_rule, forwardings), "}"])


def _rule(each: Forwarding) -> str:
    outer, inner = each.outer_ports, each.inner_ports
    ports = f"{outer[0]}-{outer[-1]}" if len(outer) > 1 else outer[0]
    match = f"ip daddr {each.outer} meta l4proto {_PROTOCOLS[each.protocol]} th dport {ports}"
    if inner == outer:
        return f"{match} dnat ip to {each.inner}"
    if len(inner) == 1:
        return f"{match} dnat ip to {each.inner}:{inner[0]}"
    # Given a range, the kernel would pick any port of it.
    pairs = ", ".join(f"{a} : {b}" for a, b in zip(outer, inner, strict=True))
    return f"{match} dnat ip to {each.inner} : th dport map {{ {pairs} }}"
