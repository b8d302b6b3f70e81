"""Routers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from ml2core.api import Document, constants
from ml2core.plugin.binding.model import Binding

from ..conversion import Conversion, Page, flags, pick, service
from ..leftovers import FLAVORS
from ..report import Feature
from ..source import Row
from . import ovn, qos

ROUTERS = service("routers", "Routers and floating IPs stop working.", "router")
DISTRIBUTED = Feature(
    "dvr-and-ha",
    "Each of these routers is rebuilt on one L3 agent, and its traffic stops until it is.",
    "Change them in Neutron first, with `openstack router set --centralized --no-ha`.",
)
_GATEWAYS = Feature(
    "multiple-gateways",
    "A router here has one gateway, with neither ECMP nor BFD.",
    "Remove the other gateways in Neutron, and turn both off.",
    optional=False,
)
_SCOPES_APART = Feature(
    "routers-between-address-scopes",
    "These routers keep address scopes apart, and would forward between them.",
    "Give each scope a router of its own, or take the pools out of their scopes in Neutron.",
    optional=False,
)

#: Of ports that only distributed and HA routers need.
HELPER_OWNERS = (
    "network:router_ha_interface",
    "network:router_centralized_snat",
    "network:floatingip_agent_gateway",
)
_GATEWAY, _INTERFACE = (
    constants.DEVICE_OWNER_ROUTER_GATEWAY,
    constants.DEVICE_OWNER_ROUTER_INTERFACE,
)


def centralized(page: Page, key: str = "id") -> set[str]:
    """The routers that run on several hosts, and will run on one. OVN's have the same flags."""
    extras = page.one("router_extra_attributes", "router_id", key)
    flagged = {own_id for own_id, row in extras.items() if row["distributed"] or row["ha"]}
    return flagged - ovn.known(page, key)


def as_plain_port(port: Document) -> Document:
    """Of a `centralized` router. It is bound when the router is given to an agent."""
    owner = _GATEWAY if port["device_owner"] == _GATEWAY else _INTERFACE
    port = Binding("", constants.VNIC_NORMAL, {}).stored_in(port)
    return port | {"device_owner": owner, "status": constants.PORT_STATUS_DOWN, "_blocks": []}


def _routers(page: Page) -> Iterator[Document]:
    extras = page.one("router_extra_attributes", "router_id")
    routes = page.many("routerroutes", "router_id")
    policies = qos.policies_of(page, "qos_router_gw_policy_bindings", "router_id")
    schedules = page.schedules("routerl3agentbindings", "router_id", "l3_agent_id")
    automatic = page.one("auto_allocated_topologies", "router_id")
    port_ids = page.values("routerports", "router_id", "port_id")
    gateways = [row["gw_port_id"] for row in page.rows]
    ports = page.imported("port", [*gateways, *(i for ids in port_ids.values() for i in ids)])
    moved, scopes, on_ovn = centralized(page), _scopes(page, ports), ovn.known(page)
    for row, router in page:
        own_id, extra = row["id"], extras.get(row["id"], {})
        gateway = ports.get(row["gw_port_id"])
        inside = [ports[i] for i in port_ids[own_id] if i in ports and i != row["gw_port_id"]]
        page.lose_zone_hints(extra.get("availability_zone_hints"), "router", own_id)
        lost = {
            DISTRIBUTED: own_id in moved,
            FLAVORS: row["flavor_id"],
            _GATEWAYS: any(port["device_owner"] == _GATEWAY for port in inside)
            or any(extra.get(f"enable_default_route_{each}") for each in ("ecmp", "bfd")),
            # OVN has never kept them apart.
            _SCOPES_APART: own_id not in on_ovn
            and _joins_scopes([*inside, gateway] if gateway else inside, scopes),
        }
        for feature in filter(lost.get, lost):
            page.report.lose(feature, "router", own_id)
        router |= flags(row, "admin_state_up") | ({} if own_id in moved else schedules[own_id])
        if own_id in automatic:
            router["_auto_allocated"] = True
        yield router | {
            "status": row["status"] or "ACTIVE",
            "routes": [pick(each, "destination", "nexthop") for each in routes[own_id]],
            "external_gateway_info": gateway and _gateway_info(row, gateway, policies.get(own_id)),
            "_gateway": row["gw_port_id"],
            "_interfaces": [port["id"] for port in inside],
        }


def _gateway_info(router: Row, port: Document, policy_id: str | None) -> Document:
    info = {"network_id": port["network_id"], "external_fixed_ips": port["fixed_ips"]}
    return info | flags(router, "enable_snat") | ({"qos_policy_id": policy_id} if policy_id else {})


def _scopes(page: Page, ports: Mapping[str, Document]) -> dict[str, str | None]:
    """The address scope of each subnet that these ports are on."""
    ids = (ip["subnet_id"] for port in ports.values() for ip in port["fixed_ips"])
    pools = {each["id"]: each["subnetpool_id"] for each in page.imported("subnet", ids).values()}
    rows = page.source.having("subnetpools", "id", pools.values())
    scopes = {row["id"]: row["address_scope_id"] for row in rows}
    return {subnet_id: scopes.get(pool_id) for subnet_id, pool_id in pools.items()}


def _joins_scopes(ports: list[Document], scopes: Mapping[str, str | None]) -> bool:
    by_version = defaultdict(set)
    for ip in (ip for port in ports for ip in port["fixed_ips"]):
        by_version[":" in ip["ip_address"]].add(scopes[ip["subnet_id"]])
    return any(len(each) > 1 for each in by_version.values())


CONVERSIONS = (Conversion("routers", "router", _routers, ROUTERS),)
