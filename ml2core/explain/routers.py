"""What a router does with a packet: translate it, route it, filter it."""

from dataclasses import dataclass, replace

from ml2core.api import Document, ServiceUnavailable
from ml2core.inventory import Inventory, router_agents, router_fault, router_ports

from . import cures, layout, nat, routes
from .doubts import Doubts, dataplane_of
from .firewall import Firewall
from .joining import Joining
from .packet import End, Packet
from .trail import Cure, Trail, label

_REDIRECTED = "the router also tells the sender of a shorter way, which later packets may take"
_SYMMETRY = Cure(advice="Give the packet and its reply routes through the same routers.")


@dataclass(frozen=True)
class _Connection:
    """What a router remembers of the request."""

    router: Document
    entered: Packet
    #: With its new destination, and its first source. The firewall judges this.
    routed: Packet
    left: Packet
    #: The firewall groups that it crossed.
    guards: tuple[Document, ...] = ()
    doubt: str | None = None


class Routers:
    def __init__(self, cloud: Inventory, trail: Trail, doubts: Doubts) -> None:
        self._cloud, self._trail, self._doubts = cloud, trail, doubts
        self._firewall = Firewall(cloud, trail, doubts)
        self._dataplane = dataplane_of(cloud, [cloud.routing_driver])
        self._checked: set[str] = set()
        self._unanswered: list[_Connection] = []
        #: Those that the request, or else the reply, has crossed so far.
        self.crossed: list[Document] = []

    def forward(
        self, router: Document, entry: Document | None, packet: Packet, goal: End
    ) -> tuple[routes.Route | None, Packet]:
        """The way out and the packet as it leaves. There is no way if it is for the router itself.

        There is no `entry` for the router's own answer.
        """
        self._check_state(router)
        self.crossed.append(router)
        known = self._answered(router, packet)
        # A router takes a UDP reply that it did not expect for a new connection.
        is_new = not packet.is_reply or (not known and packet.protocol == "udp")
        routed = self._translate_destination(router, entry, packet) if is_new else packet
        if known and self._translates_back(known):
            routed = known.entered.reply()
            if routed != packet:
                self._trail.passed("nat", router, f"{label('router', router)} makes it {routed}")
        if self._is_own(router, routed):
            self._unanswered.append(_Connection(router, packet, routed, routed))
            return None, routed
        route = self._route(router, routed, goal)
        gateway = layout.gateway_of(self._cloud, router)
        if gateway and not packet.is_reply and (gateway in (entry, route.port) or routed != packet):
            self._check_gateway(router)
        left = self._translate_source(router, entry, route, packet, routed) if is_new else routed
        if entry is None:
            return route, left
        if packet.is_reply and routed == packet:
            self._check_untranslated(router, route, packet)
        doubt = _REDIRECTED if entry is route.port and left == packet else None
        guards = tuple(filter(None, map(self._firewall.guarding, (entry, route.port))))
        if is_new:
            self._firewall.judge(router, entry, "egress", routed, doubt)
            self._firewall.judge(router, route.port, "ingress", routed, doubt)
        elif known:
            self._judge_reply(known, entry, route.port)
        else:
            self._judge_stray(router, route, packet, guards, doubt)
        if not packet.is_reply:
            self._unanswered.append(_Connection(router, packet, routed, left, guards, doubt))
        return route, left

    def check_bypassed(self) -> None:
        """A firewall that saw TCP's first packet and no answer drops the third."""
        for each in self._unanswered:
            if each.guards and each.entered.protocol == "tcp":
                text = (
                    f"the reply bypasses {label('firewall group', each.guards[0])}, which then "
                    "drops the rest of the connection"
                )
                self._trail.stopped("firewall", each.guards[0], text, _SYMMETRY, each.doubt)

    def _answered(self, router: Document, packet: Packet) -> _Connection | None:
        for each in self._unanswered:
            if each.router is router and each.left.reply() == packet:
                self._unanswered.remove(each)
                return each
        return None

    def _translates_back(self, known: _Connection) -> bool:
        if not self._dataplane.translates_only_at_gateway:
            return True
        found = routes.best(routes.of_router(self._cloud, known.router), known.left.source)
        return any(each.port is layout.gateway_of(self._cloud, known.router) for each in found)

    def _check_state(self, router: Document) -> None:
        if router["id"] in self._checked:
            return
        self._checked.add(router["id"])
        cloud, trail, name = self._cloud, self._trail, label("router", router)
        parts = [router, *router_ports(cloud, router), *layout.floating_ips_of(cloud, router)]
        doubt = self._doubts.about_router(router, parts)
        if not router["admin_state_up"]:
            cure = cures.enable("router", router)
            trail.stopped("router", router, f"{name} is disabled", cure, doubt)
        if fault := router_fault(cloud, router | {"admin_state_up": True}):
            cure = Cure(advice=f"`ml2 explain {router['id']}` says where the router should run.")
            trail.stopped("router", router, f"{name} is down: {fault}", cure, doubt)
        elif router["admin_state_up"]:
            hosts = ", ".join(router.get("_hosts", ()))
            where = f"on host {hosts}" if hosts else f"in the backend of {cloud.routing_driver}"
            trail.passed("router", router, f"{name} runs {where}", doubt)
        trail.detour = trail.detour or doubt

    def _check_gateway(self, router: Document) -> None:
        trail, name = self._trail, f"the gateway of {label('router', router)}"
        try:
            agents = layout.gateway_agents(self._cloud, router)
        except ServiceUnavailable as error:
            trail.passed("agent", router, f"{name} needs a host", f"the backend is silent: {error}")
            return
        if agents:
            best = next((each for each in agents if each["alive"]), agents[0])
            doubt = None if best["alive"] else "its agents are all dead, and it needs one for ARP"
            trail.passed("agent", best, f"{name} is on host {best['host']}", doubt)
        elif agents is not None:
            cure = Cure(advice="A gateway needs a gateway host that reaches its physical network.")
            doubt = self._doubts.about_router(router, [router])
            trail.stopped("agent", router, f"{name} is on no host", cure, doubt)

    def _is_own(self, router: Document, packet: Packet) -> bool:
        own = [a for port in router_ports(self._cloud, router) for a in layout.addresses_of(port)]
        floating = layout.floating_ips_of(self._cloud, router)
        return packet.destination in (*own, *map(nat.address_of, floating))

    def _translate_destination(
        self, router: Document, entry: Document | None, packet: Packet
    ) -> Packet:
        is_inside = entry is not layout.gateway_of(self._cloud, router)
        for floating in layout.floating_ips_of(self._cloud, router):
            if nat.address_of(floating) == packet.destination:
                return self._through(router, floating, packet, is_inside)
        return packet

    def _through(
        self, router: Document, floating: Document, packet: Packet, is_inside: bool
    ) -> Packet:
        trail, name = self._trail, f"floating IP {packet.destination}"
        if not (routed := nat.inward(floating, packet)):
            if packet.protocol == "icmp" and not self._dataplane.forwards_ports_at_sender:
                return packet
            advice = "Add one with `openstack floating ip port forwarding create`."
            text = f"{name} has no port forwarding for {packet}"
            raise trail.ended("nat", floating, text, Cure(advice=advice))
        if is_inside and not floating["port_id"] and self._dataplane.forwards_ports_at_sender:
            advice = f"Send it to {routed.destination} port {routed.destination_ports[0]} instead."
            text = f"{name} forwards ports only for the outside, and for its router's own networks"
            raise trail.ended("nat", floating, text, Cure(advice=advice))
        for agent in () if floating["port_id"] else router_agents(self._cloud, router):
            if "port_forwarding" not in (agent["configurations"].get("extensions") or ()):
                cure = Cure(advice="Add port_forwarding to its [agent] extensions, and restart it.")
                text = f"the L3 agent on {agent['host']} does not forward ports"
                trail.stopped("nat", floating, text, cure)
        trail.passed("nat", floating, f"{name} makes it {routed}")
        return routed

    def _route(self, router: Document, packet: Packet, goal: End) -> routes.Route:
        trail, name = self._trail, label("router", router)
        found = routes.best(routes.of_router(self._cloud, router), packet.destination)
        if not found:
            cure = Joining(self._cloud, packet, goal).from_router(self.crossed[0])
            raise trail.ended("route", router, f"{name} has no route to {packet.destination}", cure)
        doubt = None
        if len(found) > 1:
            shared = " and ".join(str(each.via) for each in found)
            doubt = trail.detour = f"{name} shares such packets among the next hops {shared}"
        trail.passed("route", router, f"{name} sends it {found[0]}", doubt)
        return found[0]

    def _translate_source(
        self,
        router: Document,
        entry: Document | None,
        route: routes.Route,
        entered: Packet,
        packet: Packet,
    ) -> Packet:
        cloud, trail, name = self._cloud, self._trail, label("router", router)
        gateway = layout.gateway_of(cloud, router)
        # A VM that calls a floating IP must get its answer through the router too.
        turns_back = entry is not gateway and packet != entered
        if not gateway or packet.version == 6 or not (turns_back or route.port is gateway):
            return packet
        if floating := nat.floating_source(cloud, router, packet.source):
            address = nat.address_of(floating)
            trail.passed("nat", floating, f"{packet.source} becomes its floating IP {address}")
            return replace(packet, source=address)
        outer = layout.addresses_of(gateway, 4)
        is_forced = turns_back and not self._dataplane.translates_only_at_gateway
        if not outer or not (is_forced or layout.has_snat(router)):
            trail.passed("nat", router, f"{name} has no source NAT, so {packet.source} stays")
            return packet
        if not (self._dataplane.snat_covers_routed_subnets) and not nat.is_on_router(
            cloud, router, packet.source
        ):
            text = f"{name} translates only its own subnets, so {packet.source} stays"
            trail.passed("nat", router, text)
            return packet
        trail.passed("nat", router, f"{packet.source} becomes the gateway's address {outer[0]}")
        return replace(packet, source=outer[0])

    def _check_untranslated(self, router: Document, route: routes.Route, reply: Packet) -> None:
        """A reply that leaves by the gateway from a fixed address."""
        cloud = self._cloud
        if not self._dataplane.translates_only_at_gateway or reply.protocol == "icmp":
            return
        is_covered = nat.floating_source(cloud, router, reply.source) or layout.has_snat(router)
        if reply.version == 4 and is_covered and route.port is layout.gateway_of(cloud, router):
            doubt = (
                "some releases of the backend change that source, and the sender drops the reply"
            )
            text = f"{label('router', router)} should leave the reply's source as it is"
            self._trail.passed("nat", router, text, doubt)

    def _judge_reply(self, known: _Connection, entry: Document, way_out: Document) -> None:
        """A group judges a reply as it would the request, so one that saw that has nothing new."""
        for port, direction in ((entry, "ingress"), (way_out, "egress")):
            if (group := self._firewall.guarding(port)) in known.guards:
                continue
            if group:
                self._firewall.judge(known.router, port, direction, known.routed, None)

    def _judge_stray(
        self,
        router: Document,
        route: routes.Route,
        packet: Packet,
        guards: tuple[Document, ...],
        doubt: str | None,
    ) -> None:
        """A reply to a request that went another way."""
        unseen = "drops a reply whose request it has not seen"
        leaves = route.port is layout.gateway_of(self._cloud, router)
        if guards:
            text = f"{label('firewall group', guards[0])} {unseen}"
            self._trail.stopped("firewall", guards[0], text, _SYMMETRY, doubt)
        elif leaves and packet.version == 4 and layout.has_snat(router):
            text = f"{label('router', router)} has source NAT, and so {unseen}"
            self._trail.stopped("nat", router, text, _SYMMETRY, doubt)
