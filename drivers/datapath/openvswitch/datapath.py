"""Make one Open vSwitch bridge carry all of a host's ports."""

import logging
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from ipaddress import ip_address
from typing import Any

from oslo_config import cfg

from ml2core.api import ConfigError, Worker, constants, placement
from ml2core.api.commands import CommandFailed, Commands
from ml2core.api.datapath import (
    Address,
    Datapath,
    HostState,
    Port,
    RateLimit,
    Segment,
    announcements,
    is_tap_name,
)

from ..readings import LINKS, Reading
from . import options
from .flow_watch import FlowWatch
from .pipeline import Pipeline, Tag, meters
from .routes import Routes
from .switch import Attachment, Bridge, Database, Interface, Meter, Switch

LOG = logging.getLogger(__name__)

_MAX_METER_VALUE = 2**32 - 1


class _Unwired(Exception):
    """Why one port cannot be wired."""


class OpenVSwitchDatapath(Datapath):
    options = placement.with_options(options.OPTIONS, "ovs")
    sections = ("ovs",)
    agent_type = constants.AGENT_TYPE_OVS
    vif_types = ("ovs",)
    features = frozenset({"sources", "rules", "stateless", "qos", "incoming", "trunks"})

    def __init__(self, conf: cfg.ConfigOpts, commands: Commands) -> None:
        super().__init__(conf, commands)
        self._switch = Switch(commands, conf.ovs.integration_bridge, conf.ovs.ovsdb_connection)
        self._taps = Reading(commands, LINKS, lambda: _read_taps(commands))
        self._mappings = options.bridge_mappings(conf)
        self._resource_providers = placement.configurations(conf, "ovs", self._mappings.values())
        self._local_ip = _local_ip(conf) if conf.agent.tunnel_types else None
        self._compiled: tuple[Pipeline, str] | None = None
        self._flow_watch = FlowWatch(self._switch.commands, self._switch.bridge)
        self._may_have_meters = True
        self._routes = None
        if self._local_ip and conf.ovs.copy_routes and conf.ovs.datapath_type == "netdev":
            self._routes = Routes(self._switch.commands, self._local_ip)
        # The agent's thread and the one that watches the switch take turns.
        self._lock = threading.Lock()
        self._wanted: HostState | None = None
        self._restarts = 0

    def initialize(self) -> None:
        ovs = dict.fromkeys(("ovs-vsctl", "ovs-ofctl"), "openvswitch-switch")
        self.commands.require({**ovs, "ip": "iproute2", "sysctl": "procps"})
        if self._local_ip and not self.commands.run("ip", "address", "show", "to", self._local_ip):
            raise ConfigError(f"[ovs] local_ip: no interface of this host has {self._local_ip}")
        try:
            self._check_physical_bridges(self._switch.read())
            own = self._read_with_bridge().interfaces[self._switch.bridge]
        except CommandFailed as error:
            raise ConfigError(f"Open vSwitch does not answer; start it. {error}") from None
        if own.number is None:
            raise ConfigError(
                f"Open vSwitch cannot make {self._switch.bridge}. Load its kernel module, or set "
                "[ovs] datapath_type = netdev"
            )

    def configurations(self) -> dict[str, Any]:
        return {
            "bridge_mappings": self._mappings,
            "integration_bridge": self._switch.bridge,
            "datapath_type": self.conf.ovs.datapath_type,
            "ovs_hybrid_plug": False,
            "trunks_on_integration_bridge": True,
            "tunnel_types": list(self.conf.agent.tunnel_types),
            "arp_responder_enabled": self.conf.agent.arp_responder,
            **({"tunneling_ip": str(self._local_ip)} if self._local_ip else {}),
            **self._resource_providers,
        }

    def devices(self) -> Mapping[str, Hashable]:
        """After a restart of the switch all count as new, so extensions put their flows back."""
        indexes = self.commands.device_indexes()
        return {name: (i, self._restarts) for name, i in indexes.items() if is_tap_name(name)}

    def watch(self, changed: Callable[[], None]) -> Sequence[Worker]:
        self._flow_watch = FlowWatch(self._switch.commands, self._switch.bridge)
        return [
            self._flow_watch,
            self.commands.watch(["ip", "-o", "monitor", "link"], changed),
            self._switch.watch_starts(lambda: self._restore(changed)),
        ]

    def apply(self, wanted: HostState) -> Mapping[str, str]:
        with self._lock:
            self._wanted = wanted
            return self._apply(wanted)

    def announce(self, ports: Sequence[Port]) -> None:
        with self._lock:
            wired = self._compiled[0].ports if self._compiled else {}
            ids = {port.id for port in ports}
            self._switch.inject(
                (number, frame)
                for number, port in wired.items()
                if port.id in ids
                for frame in announcements(port)
            )

    def _restore(self, changed: Callable[[], None]) -> None:
        """A switch starts with no flows. The agent's loop may be waiting for the server."""
        with self._lock:
            if self._wanted is None:
                return
            LOG.info("Reconnected to %s; restoring its flows", self._switch.bridge)
            self._flow_watch.forget()
            try:
                self._apply(self._wanted)
            except Exception as error:
                LOG.warning("Cannot restore the flows, and will try again: %s", error)
            self._restarts += 1
        changed()

    def _apply(self, wanted: HostState) -> Mapping[str, str]:
        taps = self._taps()
        present = [port for port in wanted.ports if _tap_of(port) in taps]
        interfaces = self._attach(present, taps)
        failed = {p.id: f"{_tap_of(p)} is gone" for p in wanted.ports if _tap_of(p) not in taps}
        failed |= self._set_links([port for port in present if not port.parent_device], taps)

        self._may_have_meters |= any(port.qos.egress or port.qos.ingress for port in present)
        old_meters = self._switch.meters() if self._may_have_meters else {}
        ports: dict[int, Port] = {}
        uplinks: dict[Segment, int] = {}
        tags: list[Tag] = []
        for port in present:
            try:
                number = _number(interfaces, port.device)
                if uplink := self._uplink(port.segment):
                    uplinks[port.segment] = _number(interfaces, uplink)
                if port.admin_state_up and port.id not in failed:
                    self._set_meters(number, port, old_meters)
                    if port.parent_device and port.vlan:
                        parent = _number(interfaces, port.parent_device)
                        tags.append(Tag(parent, port.vlan, _number(interfaces, _far_end(port))))
                    ports[number] = port
            except _Unwired as reason:
                failed[port.id] = str(reason)

        if self._routes:
            self._routes.copy()
        version = self._local_ip.version if self._local_ip else 4
        forwarding, answers_arp = dict(wanted.forwarding), self.conf.agent.arp_responder
        self._set_flows(Pipeline(ports, uplinks, forwarding, version, answers_arp, tags))
        # Last, since a meter takes the flows that use it along.
        used = {meter for number, port in ports.items() for meter in meters(number, port)}
        for meter in old_meters.keys() - used:
            self._switch.delete_meter(meter)
        self._may_have_meters = bool(used)
        return failed

    def _check_physical_bridges(self, database: Database) -> None:
        kind = self.conf.ovs.datapath_type
        for name in self._mappings.values():
            if name not in database.bridges:
                raise ConfigError(
                    f"[ovs] bridge_mappings: there is no bridge {name}; make it with "
                    f"`ovs-vsctl add-br {name}`"
                )
            if (other := database.bridges[name].datapath_type) != kind:
                raise ConfigError(
                    f"[ovs] datapath_type is {kind}, but that of {name} is {other}; make them equal"
                )

    def _read_with_bridge(self) -> Database:
        database, kind = self._switch.read(), self.conf.ovs.datapath_type
        if database.bridges.get(self._switch.bridge) == Bridge(kind, True, True):
            return database
        self._switch.make_bridge(kind)
        return self._switch.read()

    def _attach(self, ports: Sequence[Port], taps: Mapping[str, Any]) -> Mapping[str, Interface]:
        """Give the bridges the ports that they should have, and return all that they then have."""
        database = self._read_with_bridge()
        wanted = self._tunnel_ports() | self._patch_ports(database)
        for port in ports:
            if port.parent_device:
                wanted |= self._subport_patches(port)
                continue
            # The index tells when a device has been created again, and must be opened again.
            labels = {"iface-id": port.id, "ifindex": str(taps[port.device]["ifindex"])}
            wanted[port.device] = Attachment(self._switch.bridge, external_ids=labels)
        have = database.interfaces
        stale = {
            name
            for name, interface in have.items()
            if (not interface.serves_as(wanted[name]) if name in wanted else interface.ours)
        }
        missing = {name: wanted[name] for name in wanted if name in stale or name not in have}
        self._switch.detach(stale)
        self._hide_host_from([name for name in missing if name in taps])
        self._switch.attach(missing)
        for name in self._mappings.values():
            if name in database.bridges and database.bridges[name].secure:
                self._switch.switch_normally(name)
        return self._switch.read().interfaces if stale or missing else have

    def _tunnel_ports(self) -> dict[str, Attachment]:
        """One port for each kind of tunnel: the flows choose the endpoint and the key."""
        if not self._local_ip:
            return {}
        agent = self.conf.agent
        shared = {
            "remote_ip": "flow",
            "key": "flow",
            "df_default": str(agent.dont_fragment).lower(),
            # Linux drops UDP over IPv6 that has no checksum.
            "csum": str(agent.tunnel_csum or self._local_ip.version == 6).lower(),
        }
        # The switch can be told its source only if it reads the kernel's routes itself.
        if not self._routes:
            shared["local_ip"] = str(self._local_ip)
        vxlan = {**shared, "dst_port": str(agent.vxlan_udp_port)}
        return {
            f"ml2-{kind}": Attachment(
                self._switch.bridge, kind, vxlan if kind == "vxlan" else shared
            )
            for kind in agent.tunnel_types
        }

    def _patch_ports(self, database: Database) -> dict[str, Attachment]:
        patches = {}
        for bridge in database.bridges.keys() & self._mappings.values():
            inner, outer = f"int-{bridge}", f"phy-{bridge}"
            patches[inner] = Attachment(self._switch.bridge, "patch", {"peer": outer})
            patches[outer] = Attachment(bridge, "patch", {"peer": inner})
        return patches

    def _subport_patches(self, port: Port) -> dict[str, Attachment]:
        """They give a subport a number of its own, and with that a filter, a zone and meters."""
        bridge, far = self._switch.bridge, _far_end(port)
        return {
            port.device: Attachment(bridge, "patch", {"peer": far}, {"iface-id": port.id}),
            far: Attachment(bridge, "patch", {"peer": port.device}),
        }

    def _uplink(self, segment: Segment) -> str | None:
        """The name of the port by which the segment leaves the host."""
        if segment.network_type == "local":
            return None
        if segment.network_type in self.conf.agent.tunnel_types:
            return f"ml2-{segment.network_type}"
        if segment.network_type not in ("flat", "vlan"):
            raise _Unwired(f"[agent] tunnel_types lacks {segment.network_type}")
        if segment.physical_network not in self._mappings:
            raise _Unwired(f"[ovs] bridge_mappings lacks {segment.physical_network!r}")
        return f"int-{self._mappings[segment.physical_network]}"

    def _hide_host_from(self, devices: Sequence[str]) -> None:
        """In user space the switch gets a copy of each frame, and the host must ignore its own."""
        settings = ("net.ipv4.conf.{}.rp_filter=1", "net.ipv6.conf.{}.disable_ipv6=1")
        if devices and self.conf.ovs.datapath_type == "netdev":
            words = (setting.format(device) for device in devices for setting in settings)
            self.commands.run("sysctl", "--ignore", "--write", *words)

    def _set_links(self, ports: Sequence[Port], taps: Mapping[str, Any]) -> dict[str, str]:
        wrong = [
            port
            for port in ports
            if taps[port.device]["mtu"] != port.segment.mtu
            or "UP" not in taps[port.device]["flags"]
        ]
        lines = [("link", "set", "dev", p.device, "mtu", p.segment.mtu, "up") for p in wrong]
        return {wrong[line].id: error for line, error in self.commands.batch("ip", lines).items()}

    def _set_meters(self, number: int, port: Port, have: Mapping[int, Meter]) -> None:
        for meter_id, limit in meters(number, port).items():
            meter = _meter(limit, port.segment.mtu)
            if have.get(meter_id) != meter:
                try:
                    self._switch.set_meter(meter_id, meter, exists=meter_id in have)
                except CommandFailed as error:
                    raise _Unwired(f"its bandwidth cannot be limited: {error}") from None

    def _set_flows(self, pipeline: Pipeline) -> None:
        if self._compiled is None or self._compiled[0] != pipeline:
            self._compiled = pipeline, "\n".join(pipeline.flows())
        if not self._flow_watch.vouches_for(flows := self._compiled[1]):
            with self._flow_watch.setting(flows):
                self._switch.set_flows(flows)


def _read_taps(commands: Commands) -> Mapping[str, Mapping[str, Any]]:
    links = commands.json("ip", "-json", "link", "show")
    return {link["ifname"]: link for link in links if is_tap_name(link.get("ifname", ""))}


def _local_ip(conf: cfg.ConfigOpts) -> Address:
    try:
        return ip_address(conf.ovs.local_ip or "")
    except ValueError:
        raise ConfigError(
            "[agent] tunnel_types needs [ovs] local_ip to be an IP address of this host, and it is "
            f"{conf.ovs.local_ip or 'not set'}"
        ) from None


def _tap_of(port: Port) -> str:
    return port.parent_device or port.device


def _far_end(subport: Port) -> str:
    return f"sub{subport.id[:11]}"


def _number(interfaces: Mapping[str, Interface], name: str) -> int:
    if name not in interfaces:
        raise _Unwired(f"Open vSwitch has no port {name}")
    if (number := interfaces[name].number) is None:
        raise _Unwired(f"Open vSwitch cannot use {name}: {interfaces[name].error}")
    return number


def _meter(limit: RateLimit, mtu: int) -> Meter:
    """A meter drops instead of queueing. TCP then pauses for 0.2 s, which the burst must cover."""
    two_frames = 2 * 8 * mtu // 1000
    burst = max(limit.burst_kbits, limit.kbps // 4, two_frames)
    return Meter(min(limit.kbps, _MAX_METER_VALUE), min(burst, _MAX_METER_VALUE))
