"""Subnets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from ipaddress import ip_network
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Attribute,
    BadRequest,
    Change,
    Document,
    FilterClause,
    InUse,
    InvalidInput,
    Request,
    RequestContext,
    Resource,
    parsers,
    rules,
)
from ml2core.api.parsers import parse_value
from ml2core.db import tables
from ml2core.engine.write import Write

from . import addresses, layouts, overlaps, subnet_rules
from .networks import ON_NETWORK, SELF_MADE_OWNERS, check_mtu, on_networks

_POOL = parsers.record({"start": parsers.ip_address, "end": parsers.ip_address})
_MODE = parsers.optional(parsers.one_of(*subnet_rules.IPV6_MODES))


@parsers.described(type="array", items=parsers.schema_of(_POOL))
def _pools(value: Any) -> list[dict[str, str]]:
    if not isinstance(value, list | None) or not all(isinstance(p, dict) for p in value or ()):
        raise InvalidInput("allocation_pools must be a list of objects with start and end.")
    return parsers.list_of(_POOL)(value)


@parsers.described(type="string")
def _service_type(value: Any) -> str:
    if not isinstance(value, str):
        raise BadRequest(
            "service_types must be a list of strings.", error_type="InvalidInputSubnetServiceType"
        )
    if not parsers.text()(value).startswith(("compute:", "network:", "neutron:", "baremetal:")):
        raise BadRequest(
            f"service_types has {value!r}, which is no device owner such as compute:nova.",
            error_type="InvalidSubnetServiceType",
        )
    return str(value)


class Subnets(Resource[Write]):
    name = "subnet"
    collection = "subnets"
    table = tables.subnets
    first_revision = 0
    attributes = (
        *STANDARD_ATTRIBUTES,
        Attribute("network_id", parsers.identifier, required=True, allow_put=False),
        Attribute("ip_version", parsers.ip_version, required=True, allow_put=False),
        Attribute(
            "cidr", parsers.optional(parsers.as_invalid_input(parsers.cidr)), allow_put=False
        ),
        Attribute("gateway_ip", parsers.optional(parsers.ip_address)),
        Attribute("allocation_pools", _pools),
        Attribute("dns_nameservers", parsers.list_of(parsers.ip_address, unique=True), default=[]),
        Attribute("host_routes", parsers.list_of(parsers.route, unique=True), default=[]),
        Attribute("router:external", default=False, inherit=True),
        Attribute("enable_dhcp", parsers.boolean, default=True),
        Attribute("ipv6_ra_mode", _MODE, default=None, allow_put=False),
        Attribute("ipv6_address_mode", _MODE, default=None, allow_put=False),
        Attribute("service_types", parsers.list_of(_service_type, unique=True), default=[]),
    )
    rules = {
        "external_network": "rule:external",
        "get_subnet": f"{rules.READER} or rule:service_api or rule:shared "
        "or rule:external_network or (role:reader and rule:network_owner)",
        "create_subnet": f"{rules.ADMIN} or (role:member and rule:network_owner)",
        "update_subnet": f"{rules.MEMBER} or (role:member and rule:network_owner)",
        "delete_subnet": f"{rules.MEMBER} or (role:member and rule:network_owner)",
    }
    aliases = {
        "subnet-external-network": "An external network's subnets are marked, and visible",
        "subnet-service-types": "Subnets kept for ports of given device owners",
    }

    references = (ON_NETWORK,)

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        return {"router:external": self._external_filter}

    def also_visible(self, project_id: str) -> Sequence[sa.ColumnElement[bool]]:
        return [on_networks(self.table, self.core.store.owned_or_shared("network", project_id))]

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        networks = write.get("network", (request["network_id"] for request in requests))
        documents = [
            self._new_subnet(write, each, networks[each["network_id"]]) for each in requests
        ]
        overlaps.check(write, networks.values(), documents)
        lists = {network["id"]: list(network["subnets"]) for network in networks.values()}
        for subnet in documents:
            lists[subnet["network_id"]].append(subnet["id"])
        longer = [networks[network_id] | {"subnets": ids} for network_id, ids in lists.items()]
        write.replace("network", longer, derived=True, lazily=True)
        write.add(self.name, documents, requests)
        self._give_ports_automatic_addresses(write, documents)
        return documents

    def update(self, write: Write, document: Document, request: Request) -> None:
        new = document | request
        subnet_rules.check_limits(self._conf, request)
        subnet_rules.check(new)
        if document["gateway_ip"] not in (None, new["gateway_ip"]):
            for port in self._users(write, document, document["gateway_ip"]):
                if port["device_owner"] in addresses.ROUTER_OWNERS:
                    raise InUse(
                        f"gateway_ip {document['gateway_ip']} is in use by port {port['id']}.",
                        error_type="GatewayIpInUse",
                    )
        write.replace(self.name, [new], [request])

    def delete(self, write: Write, document: Document) -> None:
        users, automatic = self._users(write, document), subnet_rules.is_automatic(document)
        for port in users:
            owner = port["device_owner"]
            if owner not in SELF_MADE_OWNERS and (
                not automatic or owner in addresses.ROUTER_OWNERS
            ):
                raise InUse(
                    f"Subnet {document['id']} still gives an address to port {port['id']}. "
                    "Delete the port, or change its fixed_ips, first.",
                    error_type="SubnetInUse",
                )
        stripped = []
        for port in users:
            kept = [ip for ip in port["fixed_ips"] if ip["subnet_id"] != document["id"]]
            addresses.free(write, port, kept)
            stripped.append(port | {"fixed_ips": kept})
        write.replace("port", stripped)
        write.remove(self.name, [document])
        network = write.get_one("network", document["network_id"])
        rest = [each for each in network["subnets"] if each != document["id"]]
        write.replace("network", [network | {"subnets": rest}], derived=True)

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        layouts.outdate(write, changes)

    def recompute(self, documents: Sequence[Document]) -> list[Document]:
        networks = tables.networks.c
        query = sa.select(networks.id).where(
            networks.external, networks.id.in_({each["network_id"] for each in documents})
        )
        external = {row.id for row in self.core.store.select(query)}
        return [each | {"router:external": each["network_id"] in external} for each in documents]

    def _external_filter(self, values: Sequence[str]) -> sa.ColumnElement[bool]:
        wanted = [parse_value("router:external", parsers.boolean, value) for value in values]
        return on_networks(self.table, tables.networks.c.external.in_(wanted))

    def _new_subnet(self, write: Write, request: Request, network: Document) -> Document:
        if not request.get("cidr"):
            raise BadRequest("A subnet needs a cidr or a subnetpool_id.")
        subnet, prefix = (
            write.new_document(self.name, request, network),
            ip_network(request["cidr"]),
        )
        if prefix.version == 6 and int(prefix.network_address) == 0:
            raise InvalidInput(f"cidr {prefix} starts with the unspecified address, ::.")
        subnet.setdefault("gateway_ip", subnet_rules.default_gateway(prefix))
        if not subnet.get("allocation_pools"):
            subnet["allocation_pools"] = subnet_rules.default_pools(prefix, subnet["gateway_ip"])
        subnet_rules.check_limits(self._conf, request)
        subnet_rules.check(subnet)
        check_mtu(network, subnet["ip_version"])
        return subnet

    def _give_ports_automatic_addresses(self, write: Write, subnets: Sequence[Document]) -> None:
        automatic: dict[str, list[Document]] = defaultdict(list)
        for subnet in filter(subnet_rules.is_automatic, subnets):
            automatic[subnet["network_id"]].append(subnet)
        if automatic:
            ports = write.find("port", tables.ports.c.network_id.in_(automatic))
            addresses.check_automatic(len(ports), max(map(len, automatic.values())))
            write.replace(
                "port", [addresses.with_automatic(p, automatic[p["network_id"]]) for p in ports]
            )

    def _users(self, write: Write, subnet: Document, address: str | None = None) -> list[Document]:
        held = tables.addresses.c
        holders = sa.select(held.port_id).where(held.subnet_id == subnet["id"])
        if address is not None:
            holders = holders.where(held.ip_address == address)
        return write.find("port", tables.ports.c.id.in_(holders))
