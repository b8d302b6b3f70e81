"""The nftables rules that limit and mark the traffic of a gateway's addresses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from ml2core.api import ResourceDict

_BYTES_IN_A_KILOBIT = 125
# The kernel multiplies their sum by 10**9 in 64 bits. The rate is 100 Gbit/s.
_MAX_RATE, _MAX_BURST = 12_500_000_000, 2**30
# Both see the outer address: one is before the translation, and the other after it.
_HOOKS = {
    "ingress": ("prerouting priority mangle", "iifname", "daddr"),
    "egress": ("postrouting priority srcnat + 10", "oifname", "saddr"),
}


@dataclass(frozen=True)
class Subject:
    """Addresses that share the limits of one policy."""

    addresses: Sequence[IPv4Address]
    rules: Sequence[ResourceDict]


def render(device: str, mtu: int, subjects: Sequence[Subject]) -> str:
    """Empty if there is nothing to enforce."""
    lines = []
    for direction, (hook, link, end) in _HOOKS.items():
        jumps = []
        for subject in subjects:
            if statements := list(_statements(subject.rules, direction, mtu)):
                chain = f"{direction}-{subject.addresses[0]}"
                lines += [f"chain {chain} {{", *statements, "}"]
                jumps += [f"{address} : jump {chain}" for address in subject.addresses]
        if jumps:
            lines += [
                f"chain {direction} {{",
                f"type filter hook {hook}; policy accept;",
                f'{link} "{device}" ip {end} vmap {{ {", ".join(jumps)} }}',
                "}",
            ]
    return "\n".join(lines)


def _statements(rules: Sequence[ResourceDict], direction: str, mtu: int) -> Iterator[str]:
    for rule in rules:
        if rule["type"] == "dscp_marking" and direction == "egress":
            yield f"ip dscp set {int(rule['dscp_mark'])}"
        # A limit of 0 is no limit.
        elif (
            rule["type"] == "bandwidth_limit"
            and rule["direction"] == direction
            and rule["max_kbps"]
        ):
            rate = min(int(rule["max_kbps"]) * _BYTES_IN_A_KILOBIT, _MAX_RATE)
            # The kernel's bucket holds a second of the rate, and its `burst` comes on top. One
            # that holds less than a packet would pass nothing.
            bucket = max(int(rule["max_burst_kbps"]) * _BYTES_IN_A_KILOBIT, mtu)
            burst = min(max(bucket - rate, 0), _MAX_BURST)
            yield f"limit rate over {rate} bytes/second burst {burst} bytes drop"
