"""The rules, policies and groups of neutron-fwaas."""

from collections.abc import Iterator

from ml2core.api import Document, constants

from ..conversion import Conversion, Page, flags, pick, service, standard_attributes
from ..report import Feature
from ..source import Row

_FIREWALL = service("firewall", "Firewall rules, policies and groups go.", "firewall_v2")
_ON_ROUTERS = Feature(
    "firewall-on-routers", "These groups' routers would forward everything.", _FIREWALL.cure, False
)
_ON_VMS = Feature(
    "firewall-on-vms",
    "This server's firewall groups guard only routers, so these ports would be more open.",
    "Give the ports security groups, and take them out of their firewall groups in Neutron.",
    optional=False,
)
_IDLE_ON_VMS = Feature(
    "idle-firewall-on-vms", "These ports leave their firewall groups, which no L2 agent enforces."
)
_POLICIES = ("ingress_firewall_policy_id", "egress_firewall_policy_id")
_MATCH = ("action", "ip_version", "source_ip_address", "destination_ip_address")


def _each(page: Page) -> Iterator[tuple[Row, Document]]:
    """Older releases have a description in the row itself, and no other standard attribute."""
    for row, document in page:
        if "revision_number" not in document:
            document |= standard_attributes(row)
        yield row, document | flags(row, "shared")


def _port_range(row: Row, end: str) -> str | None:
    low, high = row[f"{end}_port_range_min"], row[f"{end}_port_range_max"]
    return None if not low else str(low) if high in (None, low) else f"{low}:{high}"


def _rules(page: Page) -> Iterator[Document]:
    for row, rule in _each(page):
        rule |= pick(row, "protocol", *_MATCH) | flags(row, "enabled")
        yield rule | {f"{end}_port": _port_range(row, end) for end in ("source", "destination")}


def _policies(page: Page) -> Iterator[Document]:
    listed = page.many("firewall_policy_rule_associations_v2", "firewall_policy_id")
    for row, policy in _each(page):
        own = sorted(listed[row["id"]], key=lambda each: each["position"] or 0)
        rules = [each["firewall_rule_id"] for each in own]
        yield policy | flags(row, "audited") | {"firewall_rules": rules}


def _groups(page: Page) -> Iterator[Document]:
    # Neutron puts new VMs' ports in a default group. Here it is a group like any other.
    page.one("default_firewall_groups", "firewall_group_id")
    members = page.values("firewall_group_port_associations_v2", "firewall_group_id", "port_id")
    ports = page.imported("port", (each for ids in members.values() for each in ids))
    on_vms = _ON_VMS if _l2_agents_filter(page) else _IDLE_ON_VMS
    for row, group in _each(page):
        guarded = []
        for port in filter(None, map(ports.get, members[row["id"]])):
            if port["device_owner"] == constants.DEVICE_OWNER_ROUTER_INTERFACE:
                guarded.append(port["id"])
            else:
                is_routers = port["device_owner"].startswith("network:router")
                page.report.lose(_ON_VMS if is_routers else on_vms, "port", port["id"])
        if guarded and "firewall_group" not in page.server.engine.kinds:
            page.report.lose(_ON_ROUTERS, "firewall_group", row["id"])
        loaded = {"ACTIVE": True, "DOWN": True, "ERROR": False}.get(row["status"])
        yield (
            group
            | pick(row, *_POLICIES)
            | flags(row, "admin_state_up")
            | {
                "ports": guarded,
                "status": (guarded and row["status"]) or "INACTIVE",
                "_generation": 1,
                "_loaded": {} if loaded is None else dict.fromkeys(guarded, loaded),
            }
        )


def _l2_agents_filter(page: Page) -> bool:
    return any(
        "fwaas_v2" in (agent["configurations"].get("extensions") or ())
        for agent in page.server.engine.find("agent")
        if agent["agent_type"] != constants.AGENT_TYPE_L3
    )


CONVERSIONS = (
    Conversion(
        "firewall_rules_v2", "firewall_rule", _rules, _FIREWALL, checked=("protocol", *_MATCH)
    ),
    Conversion("firewall_policies_v2", "firewall_policy", _policies, _FIREWALL),
    Conversion("firewall_groups_v2", "firewall_group", _groups, _FIREWALL),
)
