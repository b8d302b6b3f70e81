"""Keep routers and floating IPs right when ports, subnets and networks change under them."""

import contextlib
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    BadRequest,
    Change,
    Conflict,
    Document,
    Edit,
    InUse,
    Reference,
    ResourceExtension,
    Write,
    constants,
)

from . import interfaces, tables, topology
from .floating_ips import UNASSOCIATED
from .routers import INFO
from .scheduler import RouterScheduler

_FLOATING = tables.floating_ips.c
_OF_PORTS = _FLOATING.port_id.in_(sa.bindparam("ports", expanding=True))
_ON_NETWORK = _FLOATING.floating_network_id == sa.bindparam("network")
_PORT_NEWS = ("fixed_ips", "mac_address", "admin_state_up", "status")
_SUBNET_NEWS = ("gateway_ip", "dns_nameservers", "enable_dhcp", "host_routes")
_FLOATING_NEWS = ("port_id", "fixed_ip_address", "router_id", "port_forwardings", "qos_policy_id")


class _Guard(ResourceExtension):
    def __init__(self, scheduler: RouterScheduler) -> None:
        self._scheduler = scheduler

    def _notify_network(self, write: Write, network_id: str) -> list[Document]:
        """Returns the routers' ports there."""
        columns, owners = self.core.store.columns("port"), (topology.GATEWAY, topology.INTERFACE)
        ports = write.find(
            "port", columns["network_id"] == network_id, columns["device_owner"].in_(owners)
        )
        write.lock("router", map(_device, ports))
        ports = [port for port in ports if topology.owner_of(write, port)]
        self._scheduler.notify_all(write, map(_device, ports))
        return ports


class Ports(_Guard):
    name = "port"
    # A client's port may claim any device, so this only orders the drivers' calls.
    references = (Reference("device_id", "router", lock=None),)

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        _mark_floating_ports(edits)
        _protect_service_ports(write, edits)
        _keep_interface_addresses(write, edits)
        _follow_fixed_ips(write, edits)

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        for change in changes:
            port = change.current
            if not change.alters(*_PORT_NEWS) or not (router := topology.owner_of(write, port)):
                continue
            self._scheduler.notify(write, router)
            if change.alters("fixed_ips"):
                ports = topology.ports_of(write, router)
                others = [each for each in ports if each["id"] != port["id"]]
                before = topology.subnet_ids(change.original or port)
                joining = [s for s in topology.subnets_of(write, [port]) if s["id"] not in before]
                topology.check_room(write, others, joining)
                topology.check_nothing_is_stranded(write, router, ports)
                if port["id"] == router["_gateway"]:
                    info = router[INFO] | {"external_fixed_ips": port["fixed_ips"]}
                    write.replace("router", [router | {INFO: info}])
                else:
                    interfaces.check_addresses(port)


class Subnets(_Guard):
    name = "subnet"

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        for change in changes:
            subnet = change.current
            # A gateway reaches all the subnets of its network, with an address there or not.
            is_external = change.network and change.network["router:external"]
            if is_external or change.alters(*_SUBNET_NEWS):
                for port in self._notify_network(write, subnet["network_id"]):
                    if change.operation == "create" and port["device_owner"] == topology.GATEWAY:
                        _give_first_address(write, port, subnet)


class Networks(_Guard):
    name = "network"

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.alters("mtu"):
                self._notify_network(write, change.current["id"])

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        for edit in edits:
            old, new = edit.original, edit.document
            if not (old and new and old["router:external"]) or new["router:external"]:
                continue
            if router_id := write.connection.scalar(self._routers_on(old["id"]).limit(1)):
                raise InUse(
                    f"Network {old['id']} must stay external while it is the gateway of "
                    f"routers, such as {router_id}.",
                    error_type="ExternalNetworkInUse",
                )

    def before_delete(self, write: Write, document: Document) -> None:
        """Idle floating IPs go with their network."""
        found = write.find("floatingip", _ON_NETWORK, network=document["id"])
        for floating in write.lock("floatingip", (each["id"] for each in found)).values():
            if floating["router_id"] is None:
                write.delete("floatingip", floating["id"])

    def projects_using(self, resource_id: str) -> Sequence[sa.Select[Any]]:
        routers = tables.routers.c
        return [
            sa.select(routers.project_id).where(routers.id.in_(self._routers_on(resource_id))),
            sa.select(_FLOATING.project_id).where(_FLOATING.floating_network_id == resource_id),
        ]

    def _routers_on(self, network_id: str) -> sa.Select[Any]:
        """The ids of the routers that have their gateway there."""
        ports = self.core.store.columns("port")
        return sa.select(ports["device_id"]).where(
            ports["network_id"] == network_id,
            ports["device_owner"] == topology.GATEWAY,
            # A client's port may claim any device, but it is always in a project.
            ports["project_id"] + "" == "",
        )


class FloatingIps(_Guard):
    name = "floatingip"

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        for change in changes:
            news = (key for key in _FLOATING_NEWS if key in change.current)
            if change.operation != "update" or change.alters(*news):
                states = (change.current, change.original or change.current)
                self._scheduler.notify_all(
                    write, {s["router_id"] for s in states if s["router_id"]}
                )


def _device(port: Document) -> str:
    return str(port["device_id"])


def _give_first_address(write: Write, gateway: Document, subnet: Document) -> None:
    """A gateway that is older than its network's first subnet of an IP version joins that."""
    versions = {each["ip_version"] for each in topology.subnets_of(write, [gateway])}
    router = write.lock("router", [gateway["device_id"]])[gateway["device_id"]]
    admitted = subnet["service_types"] or [topology.GATEWAY]
    if subnet["ip_version"] in versions or topology.GATEWAY not in admitted:
        return
    # An overlap or a full pool is refused before anything is written, and only this router is
    # skipped.
    with contextlib.suppress(BadRequest, Conflict):
        topology.check_room(write, [*write.get("port", router["_interfaces"]).values()], [subnet])
        ips = [*gateway["fixed_ips"], {"subnet_id": subnet["id"]}]
        write.update("port", gateway["id"], {"fixed_ips": ips})


def _holds_floating_ip(port: Document) -> bool:
    """Only the service makes ports that are in no project, so no client's port can claim this."""
    return port["device_owner"] == constants.DEVICE_OWNER_FLOATING_IP and not port["project_id"]


def _mark_floating_ports(edits: Sequence[Edit]) -> None:
    """Such a port is never wired, so it is neither up nor down."""
    for edit in edits:
        if edit.document and not edit.original and _holds_floating_ip(edit.document):
            edit.document["status"] = "N/A"


def _keep_interface_addresses(write: Write, edits: Sequence[Edit]) -> None:
    """Hosts have an interface's IPv4 address as their gateway, and nothing would tell them."""
    for edit in edits:
        old, new = edit.original, edit.document
        if not (old and new and edit.request and old["device_owner"] == topology.INTERFACE):
            continue
        is_changed = topology.addresses_of(old, 4) != topology.addresses_of(new, 4)
        if is_changed and interfaces.LEAVING not in edit.request and topology.owner_of(write, old):
            raise BadRequest(
                f"Port {old['id']} is a router's interface, so its IPv4 address cannot change. "
                "Remove the interface, and add one with the new address."
            )


def _protect_service_ports(write: Write, edits: Sequence[Edit]) -> None:
    for edit in edits:
        if (old := edit.original) is None:
            continue
        is_floating = _holds_floating_ip(old)
        fixed = ("device_id", "device_owner", *(["fixed_ips"] if is_floating else []))
        if edit.document and all(edit.document[key] == old[key] for key in fixed):
            continue
        if is_floating:
            floating = write.get("floatingip", [old["device_id"]]).get(old["device_id"])
            is_owned = bool(floating and floating["_port_id"] == old["id"])
        else:
            is_owned = topology.owner_of(write, old) is not None
        if is_owned:
            raise InUse(
                f"Port {old['id']} is the {old['device_owner']} port of {old['device_id']}. "
                "Change or delete it through that, not through the port API.",
                error_type="ServicePortInUse",
            )


def _follow_fixed_ips(write: Write, edits: Sequence[Edit]) -> None:
    """A deleted port's floating IPs are disassociated; a living port keeps their addresses."""
    changed = {
        edit.original["id"]: edit.document
        for edit in edits
        if edit.original
        and (not edit.document or edit.document["fixed_ips"] != edit.original["fixed_ips"])
    }
    found = write.find("floatingip", _OF_PORTS, ports=[*changed]) if changed else []
    for floating in write.lock("floatingip", (each["id"] for each in found)).values():
        if floating["port_id"] not in changed:
            continue
        if (port := changed[floating["port_id"]]) is None:
            if not write.context.sees_all and write.context.project_id != floating["project_id"]:
                raise InUse(
                    f"Port {floating['port_id']} has a floating IP of another project. Ask an "
                    "admin to disassociate it first.",
                    error_type="FipAssociated",
                )
            write.replace("floatingip", [floating | UNASSOCIATED])
        elif all(ip["ip_address"] != floating["fixed_ip_address"] for ip in port["fixed_ips"]):
            raise BadRequest(
                f"Floating IP {floating['floating_ip_address']} leads to "
                f"{floating['fixed_ip_address']} of port {port['id']}. Disassociate it first."
            )
