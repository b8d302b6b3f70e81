"""What a host should serve, worked out from the southbound database's Port_Binding rows."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_interface

from oslo_utils import netutils

from ml2core.api import parsers

from ..metadata.nova import Guest
from ..namespace import Address

#: The owner of the port that OVN has on every host at once, one for each network.
LOCAL_PORT_OWNER = "network:distributed"
OWNER_KEY, SWITCH_KEY = "neutron:device_owner", "neutron:network_name"


@dataclass(frozen=True)
class Binding:
    """The columns of a Port_Binding row."""

    logical_port: str
    type: str
    #: Each is "unknown", or a MAC followed by its IP addresses.
    mac: Sequence[str]
    external_ids: Mapping[str, str]

    @property
    def is_guest(self) -> bool:
        owner = self.external_ids.get(OWNER_KEY, "")
        return self.type in ("", "external") and not owner.startswith("network:")


@dataclass(frozen=True)
class LocalPort:
    """Where a network's proxy is plugged."""

    id: str
    mac: str
    mtu: int
    addresses: frozenset[Address]
    #: Those of the network's guests on this host.
    guest_macs: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Networks:
    """The networks that have a guest on this host."""

    #: By network id.
    ports: Mapping[str, LocalPort]
    #: By network id and address. An address that two ports claim maps to neither.
    guests: Mapping[tuple[str, str], Guest | None]


def read(bindings: Iterable[Binding]) -> Networks:
    """`bindings` are this host's, and local ports. Rows of another system than ours are skipped."""
    ports: dict[str, LocalPort] = {}
    guests: dict[tuple[str, str], Guest | None] = {}
    macs: dict[str, set[str]] = defaultdict(set)
    for binding in bindings:
        ids = binding.external_ids
        with contextlib.suppress(KeyError, ValueError):
            network_id = parsers.identifier(ids[SWITCH_KEY].removeprefix("neutron-"))
            if binding.type == "localport" and ids[OWNER_KEY] == LOCAL_PORT_OWNER:
                ports[network_id] = _local_port(binding)
            elif binding.is_guest:
                server, project = ids["neutron:device_id"], ids["neutron:project_id"]
                for address, mac in dict(_addresses(binding)).items():
                    is_clear = server and (network_id, address) not in guests
                    guest = Guest(server, project, address) if is_clear else None
                    guests[network_id, address] = guest
                    macs[network_id].add(mac)
    used = ports.keys() & macs.keys()
    return Networks({n: replace(ports[n], guest_macs=frozenset(macs[n])) for n in used}, guests)


def link_local(mac: str) -> str:
    """The IPv6 address that a guest forms from its MAC."""
    return str(netutils.get_ipv6_addr_by_EUI64("fe80::/64", mac))


def _local_port(binding: Binding) -> LocalPort:
    ids = binding.external_ids
    [entry] = (each for each in binding.mac if each != "unknown")
    return LocalPort(
        parsers.identifier(binding.logical_port),
        parsers.mac_address(entry.partition(" ")[0]),
        int(ids.get("neutron:mtu") or 1500),
        frozenset(map(ip_interface, ids.get("neutron:cidrs", "").split())),
    )


def _addresses(binding: Binding) -> Iterator[tuple[str, str]]:
    """The port's own and its link-local one, each with its MAC."""
    for entry in binding.mac:
        mac, _, addresses = entry.partition(" ")
        # A MAC with no address is an allowed pair's, which any port may name.
        if addresses:
            mac = parsers.mac_address(mac)
            yield link_local(mac), mac
            yield from ((str(ip_address(each)), mac) for each in addresses.split())
