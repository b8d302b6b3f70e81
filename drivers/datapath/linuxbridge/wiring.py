"""Which bridges and uplinks the host needs, and the `ip` commands that make it so."""

import hashlib
import ipaddress
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from oslo_config import cfg

from ml2core.api.datapath import Port, Segment, is_tap_name

from .links import OWNER, Line, Link, Step, bridge_name, is_bridge_name
from .options import read_mappings

_MAX_NAME = 15


class _Obstacle(Exception):
    """Why a segment cannot reach this host."""


@dataclass
class Bridge:
    name: str
    segment: Segment
    #: The device that carries the segment off the host, unless the bridge is the operator's.
    uplink: str | None = None
    #: How to make the uplink, as arguments of `ip link add`. Empty for a physical interface.
    recipe: Line = ()
    #: Every port of the segment, those that are not up included.
    ports: list[Port] = field(default_factory=list)

    @property
    def port_ids(self) -> list[str]:
        return [port.id for port in self.ports]


def vlan_name(parent: str, vlan_id: int | None) -> str:
    name = f"{parent}.{vlan_id}"
    if len(name) <= _MAX_NAME:
        return name
    return f"{parent[:4]}{hashlib.sha256(parent.encode()).hexdigest()[:6]}.{vlan_id}"


class Wiring:
    """Plans from the devices that it is shown, and runs nothing."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.interfaces, self.operator_bridges = read_mappings(conf)
        self._vxlan = conf.vxlan

    def lay_out(
        self, ports: Iterable[Port], links: Mapping[str, Link]
    ) -> tuple[list[Bridge], dict[str, str]]:
        """Put each port on a bridge, or say why not."""
        bridges: dict[str, Bridge] = {}
        failed = {}
        # Ports that are wired come first, so that a new port cannot displace their segment.
        for port in sorted(ports, key=lambda p: not (p.device in links and links[p.device].master)):
            try:
                if port.device not in links:
                    raise _Obstacle(f"the host has no device {port.device}")
                needed = self._bridge_for(port.segment, links)
                bridge = bridges.setdefault(needed.name, needed)
                if (bridge.segment.network_id, bridge.uplink) != (
                    port.segment.network_id,
                    needed.uplink,
                ):
                    raise _Obstacle(f"bridge {bridge.name} already carries another segment")
                bridge.ports.append(port)
            except _Obstacle as obstacle:
                failed[port.id] = str(obstacle)
        return list(bridges.values()), failed

    def _bridge_for(self, segment: Segment, links: Mapping[str, Link]) -> Bridge:
        name, number = bridge_name(segment.network_id), segment.segmentation_id
        if segment.network_type == "local":
            return Bridge(name, segment)
        if segment.network_type == "vxlan" and self._vxlan.enable_vxlan:
            recipe = ["type", "vxlan", "id", number, "local", self._vxlan.local_ip, "nolearning"]
            recipe += ["dstport", self._vxlan.udp_dstport, "ttl", self._vxlan.ttl or "auto"]
            bridge = Bridge(name, segment, f"vxlan-{number}", recipe)
        elif segment.network_type in ("flat", "vlan"):
            physical = segment.physical_network or ""
            parent = self.interfaces.get(physical) or self.operator_bridges.get(physical)
            if parent is None:
                raise _Obstacle(f"[linux_bridge] maps no device to physical network {physical!r}")
            if parent not in links:
                raise _Obstacle(f"the host has no device {parent}")
            if segment.network_type == "vlan":
                recipe = ["link", parent, "type", "vlan", "id", number]
                bridge = Bridge(name, segment, vlan_name(parent, number), recipe)
            elif physical in self.operator_bridges:
                return Bridge(parent, segment)
            else:
                bridge = Bridge(name, segment, parent)
        else:
            raise _Obstacle(f"this host does not carry {segment.network_type}")
        _check_uplink(bridge, links)
        return bridge

    def removals(self, bridges: Sequence[Bridge], links: Mapping[str, Link]) -> Iterator[Step]:
        """Take away what is ours and is not wanted, or not as it is wanted."""
        names = {bridge.name for bridge in bridges}
        uplinks = {bridge.uplink: bridge for bridge in bridges}
        taps = {port.device for bridge in bridges for port in bridge.ports if port.admin_state_up}
        disabled = {port.device for bridge in bridges for port in bridge.ports} - taps
        for name, link in links.items():
            if is_tap_name(name):
                if name not in taps and (self._is_attached(link) or (name in disabled and link.up)):
                    yield _detach(name)
            elif name in uplinks:
                if link.kind == "vxlan" and not self._is_current(link, uplinks[name].segment):
                    yield ["link", "delete", "dev", name], uplinks[name].port_ids
            elif link.kind == "bridge":
                if link.owned and name not in names and not link.addressed:
                    yield ["link", "delete", "dev", name], ()
            elif link.owned and link.kind in ("vlan", "vxlan"):
                if not (link.master and links[link.master].addressed):
                    yield ["link", "delete", "dev", name], ()
            elif link.master in names and is_bridge_name(link.master) and self._is_physical(name):
                yield ["link", "set", "dev", name, "nomaster"], ()

    def detachments(self, taps: Iterable[str], links: Mapping[str, Link]) -> Iterator[Step]:
        for name in taps:
            if self._is_attached(links[name]):
                yield _detach(name)

    def _is_attached(self, tap: Link) -> bool:
        return is_bridge_name(tap.master) or tap.master in self.operator_bridges.values()

    def _is_physical(self, name: str) -> bool:
        parent = name.rpartition(".")[0]
        mapped = [*self.interfaces.values(), *self.operator_bridges.values()]
        return name in mapped or parent in mapped

    def _is_current(self, link: Link, segment: Segment) -> bool:
        actual: Mapping[str, Any] = link.settings
        version = ipaddress.ip_address(self._vxlan.local_ip).version
        return (
            actual["id"] == segment.segmentation_id
            and actual.get("local" if version == 4 else "local6") == self._vxlan.local_ip
            and (actual["port"], actual["ttl"]) == (self._vxlan.udp_dstport, self._vxlan.ttl)
            # With `proxy`, the device would drop the ARP of addresses that l2pop does not list.
            and not any(actual.get(key) for key in ("learning", "proxy", "group", "group6"))
        )

    def additions(self, bridges: Sequence[Bridge], links: Mapping[str, Link]) -> Iterator[Step]:
        for bridge in bridges:
            recipes: dict[str | None, Line] = {
                # A bridge without an address of its own takes a port's, and each change of it
                # empties the neighbour table.
                bridge.name: ["address", _mac_for(bridge.name), "type", "bridge"],
                bridge.uplink: bridge.recipe,
            }
            for name, recipe in recipes.items():
                if name and name not in links:
                    yield ["link", "add", "name", name, *recipe], bridge.port_ids
                    yield ["link", "set", "dev", name, "alias", OWNER], bridge.port_ids
                    yield _silence(name)

    def settings(self, bridge: Bridge, links: Mapping[str, Link]) -> Iterator[Step]:
        """Configure a bridge and its uplink, both of which exist."""
        ids, link = bridge.port_ids, links[bridge.name]
        device = ["link", "set", "dev", bridge.name]
        wanted: dict[str, int] = {}
        if any(port.rules is not None for port in bridge.ports):
            wanted |= {"nf_call_iptables": 1, "nf_call_ip6tables": 1}
        if is_bridge_name(bridge.name):
            # With no querier on a network, snooping would only lose neighbour discovery.
            wanted |= {"stp_state": 0, "mcast_snooping": 0}
            if not link.owned:
                yield [*device, "alias", OWNER], ids
        for key, value in wanted.items():
            if link.settings.get(key, value) != value:
                yield [*device, "type", "bridge", key, value], ids
        if not link.up:
            yield [*device, "up"], ids
        if bridge.uplink is None:
            return
        uplink = links[bridge.uplink]
        device = ["link", "set", "dev", uplink.name]
        mtu = max(port.segment.mtu for port in bridge.ports)
        if uplink.kind == "vxlan" and not uplink.owned:
            yield [*device, "alias", OWNER], ids
        if uplink.mtu != mtu and (uplink.owned or uplink.kind == "vxlan"):
            yield [*device, "mtu", mtu], ids
        if bridge.segment.network_type == "vlan" and not links[str(bridge.recipe[1])].up:
            yield ["link", "set", "dev", bridge.recipe[1], "up"], ids
        if uplink.master != bridge.name or not uplink.up:
            yield [*device, "master", bridge.name, "up"], ids
        yield from _suppression(uplink, bridge, self.answers_arp(bridge), ids)

    def attachments(self, port: Port, bridge: Bridge, link: Link) -> Iterator[Step]:
        device = ["link", "set", "dev", port.device]
        if link.mtu != port.segment.mtu:
            yield [*device, "mtu", port.segment.mtu], [port.id]
        if link.master != bridge.name or not link.up:
            yield _silence(port.device)
            yield [*device, "master", bridge.name, "up"], [port.id]
        yield from _suppression(link, bridge, False, [port.id])

    def answers_arp(self, bridge: Bridge) -> bool:
        return bridge.segment.network_type == "vxlan" and bool(self._vxlan.arp_responder)


def _suppression(link: Link, bridge: Bridge, wanted: bool, ids: Sequence[str]) -> Iterator[Step]:
    if wanted != (link.master == bridge.name and link.port_settings.get("neigh_suppress", False)):
        setting = ["neigh_suppress", "on" if wanted else "off"]
        yield ["link", "set", "dev", link.name, "type", "bridge_slave", *setting], ids


def _check_uplink(bridge: Bridge, links: Mapping[str, Link]) -> None:
    uplink = links.get(bridge.uplink or "")
    if uplink is None or uplink.owned or uplink.master == bridge.name:
        return
    if is_bridge_name(uplink.master) and not links[str(uplink.master)].addressed:
        return
    if bridge.segment.network_type == "vxlan" or uplink.master:
        raise _Obstacle(f"{uplink.name} is in use by something other than this agent")
    if uplink.addressed:
        raise _Obstacle(
            f"{uplink.name} has an IP address, which would stop working inside a bridge; move it "
            "to a bridge of your own, and name that in [linux_bridge] bridge_mappings"
        )


def _detach(name: str) -> Step:
    return ["link", "set", "dev", name, "down", "nomaster"], ()


def _silence(name: str) -> Step:
    """Keep the host's own IPv6 off a device. It fails, harmlessly, on a host without IPv6."""
    return ["link", "set", "dev", name, "addrgenmode", "none"], ()


def _mac_for(name: str) -> str:
    return (b"\x02" + hashlib.sha256(name.encode()).digest()[:5]).hex(":")
