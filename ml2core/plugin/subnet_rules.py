"""What makes a subnet's prefix, gateway, pools and modes valid. Nothing here reads the database."""

import itertools
import socket
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from oslo_config import cfg

from ml2core.api import BadRequest, Conflict, Document, InvalidInput
from ml2core.api.stored import is_automatic as is_automatic

Prefix = IPv4Network | IPv6Network

IPV6_MODES = ("slaac", "dhcpv6-stateless", "dhcpv6-stateful")


def host_range(prefix: Prefix) -> tuple[int, int]:
    """The first and last address that a port may have."""
    first, last = int(prefix.network_address), int(prefix.broadcast_address)
    if prefix.num_addresses <= 2:
        return first, last
    # IPv6 has no broadcast address.
    return first + 1, last - (prefix.version == 4)


def as_number(address: str) -> int:
    """Of an address that has been parsed already. It is much quicker than `ip_address`."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return int.from_bytes(socket.inet_pton(family, address))


def spell(version: int, number: int) -> str:
    return str(IPv4Address(number) if version == 4 else IPv6Address(number))


def default_gateway(prefix: Prefix) -> str | None:
    if prefix.num_addresses == 1:
        return None
    return str(prefix.network_address + (prefix.version == 4))


def default_pools(prefix: Prefix, gateway: str | None) -> list[dict[str, str]]:
    first, last = host_range(prefix)
    spans = [(first, last)]
    if gateway is not None and ip_address(gateway).version == prefix.version:
        number = int(ip_address(gateway))
        spans = [(first, min(last, number - 1)), (max(first, number + 1), last)]
    return [
        {"start": spell(prefix.version, start), "end": spell(prefix.version, end)}
        for start, end in spans
        if start <= end
    ]


def check(subnet: Document) -> None:
    prefix = ip_network(subnet["cidr"])
    _check_versions(subnet)
    _check_prefix(subnet, prefix)
    _check_modes(subnet, prefix)
    gateway = subnet["gateway_ip"] and ip_address(subnet["gateway_ip"])
    first, last = host_range(prefix)
    if gateway and prefix.version == 4 and gateway in prefix and not first <= int(gateway) <= last:
        raise InvalidInput(f"gateway_ip {gateway} is the network or broadcast address of {prefix}.")
    _check_pools(subnet, prefix)


def check_limits(conf: cfg.ConfigOpts, request: Document) -> None:
    for name, option, error_type in (
        ("dns_nameservers", "max_dns_nameservers", "DNSNameServersExhausted"),
        ("host_routes", "max_subnet_host_routes", "HostRoutesExhausted"),
    ):
        if name in request and len(request[name]) > conf[option]:
            raise BadRequest(
                f"{name} has more than {conf[option]} entries, the limit of {option}.",
                error_type=error_type,
            )


def _check_versions(subnet: Document) -> None:
    named = [("cidr", subnet["cidr"]), ("gateway_ip", subnet["gateway_ip"])]
    named += [("dns_nameservers", server) for server in subnet["dns_nameservers"]]
    named += [("host_routes", part) for route in subnet["host_routes"] for part in route.values()]
    for name, value in named:
        if value is not None and (6 if ":" in value else 4) != subnet["ip_version"]:
            raise InvalidInput(f"{name} {value} does not match ip_version {subnet['ip_version']}.")


def _check_prefix(subnet: Document, prefix: Prefix) -> None:
    if prefix.prefixlen == 0:
        raise InvalidInput(f"cidr {prefix} is the whole address space; use a longer prefix.")
    if not subnet["enable_dhcp"]:
        return
    for unfit, reason in (
        (prefix.num_addresses < 4, "it is too small"),
        (prefix.is_multicast, "it is multicast"),
        (prefix.is_loopback, "it is loopback"),
        (int(prefix.network_address) == 0, "it starts with the all-zero address"),
    ):
        if unfit:
            raise InvalidInput(f"cidr {prefix} cannot have enable_dhcp, since {reason}.")


def _check_modes(subnet: Document, prefix: Prefix) -> None:
    modes = {subnet["ipv6_ra_mode"], subnet["ipv6_address_mode"]} - {None}
    if not modes:
        return
    for unfit, reason in (
        (prefix.version == 4, "are only for ip_version 6"),
        (not subnet["enable_dhcp"], "need enable_dhcp"),
        (len(modes) > 1, "must be the same if both are set"),
        (is_automatic(subnet) and prefix.prefixlen != 64, "need a /64 cidr for this mode"),
    ):
        if unfit:
            raise InvalidInput(f"ipv6_ra_mode and ipv6_address_mode {reason}.")


def _check_pools(subnet: Document, prefix: Prefix) -> None:
    first, last = host_range(prefix)
    spans = []
    for pool in subnet["allocation_pools"]:
        start, end = ip_address(pool["start"]), ip_address(pool["end"])
        name = f"{start}-{end}"
        if {start.version, end.version} != {prefix.version} or int(start) > int(end):
            raise BadRequest(
                f"allocation_pools has {name}, which is not a rising IPv{prefix.version} range.",
                error_type="InvalidAllocationPool",
            )
        if int(start) < first or int(end) > last:
            raise BadRequest(
                f"allocation_pools has {name}, which goes beyond the hosts of {prefix}.",
                error_type="OutOfBoundsAllocationPool",
            )
        spans.append((int(start), int(end), name))
    for lower, upper in itertools.pairwise(sorted(spans)):
        if upper[0] <= lower[1]:
            raise Conflict(
                f"allocation_pools {lower[2]} and {upper[2]} overlap.",
                error_type="OverlappingAllocationPools",
            )
    gateway = subnet["gateway_ip"]
    for low, high, name in spans:
        if gateway is not None and low <= int(ip_address(gateway)) <= high:
            raise Conflict(
                f"gateway_ip {gateway} is inside {name} of allocation_pools; move one of them.",
                error_type="GatewayConflictWithAllocationPools",
            )
