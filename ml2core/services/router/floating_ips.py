"""Floating IPs. Each holds its address with a port on the external network."""

from collections.abc import Sequence

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Attribute,
    BadRequest,
    Conflict,
    Document,
    Edit,
    NotFound,
    Reference,
    Request,
    RequestContext,
    Resource,
    ResourceDict,
    Store,
    Write,
    chunks,
    constants,
    parsers,
)
from ml2core.api.rules import MANAGER, MEMBER
from ml2core.api.stored import ports_of_router

from . import qos, tables, topology

#: The keys of a floating IP that leads nowhere.
UNASSOCIATED: Document = {
    **dict.fromkeys(("port_id", "fixed_ip_address", "router_id", "_subnet_id")),
    "status": "DOWN",
}

_ADDRESS, _ID = parsers.optional(parsers.ip_address), parsers.optional(parsers.identifier)
_DETAILS = (
    *("name", "network_id", "mac_address", "admin_state_up"),
    *("status", "device_id", "device_owner"),
)


class FloatingIps(Resource):
    name = "floatingip"
    collection = "floatingips"
    table = tables.floating_ips
    first_revision = 0
    attributes = (
        *(attribute for attribute in STANDARD_ATTRIBUTES if attribute.name != "name"),
        Attribute("floating_network_id", parsers.identifier, required=True, allow_put=False),
        Attribute(
            "floating_ip_address", _ADDRESS, default=None, allow_put=False, write_rule=MANAGER
        ),
        Attribute("subnet_id", _ID, allow_put=False, stored=False),
        Attribute("port_id", _ID),
        Attribute("fixed_ip_address", _ADDRESS),
        Attribute("router_id", _ID, write_rule=MEMBER),
        Attribute(qos.KEY, qos.parse, default=None),
        Attribute("status"),
        Attribute("port_details", stored=False),
    )
    # The guards handle a delete of any of these.
    references = (
        Reference("floating_network_id", "network", lock="exclusive", on_delete=None),
        Reference("port_id", "port", lock="exclusive", on_delete=None),
        Reference("router_id", "router", lock="exclusive", on_delete=None),
        Reference("_port_id", "port", lock=None),
        Reference("_router_ports", "port", lock=None),
        Reference("_subnet_id", "subnet", lock=None),
    )
    aliases = {
        "fip-port-details": "A floating IP shows its port",
        "floating-ip-router-writable": "Choosing a floating IP's router",
    }

    @property
    def title(self) -> str:
        return "FloatingIP"

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        documents = []
        # One by one, so that each sees the associations of those before it.
        for request in requests:
            qos.check_offered(self.core, request)
            floating = write.new_document(self.name, request) | UNASSOCIATED
            port = self._take_address(write, floating, request)
            address = port["fixed_ips"][0]["ip_address"]
            floating |= {"floating_ip_address": address, "_port_id": port["id"]}
            documents.append(floating | self._association(write, floating, request))
            write.add(self.name, documents[-1:], [request])
        return documents

    def update(self, write: Write, document: Document, request: Request) -> None:
        qos.check_offered(self.core, request)
        new = document | request | {key: document[key] for key in UNASSOCIATED}
        # An empty request is how older clients disassociate.
        if not request or "port_id" in request or request.get("fixed_ip_address"):
            new |= self._association(write, document, request)
        elif "router_id" in request:
            same = {key: document[key] for key in ("port_id", "fixed_ip_address")}
            new |= self._association(write, document, request | same)
        write.replace(self.name, [new], [request])

    def delete(self, write: Write, document: Document) -> None:
        write.remove(self.name, [document])
        write.delete("port", document["_port_id"])

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        """Drivers get an association after the gateway and the interfaces that carry it."""
        for edit in edits:
            new, old = edit.document, edit.original or UNASSOCIATED
            if new and any(new[key] != old[key] for key in ("router_id", "_subnet_id")):
                router = new["router_id"] and write.get_one("router", new["router_id"])
                new["_router_ports"] = ports_of_router(router) if router else []

    def complete_views(self, context: RequestContext, views: Sequence[ResourceDict]) -> None:
        ports = self.core.store.get("port", (v["port_id"] for v in views if v["port_id"]))
        for view in views:
            port = ports.get(view["port_id"])
            view["port_details"] = port and {key: port[key] for key in _DETAILS}

    def _take_address(self, write: Write, floating: Document, request: Request) -> Document:
        network = write.lock_one("network", floating["floating_network_id"])
        if not network["router:external"]:
            raise BadRequest(f"Network {network['id']} is not an external network.")
        batches = (write.get("subnet", some).values() for some in chunks(network["subnets"], 20))
        if not any(subnet["ip_version"] == 4 for batch in batches for subnet in batch):
            raise BadRequest(f"Network {network['id']} has no IPv4 subnet.")
        asked = {
            "subnet_id": request.get("subnet_id"),
            "ip_address": request.get("floating_ip_address"),
        }
        body: Request = {
            "network_id": network["id"],
            "project_id": "",
            "device_id": floating["id"],
            "device_owner": constants.DEVICE_OWNER_FLOATING_IP,
        }
        if ip := {key: value for key, value in asked.items() if value}:
            body["fixed_ips"] = [ip]
        (port,) = write.create("port", [body])
        ipv4 = [each for each in port["fixed_ips"] if ":" not in each["ip_address"]]
        if not ipv4:
            raise BadRequest(
                "A floating IP must be an IPv4 address, from an IPv4 subnet.",
                error_type="ExternalIpAddressExhausted",
            )
        if ipv4 != port["fixed_ips"]:
            port = write.update("port", port["id"], {"fixed_ips": ipv4})
        return port

    def _association(self, write: Write, floating: Document, request: Request) -> Document:
        address = request.get("fixed_ip_address")
        if not request.get("port_id"):
            if address:
                raise BadRequest("A fixed_ip_address needs a port_id.")
            # One with no port may still have a router, for its port forwardings.
            return UNASSOCIATED if floating["port_id"] else {}
        port = write.lock_one("port", request["port_id"])
        check_target(write, floating, port)
        ip, external_id = _fixed_ip(port, address), floating["floating_network_id"]
        target = {"port_id": port["id"], "fixed_ip_address": ip["ip_address"]}
        if not _alters(floating, target) and "router_id" not in request:
            return {key: floating[key] for key in UNASSOCIATED}
        if router_id := request.get("router_id"):
            target |= _through_router(write, router_id, ip["subnet_id"], external_id)
        else:
            target["router_id"] = router_between(
                self.core.store, write, ip["subnet_id"], external_id
            )
            target["_subnet_id"] = ip["subnet_id"]
        if not _alters(floating, target):
            return {key: floating[key] for key in UNASSOCIATED}
        others = self.table.c.port_id == port["id"], self.table.c.id != floating["id"]
        wanted = ip["ip_address"], external_id
        for other in write.find(self.name, *others):
            if (other["fixed_ip_address"], other["floating_network_id"]) == wanted:
                raise Conflict(
                    f"{ip['ip_address']} of port {port['id']} already has the floating IP "
                    f"{other['floating_ip_address']} on that external network.",
                    error_type="FloatingIPPortAlreadyAssociated",
                )
        return UNASSOCIATED | target


def check_target(write: Write, floating: Document, port: Document) -> None:
    if port["project_id"] != floating["project_id"] and not write.context.is_admin:
        raise BadRequest(f"Port {port['id']} belongs to another project than the floating IP.")
    if port["device_owner"] == constants.DEVICE_OWNER_DHCP:
        raise BadRequest(f"Port {port['id']} is a DHCP server's, and takes no floating IP.")


def _alters(floating: Document, changes: Document) -> bool:
    return floating | changes != floating


def _fixed_ip(port: Document, address: str | None) -> dict[str, str]:
    ipv4: list[dict[str, str]] = [ip for ip in port["fixed_ips"] if ":" not in ip["ip_address"]]
    fitting = [ip for ip in ipv4 if address in (None, ip["ip_address"])]
    if not fitting:
        raise BadRequest(f"Port {port['id']} has no fixed IPv4 address {address or 'at all'}.")
    if len(fitting) > 1:
        raise BadRequest(
            f"Port {port['id']} has several IPv4 addresses; choose one with fixed_ip_address."
        )
    return fitting[0]


def _through_router(write: Write, router_id: str, subnet_id: str, external_id: str) -> Document:
    """A router that the client chose may reach the subnet by a route, with no interface there."""
    router = write.lock_one("router", router_id)
    if (router["external_gateway_info"] or {}).get("network_id") != external_id:
        raise Conflict(f"Router {router_id} has no gateway on the external network {external_id}.")
    inside = write.get("port", router["_interfaces"]).values()
    is_direct = any(subnet_id in topology.subnet_ids(port) for port in inside)
    return {"router_id": router_id, "_subnet_id": subnet_id if is_direct else None}


def router_between(
    store: Store, write: Write, subnet_id: str, external_id: str, preferred: str | None = None
) -> str:
    """Of several, the preferred one, or else the one that the subnet's hosts use as a gateway."""
    subnet, ports = write.get("subnet", [subnet_id])[subnet_id], store.columns("port")
    # The "" keeps SQLite off the owner's index, which has every router's interfaces.
    is_interface = ports["device_owner"] + "" == topology.INTERFACE
    on_network = write.find("port", ports["network_id"] == subnet["network_id"], is_interface)
    gateway = {"subnet_id": subnet_id, "ip_address": subnet["gateway_ip"]}
    on_network.sort(
        key=lambda each: (
            each["device_id"] != preferred,
            gateway not in each["fixed_ips"],
            each["id"],
        )
    )
    for port in on_network:
        router = topology.owner_of(write, port) if subnet_id in topology.subnet_ids(port) else None
        if router and (router["external_gateway_info"] or {}).get("network_id") == external_id:
            return str(router["id"])
    raise NotFound(
        f"No router joins subnet {subnet_id} to the external network {external_id}. Give one an "
        "interface on the first and a gateway on the second.",
        error_type="ExternalGatewayForFloatingIPNotFound",
    )
