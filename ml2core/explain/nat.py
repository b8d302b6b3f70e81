"""Floating IPs, port forwarding and source NAT."""

from dataclasses import replace
from ipaddress import ip_address

from ml2core.api import Document, NotFound, stored
from ml2core.api.datapath import Address
from ml2core.inventory import Inventory

from . import layout
from .packet import Packet, is_in, port_range


def floating_ip(cloud: Inventory, port: Document) -> Document:
    """The one whose address this port holds."""
    addresses = [each["ip_address"] for each in port["fixed_ips"]]
    network = [port["network_id"]]
    for each in cloud.find(
        "floatingip", floating_ip_address=addresses, floating_network_id=network
    ):
        return each
    raise NotFound(f"The floating IP of port {port['id']} could not be found.")


def address_of(floating: Document) -> Address:
    return ip_address(floating["floating_ip_address"])


def forwarding_for(floating: Document, protocol: str, number: int | None) -> Document | None:
    forwardings: list[Document] = floating.get("port_forwardings", [])
    own = (each for each in forwardings if each["protocol"] == protocol)
    return next((each for each in own if number in stored.forwarded_ports(each, "external")), None)


def addresses_leading_to(
    cloud: Inventory, port: Document, protocol: str, number: int | None
) -> list[Address]:
    """The port's floating IPs, and those that forward this TCP or UDP port to it."""
    found = list(cloud.find("floatingip", port_id=[port["id"]]))
    for router, _ in layout.routers_on(cloud, port["network_id"]):
        for floating in layout.floating_ips_of(cloud, router):
            forwarding = forwarding_for(floating, protocol, number)
            if forwarding and forwarding["internal_port_id"] == port["id"]:
                found.append(floating)
    return list(map(address_of, found))


def inward(floating: Document, packet: Packet) -> Packet | None:
    """A packet for this floating IP, with its new destination; None if nothing leads on."""
    if floating["port_id"]:
        return replace(packet, destination=ip_address(floating["fixed_ip_address"]))
    number = next(iter(packet.destination_ports), None)
    if number is None or not (forwarding := forwarding_for(floating, packet.protocol, number)):
        return None
    outer, inner = (stored.forwarded_ports(forwarding, each) for each in ("external", "internal"))
    return replace(
        packet,
        destination=ip_address(forwarding["internal_ip_address"]),
        destination_ports=port_range(inner[outer.index(number) % len(inner)]),
    )


def at_sender(cloud: Inventory, port: Document, packet: Packet) -> tuple[Document, Packet] | None:
    """The floating IP of a router on the port's network that forwards this, and the result."""
    for router, _ in layout.routers_on(cloud, port["network_id"]):
        for floating in layout.floating_ips_of(cloud, router):
            is_for_it = address_of(floating) == packet.destination and not floating["port_id"]
            if is_for_it and (forwarded := inward(floating, packet)):
                return floating, forwarded
    return None


def floating_source(cloud: Inventory, router: Document, source: Address) -> Document | None:
    """The router's floating IP that stands for this fixed address."""
    floating = layout.floating_ips_of(cloud, router)
    return next((each for each in floating if each["fixed_ip_address"] == str(source)), None)


def is_on_router(cloud: Inventory, router: Document, address: Address) -> bool:
    """Whether the address is in a subnet that the router has an interface in."""
    ports = layout.interfaces_of(cloud, router)
    return any(is_in(address, s["cidr"]) for p in ports for s in layout.subnets_of(cloud, p))
