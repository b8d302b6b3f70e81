"""Compute the integration bridge's flows and meters. Nothing here touches the host."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ml2core.api.datapath import Address, Forwarding, Port, RateLimit, Remote, Segment

from . import firewall
from .rules import rule_flows
from .tables import FILTERED, FROM_PORT, NETWORK, TARGET, Table, flow, key, put, visit

_MULTICAST = "01:00:00:00:00:00/01:00:00:00:00:00"
_UNTAGGED = "vlan_tci=0x0000/0x1fff"
_LEARNED_SECONDS = 300
_MAX_LEARNED = 50_000


@dataclass(frozen=True)
class Tag:
    """How a subport's frames pass between its parent and the far end of its own patch port."""

    parent: int
    vlan: int
    patch: int

    def flows(self) -> Iterator[str]:
        arrival = f"in_port={self.parent},dl_vlan={self.vlan}"
        yield flow(Table.CLASSIFY, 1, arrival, "pop_vlan", f"output:{self.patch}")
        leave = (*_push(self.vlan), f"output:{self.parent}")
        yield flow(Table.CLASSIFY, 1, f"in_port={self.patch},{_UNTAGGED}", *leave)
        # With this tag, a frame of the parent's own network would pass for the subport's.
        yield flow(Table.DELIVER, 2, f"{TARGET}={self.parent},dl_vlan={self.vlan}")


@dataclass(frozen=True)
class Pipeline:
    #: By OpenFlow port number.
    ports: Mapping[int, Port]
    #: The OpenFlow number of each segment's tunnel or patch port. A local segment has none.
    uplinks: Mapping[Segment, int]
    forwarding: Mapping[str, Forwarding]
    #: The IP version of the tunnel endpoints.
    underlay_version: int
    arp_responder: bool
    tags: Sequence[Tag] = ()

    def flows(self) -> Iterator[str]:
        yield from self._shared_flows()
        yield from firewall.shared_flows()
        for tag in self.tags:
            yield from tag.flows()
        yield from rule_flows({n: p.rules for n, p in self.ports.items() if p.rules is not None})
        members: dict[Segment, dict[int, Port]] = defaultdict(dict)
        for number, port in sorted(self.ports.items()):
            members[port.segment][number] = port
            yield from _port_flows(number, port)
        for segment, ports in members.items():
            # A clone, so that one port's meter does not drop the frame for the others.
            copies = (f"clone({put(TARGET, number)},{visit(Table.FORWARD)})" for number in ports)
            yield flow(Table.FLOOD_PORTS, 1, _on(segment), *copies)
            if segment.network_type in ("flat", "vlan"):
                yield from _physical_flows(segment, self.uplinks[segment])
            elif segment in self.uplinks:
                yield from self._tunnel_flows(segment, ports)

    @property
    def _tunnel_field(self) -> str:
        return "tun" if self.underlay_version == 4 else "tun_ipv6"

    def _shared_flows(self) -> Iterator[str]:
        # l2pop knows neither the machines on a physical network nor address pairs' MACs.
        learn = (
            f"learn(table={Table.LEARNED},hard_timeout={_LEARNED_SECONDS},limit={_MAX_LEARNED},"
            f"{NETWORK},dl_dst=dl_src,load:in_port->{TARGET}[0..15],"
            f"load:{self._tunnel_field}_src->{self._tunnel_field}_dst)"
        )
        choose = (visit(Table.LEARNED), visit(Table.KNOWN))
        # Tags that Open vSwitch does not see as such: a second one, or older switches' outer one.
        for ethertype in ("0x8100", "0x88a8", "0x9100"):
            yield flow(Table.CLASSIFY, 3, f"dl_type={ethertype}")
        yield flow(Table.SWITCH, 1, f"dl_src={_MULTICAST}")
        yield flow(Table.SWITCH, 0, "", learn, *choose, visit(Table.FORWARD))
        yield flow(Table.FORWARD, 0, "", visit(Table.FLOOD_PORTS), visit(Table.FLOOD_UPLINK))

    def _tunnel_flows(self, segment: Segment, ports: Mapping[int, Port]) -> Iterator[str]:
        """All endpoints are behind one port, so nothing from a tunnel goes back into one."""
        on, uplink = _on(segment), self.uplinks[segment]
        forwarding = self.forwarding.get(segment.network_id, Forwarding())
        endpoint_field = f"{self._tunnel_field}_dst"
        name, send = put("tun_id", segment.segmentation_id), f"output:{uplink}"

        arrival = f"in_port={uplink},tun_id={segment.segmentation_id}"
        yield flow(Table.CLASSIFY, 1, arrival, _join(segment), visit(Table.SWITCH))
        # Only these, since what was learned may name a host that has left the network.
        for endpoint in forwarding.flood | {remote.endpoint for remote in forwarding.remotes}:
            if endpoint.version == self.underlay_version:
                chosen = f"{on},{TARGET}={uplink},{endpoint_field}={endpoint}"
                yield flow(Table.FORWARD, 1, chosen, name, send)
        endpoints = sorted(e for e in forwarding.flood if e.version == self.underlay_version)
        if endpoints:
            copies = (f"{put(endpoint_field, endpoint)},{send}" for endpoint in endpoints)
            yield flow(Table.FLOOD_UPLINK, 1, on, name, *copies)

        # A question about a known address goes to its owner alone, unless the owner asks.
        settled = {number: port for number, port in ports.items() if not port.incoming}
        owners = {address: n for n, port in settled.items() for address in port.addresses}
        for address, number in owners.items():
            question = f"{on},{_question(address)}"
            yield flow(Table.KNOWN, 4, f"{question},in_port={number}", put(TARGET, 0))
            yield flow(Table.KNOWN, 3, question, put(TARGET, number))
            if address.version == 4:
                # Its next owner may announce it before this host knows of the change.
                announced = f"{question},arp_spa={address},dl_dst={_MULTICAST},{FROM_PORT}=0"
                yield flow(Table.KNOWN, 4, announced, put(TARGET, 0))
        local_macs = {port.mac for port in settled.values()}
        for remote in forwarding.remotes:
            if remote.mac in local_macs or remote.endpoint.version != self.underlay_version:
                continue
            towards = (put(TARGET, uplink), put(endpoint_field, remote.endpoint))
            yield flow(Table.KNOWN, 1, f"{on},dl_dst={remote.mac}", *towards)
            if remote.address in owners:
                continue
            question = f"{on},{_question(remote.address)},{FROM_PORT}=1"
            if self.arp_responder and remote.address.version == 4:
                yield flow(Table.FORWARD, 3, question, *_arp_answer(remote))
            else:
                yield flow(Table.KNOWN, 3, question, *towards)


def meters(number: int, port: Port) -> dict[int, RateLimit]:
    """The port's limits, by meter id."""
    limits = {2 * number: port.qos.egress, 2 * number + 1: port.qos.ingress}
    return {meter: limit for meter, limit in limits.items() if limit and limit.kbps}


def _port_flows(number: int, port: Port) -> Iterator[str]:
    on, limits = _on(port.segment), meters(number, port)
    limit_egress, limit_ingress = (
        [f"meter:{meter}"] if meter in limits else [] for meter in (2 * number, 2 * number + 1)
    )
    select_filter = put(FILTERED, 0 if port.rules is None else number)

    # A port's own VLAN tag could take its frames to another network.
    arrival = f"in_port={number},{_UNTAGGED}"
    first = Table.EGRESS if port.sources is None else Table.SOURCES
    enter = (_join(port.segment), put(FROM_PORT, 1), select_filter, visit(first))
    yield flow(Table.CLASSIFY, 1, arrival, *limit_egress, *enter)
    if port.qos.dscp is not None:
        mark = put("ip_dscp", port.qos.dscp)
        for family in ("ip", "ipv6"):
            yield flow(Table.CLASSIFY, 2, f"{arrival},{family}", *limit_egress, mark, *enter)
    yield from firewall.source_flows(number, port.sources or frozenset())

    target = f"{TARGET}={number}"
    senders = f"{on},{FROM_PORT}=0" if port.incoming else on
    yield flow(Table.KNOWN, 2, f"{senders},dl_dst={port.mac}", put(TARGET, number))
    yield flow(Table.FORWARD, 2, f"{target},in_port={number}")
    yield flow(Table.FORWARD, 1, f"{on},{target}", select_filter, visit(Table.INGRESS))
    yield flow(Table.DELIVER, 1, target, *limit_ingress, f"output:{number}")


def _physical_flows(segment: Segment, uplink: int) -> Iterator[str]:
    match, untag, tag = _UNTAGGED, [], []
    if segment.network_type == "vlan":
        match, untag = f"dl_vlan={segment.segmentation_id}", ["pop_vlan"]
        tag = _push(segment.segmentation_id or 0)
    on, send = _on(segment), (*tag, f"output:{uplink}")
    enter = (*untag, _join(segment), visit(Table.SWITCH))
    yield flow(Table.CLASSIFY, 1, f"in_port={uplink},{match}", *enter)
    yield flow(Table.FORWARD, 1, f"{on},{TARGET}={uplink}", *send)
    yield flow(Table.FLOOD_UPLINK, 1, on, *send)


def _push(vlan: int) -> list[str]:
    return ["push_vlan:0x8100", put("vlan_vid", 0x1000 | vlan)]


def _segment_key(segment: Segment) -> str:
    name = segment.network_id, segment.network_type, segment.physical_network
    return f"{key(repr((*name, segment.segmentation_id))):#x}"


def _on(segment: Segment) -> str:
    return f"{NETWORK}={_segment_key(segment)}"


def _join(segment: Segment) -> str:
    return put(NETWORK, _segment_key(segment))


def _question(address: Address) -> str:
    if address.version == 4:
        return f"arp,arp_op=1,arp_tpa={address}"
    return f"icmp6,icmp_type=135,nd_target={address}"


def _arp_answer(remote: Remote) -> tuple[str, ...]:
    return (
        "move:eth_src->eth_dst,move:arp_sha->arp_tha,move:arp_spa->arp_tpa",
        put("eth_src", remote.mac),
        put("arp_sha", remote.mac),
        put("arp_spa", remote.address),
        put("arp_op", 2),
        "in_port",
    )
