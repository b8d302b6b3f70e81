"""Ports."""

import os
from collections.abc import Mapping, Sequence

import sqlalchemy as sa
from oslo_config import cfg

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Attribute,
    Change,
    Conflict,
    Document,
    FilterClause,
    InUse,
    Reference,
    Request,
    RequestContext,
    Resource,
    ServiceUnavailable,
    constants,
    parsers,
    rules,
    stored,
)
from ml2core.db import tables
from ml2core.db.statements import fetch
from ml2core.engine import tags
from ml2core.engine.write import Write

from . import addresses, port_attributes
from .binding import model
from .binding.binder import snapshots
from .binding.model import Binding
from .layouts import Layouts
from .networks import ON_NETWORK, on_networks

_MAC_TRIES = 16

_MACS_IN_USE = sa.select(tables.ports.c.network_id, tables.ports.c.mac_address).where(
    tables.ports.c.mac_address.in_(sa.bindparam("macs", expanding=True))
)

_ON_OWN_OR_SHARED = f"{rules.NETWORK_MEMBER} or (role:member and rule:shared)"
# Such a port is deleted through the service that has the device, which adds a token of its own.
_SERVES_A_DEVICE = "rule:compute_device or rule:baremetal_device or rule:manila_device"


def _unbound(port: Document) -> Document:
    """The port while no driver has been asked to bind it."""
    return stored.with_host(port, port[model.HOST])


class Ports(Resource[Write]):
    name = "port"
    collection = "ports"
    table = tables.ports
    indexes = (addresses.INDEX,)
    attributes = (
        *(attribute for attribute in STANDARD_ATTRIBUTES if attribute.name != "tags"),
        Attribute("tags", lambda v: tags.checked(tags.parse_tags(v)), default=[], allow_put=False),
        Attribute("network_id", parsers.identifier, required=True, allow_put=False),
        Attribute("admin_state_up", parsers.boolean, default=True),
        Attribute("status", default=constants.PORT_STATUS_DOWN),
        Attribute(
            "mac_address", parsers.optional(parsers.mac_address), write_rule=rules.NETWORK_MEMBER
        ),
        Attribute("fixed_ips", parsers.fixed_ips),
        Attribute("ip_allocation"),
        Attribute("device_id", parsers.text(), default=""),
        Attribute(
            "device_owner",
            parsers.text(),
            default="",
            write_rule=f"not rule:network_device or {rules.NETWORK_MEMBER}",
        ),
        Attribute(
            "allowed_address_pairs",
            parsers.list_of(port_attributes.parse_address_pair),
            default=[],
            write_rule=rules.NETWORK_MEMBER,
        ),
        Attribute("extra_dhcp_opts", port_attributes.parse_dhcp_options, default=[]),
        *model.ATTRIBUTES,
    )
    rules = {
        "network_device": "field:port:device_owner=~^network:",
        "compute_device": "field:port:device_owner=~^compute:",
        "baremetal_device": "field:port:device_owner=~^baremetal:",
        "manila_device": "field:port:device_owner=~^manila:",
        "get_port": f"{rules.READER} or rule:service_api or (role:reader and rule:network_owner)",
        "create_port": _ON_OWN_OR_SHARED,
        "create_port:fixed_ips": _ON_OWN_OR_SHARED,
        "create_port:fixed_ips:ip_address": rules.NETWORK_MEMBER,
        "update_port": f"{rules.MEMBER} or rule:service_api",
        "update_port:fixed_ips": rules.NETWORK_MEMBER,
        "update_port:fixed_ips:ip_address": rules.NETWORK_MEMBER,
        "update_port:mac_address": f"{rules.ADMIN_OR_SERVICE} "
        "or (role:manager and rule:network_owner)",
        "delete_port": f"{rules.ADMIN_OR_SERVICE} or (({rules.MEMBER} or {rules.NETWORK_MEMBER}) "
        f"and (service_roles:service or not ({_SERVES_A_DEVICE})))",
    }
    aliases = {
        "allowed-address-pairs": "Further addresses that a port may send from",
        "binding": "Binding a port to a host",
        "extra_dhcp_opt": "DHCP options of one port",
        "ip-substring-filtering": "Finding ports by a part of their address",
        "ip_allocation": "Whether a port was made with no address on purpose",
        "port-mac-address-regenerate": "Drawing a new MAC for a port",
        "tag-ports-during-bulk-creation": "Tags in the request that creates a port",
    }

    # The allocator checks the subnets, which must be the network's.
    references = (ON_NETWORK, Reference("fixed_ips.subnet_id", "subnet", lock=None))

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        base = bytes.fromhex(conf.base_mac.replace(":", ""))
        self._mac_prefix = base[: 4 if base[3] else 3]
        self._max_pairs: int = conf.max_allowed_address_pair
        self._layouts = Layouts()

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        return {"fixed_ips": addresses.port_filter}

    def also_visible(self, project_id: str) -> Sequence[sa.ColumnElement[bool]]:
        """A network's owner sees who is on it."""
        return [on_networks(self.table, tables.networks.c.project_id == project_id)]

    def computed(self, document: Document) -> Mapping[str, str]:
        if "ip_allocation" in document:
            return {}
        # The port is older than the attribute.
        return {"ip_allocation": "immediate" if document["fixed_ips"] else "none"}

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        """The engine has locked the networks, and binds what is left `unbound`."""
        networks = write.get("network", (request["network_id"] for request in requests))
        ports = [
            _unbound(write.new_document(self.name, request, networks[request["network_id"]]))
            for request in requests
        ]
        self._assign_macs(write, ports)
        allocator = addresses.Allocator(write, self._layouts, networks.values())
        allocator.assign(ports, [request.get("fixed_ips") for request in requests])
        for port, request in zip(ports, requests, strict=True):
            port["ip_allocation"] = "none" if request.get("fixed_ips") == [] else "immediate"
            self._complete_lists(port, request, dhcp_options=[])
        write.add(self.name, ports, requests)
        write.unbound += snapshots(write, ports)
        return ports

    def update(self, write: Write, document: Document, request: Request) -> None:
        new = document | request
        if new["mac_address"] != document["mac_address"]:
            self._refuse_if_bound(document, "mac_address")
            if (owner := new["device_owner"] or document["device_owner"]).startswith("network:"):
                raise Conflict(
                    f"The mac_address of port {new['id']} cannot change, since {owner} owns it.",
                    error_type="UnsupportedPortDeviceOwner",
                )
            self._assign_macs(write, [new])
        present, wanted = Binding.of(document), Binding.of(new)
        if wanted.vnic_type != present.vnic_type:
            self._refuse_if_bound(document, model.VNIC_TYPE)
        if wanted.unbound() != present.unbound():
            new = _unbound(new)
        if "fixed_ips" in request or new["mac_address"] != document["mac_address"]:
            network = write.get_one("network", new["network_id"])
            allocator = addresses.Allocator(write, self._layouts, [network])
            new["fixed_ips"] = allocator.reassign(document, new, request.get("fixed_ips"))
        self._complete_lists(new, request, document["extra_dhcp_opts"])
        write.replace(self.name, [new], [request])
        write.unbound += snapshots(write, [new])

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        """A service may give ports another host without an `update`."""
        if moved := [change.current["id"] for change in changes if change.alters(model.HOST)]:
            write.unbound += snapshots(write, write.get(self.name, moved).values())

    def delete(self, write: Write, document: Document) -> None:
        write.remove(self.name, [document])
        addresses.free(write, document)

    def _complete_lists(
        self, port: Document, request: Request, dhcp_options: list[Document]
    ) -> None:
        if request.get("allowed_address_pairs"):
            pairs = port_attributes.complete_address_pairs(port, self._max_pairs)
            port["allowed_address_pairs"] = pairs
        if "extra_dhcp_opts" in request:
            options = port_attributes.merge_dhcp_options(dhcp_options, request["extra_dhcp_opts"])
            port["extra_dhcp_opts"] = options

    def _refuse_if_bound(self, port: Document, attribute: str) -> None:
        if (binding := Binding.of(port)).is_bound:
            raise InUse(
                f"The {attribute} of port {port['id']} cannot change while it is bound to host "
                f"{binding.host}. Clear its binding:host_id first.",
                error_type="PortBound",
            )

    def _assign_macs(self, write: Write, ports: Sequence[Document]) -> None:
        """Check the MACs that were asked for, and draw the others, with one query."""
        drawing = [port for port in ports if not port.get("mac_address")]
        named = [port for port in ports if port.get("mac_address")]
        for _ in range(_MAC_TRIES):
            # A few extra ones make up for those that turn out to be taken.
            drawn = (
                {self._draw_mac() for _ in range(len(drawing) * 9 // 8 + 2)} if drawing else set()
            )
            macs = [*drawn, *(port["mac_address"] for port in named)]
            rows = fetch(write.connection, _MACS_IN_USE, {"macs": macs})
            taken = {(network_id, mac) for network_id, mac in rows}
            for port in named:
                if (key := (port["network_id"], port["mac_address"])) in taken:
                    raise InUse(
                        f"The mac_address {key[1]} is in use on network {key[0]}.",
                        error_type="MacAddressInUse",
                    )
                taken.add(key)
            unused = drawn - {mac for _, mac in taken} - {p.get("mac_address") for p in ports}
            while drawing and unused:
                drawing.pop()["mac_address"] = unused.pop()
            if not drawing:
                return
            named = []
        raise ServiceUnavailable(
            "No free MAC address was found; choose another [DEFAULT] base_mac.",
            error_type="MacAddressGenerationFailure",
        )

    def _draw_mac(self) -> str:
        return (self._mac_prefix + os.urandom(6 - len(self._mac_prefix))).hex(":")
