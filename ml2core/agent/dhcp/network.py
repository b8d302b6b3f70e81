"""A network as the server describes it. After parsing, only extra options are free text."""

import re
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import Self

from ml2core.api import ResourceDict, constants, parsers
from ml2core.api.datapath import Address, Prefix


def _address(text: str) -> Address:
    return ip_address(parsers.ip_address(text))


def _prefix(text: str) -> Prefix:
    return ip_network(parsers.cidr(text))


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]*", text, re.ASCII):
        raise ValueError(f"{text!r} is no DNS name")
    return text.lower()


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
    #: Empty, relative, or complete with a dot at its end.
    name: str
    is_router_interface: bool

    @classmethod
    def parse(cls, sent: ResourceDict) -> Self:
        return cls(
            parsers.identifier(sent["id"]),
            parsers.mac_address(sent["mac_address"]),
            tuple((ip["subnet_id"], _address(ip["ip_address"])) for ip in sent["fixed_ips"]),
            tuple(
                (o["ip_version"], o["opt_name"], o["opt_value"]) for o in sent["extra_dhcp_opts"]
            ),
            _name(sent.get("dns_name", "")),
            sent.get("device_owner") == constants.DEVICE_OWNER_ROUTER_INTERFACE,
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
    #: With no dot at its end.
    domain: str
    #: Whether ports are called by their own names.
    has_names: bool

    @classmethod
    def parse(cls, sent: ResourceDict, own_domain: str) -> Self:
        """The server names a domain if it has the DNS extension."""
        domain = sent.get("domain")
        return cls(
            parsers.identifier(sent["id"]),
            int(sent["mtu"]),
            parsers.identifier(sent["port_id"]),
            {subnet.id: subnet for subnet in map(Subnet.parse, sent["subnets"])},
            {port.id: port for port in map(Port.parse, sent["ports"])},
            _name(own_domain if domain is None else domain).removesuffix("."),
            domain is not None,
        )

    def served(self, port: Port) -> list[tuple[Subnet, Address]]:
        return [(self.subnets[i], address) for i, address in port.addresses if i in self.subnets]
