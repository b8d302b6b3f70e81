"""A network as the server describes it. After parsing, only extra options are free text."""

from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import Self

from ml2core.api import ResourceDict, parsers
from ml2core.api.datapath import Address, Prefix


def _address(text: str) -> Address:
    return ip_address(parsers.ip_address(text))


def _prefix(text: str) -> Prefix:
    return ip_network(parsers.cidr(text))


@dataclass(frozen=True)
class Subnet:
    id: str
    prefix: Prefix
    gateway: Address | None
    nameservers: tuple[Address, ...]
    #: Each destination with its next hop.
    routes: tuple[tuple[Prefix, Address], ...]

    @classmethod
    def parse(cls, sent: ResourceDict) -> Self:
        return cls(
            parsers.identifier(sent["id"]),
            _prefix(sent["cidr"]),
            parsers.optional(_address)(sent["gateway_ip"]),
            tuple(map(_address, sent["dns_nameservers"])),
            tuple((_prefix(r["destination"]), _address(r["nexthop"])) for r in sent["host_routes"]),
        )


@dataclass(frozen=True)
class Port:
    id: str
    mac: str
    #: Each with its subnet's id.
    addresses: tuple[tuple[str, Address], ...]
    #: Each as its IP version, name and value.
    options: tuple[tuple[int, str, str], ...]

    @classmethod
    def parse(cls, sent: ResourceDict) -> Self:
        return cls(
            parsers.identifier(sent["id"]),
            parsers.mac_address(sent["mac_address"]),
            tuple((ip["subnet_id"], _address(ip["ip_address"])) for ip in sent["fixed_ips"]),
            tuple(
                (o["ip_version"], o["opt_name"], o["opt_value"]) for o in sent["extra_dhcp_opts"]
            ),
        )


@dataclass
class Network:
    id: str
    mtu: int
    #: The agent's own port.
    port_id: str
    #: Only those that are served, by id.
    subnets: dict[str, Subnet]
    ports: dict[str, Port]

    @classmethod
    def parse(cls, sent: ResourceDict) -> Self:
        return cls(
            parsers.identifier(sent["id"]),
            int(sent["mtu"]),
            parsers.identifier(sent["port_id"]),
            {subnet.id: subnet for subnet in map(Subnet.parse, sent["subnets"])},
            {port.id: port for port in map(Port.parse, sent["ports"])},
        )

    def served(self, port: Port) -> list[tuple[Subnet, Address]]:
        return [(self.subnets[i], address) for i, address in port.addresses if i in self.subnets]
