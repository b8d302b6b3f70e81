"""The northbound tables that the driver writes, and how a row is known in each."""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .ovsdb import Record

SWITCH, SWITCH_PORT = "Logical_Switch", "Logical_Switch_Port"
ROUTER, ROUTER_PORT = "Logical_Router", "Logical_Router_Port"
ROUTE, NAT, BALANCER = "Logical_Router_Static_Route", "NAT", "Load_Balancer"
DHCP, DNS, QOS = "DHCP_Options", "DNS", "QoS"
PORT_GROUP, ACL, ADDRESS_SET = "Port_Group", "ACL", "Address_Set"
CHASSIS_GROUP, CHASSIS = "HA_Chassis_Group", "HA_Chassis"

DROP_GROUP = "neutron_pg_drop"
FORWARDING_OWNER = "port_forwarding_plugin"
REVISION = "neutron:revision_number"

#: A table, and then what tells a row from the others there.
Key = tuple[str, ...]

_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_NAMESPACE = uuid.UUID("6f0f5d0c-52d6-4c0e-9c53-0b1c6f2f7a41")


@dataclass
class Row:
    """A row as it should be. What it does not name is left as it is."""

    key: Key
    #: In a map that others write too, None removes a key.
    columns: dict[str, Any]
    #: The rows that must list it, each with the column.
    holders: list[tuple[Key, str]] = field(default_factory=list)
    #: Columns that refer to one row, or to none.
    references: dict[str, Key | None] = field(default_factory=dict)
    #: By column, the keys of a map that are set only if they are missing.
    defaults: dict[str, dict[str, str]] = field(default_factory=dict)


def name_of(resource_id: str) -> str:
    """Of a network's switch, of a router, and of the chassis group of either."""
    return f"neutron-{resource_id}"


def group_name(group_id: str) -> str:
    return f"pg_{group_id}".replace("-", "_")


def address_set_name(group_id: str, version: int) -> str:
    return f"ag_{group_id}_ip{version}".replace("-", "_")


def switch_key(network_id: str) -> Key:
    return SWITCH, name_of(network_id)


def flag(value: object) -> str:
    return "true" if value else "false"


def uuid_of(key: Key) -> str:
    """A new row's. It follows from the key, so a row is still known after an edit by hand."""
    if key[0] == SWITCH:
        return key[1].removeprefix("neutron-")
    return str(uuid.uuid5(_NAMESPACE, " ".join(key)))


@dataclass(frozen=True)
class Table:
    #: Beside `external_ids` and `lists`.
    columns: tuple[str, ...]
    #: The rest of a row's key, given the row and the name of the row that lists it.
    identify: Callable[[Record, str], tuple[str, ...]]
    #: Whether a row is Neutron's or ours, and so is removed if no resource accounts for it.
    is_ours: Callable[[Record], object]
    #: The columns that list other rows, with their tables.
    lists: dict[str, str] = field(default_factory=dict)
    #: If False, the server drops a row once no other lists it.
    is_root: bool = True
    #: The maps in which others may keep keys too.
    shared: tuple[str, ...] = ("external_ids", "options", "other_config")


def _name(row: Record, holder: str) -> tuple[str, ...]:
    return tuple(row["name"])


def _tags(*keys: str) -> Callable[[Record, str], tuple[str, ...]]:
    return lambda row, holder: tuple(row["external_ids"].get(key, "") for key in keys)


def _has(*keys: str) -> Callable[[Record], bool]:
    return lambda row: any(key in row["external_ids"] for key in keys)


def _is_named(prefix: str) -> Callable[[Record], object]:
    return lambda row: re.fullmatch(prefix + _UUID, row["name"][0])


def _acl(row: Record, holder: str) -> tuple[str, ...]:
    """The drop group's ACLs come from no rule."""
    rule_id = row["external_ids"].get("neutron:security_group_rule_id")
    return (rule_id,) if rule_id else (holder, *row["match"], *map(str, row["priority"]))


def _nat(row: Record, holder: str) -> tuple[str, ...]:
    floating_id = row["external_ids"].get("neutron:fip_id")
    return (floating_id,) if floating_id else (holder, *row["logical_ip"], *row["external_ip"])


def _qos(row: Record, holder: str) -> tuple[str, ...]:
    owners = (row["external_ids"].get(key) for key in _QOS_OWNERS)
    return (next(filter(None, owners), ""), *row["direction"])


def _is_dns(row: Record) -> bool:
    """Neutron has one row for a network. Ours, one for a port, cost the same on any network."""
    tags = row["external_ids"]
    return "neutron:port_id" in tags or tags.get("ls_name", "").startswith("neutron-")


_QOS_OWNERS = ("neutron:port_id", "neutron:fip_id", "neutron:router_id")

TABLES = {
    SWITCH: Table(
        ("name", "other_config"),
        _name,
        _is_named("neutron-"),
        {"ports": SWITCH_PORT, "qos_rules": QOS, "dns_records": DNS, "load_balancer": BALANCER},
    ),
    SWITCH_PORT: Table(
        (
            *("name", "type", "options", "addresses", "port_security", "enabled", "parent_name"),
            *("tag", "tag_request", "dhcpv4_options", "dhcpv6_options", "ha_chassis_group"),
        ),
        _name,
        lambda row: _has("neutron:network_name")(row) or _is_named("provnet-")(row),
        is_root=False,
    ),
    DHCP: Table(
        ("cidr", "options"),
        _tags("subnet_id", "port_id"),
        lambda row: _has("subnet_id")(row) and _has(REVISION)(row),
        shared=("external_ids",),
    ),
    DNS: Table(("records",), _tags("neutron:port_id"), _is_dns),
    QOS: Table(
        ("priority", "direction", "match", "action", "bandwidth"),
        _qos,
        _has(*_QOS_OWNERS),
        is_root=False,
    ),
    PORT_GROUP: Table(
        ("name",), _name, _has("neutron:security_group_id"), {"ports": SWITCH_PORT, "acls": ACL}
    ),
    ACL: Table(
        ("priority", "direction", "match", "action"),
        _acl,
        _has("neutron:security_group_rule_id"),
        is_root=False,
    ),
    ADDRESS_SET: Table(("name", "addresses"), _name, _has("neutron:address_group_id")),
    ROUTER: Table(
        ("name", "enabled", "options"),
        _name,
        _is_named("neutron-"),
        {"ports": ROUTER_PORT, "static_routes": ROUTE, "nat": NAT, "load_balancer": BALANCER},
    ),
    ROUTER_PORT: Table(
        (
            *("name", "mac", "networks", "enabled", "options", "ipv6_ra_configs"),
            *("ha_chassis_group", "gateway_chassis"),
        ),
        _name,
        _has("neutron:network_name"),
        is_root=False,
    ),
    ROUTE: Table(
        ("ip_prefix", "nexthop"),
        lambda row, holder: (holder, *row["ip_prefix"], *row["nexthop"]),
        _has("neutron:is_static_route", "neutron:is_ext_gw"),
        is_root=False,
    ),
    # Neutron leaves no mark on SNAT rows. `Present` knows them by their gateway's address.
    NAT: Table(
        ("type", "logical_ip", "external_ip", "logical_port", "external_mac", "options"),
        _nat,
        _has("neutron:fip_id", "neutron:router_name"),
        is_root=False,
    ),
    BALANCER: Table(
        ("name", "protocol", "vips", "options"),
        _name,
        lambda row: row["external_ids"].get("neutron:device_owner") == FORWARDING_OWNER,
    ),
    CHASSIS_GROUP: Table(("name",), _name, _is_named("neutron-"), {"ha_chassis": CHASSIS}),
    CHASSIS: Table(
        ("chassis_name", "priority"),
        lambda row, holder: (holder, *row["chassis_name"]),
        lambda row: True,
        is_root=False,
    ),
}
