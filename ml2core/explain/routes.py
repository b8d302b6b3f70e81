"""The routing tables of a VM and of a router."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from ml2core.api import Document
from ml2core.api.datapath import Address, Prefix
from ml2core.inventory import Inventory, router_ports

from . import layout

# Among routes to the same prefix, the lowest rank wins.
_CONNECTED, _EXTRA, _SAME_NETWORK, _DEFAULT = range(4)


@dataclass(frozen=True)
class Route:
    prefix: Prefix
    rank: int
    #: The port that the packet leaves by.
    port: Document
    #: None if the destination is a neighbour.
    via: Address | None = None

    def __str__(self) -> str:
        if self.via is None:
            return f"straight to its subnet {self.prefix}"
        if self.rank == _DEFAULT:
            return f"to the gateway {self.via}"
        return f"to {self.via}, by the route for {self.prefix}"


def anywhere(version: int) -> Prefix:
    return ip_network("0.0.0.0/0" if version == 4 else "::/0")


def best(routes: Sequence[Route], destination: Address) -> list[Route]:
    """The matching routes that are equally good. Usually there is one."""

    def merit(route: Route) -> tuple[int, int]:
        return route.prefix.prefixlen, -route.rank

    matching = [each for each in routes if destination in each.prefix]
    return [each for each in matching if merit(each) == max(map(merit, matching))]


def of_vm(cloud: Inventory, port: Document) -> list[Route]:
    """What DHCP or a config drive tells it. Of equal routes it keeps the first."""
    routes = []
    for subnet in layout.subnets_of(cloud, port):
        routes.append(Route(ip_network(subnet["cidr"]), _CONNECTED, port))
        routes += (_extra(each, port) for each in subnet["host_routes"])
        if subnet["enable_dhcp"] and subnet["ip_version"] == 4:
            neighbours = layout.subnets_on(cloud, port["network_id"])
            prefixes = (ip_network(each["cidr"]) for each in neighbours)
            routes += (Route(each, _SAME_NETWORK, port) for each in prefixes if each.version == 4)
        routes += _default(subnet, port)
    return routes


def of_router(cloud: Inventory, router: Document) -> list[Route]:
    connected = [
        Route(ip_network(subnet["cidr"]), _CONNECTED, port)
        for port in router_ports(cloud, router)
        for subnet in layout.subnets_of(cloud, port)
    ]
    routes = list(connected)
    for each in router["routes"]:
        routes += (_extra(each, near.port) for near in best(connected, ip_address(each["nexthop"])))
    if gateway := layout.gateway_of(cloud, router):
        outer = layout.subnets_on(cloud, gateway["network_id"])
        routes += (Route(ip_network(each["cidr"]), _SAME_NETWORK, gateway) for each in outer)
        defaults = [r for s in layout.subnets_of(cloud, gateway) for r in _default(s, gateway)]
        routes += {each.prefix: each for each in reversed(defaults)}.values()
    return routes


def _extra(route: Document, port: Document) -> Route:
    return Route(ip_network(route["destination"]), _EXTRA, port, ip_address(route["nexthop"]))


def _default(subnet: Document, port: Document) -> Iterator[Route]:
    if subnet["gateway_ip"]:
        yield Route(
            anywhere(subnet["ip_version"]), _DEFAULT, port, ip_address(subnet["gateway_ip"])
        )
