"""Turn the server's details of a device into the values that a datapath takes."""

import ipaddress
from collections.abc import Iterator

from oslo_utils import netutils

from ml2core.api import ResourceDict, parsers
from ml2core.api.datapath import Port, Qos, Rule, Segment, Source


def is_secured(details: ResourceDict) -> bool:
    """Routers and DHCP servers send for others, so they are trusted."""
    trusted = (details.get("device_owner") or "").startswith("network:")
    return details.get("port_security_enabled") is not False and not trusted


def to_port(details: ResourceDict, rules: frozenset[Rule] | None, qos: Qos) -> Port:
    mac = parsers.mac_address(details["mac_address"])
    return Port(
        id=details["port_id"],
        device=details["device"],
        mac=mac,
        segment=Segment(
            details["network_id"],
            details["network_type"],
            details["segmentation_id"],
            details["physical_network"],
            details["mtu"],
        ),
        addresses=frozenset(
            ipaddress.ip_address(parsers.ip_address(fixed["ip_address"]))
            for fixed in details["fixed_ips"]
        ),
        admin_state_up=details["admin_state_up"],
        sources=frozenset(_sources(mac, details)) if is_secured(details) else None,
        rules=rules,
        qos=qos,
        profile=details.get("profile") or {},
        incoming=details.get("incoming", False),
        parent_device=details.get("parent_device"),
        vlan=details.get("vlan"),
    )


def _sources(port_mac: str, details: ResourceDict) -> Iterator[Source]:
    yield _link_local(port_mac)
    for entry in (*details["fixed_ips"], *(details.get("allowed_address_pairs") or ())):
        mac = parsers.mac_address(entry.get("mac_address") or port_mac)
        yield _link_local(mac)
        yield Source(mac, ipaddress.ip_network(entry["ip_address"], strict=False))


def _link_local(mac: str) -> Source:
    """The IPv6 address that a machine derives from its MAC address (EUI-64)."""
    address = netutils.get_ipv6_addr_by_EUI64("fe80::/64", mac)
    return Source(mac, ipaddress.IPv6Network(int(address)))
