"""Find what a word on the command line stands for."""

import contextlib
from collections.abc import Sequence
from ipaddress import ip_address

from ml2core.api import BadRequest, Document, NotFound, parsers
from ml2core.api.datapath import Address
from ml2core.inventory import Inventory

from . import layout, nat
from .packet import End
from .trail import label

_MOST_NAMED = 10


def as_address(word: str) -> Address | None:
    with contextlib.suppress(ValueError):
        return ip_address(parsers.ip_address(word))
    return None


def named(cloud: Inventory, kind: str, word: str) -> Document | None:
    """The resource with this id or, failing that, with this name."""
    if found := cloud.get(kind, word):
        return found
    called = cloud.find(kind, name=[word]) if kind not in ("floatingip", "agent") else []
    if len(called) > 1:
        some = ", ".join(sorted(each["id"] for each in called)[:5])
        raise BadRequest(f"{len(called)} {kind}s are called {word!r}; give an id, such as {some}")
    return called[0] if called else None


def users_of(cloud: Inventory, address: Address) -> list[Document]:
    """The ports that have an address, on any network."""
    networks = dict.fromkeys(each["network_id"] for each in layout.subnets_with(cloud, address))
    return [port for each in networks for port in layout.holders(cloud, each, address)]


def candidates(cloud: Inventory, ports: Sequence[Document]) -> str:
    def spell(port: Document) -> str:
        name = f" ({port['name']!r})" if port["name"] else ""
        network = label("network", layout.network_of(cloud, port))
        return f"port {port['id']}{name} of project {port['project_id']!r} on {network}"

    more = [f"{len(ports) - _MOST_NAMED} more"] if len(ports) > _MOST_NAMED else []
    return "; ".join([*map(spell, ports[:_MOST_NAMED]), *more])


def sources(cloud: Inventory, word: str) -> list[End]:
    """The addresses that the packet may be sent from."""
    found = _find(cloud, word)
    if isinstance(found, dict):
        return _fixed(_sender(cloud, found))
    ports = users_of(cloud, found)
    if len(ports) == 1 and layout.is_floating(ports[0]):
        floating = nat.floating_ip(cloud, ports[0])
        if not floating["port_id"]:
            raise BadRequest(f"Floating IP {found} has no port, so nothing sends from it.")
        found = ip_address(floating["fixed_ip_address"])
        network_id = cloud.require("port", floating["port_id"])["network_id"]
        ports = layout.holders(cloud, network_id, found)
    if len(ports) > 1:
        raise BadRequest(f"Several ports have {found}; give one's id: {candidates(cloud, ports)}")
    return [End(found, _sender(cloud, ports[0]) if ports else None)]


def targets(cloud: Inventory, word: str, protocol: str, number: int | None) -> list[End]:
    """The addresses that the packet may be sent to, each with the port that should get it."""
    found = _find(cloud, word)
    if isinstance(found, dict):
        if not layout.is_floating(found):
            floating = nat.addresses_leading_to(cloud, found, protocol, number)
            return [*_fixed(found), *(End(each, found) for each in floating)]
        found = layout.addresses_of(found)[0]
    ports = [_behind(cloud, each, protocol, number) for each in users_of(cloud, found)]
    return [End(found, port) for port in ports] or [End(found)]


def _find(cloud: Inventory, word: str) -> Document | Address:
    """A port, or an address. An address is never taken for a name, which any user may choose."""
    if address := as_address(word):
        is_special = address.is_multicast or address.is_link_local or address.is_loopback
        if is_special or address.is_unspecified or str(address) == "255.255.255.255":
            raise BadRequest(
                f"{address} cannot be followed; give a unicast address that can be routed."
            )
        return address
    if port := named(cloud, "port", word):
        return port
    if floating := cloud.get("floatingip", word):
        return ip_address(floating["floating_ip_address"])
    raise NotFound(f"Port {word} could not be found. Give a port, a floating IP or an address.")


def _fixed(port: Document) -> list[End]:
    if not port["fixed_ips"]:
        raise BadRequest(
            f"The {label('port', port)} has no address; add one with `openstack port set "
            f"--fixed-ip subnet=SUBNET {port['id']}`."
        )
    return [End(each, port) for each in layout.addresses_of(port)]


def _sender(cloud: Inventory, port: Document) -> Document:
    if layout.is_floating(port) or layout.router_of(cloud, port):
        raise BadRequest(
            f"The {label('port', port)} belongs to {port['device_owner']}, which only forwards. "
            "Start from a VM's port, or from an address outside the cloud."
        )
    return port


def _behind(cloud: Inventory, port: Document, protocol: str, number: int | None) -> Document:
    """The port that a floating IP's own port stands for. Any other stands for itself."""
    if not layout.is_floating(port):
        return port
    floating = nat.floating_ip(cloud, port)
    forwarding = nat.forwarding_for(floating, protocol, number) or {}
    return cloud.get("port", floating["port_id"] or forwarding.get("internal_port_id")) or port
