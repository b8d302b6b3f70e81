"""Follow a packet from one end to the other, and its reply back."""

import contextlib
from dataclasses import dataclass, replace

from ml2core.api import Document, constants
from ml2core.api.datapath import Address
from ml2core.inventory import Inventory
from ml2core.plugin.binding.model import Binding

from . import layout, nat, routes
from .doubts import Doubts, dataplane_of, drivers_of
from .joining import Joining
from .outside import Outside
from .packet import End, Packet
from .ports import Ports
from .routers import Routers
from .trail import Cure, DeadEnd, Trail, label

_ROUTE_OPTIONS = {"router", "3", "classless-static-route", "121", "249"}


@dataclass(frozen=True)
class _Frame:
    """A packet on a network."""

    network_id: str
    next_hop: Address
    packet: Packet
    #: None if it came from outside the cloud.
    sender: Document | None = None


class Walk:
    def __init__(
        self, cloud: Inventory, source: End, target: End, packet: Packet, has_routes: bool | None
    ) -> None:
        self.source, self.target, self.packet = source, target, packet
        self.trail = trail = Trail()
        #: The request finds its way to the target, whatever the filters say.
        self.finds_way = False
        self._cloud, self._doubts = cloud, Doubts(cloud, trail)
        ends = [each.port for each in (source, target) if each.port]
        self._ports = Ports(cloud, trail, self._doubts, ends)
        self._routers = Routers(cloud, trail, self._doubts)
        self._outside = Outside(cloud, trail, has_routes)
        self._forwarded: Packet | None = None
        with contextlib.suppress(DeadEnd):
            self._there_and_back()

    def _there_and_back(self) -> None:
        source, target, trail = self.source, self.target, self.trail
        if source.port and self._is_local(source.port):
            trail.passed("route", source.port, "the packet never leaves the VM")
            self.finds_way = True
            return
        receiver, request = self._travel(source.port, self.packet, target)
        self.finds_way, trail.leg, self._routers.crossed = True, "reply", []
        if self._forwarded and receiver is source.port:
            return
        _, reply = self._travel(receiver, request.reply(), source)
        if reply != (self._forwarded or self.packet).reply():
            advice = "The reply must return through the router that translated the request."
            text = f"the reply comes as {reply}, which the sender does not expect"
            trail.stopped("nat", source.port, text, Cure(advice=advice))
        self._routers.check_bypassed()

    def _is_local(self, port: Document) -> bool:
        address = self.packet.destination
        if port is not self.target.port and not _stands_in(port, self.packet, self.target):
            return False
        is_its_alone = layout.holders(self._cloud, port["network_id"], address) == [port]
        return address in (self.packet.source, *layout.addresses_of(port)) or is_its_alone

    def _travel(
        self, start: Document | None, packet: Packet, goal: End
    ) -> tuple[Document | None, Packet]:
        """The port that gets the packet, and the packet as it then is. None is the outside."""
        frame, seen = self._send(start, packet, goal), []
        while frame not in seen:
            seen.append(frame)
            port = self._receiver(frame, goal)
            if port is None and goal.port is None:
                return None, frame.packet
            if port is None:
                frame = self._enter(frame.packet, goal)
            elif router := layout.router_of(self._cloud, port):
                self._ports.check_state(port)
                route, packet = self._routers.forward(router, port, frame.packet, goal)
                if route is None:
                    return self._give_to_router(router, port, packet, goal), packet
                frame = self._on_route(route, packet)
            else:
                return self._give_to_vm(port, frame, goal), frame.packet
        crossed = self._routers.crossed
        cure = Joining(self._cloud, frame.packet, goal).from_router(crossed[0])
        raise self.trail.ended("route", crossed[-1], "the routes form a loop", cure)

    def _send(self, port: Document | None, packet: Packet, goal: End) -> _Frame:
        if port is None:
            return self._enter(packet, goal)
        if router := layout.router_of(self._cloud, port):
            route, packet = self._routers.forward(router, None, packet, goal)
            if route is None:
                raise self.trail.ended("route", router, "the router takes the reply for its own")
            return self._on_route(route, packet)
        route = self._route_of_vm(port, packet, goal)
        self._ports.send(port, packet)
        frame = self._on_route(route, packet)
        return frame if packet.is_reply else replace(frame, packet=self._forward(port, packet))

    def _forward(self, port: Document, packet: Packet) -> Packet:
        """Port forwarding, where the backend does that as the packet leaves the VM."""
        is_here = dataplane_of(self._cloud, drivers_of(port)).forwards_ports_at_sender
        if not is_here or not (found := nat.at_sender(self._cloud, port, packet)):
            return packet
        floating, forwarded = found
        if forwarded.destination == packet.source:
            forwarded = replace(forwarded, source=packet.destination)
        doubt = None
        if not self._ports.lets_out(port, forwarded):
            doubt = "the sender's rules may be applied to the translated packet, and none allows it"
        text = f"floating IP {packet.destination} makes it {forwarded}"
        self.trail.passed("nat", floating, text, doubt)
        self._forwarded = forwarded
        return forwarded

    def _route_of_vm(self, port: Document, packet: Packet, goal: End) -> routes.Route:
        cloud, name = self._cloud, label("port", port)
        options = {each["opt_name"].lower() for each in port["extra_dhcp_opts"]} & _ROUTE_OPTIONS
        found = routes.best(routes.of_vm(cloud, port), packet.destination)
        doubt = None
        if options and packet.version == 4 and (not found or found[0].via):
            doubt = self.trail.detour = (
                f"the DHCP option {min(options)} of {name} alters its routes"
            )
        if port["device_owner"] == constants.DEVICE_OWNER_DHCP and found and found[0].via:
            doubt = self.trail.detour = (
                "a DHCP server has a route only if its agent is set to use dnsmasq_dns_servers"
            )
        if not found:
            self._ports.check_state(port)
            subnet = layout.subnet_with(cloud, port["network_id"], packet.source)
            text = f"the subnet of {name} has no gateway, and no route to {packet.destination}"
            raise self.trail.ended(
                "route", port, text, Joining(cloud, packet, goal).from_subnet(subnet)
            )
        self.trail.passed("route", port, f"{name} sends it {found[0]}", doubt)
        return found[0]

    def _on_route(self, route: routes.Route, packet: Packet) -> _Frame:
        self._ports.check_state(route.port)
        return _Frame(route.port["network_id"], route.via or packet.destination, packet, route.port)

    def _enter(self, packet: Packet, goal: End) -> _Frame:
        return _Frame(*self._outside.enter(packet, goal, self._routers.crossed), packet)

    def _receiver(self, frame: _Frame, goal: End) -> Document | None:
        """The port that has the next hop's address; None if a machine outside the cloud has it."""
        cloud, network = self._cloud, self._cloud.require("network", frame.network_id)
        if not network["admin_state_up"]:
            self.trail.note(f"The {label('network', network)} is disabled, which only stops DHCP.")
        ports = layout.holders(cloud, network["id"], frame.next_hop)
        if not ports and goal.port and frame.packet.is_reply:
            # The VM has sent from this address, so it answers for it, if port security lets it.
            is_its = (goal.port["network_id"], goal.address) == (network["id"], frame.next_hop)
            ports = [goal.port] if is_its else []
        if not ports:
            self._leave(network, frame, goal)
            return None
        port = next((each for each in ports if each is goal.port), ports[0])
        if layout.is_floating(port):
            port = self._gateway_behind(port)
        elif frame.next_hop not in layout.addresses_of(port):
            self.trail.note(
                f"{frame.next_hop} is no fixed address, so the VM itself must set it up."
            )
            if len(ports) > 1 and not frame.packet.is_reply:
                doubt = f"any of {len(ports)} ports may have {frame.next_hop} at the moment"
                self.trail.passed("network", port, f"{label('port', port)} is followed", doubt)
                self.trail.detour = doubt
        if frame.sender:
            self._cross(network, frame.sender, port)
        return port

    def _leave(self, network: Document, frame: _Frame, goal: End) -> None:
        cloud, packet, address = self._cloud, frame.packet, frame.next_hop
        is_astray = goal.port is not None and address == packet.destination
        if frame.sender and not is_astray and self._outside.is_reached(network, address, packet):
            self._outside.leave(frame.sender, address, packet, goal)
            return
        joining = Joining(cloud, packet, goal)
        if address == packet.destination:
            cure = joining.floating_ip()
            if goal.port and goal.port["network_id"] == network["id"]:
                cure = None
        elif self._routers.crossed:
            cure = joining.from_router(self._routers.crossed[0])
        else:
            cure = joining.from_subnet(layout.subnet_with(cloud, network["id"], packet.source))
        text = f"no port on {label('network', network)} has {address}"
        doubt = None
        if holder := layout.possible_holder(cloud, network["id"], address):
            doubt = f"the address pairs of {label('port', holder)} let its VM take {address}"
        raise self.trail.ended("route", network, text, cure, doubt)

    def _gateway_behind(self, holder: Document) -> Document:
        floating = nat.floating_ip(self._cloud, holder)
        router = self._cloud.get("router", floating["router_id"])
        if gateway := router and layout.gateway_of(self._cloud, router):
            return gateway
        advice = f"Give it a port: `openstack floating ip set --port PORT {floating['id']}`."
        text = f"floating IP {floating['floating_ip_address']} leads to no port"
        raise self.trail.ended("nat", floating, text, Cure(advice=advice))

    def _cross(self, network: Document, sender: Document, receiver: Document) -> None:
        """Most networks simply carry a frame, and then no hop is listed."""
        one, other = Binding.of(sender), Binding.of(receiver)
        if not (one.levels and other.levels) or one.host == other.host:
            return
        text = f"{label('network', network)} takes it from host {one.host} to {other.host}"
        dataplane = dataplane_of(self._cloud, drivers_of(sender))
        if one.segments[0]["network_type"] == "local" and dataplane.keeps_local_networks_local:
            text = f"{label('network', network)} is local, and does not leave host {one.host}"
            cure = Cure(advice="Put both ports on one host, or use a network of another type.")
            self.trail.stopped("network", network, text, cure)
        elif one.segments[0]["id"] != other.segments[0]["id"]:
            apart = "the ports are on different segments, which only something else could join"
            self.trail.passed("network", network, text, apart)
        elif doubt := (
            self._doubts.about_wiring(sender, [receiver])
            or self._doubts.about_wiring(receiver, [sender])
        ):
            self.trail.passed("network", network, text, doubt)

    def _give_to_router(
        self, router: Document, port: Document, packet: Packet, goal: End
    ) -> Document:
        name, meant = label("router", router), goal.port
        is_meant = meant and (layout.is_floating(meant) or meant["device_id"] == router["id"])
        if packet.is_reply or not is_meant:
            cure = Joining(self._cloud, packet, goal).floating_ip()
            raise self.trail.ended("route", router, f"{name} has {packet.destination} itself", cure)
        if packet.protocol != "icmp":
            raise self.trail.ended("router", router, f"{name} itself answers only pings")
        self.trail.passed("router", router, f"{name} answers the ping itself")
        return port

    def _give_to_vm(self, port: Document, frame: _Frame, goal: End) -> Document:
        name, packet = label("port", port), frame.packet
        own = (*layout.addresses_of(port), *layout.paired_addresses(port))
        is_awaited = packet.is_reply and End(packet.destination, port) == goal
        if packet.destination not in own and not is_awaited:
            self._ports.receive(port, packet)
            doubt = "what a VM does with a packet for another address is up to that VM"
            raise self.trail.lost("route", port, f"{name} is the next hop", doubt)
        if port is not goal.port and not _stands_in(port, packet, goal):
            text = f"{packet.destination} here is {name}, which is not the one that was meant"
            cure = Joining(self._cloud, packet, goal).floating_ip()
            raise self.trail.ended("route", port, text, cure)
        self._ports.receive(port, packet)
        return port


def _stands_in(port: Document, packet: Packet, goal: End) -> bool:
    """Whether the port has the goal's address as a virtual IP, which another port may reserve."""
    address = packet.destination
    if packet.is_reply or address not in layout.paired_addresses(port):
        return False
    if goal.port is None:
        return True
    is_reserved = address in layout.addresses_of(goal.port)
    return is_reserved and goal.port["network_id"] == port["network_id"]
