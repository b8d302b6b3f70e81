"""Security groups and their rules."""

from collections.abc import Iterator
from ipaddress import ip_network

from ml2core.api import Document

from ..conversion import INVALID, Conversion, Page, flags, pick
from ..report import Feature
from ..source import Row

SECURITY_GROUPS = Feature(
    "security-groups",
    "Ports would take all traffic.",
    "Import with [securitygroup] enable_security_group = true. It can be turned off afterwards.",
    optional=False,
)
_UNUSED = Feature(
    "security-group-settings",
    "Address groups and default rules go. They have no effect while security groups are off.",
    SECURITY_GROUPS.cure,
)
_CHECKED = ("protocol", "remote_ip_prefix", "port_range_min", "port_range_max")


def _address_groups(page: Page) -> Iterator[Document]:
    addresses = page.values("address_associations", "address_group_id", "address")
    for row, group in page:
        yield group | {"addresses": sorted({_normalized(a) or a for a in addresses[row["id"]]})}


def _groups(page: Page) -> Iterator[Document]:
    default_for = page.value("default_security_group", "security_group_id", "project_id")
    for row, group in page:
        if row["id"] in default_for:
            group["_default_for"] = default_for[row["id"]]
        yield group | flags(row, "stateful")


def _match(row: Row) -> Document:
    return pick(row, "port_range_min", "port_range_max", "remote_group_id") | {
        "direction": row["direction"],
        "ethertype": row["ethertype"] or "IPv4",
        "protocol": (row["protocol"] or "").lower() or None,
        "remote_ip_prefix": row["remote_ip_prefix"] or None,
        "remote_address_group_id": row["remote_address_group_id"],
    }


def _normalized(prefix: str | None) -> str | None:
    try:
        return str(ip_network(prefix or "", strict=False))
    except ValueError:
        return None


def _rules(page: Page) -> Iterator[Document]:
    defaults = page.one("default_security_group", "security_group_id", key="security_group_id")
    # Neutron shows null for the rules that a group starts with.
    descriptions = page.value("standardattributes", "id", "description", key="standard_attr_id")
    for row, rule in page:
        rule |= _match(row) | pick(row, "security_group_id")
        rule["description"] = descriptions[row["standard_attr_id"]]
        rule["normalized_cidr"] = _normalized(row["remote_ip_prefix"])
        yield rule | {"belongs_to_default_sg": row["security_group_id"] in defaults}


def _default_rules(page: Page) -> Iterator[Document]:
    groups = page.imported("security_group", (row["remote_group_id"] for row in page.rows))
    others = page.imported("address_group", (row["remote_address_group_id"] for row in page.rows))
    for row, rule in page:
        rule |= _match(row) | flags(row, "used_in_default_sg", "used_in_non_default_sg")
        if row["remote_group_id"] in groups:
            rule["_remote_group"] = row["remote_group_id"]
        # Neutron keeps these after the resource that they name is deleted.
        remotes = {row["remote_group_id"], row["remote_address_group_id"]} - {None, "PARENT"}
        if remotes - {*groups, *others}:
            page.report.lose(INVALID, "remote group of default_security_group_rule", row["id"])
        yield rule


CONVERSIONS = (
    Conversion("address_groups", "address_group", _address_groups, _UNUSED),
    Conversion("securitygroups", "security_group", _groups, SECURITY_GROUPS),
    Conversion(
        "securitygrouprules", "security_group_rule", _rules, SECURITY_GROUPS, checked=_CHECKED
    ),
    Conversion(
        "securitygroupdefaultrules",
        "default_security_group_rule",
        _default_rules,
        _UNUSED,
        checked=_CHECKED,
    ),
)
