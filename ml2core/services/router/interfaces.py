"""Join a router to a subnet, and part them again."""

from collections.abc import Sequence
from ipaddress import ip_address, ip_network
from typing import Any

from ml2core.api import (
    BadRequest,
    Conflict,
    Document,
    InUse,
    NotFound,
    Request,
    Write,
    parsers,
    stored,
)

from . import topology
from .scheduler import binding_of

#: A note in a port's request: the router itself gives up a subnet.
LEAVING = "_leaving"

_KEYS = dict.fromkeys(("port_id", "subnet_id"), parsers.identifier)
BODY = parsers.schema_of(parsers.record(_KEYS, optional_keys=_KEYS))


def add(write: Write, router: Document, body: Any) -> Document:
    named = _parse(body)
    if len(named) > 1:
        raise BadRequest("Give either a subnet_id or a port_id, not both.")
    if "port_id" in named:
        port = _adopt_port(write, router, write.require("port", named["port_id"]))
        subnets = topology.subnet_ids(port)
    else:
        port = _join_subnet(write, router, write.require("subnet", named["subnet_id"]))
        subnets = [named["subnet_id"]]
    if port["id"] not in router["_interfaces"]:
        router = router | {"_interfaces": [*router["_interfaces"], port["id"]]}
        write.replace("router", [router])
    topology.check_nothing_is_stranded(write, router, topology.ports_of(write, router))
    reply = _reply(router, port, subnets) | {"subnet_id": subnets[-1]}
    write.notify("router.interface.create", {"router_interface": reply}, router["id"])
    return reply


def remove(write: Write, router: Document, body: Any) -> Document:
    named, ports = _parse(body), topology.ports_of(write, router)
    port = _find(write, router, ports, named)
    subnets = topology.subnet_ids(port)
    if "port_id" not in named and len(subnets) > 1:
        subnets = [named["subnet_id"]]
        port = write.lock_one("port", port["id"])
        kept = [ip for ip in port["fixed_ips"] if ip["subnet_id"] not in subnets]
        write.update("port", port["id"], {"fixed_ips": kept, LEAVING: True})
    else:
        topology.check_nothing_is_stranded(write, router, [p for p in ports if p is not port])
        rest = [each for each in router["_interfaces"] if each != port["id"]]
        write.replace("router", [router | {"_interfaces": rest}])
        write.delete("port", port["id"])
    reply = _reply(router, port, subnets) | {"subnet_id": subnets[0]}
    write.notify("router.interface.delete", {"router_interface": reply}, router["id"])
    return reply


def _parse(body: Any) -> Request:
    given = body if isinstance(body, dict) else {}
    named = {}
    for key in _KEYS:
        try:
            if given.get(key) is not None:
                named[key] = parsers.identifier(given[key])
        except ValueError as error:
            raise BadRequest(f"Invalid input for {key}. Reason: {error}.") from None
    if not named:
        raise BadRequest("Either a subnet_id or a port_id must be given.")
    return named


def _reply(router: Document, port: Document, subnets: Sequence[str]) -> Document:
    return {
        "id": router["id"],
        "project_id": port["project_id"],
        "tenant_id": port["project_id"],
        "port_id": port["id"],
        "network_id": port["network_id"],
        "subnet_ids": subnets,
    }


def _find(write: Write, router: Document, ports: Sequence[Document], named: Request) -> Document:
    inside = {port["id"]: port for port in ports if port["id"] in router["_interfaces"]}
    subnet_id = named.get("subnet_id")
    if port_id := named.get("port_id"):
        if port_id not in inside:
            raise NotFound(
                f"Router {router['id']} has no interface with the port {port_id}.",
                error_type="RouterInterfaceNotFound",
            )
        if subnet_id and subnet_id not in topology.subnet_ids(inside[port_id]):
            raise BadRequest(
                f"Port {port_id} is not on subnet {subnet_id}.", error_type="SubnetMismatchForPort"
            )
        return inside[port_id]
    for port in inside.values():
        if subnet_id in topology.subnet_ids(port):
            return port
    write.require("subnet", named["subnet_id"])
    raise NotFound(
        f"Router {router['id']} has no interface on subnet {subnet_id}.",
        error_type="RouterInterfaceNotFoundForSubnet",
    )


def _adopt_port(write: Write, router: Document, port: Document) -> Document:
    if port["device_id"]:
        raise InUse(
            f"Port {port['id']} is already attached to device {port['device_id']}.",
            error_type="PortInUse",
        )
    check_addresses(port)
    subnets = topology.subnets_of(write, [port])
    if not write.context.is_admin:
        _check_port_is_ours(write, router, port, subnets)
    if len(topology.addresses_of(port, 4)) > 1:
        raise BadRequest("A router's interface cannot have several IPv4 addresses.")
    other = _ipv6_interface(write, router, port["network_id"])
    if other and topology.addresses_of(port, 6):
        raise BadRequest(
            f"Port {other['id']} is already the router's IPv6 interface on that network. Add the "
            "subnet by its subnet_id, and it joins that port."
        )
    _check_subnets(write, router, subnets)
    owner = {"device_id": router["id"], "device_owner": topology.INTERFACE}
    return write.update("port", port["id"], owner | binding_of(router))


def _join_subnet(write: Write, router: Document, subnet: Document) -> Document:
    gateway = subnet["gateway_ip"]
    if not gateway or ip_address(gateway) not in ip_network(subnet["cidr"]):
        raise BadRequest(
            f"Subnet {subnet['id']} needs a gateway_ip within its cidr, for the router to take. "
            "Set one, or give the router a port.",
            error_type="InvalidIpForSubnet" if gateway else "BadRequest",
        )
    if not write.context.is_admin:
        _check_subnet_is_ours(write, subnet)
    _check_subnets(write, router, [subnet])
    ip = {"subnet_id": subnet["id"], "ip_address": gateway}
    if subnet["ip_version"] == 6 and (port := _ipv6_interface(write, router, subnet["network_id"])):
        return write.update("port", port["id"], {"fixed_ips": [*port["fixed_ips"], ip]})
    request = {
        "network_id": subnet["network_id"],
        "project_id": router["project_id"],
        "fixed_ips": [ip],
        "device_id": router["id"],
        "device_owner": topology.INTERFACE,
    }
    return write.create("port", [request | binding_of(router)])[0]


def _ipv6_interface(write: Write, router: Document, network_id: str) -> Document | None:
    """A network's IPv6 subnets share a port, so that its hosts see one router."""
    for port in write.get("port", router["_interfaces"]).values():
        if port["network_id"] == network_id and topology.addresses_of(port, 6):
            return port
    return None


def check_addresses(port: Document) -> None:
    if not port["fixed_ips"]:
        raise BadRequest("A router's interface needs at least one fixed IP.")


def _check_subnet_is_ours(write: Write, subnet: Document) -> None:
    """Sharing a network with everyone does not let other projects become its gateway."""
    caller, network = write.context.project_id, write.get_one("network", subnet["network_id"])
    if caller != subnet["project_id"] and caller not in stored.sharers_of(network):
        raise BadRequest(
            f"Subnet {subnet['id']} belongs to another project. Its owner can allow this with an "
            "RBAC policy that shares the network with your project by name."
        )


def _check_port_is_ours(
    write: Write, router: Document, port: Document, subnets: Sequence[Document]
) -> None:
    if port["project_id"] != router["project_id"]:
        raise Conflict(
            f"Port {port['id']} belongs to another project; only an admin can attach it.",
            error_type="DeviceIDNotOwnedByTenant",
        )
    foreign = {s["id"]: s for s in subnets if s["project_id"] != write.context.project_id}
    for ip in port["fixed_ips"]:
        if (subnet := foreign.get(ip["subnet_id"])) and not _in_pools(subnet, ip["ip_address"]):
            raise BadRequest(
                f"{ip['ip_address']} is outside the allocation_pools of subnet {subnet['id']}, "
                "which belongs to another project; only an admin can give it to a router."
            )


def _in_pools(subnet: Document, address: str) -> bool:
    return any(
        int(ip_address(pool["start"])) <= int(ip_address(address)) <= int(ip_address(pool["end"]))
        for pool in subnet["allocation_pools"]
    )


def _check_subnets(write: Write, router: Document, subnets: Sequence[Document]) -> None:
    for subnet in subnets:
        if subnet["ipv6_address_mode"] and not subnet["ipv6_ra_mode"]:
            raise BadRequest(
                f"Subnet {subnet['id']} has an ipv6_address_mode and no ipv6_ra_mode, so it "
                "expects the advertisements of a router outside the cloud."
            )
    topology.check_room(write, topology.ports_of(write, router), subnets)
