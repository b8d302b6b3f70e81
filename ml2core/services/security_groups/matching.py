"""What a rule matches: protocols, ports and prefixes, with their checks."""

import contextlib
import re
import reprlib
from collections.abc import Hashable, Iterable, Sequence
from ipaddress import ip_interface, ip_network
from typing import Any

from ml2core.api import Attribute, BadRequest, Document, InUse, parsers
from ml2core.api.constants import IP_PROTOCOL_MAP

_WITH_PORTS = ("dccp", "sctp", "tcp", "udp", "udplite")
_REMOTES = ("remote_ip_prefix", "remote_group_id", "remote_address_group_id")
_ANYWHERE = frozenset({None, "0.0.0.0/0", "::/0"})
_ICMP = (1, 58)
_ONLY_IPV6 = (41, 43, 44, 58, 59, 60)
_ICMP_IN_IPV6 = {"icmp": "ipv6-icmp", "icmpv6": "ipv6-icmp", "1": "58"}


@parsers.described(type=["string", "integer", "null"])
def parse_protocol(value: Any) -> str | None:
    text = str(value).lower()
    if value is None or text == "any":
        return None
    if text in IP_PROTOCOL_MAP:
        return text
    if re.fullmatch("[0-9]{1,3}", text) and int(text) <= 255:
        return str(int(text))
    raise BadRequest(
        f"The protocol {reprlib.repr(value)} is unknown. Use null, a number from 0 to 255, or one "
        f"of {', '.join(IP_PROTOCOL_MAP)}.",
        error_type="SecurityGroupRuleInvalidProtocol",
    )


@parsers.described(enum=["IPv4", "IPv6"])
def parse_ethertype(value: Any) -> str:
    for ethertype in ("IPv4", "IPv6"):
        if str(value).lower() == ethertype.lower():
            return ethertype
    raise BadRequest(
        f"The ethertype {reprlib.repr(value)} is unknown. Use IPv4 or IPv6.",
        error_type="SecurityGroupRuleInvalidEtherType",
    )


@parsers.described(type=["integer", "null"], minimum=0, maximum=65535)
def parse_port(value: Any) -> int | None:
    try:
        return parsers.optional(parsers.integer(0, 65535))(value)
    except ValueError:
        raise _bad_port(value) from None


@parsers.described(type=["string", "null"])
def parse_prefix(value: Any) -> str | None:
    """Host bits are kept, since clients compare the reply with what they sent."""
    if value in (None, ""):
        return None
    if isinstance(value, str) and "%" not in value:
        with contextlib.suppress(ValueError):
            return str(ip_interface(value))
    raise BadRequest(
        f"The remote_ip_prefix {reprlib.repr(value)} is not a CIDR, such as 192.0.2.0/24.",
        error_type="InvalidCIDR",
    )


@parsers.described(type="string")
def parse_id(value: Any) -> str:
    """What is no UUID names no group, and so gets a 404."""
    try:
        return parsers.identifier(value)
    except ValueError:
        return parsers.text()(value)


@parsers.described(type=["string", "null"])
def _parse_remote_id(value: Any) -> str | None:
    return None if value in (None, "") else parse_id(value)


#: What a rule and a default rule have in common.
ATTRIBUTES = (
    Attribute("direction", parsers.one_of("ingress", "egress"), required=True, allow_put=False),
    Attribute("ethertype", parse_ethertype, default="IPv4", allow_put=False),
    Attribute("protocol", parse_protocol, default=None, allow_put=False),
    Attribute("port_range_min", parse_port, default=None, allow_put=False),
    Attribute("port_range_max", parse_port, default=None, allow_put=False),
    Attribute("remote_ip_prefix", parse_prefix, default=None, allow_put=False),
    Attribute("remote_group_id", _parse_remote_id, default=None, allow_put=False),
    Attribute("remote_address_group_id", _parse_remote_id, default=None, allow_put=False),
)


def protocol_number(rule: Document) -> int | None:
    """None for any protocol, which is also what 0 stands for."""
    protocol = rule["protocol"]
    return int(IP_PROTOCOL_MAP.get(protocol, protocol or 0)) or None


def completed(rule: Document) -> Document:
    """Check a new rule's attributes against each other, and add those that follow from them."""
    rule = dict(rule)
    if rule["ethertype"] == "IPv6":
        rule["protocol"] = _ICMP_IN_IPV6.get(rule["protocol"], rule["protocol"])
    elif protocol_number(rule) in _ONLY_IPV6:
        raise BadRequest(
            f"The protocol {rule['protocol']} needs the ethertype IPv6.",
            error_type="SecurityGroupEthertypeConflictWithProtocol",
        )
    # As in Neutron, every port is no range at all, whatever the protocol.
    if (rule["port_range_min"], rule["port_range_max"]) == (1, 65535):
        rule["port_range_min"] = rule["port_range_max"] = None
    _check_ports(rule)
    if sum(bool(rule[key]) for key in _REMOTES) > 1:
        raise BadRequest(
            f"A rule takes only one of {', '.join(_REMOTES)}.",
            error_type="SecurityGroupMultipleRemoteEntites",
        )
    if rule["remote_ip_prefix"]:
        prefix = ip_network(rule["remote_ip_prefix"], strict=False)
        if rule["ethertype"] != f"IPv{prefix.version}":
            raise BadRequest(
                f"Conflicting value ethertype {rule['ethertype']} for CIDR {prefix}; use "
                f"IPv{prefix.version}.",
                error_type="SecurityGroupRuleParameterConflict",
            )
        rule["normalized_cidr"] = str(prefix)
    return rule


def quick_test(new: Sequence[Document]) -> dict[str, set[Any]]:
    """For two attributes in which most rules differ, the values that a duplicate can have."""
    lows, prefixes = {r["port_range_min"] for r in new}, {r["remote_ip_prefix"] for r in new}
    return {
        # An old rule may spell every port as a range.
        "port_range_min": lows | {1} if None in lows else lows,
        "remote_ip_prefix": prefixes | _ANYWHERE if prefixes & _ANYWHERE else prefixes,
    }


def refuse_duplicates(
    present: Iterable[Document], new: Sequence[Document], error_types: tuple[str, str]
) -> None:
    """The errors are for a rule that exists, and for one that is sent twice."""
    for name, values in quick_test(new).items():
        present = [rule for rule in present if rule[name] in values]
    ids = {_meaning(rule): rule["id"] for rule in present}
    sent: set[Hashable] = set()
    for meaning in map(_meaning, new):
        if meaning in ids:
            # Clients that make a rule only if it is missing read the id from these words.
            raise InUse(
                f"Security group rule already exists. Rule id is {ids[meaning]}.",
                error_type=error_types[0],
            )
        if meaning in sent:
            raise InUse(
                "Two rules of the request allow the same traffic; send one of them.",
                error_type=error_types[1],
            )
        sent.add(meaning)


def _meaning(rule: Document) -> Hashable:
    """Equal for duplicates. As in Neutron, host bits and the protocol 0 make a difference."""
    ports = rule["port_range_min"], rule["port_range_max"]
    prefix = rule["remote_ip_prefix"]
    return (
        rule["direction"],
        rule["ethertype"],
        None if rule["protocol"] is None else protocol_number(rule) or 0,
        (None, None) if ports == (1, 65535) else ports,
        None if prefix in _ANYWHERE else prefix,
        rule["remote_group_id"],
        rule.get("remote_address_group_id"),
    )


# Clients such as Tempest match on the opening words of these messages.
def _bad_port(value: Any) -> BadRequest:
    return BadRequest(
        f"Invalid value for port {reprlib.repr(value)}; a port is from 1 to 65535.",
        error_type="SecurityGroupInvalidPortValue",
    )


def _check_ports(rule: Document) -> None:
    low, high, number = rule["port_range_min"], rule["port_range_max"], protocol_number(rule)
    if low is None and high is None:
        return
    if rule["protocol"] is None:
        raise BadRequest(
            "A rule with a port range needs a protocol.",
            error_type="SecurityGroupProtocolRequiredWithPorts",
        )
    if number in _ICMP:
        _check_icmp(low, high)
    elif number not in [IP_PROTOCOL_MAP[name] for name in _WITH_PORTS]:
        raise BadRequest(
            f"The protocol {rule['protocol']} has no ports; {', '.join(_WITH_PORTS)} have.",
            error_type="SecurityGroupInvalidProtocolForPort",
        )
    elif 0 in (low, high):
        raise _bad_port(0)
    elif low is None or high is None or low > high:
        raise BadRequest(
            "port_range_min must be <= port_range_max, and a range needs both.",
            error_type="SecurityGroupInvalidPortRange",
        )


def _check_icmp(icmp_type: int | None, code: int | None) -> None:
    for name, value in (("type (port_range_min)", icmp_type), ("code (port_range_max)", code)):
        if value is not None and value > 255:
            raise BadRequest(
                f"Invalid value for ICMP {name}: {value} is not between 0 and 255.",
                error_type="SecurityGroupInvalidIcmpValue",
            )
    if icmp_type is None:
        raise BadRequest(
            f"The ICMP type (port-range-min) is missing, which the code {code} needs.",
            error_type="SecurityGroupMissingIcmpType",
        )
