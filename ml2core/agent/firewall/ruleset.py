"""The nftables rules of one router port in a firewall group.

Every packet is filtered by how its connection began, so a changed rule also ends the connections
that it no longer allows, with nothing to clear afterwards.
"""

import hashlib
from collections.abc import Iterator
from ipaddress import ip_network

from ml2core.api import ResourceDict, parsers

_VERDICTS = {"allow": "goto {chain}-allow", "deny": "drop", "reject": "reject"}
_NAMED = ("tcp", "udp")
_PORT = parsers.integer(0, 65535)


def render(device: str, group: ResourceDict) -> str:
    """Directions are the subnet's: ingress is what the router sends out of the port."""
    return "\n".join(
        line
        for chain, there, back in (("ingress", "oif", "iif"), ("egress", "iif", "oif"))
        for line in _direction(chain, f'{there}name "{device}"', f'{back}name "{device}"', group)
    )


def _direction(chain: str, there: str, back: str, group: ResourceDict) -> Iterator[str]:
    """Each has a hook of its own, so a packet passes only if every port that it crosses agrees."""
    listed = group[f"{chain}_rule_list"] if group["admin_state_up"] else []
    rules = [_rule(chain, rule) for rule in listed if rule["enabled"]]
    # The connections that these very rules have allowed, which need not go through them again.
    allowed = f"{chain}-{hashlib.sha256(repr(rules).encode()).hexdigest()[:12]}"
    yield f"set {allowed} {{ typeof ct id; flags dynamic,timeout; timeout 30s; size 65536; }}"
    yield f"chain {chain}-allow {{"
    yield f"ct state established add @{allowed} {{ ct id }}"
    yield "accept\n}"
    yield f"chain {chain}-rules {{"
    if group["admin_state_up"]:
        yield "ct state related accept"
        yield f"ct state established ct id @{allowed} accept"
    yield from rules
    yield "drop\n}"
    yield f"chain {chain} {{"
    yield "type filter hook forward priority filter; policy accept;"
    yield f"{there} ct state invalid,untracked drop"
    yield f"{there} ct direction original goto {chain}-rules"
    yield f"{back} ct direction reply goto {chain}-rules\n}}"


def _rule(chain: str, rule: ResourceDict) -> str:
    version = parsers.one_of(4, 6)(rule["ip_version"])
    words = [f"meta nfproto ipv{version}"]
    if (protocol := rule["protocol"]) == "icmp":
        words.append(f"meta l4proto {1 if version == 4 else 58}")
    elif protocol is not None:
        words.append(f"meta l4proto {protocol if protocol in _NAMED else int(protocol)}")
    # The source of the replies is the destination, with a floating IP already translated.
    for end, side in (("source", "original"), ("destination", "reply")):
        if address := rule[f"{end}_ip_address"]:
            prefix = ip_network(parsers.cidr(str(ip_network(address, strict=False))))
            words.append(f"ct {side} {'ip' if version == 4 else 'ip6'} saddr {prefix}")
        if ports := rule[f"{end}_port"]:
            numbers = dict.fromkeys(str(_PORT(each)) for each in ports.split(":"))
            words.append(f"ct {side} proto-src {'-'.join(numbers)}")
    return " ".join([*words, _VERDICTS[rule["action"]].format(chain=chain)])
