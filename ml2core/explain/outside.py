"""The world beyond the cloud's networks, of which the database knows little."""

from ipaddress import ip_address

from ml2core.api import Document
from ml2core.api.datapath import Address
from ml2core.inventory import Inventory

from . import layout, routes
from .joining import Joining
from .packet import End, Packet
from .trail import Cure, Trail, label

_TELL = "say with --outside-routes yes or no"


class Outside:
    def __init__(self, cloud: Inventory, trail: Trail, has_routes: bool | None) -> None:
        """`has_routes`: whether the routers out there lead to the cloud's own subnets."""
        self._cloud, self._trail, self._has_routes = cloud, trail, has_routes
        #: The port by which the request left the cloud.
        self._exit: Document | None = None

    def is_reached(self, network: Document, next_hop: Address, packet: Packet) -> bool:
        """Whether a machine without a port may have this address."""
        if layout.is_external(network) or not layout.reaches_outside(network):
            return layout.is_external(network)
        return next_hop == packet.destination or self._has_routes is not False

    def leave(self, sender: Document, next_hop: Address, packet: Packet, goal: End) -> None:
        cloud, network = self._cloud, layout.network_of(self._cloud, sender)
        if not packet.is_reply:
            self._exit = self._exit or sender
        is_neighbour, doubt = next_hop == packet.destination, None
        if not is_neighbour and not layout.is_external(network) and self._has_routes is None:
            doubt = f"no port has {next_hop}. If a router outside the cloud does, {_TELL}"
        elif not goal.port and not packet.is_reply:
            doubt = self._why_nobody_may_have(packet.destination)
        text = f"it leaves the cloud on {label('network', network)}, for {next_hop}"
        self._trail.passed("outside", network, text, doubt)
        if not goal.port and not layout.subnets_with(cloud, packet.destination):
            self._trail.note(
                "Routers and firewalls outside the cloud are taken to pass the packet."
            )

    def enter(self, packet: Packet, goal: End, crossed: list[Document]) -> tuple[str, Address]:
        """The network on which the packet comes into the cloud, and the address it is given to.

        `crossed` are the routers that it took on its way out, if it began inside.
        """
        cloud, address = self._cloud, packet.destination
        networks = [layout.network_of(cloud, each) for each in layout.subnets_with(cloud, address)]
        own = [port["network_id"] for port in (goal.port, self._exit) if port]
        for network in sorted(networks, key=lambda each: each["id"] not in own):
            if layout.is_external(network):
                return self._enter_on(network, address)
        home = goal.port and layout.subnet_with(cloud, goal.port["network_id"], address)
        if not home:
            raise self._trail.ended("outside", None, f"no external network has {address}")
        network = layout.network_of(cloud, home)
        if layout.reaches_outside(network):
            if layout.subnet_with(cloud, network["id"], packet.source) and not crossed:
                return self._enter_on(network, address)
            if self._has_routes is not False and not any(layout.routers_in(cloud, home)):
                doubt = f"a router outside the cloud may lead to {home['cidr']}; {_TELL}"
                return self._enter_on(network, address, None if self._has_routes else doubt)
        return self._enter_by_router(home, packet, goal, crossed)

    def _enter_on(
        self, network: Document, address: Address, doubt: str | None = None
    ) -> tuple[str, Address]:
        text = f"it enters the cloud on {label('network', network)}, for {address}"
        self._trail.passed("outside", network, text, doubt)
        return network["id"], address

    def _enter_by_router(
        self, home: Document, packet: Packet, goal: End, crossed: list[Document]
    ) -> tuple[str, Address]:
        cloud, router = self._cloud, self._border_router(home, packet)
        gateway = router and layout.gateway_of(cloud, router)
        outer = layout.addresses_of(gateway, packet.version) if gateway else []
        if router and gateway and outer:
            is_hidden = packet.version == 4 and layout.has_snat(router) and not packet.is_reply
            need = f"a route to {home['cidr']} via {outer[0]}"
            if self._has_routes or (self._has_routes is None and not is_hidden):
                doubt = None if self._has_routes else f"the outside needs {need}; {_TELL}"
                return self._enter_on(layout.network_of(cloud, gateway), outer[0], doubt)
        joining = Joining(cloud, packet, goal)
        text = f"nothing outside the cloud has a route to {packet.destination}"
        if crossed:
            text = f"{label('router', crossed[-1])} sends it out by its gateway, and {text}"
            raise self._trail.ended("route", crossed[-1], text, joining.from_router(crossed[0]))
        cure = joining.source_nat(router) if router and packet.is_reply else joining.floating_ip()
        if cure is None and outer:
            cure = Cure(advice=f"The router outside the cloud needs {need}.")
        raise self._trail.ended("nat" if packet.version == 4 else "route", router, text, cure)

    def _border_router(self, home: Document, packet: Packet) -> Document | None:
        """The one that a route to this subnet would lead to."""
        if packet.is_reply and self._exit and (router := layout.router_of(self._cloud, self._exit)):
            return router
        cloud, crossed = self._cloud, []
        # Where the subnet's own packets would leave; failing that, the nearest with a gateway.
        subnet, via = home, home["gateway_ip"] and ip_address(home["gateway_ip"])
        while router := next((r for r, a in layout.routers_in(cloud, subnet) if a == via), None):
            found = routes.best(routes.of_router(cloud, router), packet.source)
            if found and found[0].port is layout.gateway_of(cloud, router):
                return router
            if router in crossed or not (via := found and found[0].via):
                break
            crossed.append(router)
            subnet = layout.subnet_with(cloud, found[0].port["network_id"], via) or home
        rows = [
            row
            for first, _ in layout.routers_in(cloud, home)
            for row in layout.chains(cloud, first, packet.version)
            if row[-1][0].get("_gateway")
        ]
        return min(rows, key=len)[-1][0] if rows else None

    def _why_nobody_may_have(self, address: Address) -> str | None:
        for subnet in layout.subnets_with(self._cloud, address):
            pools = (map(ip_address, (p["start"], p["end"])) for p in subnet["allocation_pools"])
            if any(int(first) <= int(address) <= int(last) for first, last in pools):
                return (
                    f"{address} is a free address of {label('subnet', subnet)}, so there may be no "
                    "such machine outside"
                )
        return None
