"""A packet, and the two ends that it travels between."""

from dataclasses import dataclass, replace
from ipaddress import ip_network

from ml2core.api import Document
from ml2core.api.datapath import Address

#: The source ports that Linux picks from.
EPHEMERAL = range(32768, 61000)


@dataclass(frozen=True)
class End:
    address: Address
    #: None outside the cloud, and for an address that leads to no port.
    port: Document | None = None


@dataclass(frozen=True)
class Packet:
    #: "tcp", "udp" or "icmp", which is a ping.
    protocol: str
    source: Address
    destination: Address
    #: Each is one port, or all those that the client may pick. A ping has none.
    source_ports: range = range(0)
    destination_ports: range = range(0)
    is_reply: bool = False

    @property
    def version(self) -> int:
        return self.source.version

    @property
    def protocol_number(self) -> int:
        return {"tcp": 6, "udp": 17, "icmp": 1 if self.version == 4 else 58}[self.protocol]

    @property
    def icmp_type(self) -> int:
        request, reply = (8, 0) if self.version == 4 else (128, 129)
        return reply if self.is_reply else request

    def reply(self) -> "Packet":
        return replace(
            self,
            source=self.destination,
            destination=self.source,
            source_ports=self.destination_ports,
            destination_ports=self.source_ports,
            is_reply=True,
        )

    def __str__(self) -> str:
        source = _socket(self.source, self.source_ports)
        destination = _socket(self.destination, self.destination_ports)
        return f"{self.protocol.upper()} from {source} to {destination}"


def is_in(address: Address, prefix: str) -> bool:
    return address in ip_network(prefix, strict=False)


def port_range(text: object) -> range:
    """From `80` or `80:90`."""
    ends = str(text).split(":")
    return range(int(ends[0]), int(ends[-1]) + 1)


def covers(allowed: range, ports: range) -> bool | None:
    """None if it depends on which of the ports the client picks."""
    shared = range(max(allowed.start, ports.start), min(allowed.stop, ports.stop))
    if not shared:
        return False
    return True if shared == ports else None


def _socket(address: Address, ports: range) -> str:
    return f"{address} port {ports[0]}" if len(ports) == 1 else str(address)
