"""Port forwardings. Each is a part of its floating IP, and shares that one's lock."""

from collections.abc import Sequence
from typing import Any

from ml2core.api import (
    Attribute,
    BadRequest,
    Conflict,
    Document,
    InUse,
    NotFound,
    Reference,
    Request,
    ResourceDict,
    Write,
    parsers,
)

from ..listed_rule import ListedRule
from . import ranges, tables

_COLUMNS = tables.forwardings.c
_PORT, _RANGE = parsers.optional(ranges.parse_port), parsers.optional(ranges.parse_range)


def _protocol(value: Any) -> str:
    return parsers.one_of("tcp", "udp", "sctp", "dccp")(parsers.text()(value).lower())


class Forwardings(ListedRule):
    name = "port_forwarding"
    collection = listed_in = "port_forwardings"
    path = "floatingips/{floatingip_id}/port_forwardings"
    table = tables.forwardings
    attributes = (
        Attribute("id"),
        Attribute("floatingip_id", parsers.text(), allow_put=False, visible=False),
        Attribute("description", parsers.text(1024), default=""),
        Attribute("protocol", _protocol, required=True),
        Attribute("external_port", _PORT),
        Attribute("external_port_range", _RANGE),
        Attribute("internal_port", _PORT),
        Attribute("internal_port_range", _RANGE),
        Attribute("internal_port_id", parsers.identifier, required=True),
        Attribute("internal_ip_address", parsers.ip_address, required=True),
    )
    # The guards handle a delete of the first two.
    references = (
        Reference("floatingip_id", "floatingip", lock="parent", on_delete=None),
        Reference("internal_port_id", "port", lock="exclusive", on_delete=None),
        Reference("_subnet_id", "subnet", lock=None),
    )

    @property
    def rule_name(self) -> str:
        return "floatingip_port_forwarding"

    def entry(self, rule: Document) -> ResourceDict:
        keys = ["id", "protocol", "internal_port_id", "internal_ip_address"]
        for side in ranges.SIDES:
            keys.append(f"{side}_port" if rule[f"{side}_port"] else f"{side}_port_range")
        return {key: rule[key] for key in keys}

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        documents = []
        for request in requests:
            new = write.new_document(self.name, request) | ranges.completed(request, {})
            documents.append(new | self._connect(write, new))
        write.add(self.name, documents, requests)
        self._list_in_floating_ips(write, documents)
        return documents

    def update(self, write: Write, document: Document, request: Request) -> None:
        new = document | request | ranges.completed(request, document)
        if new["internal_port_id"] != document["internal_port_id"]:
            new["internal_ip_address"] = request.get("internal_ip_address")
        if any(new[key] != document[key] for key in ("internal_port_id", "internal_ip_address")):
            new |= self._connect(write, new)
        write.replace(self.name, [new], [request])
        self._list_in_floating_ips(write, [new])

    def _connect(self, write: Write, forwarding: Document) -> Document:
        """Check the target, and give the floating IP the router that leads there."""
        floating = write.lock_one("floatingip", forwarding["floatingip_id"])
        port = write.lock_one("port", forwarding["internal_port_id"])
        self._check_unassociated(write, floating, port)
        ip = _fixed_ip(port, forwarding["internal_ip_address"])
        routers: Any = self.core.get_service_plugin("router")
        try:
            router_id = routers.router_for(write, floating, port, ip["subnet_id"])
        except NotFound as error:
            raise BadRequest(error.message) from None
        if floating["router_id"] not in (None, router_id):
            raise BadRequest(
                f"Floating IP {floating['id']} forwards through router {floating['router_id']}, "
                f"which has no interface on the subnet of {ip['ip_address']}. Add one, or use "
                "another floating IP."
            )
        write.replace("floatingip", [floating | {"router_id": router_id}])
        return {"internal_ip_address": ip["ip_address"], "_subnet_id": ip["subnet_id"]}

    def _check_unassociated(self, write: Write, floating: Document, port: Document) -> None:
        leads_there = self.core.store.columns("floatingip")["port_id"] == port["id"]
        if write.find("floatingip", leads_there):
            raise InUse(
                f"Port {port['id']} has a floating IP of its own. Disassociate that first.",
                error_type="PortHasBindingFloatingIP",
            )
        if floating["port_id"]:
            raise Conflict(
                f"Floating IP {floating['id']} is associated with a port. Disassociate it first.",
                error_type="FloatingIPPortAlreadyAssociated",
            )

    def _list_in_floating_ips(self, write: Write, stored: Sequence[Document]) -> None:
        """Refuse these forwardings if they clash with any, or else have their parents list them."""
        port_ids = {each["internal_port_id"] for each in stored}
        write.lock("port", port_ids)
        to_ports = write.find(self.name, _COLUMNS.internal_port_id.in_(port_ids))
        target = "internal_port_id", "internal_ip_address", "protocol"
        ranges.check_no_overlap(to_ports, "internal", *target)
        for floating in write.lock("floatingip", {f["floatingip_id"] for f in stored}).values():
            siblings = write.find(self.name, _COLUMNS.floatingip_id == floating["id"])
            ranges.check_no_overlap(siblings, "external", "protocol")
            ranges.check_shifted(siblings)
            own = (each for each in stored if each["floatingip_id"] == floating["id"])
            listing = self.with_rules({self.listed_in: []} | floating, own)
            write.replace("floatingip", [listing])


def _fixed_ip(port: Document, address: str | None) -> dict[str, str]:
    """With no address, the port's first of IPv4."""
    for ip in port["fixed_ips"]:
        if ":" not in ip["ip_address"] and address in (None, ip["ip_address"]):
            return dict(ip)
    raise BadRequest(
        f"Port {port['id']} has no fixed IPv4 address {address or 'at all'}. The "
        "internal_ip_address must be one of the port's."
    )
