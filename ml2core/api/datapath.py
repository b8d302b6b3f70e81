"""What the L2 agent wants of a host, and the driver that makes it so.

The values check themselves when they are made, so a datapath may put any field into a command or
a ruleset. The exceptions, which are users' text, are `physical_network` and `profile`.
"""

from __future__ import annotations

import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from .commands import Commands
from .workers import Worker

if TYPE_CHECKING:
    from oslo_config import cfg

__all__ = [
    "PORT_PROTOCOLS",
    "Address",
    "Datapath",
    "Forwarding",
    "HostState",
    "Port",
    "Prefix",
    "Qos",
    "RateLimit",
    "Remote",
    "Rule",
    "Segment",
    "Source",
    "announcements",
    "function_name",
    "is_tap_name",
    "tap_name",
]

Address: TypeAlias = IPv4Address | IPv6Address
Prefix: TypeAlias = IPv4Network | IPv6Network

#: TCP, UDP, DCCP, SCTP and UDP-Lite.
PORT_PROTOCOLS = (6, 17, 33, 132, 136)

_MAC = r"[0-9a-f]{2}(:[0-9a-f]{2}){5}"
_NAME = r"\w[\w.:-]*"


def tap_name(port_id: str) -> str:
    """The name of the device by which a VM, a DHCP server or a router joins the host's switch."""
    return f"tap{port_id[:11]}"


def function_name(mac: str, pci_slot: str) -> str:
    """The name of a card's virtual function. Ports of several networks may share a MAC address."""
    return f"{mac}-{pci_slot}"


def is_tap_name(name: str) -> bool:
    return re.fullmatch(r"tap[0-9a-f]{8}-[0-9a-f]{2}", name) is not None


def _check_text(pattern: str, *values: str) -> None:
    for value in values:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"{value!r} does not match {pattern}")


def _check_number(maximum: int, *values: int | None) -> None:
    for value in values:
        if value is not None and not (type(value) is int and 0 <= value <= maximum):
            raise ValueError(f"{value!r} is not a number from 0 to {maximum}")


@dataclass(frozen=True)
class Segment:
    """How a network reaches this host."""

    network_id: str
    network_type: str
    segmentation_id: int | None = None
    physical_network: str | None = None
    mtu: int = 1500

    def __post_init__(self) -> None:
        _check_text(_NAME, self.network_id, self.network_type)
        _check_number(2**32 - 1, self.segmentation_id, self.mtu)


@dataclass(frozen=True)
class Source:
    """A MAC address, and the IP addresses that a port may use with it."""

    mac: str
    prefix: Prefix

    def __post_init__(self) -> None:
        _check_text(_MAC, self.mac)


@dataclass(frozen=True)
class Rule:
    """A security group rule: connections that a port may start (egress) or accept (ingress). A
    field that is None matches anything.
    """

    direction: Literal["ingress", "egress"]
    ip_version: Literal[4, 6]
    protocol: int | None = None
    #: The first and last destination port. Only with one of `PORT_PROTOCOLS`.
    ports: tuple[int, int] | None = None
    #: Only with protocol 1 (IPv4) or 58 (IPv6). A code comes only with a type.
    icmp_type: int | None = None
    icmp_code: int | None = None
    #: The other end: a prefix, or a group's addresses. They may overlap; empty matches none.
    remotes: frozenset[Prefix] | None = None
    #: False: it passes the single packets that match, and no reply or ICMP error follows from
    #: them. Only a datapath with the feature "stateless" is given such rules.
    stateful: bool = True

    def __post_init__(self) -> None:
        _check_text("(ingress|egress)[46]", f"{self.direction}{self.ip_version}")
        _check_number(255, self.protocol, self.icmp_type, self.icmp_code)
        _check_number(65535, *self.ports or ())
        if self.ports and (self.ports[0] > self.ports[1] or self.protocol not in PORT_PROTOCOLS):
            raise ValueError(f"{self.ports} is not a range of ports of protocol {self.protocol}")


@dataclass(frozen=True)
class RateLimit:
    """A bandwidth limit. A kilobit is 1000 bits. A burst of 0 lets the datapath choose."""

    kbps: int
    burst_kbits: int = 0

    def __post_init__(self) -> None:
        _check_number(2**63, self.kbps, self.burst_kbits)


@dataclass(frozen=True)
class Qos:
    """A port's bandwidth limits and DSCP mark.

    Egress is what the VM sends, and only that is marked. None means no limit or no mark.
    """

    egress: RateLimit | None = None
    ingress: RateLimit | None = None
    dscp: int | None = None
    #: The rate that the port is promised. A datapath that cannot reserve it ignores it.
    min_egress_kbps: int = 0

    def __post_init__(self) -> None:
        _check_number(63, self.dscp)
        _check_number(2**63, self.min_egress_kbps)


@dataclass(frozen=True)
class Port:
    id: str
    #: Its key in `Datapath.devices()`.
    device: str
    mac: str
    segment: Segment
    addresses: frozenset[Address] = frozenset()
    #: A port that is not up passes nothing, in either direction.
    admin_state_up: bool = True
    #: What the port may send as: fixed addresses, address pairs and their IPv6 link-local
    #: addresses. It covers the frame, the IP header, ARP and neighbour advertisements. Such a port
    #: may also be a DHCP client and probe for duplicate addresses, but sends no DHCP reply, no
    #: router advertisement and nothing but IP and ARP. None turns all of this off.
    sources: frozenset[Source] | None = None
    #: The connections that pass, with their replies and ICMP errors; a connection ends with its
    #: rule. ARP, a DHCP client's traffic, neighbour discovery and multicast listener discovery
    #: need no rule. None lets everything pass.
    rules: frozenset[Rule] | None = None
    qos: Qos = Qos()
    #: The port's `binding:profile`, where an SR-IOV datapath finds its `pci_slot`.
    profile: Mapping[str, Any] = field(default_factory=dict, hash=False)
    #: Its VM still runs on another host, and may arrive at any moment. The port sends, and gets
    #: what reaches this host for it. But this host's other ports keep sending to the other host.
    incoming: bool = False
    #: For a trunk's subport: its frames cross this device of another port, with the tag `vlan`.
    #: `device` is then a free name, for a device that the datapath may make.
    parent_device: str | None = None
    vlan: int | None = None

    def __post_init__(self) -> None:
        _check_text(_NAME, self.id, self.device, *filter(None, [self.parent_device]))
        _check_number(4094, self.vlan)
        _check_text(_MAC, self.mac)


def announcements(port: Port) -> list[bytes]:
    """Ethernet frames by which the port would claim its addresses, one for each."""
    mac = bytes.fromhex(port.mac.replace(":", ""))
    return [
        (_gratuitous_arp if address.version == 4 else _neighbour_advertisement)(mac, address.packed)
        for address in port.addresses
    ]


def _gratuitous_arp(mac: bytes, address: bytes) -> bytes:
    request = struct.pack("!HHHBBH", 0x0806, 1, 0x0800, 6, 4, 1)
    return b"\xff" * 6 + mac + request + mac + address + bytes(6) + address


def _neighbour_advertisement(mac: bytes, address: bytes) -> bytes:
    icmp, kind, override, mac_option = 58, 136 << 8, 1 << 29, b"\x02\x01"
    ends = address + IPv6Address("ff02::1").packed
    body = struct.pack("!I", override) + address + mac_option + mac
    length = 4 + len(body)
    checksum = -int.from_bytes(ends + struct.pack("!HHH", length, icmp, kind) + body) % 0xFFFF
    header = struct.pack("!HIHBB", 0x86DD, 6 << 28, length, icmp, 255) + ends
    return b"\x33\x33\0\0\0\x01" + mac + header + struct.pack("!HH", kind, checksum) + body


@dataclass(frozen=True)
class Remote:
    """A port's address on another host: send `mac` to `endpoint`, and answer ARP for `address`."""

    mac: str
    address: Address
    endpoint: Address

    def __post_init__(self) -> None:
        _check_text(_MAC, self.mac)


@dataclass(frozen=True)
class Forwarding:
    """Where a tunnelled network's traffic goes. It never names this host."""

    #: The endpoints that get broadcast, multicast and frames for unknown addresses.
    flood: frozenset[Address] = frozenset()
    #: At most one for each address, and one endpoint for each MAC address.
    remotes: frozenset[Remote] = frozenset()


@dataclass(frozen=True)
class HostState:
    """Everything that the host should have."""

    ports: tuple[Port, ...] = ()
    #: By network id. A network that is left out has no other host.
    forwarding: Mapping[str, Forwarding] = field(default_factory=dict)

    @property
    def segments(self) -> frozenset[Segment]:
        return frozenset(port.segment for port in self.ports)


class Datapath(ABC):
    """The driver of one switching technology. The agent calls it from one thread.

    An entry point in `ml2core.agent.datapaths` names the class.
    """

    #: Its options, by ini section. They are registered and checked before it is built.
    options: ClassVar[Mapping[str, Sequence[cfg.Opt]]] = {}
    #: The ini sections that select it, where `[agent] datapath` is not set.
    sections: ClassVar[Sequence[str]] = ()
    #: The heartbeat's `agent_type`, by which a mechanism driver knows the host.
    agent_type: ClassVar[str]
    #: The `binding:vif_type` of its ports. When the agent starts, it reports such a port down if
    #: its device disappeared while the agent was stopped.
    vif_types: ClassVar[Sequence[str]] = ()
    #: Which of a port's optional fields it enforces: "sources", "rules" and "qos". With "stateless"
    #: it also obeys `Rule.stateful`. It gets `incoming` ports only with "incoming", and subports
    #: only with "trunks".
    features: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, conf: cfg.ConfigOpts, commands: Commands) -> None:
        """Raise `ConfigError` if options disagree. It does not look at the host."""
        self.conf = conf
        self.commands = commands

    def initialize(self) -> None:  # noqa: B027
        """Raise `ConfigError` if the host lacks something. It must not disturb traffic."""

    def configurations(self) -> dict[str, Any]:
        """What heartbeats tell the mechanism driver.

        With `tunneling_ip` and `tunnel_types`, the agent fills in `HostState.forwarding`.
        """
        return {}

    @abstractmethod
    def devices(self) -> Mapping[str, Hashable]:
        """The devices on the host that may be ports, wired or not.

        A key is a port's id, `tap_name`, MAC address or `function_name`. Its value, such as an
        ifindex, changes when the device is created again.
        """

    def watch(self, changed: Callable[[], None]) -> Sequence[Worker]:
        """Workers that call `changed` when `devices` may differ. With none, the agent polls."""
        return ()

    @abstractmethod
    def apply(self, wanted: HostState) -> Mapping[str, str]:
        """Read the host and make it match; return why, by port id, for ports that do not.

        It is called after each change, and every few seconds to repair. So it is cheap when
        nothing differs, and never interrupts traffic that stays allowed, not even in a new
        process. A port passes nothing until its rules are in place, and neither does a device
        that is not in `wanted`. What is no longer wanted goes, if it is this datapath's own.
        If it raises, the agent tries again.
        """

    def announce(self, ports: Sequence[Port]) -> None:  # noqa: B027
        """Send `announcements(port)` to all on each port's network, except the port itself.

        The ports are up, and the last `apply` has wired them. Without this, neighbours keep
        sending a reused address to its former MAC address until their caches expire.
        """
