"""Security groups, as port groups with ACLs."""

from collections.abc import Iterator
from ipaddress import ip_network

from ml2core.api import Document, constants

from ..resources import Resources
from ..rows import (
    ACL,
    ADDRESS_SET,
    DROP_GROUP,
    PORT_GROUP,
    REVISION,
    Row,
    address_set_name,
    group_name,
)

_DROP, _ALLOW = 1000, 1002
#: The protocols whose ports OVN can match.
WITH_PORTS = {6: "tcp", 17: "udp", 132: "sctp"}
ICMP = (1, 58)

_FROM, _TO = f"inport == @{DROP_GROUP}", f"outport == @{DROP_GROUP}"
#: What a filtered port needs to get its addresses, whatever its rules say.
_ALWAYS = (
    f"{_FROM} && ip4 && udp.src == 68 && udp.dst == 67",
    f"{_FROM} && ip6 && udp.src == 546 && udp.dst == 547",
    f"{_FROM} && (nd || nd_rs || mldv1 || mldv2)",
    f"{_TO} && (nd || nd_ra || mldv1 || mldv2)",
)
#: Neutron has no such row. Without it, the database has been wiped or is still Neutron's.
MARKER = (ACL, DROP_GROUP, _ALWAYS[0], str(_ALLOW))


def rows(resources: Resources) -> Iterator[Row]:
    yield Row((PORT_GROUP, DROP_GROUP), {"name": DROP_GROUP})
    for match in (f"{_FROM} && ip", f"{_TO} && ip"):
        yield _acl((ACL, DROP_GROUP, match, str(_DROP)), DROP_GROUP, _DROP, match, "drop")
    for match in _ALWAYS:
        yield _acl((ACL, DROP_GROUP, match, str(_ALLOW)), DROP_GROUP, _ALLOW, match, "allow")
    for group in resources.groups.values():
        yield from _group(group)
    for group in resources.address_groups.values():
        yield from _address_sets(group)


def protocol_number(rule: Document) -> int:
    """0 for any."""
    return int(constants.IP_PROTOCOL_MAP.get(rule["protocol"], rule["protocol"] or 0))


def _acl(key: tuple[str, ...], group: str, priority: int, match: str, action: str) -> Row:
    direction = "from-lport" if match.startswith("inport") else "to-lport"
    columns = {"priority": priority, "direction": direction, "match": match, "action": action}
    return Row(key, columns, [((PORT_GROUP, group), "acls")])


def _group(group: Document) -> Iterator[Row]:
    name = group_name(group["id"])
    tags = {"neutron:security_group_id": group["id"]}
    yield Row((PORT_GROUP, name), {"name": name, "external_ids": tags})
    action = "allow-related" if group.get("stateful", True) else "allow-stateless"
    for rule in group["security_group_rules"]:
        acl = _acl((ACL, rule["id"]), name, _ALLOW, " && ".join(_terms(name, rule)), action)
        acl.columns["external_ids"] = {"neutron:security_group_rule_id": rule["id"]}
        yield acl


def _terms(name: str, rule: Document) -> Iterator[str]:
    """Only ids, numbers and parsed prefixes reach a match."""
    version = 4 if rule["ethertype"] == "IPv4" else 6
    is_ingress = rule["direction"] == "ingress"
    remote = f"ip{version}.{'src' if is_ingress else 'dst'}"
    yield f"{'outport' if is_ingress else 'inport'} == @{name}"
    yield f"ip{version}"
    if rule["remote_ip_prefix"]:
        yield f"{remote} == {ip_network(rule['remote_ip_prefix'], strict=False)}"
    if rule["remote_group_id"]:
        yield f"{remote} == ${group_name(rule['remote_group_id'])}_ip{version}"
    if rule.get("remote_address_group_id"):
        yield f"{remote} == ${address_set_name(rule['remote_address_group_id'], version)}"
    number, low, high = protocol_number(rule), rule["port_range_min"], rule["port_range_max"]
    if number in ICMP:
        yield (protocol := f"icmp{version}")
        limits = {"type ==": low, "code ==": high}
    elif number in WITH_PORTS:
        yield (protocol := WITH_PORTS[number])
        limits = {"dst ==": low} if low == high else {"dst >=": low, "dst <=": high}
    else:
        yield from [f"ip.proto == {number}"] if number else []
        return
    yield from (
        f"{protocol}.{test} {value:d}" for test, value in limits.items() if value is not None
    )


def _address_sets(group: Document) -> Iterator[Row]:
    tags = {"neutron:address_group_id": group["id"], REVISION: str(group["revision_number"])}
    for version in (4, 6):
        name = address_set_name(group["id"], version)
        own = [each for each in group["addresses"] if (":" in each) == (version == 6)]
        yield Row((ADDRESS_SET, name), {"name": name, "addresses": own, "external_ids": tags})
