"""Converge a host's bridges, in an order that never lets a port out before its rules."""

import contextlib
import ipaddress
import itertools
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oslo_config import cfg

from ml2core.api import ConfigError, Worker, constants, placement
from ml2core.api.commands import Commands
from ml2core.api.datapath import Datapath, HostState, Port, announcements, is_tap_name

from ..readings import LINKS, NEIGHBOURS, QUEUES, Reading
from .forwarding import apply_forwarding, read_tables
from .links import Link, is_bridge_name, read_links, run_steps
from .nftables import Nftables
from .options import OPTIONS
from .ruleset import Layout
from .shaping import apply_limits, read_queues
from .trunks import subport_steps
from .wiring import Bridge, Wiring


class LinuxBridgeDatapath(Datapath):
    """Flat, VLAN and VXLAN networks on Linux bridges."""

    options = placement.with_options(OPTIONS, "linux_bridge")
    sections = ("linux_bridge", "vxlan")
    agent_type = constants.AGENT_TYPE_LINUXBRIDGE
    vif_types = ("bridge",)
    features = frozenset({"sources", "rules", "stateless", "qos", "incoming", "trunks"})

    def __init__(self, conf: cfg.ConfigOpts, commands: Commands) -> None:
        super().__init__(conf, commands)
        if conf.vxlan.enable_vxlan and not conf.vxlan.local_ip:
            raise ConfigError(
                "[vxlan] local_ip: set it to the address of this host's tunnel endpoint, "
                "or set enable_vxlan = false"
            )
        self._wiring = Wiring(conf)
        mapped = [*self._wiring.interfaces.values(), *self._wiring.operator_bridges.values()]
        self._resource_providers = placement.configurations(conf, "linux_bridge", mapped)
        self._nftables = Nftables(commands)
        self._links = Reading(commands, LINKS, lambda: read_links(commands))
        self._queues = Reading(commands, QUEUES, lambda: read_queues(commands))
        self._tables = Reading(commands, NEIGHBOURS, lambda: read_tables(commands))
        self._bridges: Sequence[Bridge] = ()

    def initialize(self) -> None:
        self.commands.require(
            {"ip": "iproute2", "bridge": "iproute2", "tc": "iproute2", "nft": "nftables"}
        )
        if self.conf.securitygroup.enable_security_group and not os.path.isdir(
            "/proc/sys/net/bridge"
        ):
            raise ConfigError("security groups on a Linux bridge need `modprobe br_netfilter`")
        links = self._links()
        for option, mappings in (
            ("physical_interface_mappings", self._wiring.interfaces),
            ("bridge_mappings", self._wiring.operator_bridges),
        ):
            for name in mappings.values():
                if name not in links:
                    raise ConfigError(f"[linux_bridge] {option}: this host has no device {name}")
                if (links[name].kind == "bridge") != (option == "bridge_mappings"):
                    raise ConfigError(
                        f"[linux_bridge] {option}: {name} is in the wrong list; bridges belong "
                        "in bridge_mappings, and other devices in physical_interface_mappings"
                    )
        local_ip = self.conf.vxlan.local_ip
        if self.conf.vxlan.enable_vxlan and not self.commands.run(
            "ip", "-oneline", "address", "show", "to", ipaddress.ip_network(local_ip)
        ):
            raise ConfigError(f"[vxlan] local_ip: no device of this host has {local_ip}")

    def configurations(self) -> dict[str, Any]:
        reported: dict[str, Any] = {
            "interface_mappings": self._wiring.interfaces,
            "bridge_mappings": self._wiring.operator_bridges,
            "tunnel_types": [],
            **self._resource_providers,
        }
        if self.conf.vxlan.enable_vxlan:
            reported |= {"tunnel_types": ["vxlan"], "tunneling_ip": self.conf.vxlan.local_ip}
        return reported

    def devices(self) -> dict[str, int]:
        return {name: i for name, i in self.commands.device_indexes().items() if is_tap_name(name)}

    def watch(self, changed: Callable[[], None]) -> Sequence[Worker]:
        return [self.commands.watch(["ip", "-oneline", "monitor", "link"], changed)]

    def apply(self, wanted: HostState) -> dict[str, str]:
        links = self._links()
        unmade = {}
        if steps := list(subport_steps(wanted.ports, links)):
            unmade = run_steps(self.commands, "ip", steps)
            links = self._links()
        bridges, failed = self._wiring.lay_out(wanted.ports, links)
        failed |= {key: f"its VLAN device cannot be made: {why}" for key, why in unmade.items()}
        for plan in (self._wiring.removals, self._wiring.additions):
            if steps := list(plan(bridges, links)):
                failed |= run_steps(self.commands, "ip", steps)
                links = self._links()
        for bridge in bridges:
            for port in bridge.ports:
                for name in filter(None, (bridge.name, bridge.uplink, port.device)):
                    if name not in links:
                        failed.setdefault(port.id, f"the host has no device {name}")
            bridge.ports = [port for port in bridge.ports if port.id not in failed]
        bridges = [bridge for bridge in bridges if bridge.ports]
        # The ruleset leaves out the ports that have failed, so they must not stay on a bridge.
        stranded = (p.device for p in wanted.ports if p.id in failed and p.device in links)
        run_steps(self.commands, "ip", list(self._wiring.detachments(stranded, links)))

        self._nftables.ensure(self._layout(bridges, links))
        ports = [port for bridge in bridges for port in bridge.ports]
        failed |= apply_limits(self.commands, ports, links, self._queues)
        steps = [step for bridge in bridges for step in self._wiring.settings(bridge, links)]
        placed = [(port, bridge) for bridge in bridges for port in bridge.ports]
        # A VLAN device can be up, and have its MTU, only after its parent.
        for port, bridge in sorted(placed, key=lambda pair: pair[0].parent_device is not None):
            if port.admin_state_up and port.id not in failed:
                steps += self._wiring.attachments(port, bridge, links[port.device])
        failed |= run_steps(self.commands, "ip", steps)
        apply_forwarding(
            self.commands,
            self._tables,
            [bridge for bridge in bridges if bridge.segment.network_type == "vxlan"],
            wanted.forwarding,
            {bridge.name for bridge in bridges if self._wiring.answers_arp(bridge)},
        )
        self._bridges = bridges
        return failed

    def announce(self, ports: Sequence[Port]) -> None:
        ids = {port.id for port in ports}
        with self.commands.open_socket(socket.AF_PACKET, socket.SOCK_RAW) as out:
            for bridge in self._bridges:
                # A bridge that answers ARP keeps the host's announcements out of its tunnel.
                tunnel = [bridge.uplink] if self._wiring.answers_arp(bridge) else []
                frames = [f for port in bridge.ports if port.id in ids for f in announcements(port)]
                for frame, device in itertools.product(frames, [bridge.name, *tunnel]):
                    # The device may have gone since, or have nobody to send to.
                    with contextlib.suppress(OSError):
                        out.sendto(frame, (device, int.from_bytes(frame[12:14])))

    def _layout(self, bridges: Sequence[Bridge], links: Mapping[str, Link]) -> Layout:
        members: dict[str, set[str]] = {}
        for bridge in bridges:
            members[bridge.name] = {port.device for port in bridge.ports if port.admin_state_up}
            members[bridge.name].update(filter(None, [bridge.uplink]))
        for link in links.values():
            if link.master in members and not is_tap_name(link.name):
                members[link.master].add(link.name)
        private = [name for name in members if is_bridge_name(name) and not links[name].addressed]
        up = [port for bridge in bridges for port in bridge.ports if port.admin_state_up]
        return Layout(
            ports={links[port.device].index: port for port in up},
            private_bridges={links[name].index: name for name in private},
            members=frozenset(name for names in members.values() for name in names),
            private_members=frozenset(name for bridge in private for name in members[bridge]),
        )
