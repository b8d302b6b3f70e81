"""Subnet pools, networks with their segments, and subnets."""

from collections.abc import Iterator
from ipaddress import ip_address
from operator import itemgetter

from ml2core.api import Document
from ml2core.plugin.segments import with_segments

from ..conversion import Conversion, Page, as_segment, flags, pick
from ..report import Feature
from . import dns, ovn, qos

PORT_SECURITY = Feature(
    "port-security",
    "Ports whose port security is off get anti-spoofing, and with no group take no traffic.",
    "Add port_security to [ml2] extension_drivers.",
)
_QINQ = Feature("qinq", "These networks no longer carry their ports' VLAN tags.")
_SEGMENT_NAMES = Feature("segment-names", "Segments lose their names, descriptions and tags.")
_ROUTED = Feature(
    "routed-networks",
    "Subnets are no longer tied to a segment, so a port may get an address that its host "
    "cannot use.",
)


def port_security(enabled: object) -> Document:
    """It is on by default, so only its being off needs the extension."""
    return {} if enabled in (None, True) else {"port_security_enabled": False}


def _pools(page: Page) -> Iterator[Document]:
    prefixes = page.values("subnetpoolprefixes", "subnetpool_id", "cidr")
    for row, pool in page:
        pool |= pick(row, "ip_version", "default_quota") | flags(row, "is_default")
        pool |= {f"{n}_prefixlen": str(row[f"{n}_prefixlen"]) for n in ("min", "default", "max")}
        yield pool | {"prefixes": prefixes[row["id"]]}


def _networks(page: Page) -> Iterator[Document]:
    segments = page.many("networksegments", "network_id")
    external = page.value("externalnetworks", "network_id", "is_default")
    secured = page.value("networksecuritybindings", "network_id", "port_security_enabled")
    policies = qos.policies_of(page, "qos_network_policy_bindings", "network_id")
    domains = page.one("networkdnsdomains", "network_id")
    automatic = page.one("auto_allocated_topologies", "network_id")
    schedules = page.schedules("networkdhcpagentbindings", "network_id", "dhcp_agent_id")
    ovn.check_networks(page)
    _check_segments(page.of(row for rows in segments.values() for row in rows))
    for row, network in page:
        own_id = row["id"]
        page.lose_zone_hints(row["availability_zone_hints"], "network", own_id)
        if row.get("qinq"):
            page.report.lose(_QINQ, "network", own_id)
        own = sorted(segments[own_id], key=itemgetter("segment_index", "id"))
        network |= pick(row, "mtu") | flags(row, "admin_state_up", "vlan_transparent")
        network |= port_security(secured.get(own_id)) | schedules[own_id]
        network |= dns.names(domains.get(own_id))
        if own_id in automatic:
            network["_auto_allocated"] = True
        network |= {
            "status": row["status"] or "ACTIVE",
            "router:external": own_id in external,
            "is_default": bool(external.get(own_id)),
            "qos_policy_id": policies.get(own_id),
            "_dynamic": [as_segment(each) for each in own if each["is_dynamic"]],
        }
        yield with_segments(network, [as_segment(each) for each in own if not each["is_dynamic"]])


def _check_segments(page: Page) -> None:
    for row, segment in page:
        if any(map(segment.get, ("name", "description", "tags"))):
            page.report.lose(_SEGMENT_NAMES, "segment", row["id"])


def _subnets(page: Page) -> Iterator[Document]:
    pools = page.many("ipallocationpools", "subnet_id")
    servers = page.many("dnsnameservers", "subnet_id")
    routes = page.many("subnetroutes", "subnet_id")
    service_types = page.values("subnet_service_types", "subnet_id", "service_type")
    published = page.value("subnet_dns_publish_fixed_ips", "subnet_id", "dns_publish_fixed_ip")
    for row, subnet in page:
        own_id = row["id"]
        if published.get(own_id):
            subnet["dns_publish_fixed_ip"] = True
        if row["segment_id"]:
            page.report.lose(_ROUTED, "subnet", own_id)
        subnet |= pick(row, "network_id", "ip_version", "cidr", "gateway_ip", "subnetpool_id")
        subnet |= pick(row, "ipv6_ra_mode", "ipv6_address_mode") | flags(row, "enable_dhcp")
        spans = sorted(pools[own_id], key=lambda each: ip_address(each["first_ip"]))
        in_order = sorted(servers[own_id], key=itemgetter("order"))
        yield subnet | {
            "allocation_pools": [{"start": p["first_ip"], "end": p["last_ip"]} for p in spans],
            "dns_nameservers": [each["address"] for each in in_order],
            "host_routes": [pick(each, "destination", "nexthop") for each in routes[own_id]],
            "service_types": service_types[own_id],
        }


CONVERSIONS = (
    Conversion("subnetpools", "subnetpool", _pools),
    Conversion(
        "networks",
        "network",
        _networks,
        attributes={"port_security_enabled": PORT_SECURITY, **dns.ATTRIBUTES},
    ),
    Conversion("subnets", "subnet", _subnets, attributes=dns.ATTRIBUTES),
)
