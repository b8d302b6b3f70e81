"""Who has which address, and what is joined to what."""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network

from ml2core.api import Document, constants, stored
from ml2core.api.datapath import Address
from ml2core.inventory import Inventory, router_ports

from .packet import is_in


def addresses_of(port: Document, version: int | None = None) -> list[Address]:
    addresses = (ip_address(each["ip_address"]) for each in port["fixed_ips"])
    return [each for each in addresses if version in (None, each.version)]


def paired_addresses(port: Document) -> list[Address]:
    """The allowed address pairs that are single addresses, such as a virtual IP."""
    prefixes = (ip_network(p["ip_address"], strict=False) for p in port["allowed_address_pairs"])
    return [each.network_address for each in prefixes if each.num_addresses == 1]


def subnets_of(cloud: Inventory, port: Document) -> list[Document]:
    ids = dict.fromkeys(each["subnet_id"] for each in port["fixed_ips"])
    return cloud.get_all("subnet", list(ids))


def subnets_on(cloud: Inventory, network_id: str) -> list[Document]:
    return cloud.find("subnet", network_id=[network_id])


def subnet_with(cloud: Inventory, network_id: str, address: Address) -> Document | None:
    return next((s for s in subnets_on(cloud, network_id) if is_in(address, s["cidr"])), None)


def subnets_with(cloud: Inventory, address: Address) -> list[Document]:
    """In every project."""
    return [each for each in cloud.find("subnet") if is_in(address, each["cidr"])]


def holders(cloud: Inventory, network_id: str, address: Address) -> list[Document]:
    """The ports that answer for an address on a network.

    An unbound port often only reserves a virtual IP for the ports that have it as an address pair.
    """
    ports = cloud.find("port", network_id=[network_id])
    spelt = str(address)
    fixed = [p for p in ports if any(each["ip_address"] == spelt for each in p["fixed_ips"])]
    if fixed and (fixed[0]["binding:host_id"] or fixed[0]["device_owner"].startswith("network:")):
        return fixed
    return [port for port in ports if address in paired_addresses(port)] or fixed


def possible_holder(cloud: Inventory, network_id: str, address: Address) -> Document | None:
    """A port that is allowed a whole prefix with this address in it."""
    for port in cloud.find("port", network_id=[network_id]):
        if any(is_in(address, each["ip_address"]) for each in port["allowed_address_pairs"]):
            return port
    return None


def is_external(network: Document) -> bool:
    return bool(network.get("router:external"))


def reaches_outside(network: Document) -> bool:
    """Whether machines that have no port can be on it."""
    return is_external(network) or any(s["physical_network"] for s in stored.segments_of(network))


def network_of(cloud: Inventory, resource: Document) -> Document:
    """That of a port or a subnet."""
    return cloud.require("network", resource["network_id"])


def is_floating(port: Document) -> bool:
    return bool(port["device_owner"] == constants.DEVICE_OWNER_FLOATING_IP)


def router_of(cloud: Inventory, port: Document) -> Document | None:
    """A port is a router's only if the router lists it, whatever its device_id claims."""
    if not port["device_owner"].startswith("network:router_"):
        return None
    router = cloud.get("router", port["device_id"])
    return router if router and port in router_ports(cloud, router) else None


def gateway_of(cloud: Inventory, router: Document) -> Document | None:
    return cloud.get("port", router.get("_gateway"))


def gateway_agents(cloud: Inventory, router: Document) -> list[Document] | None:
    """Where a driver has put the router's gateway, the best first. None if it does not tell.

    The backend is asked, so this may raise `ServiceUnavailable`.
    """
    driver = cloud.drivers.get(cloud.routing_driver or "")
    if not (driver and driver.router_placement and router.get("_gateway")):
        return None
    ranks = driver.router_placement.priorities().get(router["id"], {})
    return cloud.get_all("agent", sorted(ranks, key=lambda each: -ranks[each]))


def interfaces_of(cloud: Inventory, router: Document) -> list[Document]:
    return cloud.get_all("port", router.get("_interfaces", ()))


def routers_on(cloud: Inventory, network_id: str) -> Iterator[tuple[Document, Document]]:
    """Each router that has an interface on the network, with that interface."""
    owner = [constants.DEVICE_OWNER_ROUTER_INTERFACE]
    for port in cloud.find("port", network_id=[network_id], device_owner=owner):
        if router := router_of(cloud, port):
            yield router, port


def routers_in(cloud: Inventory, subnet: Document) -> Iterator[tuple[Document, Address]]:
    """Each router that has an interface in the subnet, with its address there."""
    for router, port in routers_on(cloud, subnet["network_id"]):
        for fixed in port["fixed_ips"]:
            if fixed["subnet_id"] == subnet["id"]:
                yield router, ip_address(fixed["ip_address"])


def chains(
    cloud: Inventory, first: Document, version: int
) -> Iterator[list[tuple[Document, Address | None]]]:
    """The shortest row of routers from `first` to each that it can reach, nearest first.

    Each router comes with the address at which the one before it reaches it.
    """
    rows: list[list[tuple[Document, Address | None]]] = [[(first, None)]]
    seen = {first["id"]}
    for row in rows:
        yield row
        ports = interfaces_of(cloud, row[-1][0])
        for subnet in (each for port in ports for each in subnets_of(cloud, port)):
            for router, address in routers_in(cloud, subnet):
                if address.version == version and router["id"] not in seen:
                    seen.add(router["id"])
                    rows.append([*row, (router, address)])


def has_snat(router: Document) -> bool:
    return bool((router["external_gateway_info"] or {}).get("enable_snat"))


def floating_ips_of(cloud: Inventory, router: Document) -> list[Document]:
    return cloud.find("floatingip", router_id=[router["id"]])
