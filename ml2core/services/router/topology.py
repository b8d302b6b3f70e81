"""A router's ports, and what must hold between them, its routes and its floating IPs.

A port is a router's only if the router's document lists it, whatever its device_id claims.
"""

import itertools
from collections.abc import Iterable, Sequence
from ipaddress import ip_address, ip_network

from ml2core.api import BadRequest, Document, InUse, Write, constants, stored

from . import tables

GATEWAY = constants.DEVICE_OWNER_ROUTER_GATEWAY
INTERFACE = constants.DEVICE_OWNER_ROUTER_INTERFACE


def ports_of(write: Write, router: Document) -> list[Document]:
    return list(write.get("port", stored.ports_of_router(router)).values())


def owner_of(write: Write, port: Document) -> Document | None:
    """The locked router whose port this is."""
    if port["device_owner"] not in (GATEWAY, INTERFACE):
        return None
    router = write.lock("router", [port["device_id"]]).get(port["device_id"])
    return router if router and port["id"] in stored.ports_of_router(router) else None


def subnet_ids(port: Document) -> list[str]:
    return list(dict.fromkeys(ip["subnet_id"] for ip in port["fixed_ips"]))


def addresses_of(port: Document, version: int) -> set[str]:
    addresses = (ip["ip_address"] for ip in port["fixed_ips"])
    return {each for each in addresses if ip_address(each).version == version}


def subnets_of(write: Write, ports: Iterable[Document]) -> list[Document]:
    return list(write.get("subnet", (s for port in ports for s in subnet_ids(port))).values())


def floating_ips_of(write: Write, router: Document) -> list[Document]:
    return write.find("floatingip", tables.floating_ips.c.router_id == router["id"])


def check_room(write: Write, ports: Sequence[Document], joining: Sequence[Document]) -> None:
    """Refuse subnets that a router with these ports could not tell from its own."""
    reached = [subnet_id for port in ports for subnet_id in subnet_ids(port)]
    # A gateway reaches all the subnets of its network, with an address there or not.
    outside = [port["network_id"] for port in ports if port["device_owner"] == GATEWAY]
    for network in write.get("network", outside).values():
        reached += network["subnets"]
    for new, old in itertools.product(joining, write.get("subnet", reached).values()):
        if new["id"] == old["id"]:
            raise BadRequest(f"The router already reaches subnet {new['id']}.")
        if ip_network(new["cidr"]).overlaps(ip_network(old["cidr"])):
            raise BadRequest(
                f"The cidr {new['cidr']} of subnet {new['id']} overlaps with {old['cidr']} of "
                f"subnet {old['id']}, which is already on the router."
            )


def route_fault(write: Write, router: Document, ports: Sequence[Document]) -> str | None:
    """Why a router with these ports cannot have its routes."""
    prefixes = [ip_network(subnet["cidr"]) for subnet in subnets_of(write, ports)]
    own = {ip["ip_address"] for port in ports for ip in port["fixed_ips"]}
    for route in router["routes"]:
        nexthop, destination = ip_address(route["nexthop"]), ip_network(route["destination"])
        if nexthop.version != destination.version:
            return f"the nexthop {nexthop} and {destination} are of different IP versions"
        if route["nexthop"] in own:
            return f"the nexthop {nexthop} is an address of the router itself"
        if not any(nexthop in prefix for prefix in prefixes):
            return f"the nexthop {nexthop} is on none of the router's subnets"
    return None


def check_nothing_is_stranded(write: Write, router: Document, ports: Sequence[Document]) -> None:
    """Refuse to leave the router with these ports, if a route or a floating IP needs another."""
    outside = {port["network_id"] for port in ports if port["device_owner"] == GATEWAY}
    inside = {s for port in ports if port["device_owner"] == INTERFACE for s in subnet_ids(port)}
    for floating in floating_ips_of(write, router):
        undo = "Disassociate" if floating["port_id"] else "Delete the port forwardings of"
        cure = f"{undo} floating IP {floating['floating_ip_address']} first."
        if floating["floating_network_id"] not in outside:
            raise InUse(
                f"Floating IPs need the gateway of router {router['id']}. {cure}",
                error_type="RouterExternalGatewayInUseByFloatingIp",
            )
        # Port forwardings may lead to several subnets.
        needed = (
            [floating["_subnet_id"]] if floating["port_id"] else floating.get("_subnet_ids", [])
        )
        if lost := [each for each in needed if each and each not in inside]:
            raise InUse(
                f"Floating IPs need the interface of router {router['id']} on subnet "
                f"{lost[0]}. {cure}",
                error_type="RouterInterfaceInUseByFloatingIP",
            )
    if fault := route_fault(write, router, ports):
        raise InUse(
            f"After this change {fault}. Remove that route from router {router['id']} first.",
            error_type="RouterInterfaceInUseByRoute",
        )
