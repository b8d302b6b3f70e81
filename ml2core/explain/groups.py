"""What the rules of security groups allow."""

from collections.abc import Iterable

from ml2core.api import Dataplane, Document, constants
from ml2core.inventory import Inventory

from .packet import Packet, covers, is_in
from .trail import label

_ICMP = (1, 58)


def groups_of(cloud: Inventory, port: Document) -> list[Document]:
    return cloud.get_all("security_group", port.get("security_groups", ()))


def rules_of(groups: Iterable[Document], direction: str) -> list[Document]:
    return [r for g in groups for r in g["security_group_rules"] if r["direction"] == direction]


def allows(cloud: Inventory, rule: Document, packet: Packet, dataplane: Dataplane) -> bool | None:
    """None if it depends on the port that the client picks."""
    number = _protocol_number(rule)
    if rule["ethertype"] != f"IPv{packet.version}" or number not in (None, packet.protocol_number):
        return False
    remote = packet.source if rule["direction"] == "ingress" else packet.destination
    prefixes = _remotes(cloud, rule, dataplane)
    if prefixes is not None and not any(is_in(remote, each) for each in prefixes):
        return False
    low, high = rule["port_range_min"], rule["port_range_max"]
    if low is None:
        return True
    if number in _ICMP:
        return low == packet.icmp_type and high in (None, 0)
    return covers(range(low, high + 1), packet.destination_ports)


def spell(cloud: Inventory, rule: Document) -> str:
    """Such as "IPv4 tcp port 22 from 192.0.2.0/24"."""
    words = [rule["ethertype"], rule["protocol"] or "any protocol"]
    low, high = rule["port_range_min"], rule["port_range_max"]
    if low is not None and _protocol_number(rule) in _ICMP:
        words.append(f"type {low}" if high is None else f"type {low} code {high}")
    elif low is not None:
        words.append(f"port {low}" if low == high else f"ports {low} to {high}")
    remote = rule["remote_ip_prefix"] or "anywhere"
    if group := cloud.get("security_group", rule["remote_group_id"]):
        remote = f"the members of {label('group', group)}"
    if group := cloud.get("address_group", rule.get("remote_address_group_id")):
        remote = label("address group", group)
    return " ".join([*words, "from" if rule["direction"] == "ingress" else "to", remote])


def _protocol_number(rule: Document) -> int | None:
    protocol = rule["protocol"]
    number = int(constants.IP_PROTOCOL_MAP.get(protocol, protocol or 0))
    return 58 if number == 1 and rule["ethertype"] == "IPv6" else number or None


def _remotes(cloud: Inventory, rule: Document, dataplane: Dataplane) -> list[str] | None:
    if group_id := rule.get("remote_address_group_id"):
        return list(cloud.require("address_group", group_id)["addresses"])
    if group_id := rule["remote_group_id"]:
        members = cloud.find("port", security_groups=[group_id])
        entries = [each for port in members for each in port["fixed_ips"]]
        if dataplane.remote_groups_cover_pairs:
            entries += (each for port in members for each in port["allowed_address_pairs"])
        return [each["ip_address"] for each in entries]
    return [rule["remote_ip_prefix"]] if rule["remote_ip_prefix"] else None
