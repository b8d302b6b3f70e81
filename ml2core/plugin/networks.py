"""Networks. A network's row is the lock for everything on it: segments, subnets and ports."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Attribute,
    Change,
    Conflict,
    Document,
    FilterClause,
    InUse,
    InvalidInput,
    Reference,
    Request,
    RequestContext,
    Resource,
    constants,
    parsers,
    rules,
)
from ml2core.db import tables
from ml2core.db.statements import fetch
from ml2core.engine.write import Write
from ml2core.managers.type_manager import SEGMENT_KEYS, TypeManager

from . import addresses, segments
from .binding.model import Binding

#: Ports that agents and controllers make for themselves. They do not keep a network in use.
SELF_MADE_OWNERS = (
    constants.DEVICE_OWNER_DHCP,
    "network:distributed",
    "network:floatingip_agent_gateway",
)
_MINIMUM_MTU = {4: 68, 6: 1280}
_SOME_PORTS = (
    sa.select(tables.ports.c.id, tables.ports.c.device_owner)
    .where(tables.ports.c.network_id == sa.bindparam("network"))
    .limit(20)
)


def _for_admins(name: str, parse: Callable[[Any], Any]) -> Attribute:
    return Attribute(name, parse, read_rule=rules.ADMIN, write_rule=rules.ADMIN)


def check_mtu(network: Document, ip_version: int) -> None:
    if network["mtu"] < _MINIMUM_MTU[ip_version]:
        raise Conflict(
            f"The mtu of network {network['id']} would be {network['mtu']}, but an "
            f"IPv{ip_version} subnet needs at least {_MINIMUM_MTU[ip_version]}.",
            error_type="NetworkMTUSubnetConflict",
        )


class Networks(Resource[Write]):
    name = "network"
    collection = "networks"
    table = tables.networks
    indexes = (segments.INDEX,)
    attributes = (
        *STANDARD_ATTRIBUTES,
        Attribute("admin_state_up", parsers.boolean, default=True),
        Attribute("status", default="ACTIVE"),
        Attribute("shared", parsers.boolean, default=False, write_rule=rules.ADMIN),
        Attribute("router:external", parsers.boolean, default=False, write_rule=rules.ADMIN),
        Attribute("is_default", parsers.boolean, default=False, write_rule=rules.ADMIN),
        Attribute("subnets", default=[]),
        Attribute("mtu", parsers.integer(0)),
        Attribute("vlan_transparent", parsers.boolean, default=False, allow_put=False),
        Attribute("availability_zone_hints", parsers.no_zones, default=[], allow_put=False),
        Attribute("availability_zones", default=[]),
        Attribute("ipv4_address_scope", default=None),
        Attribute("ipv6_address_scope", default=None),
        *(_for_admins(name, parse) for name, parse in segments.PROVIDER_PARSERS.items()),
        _for_admins(
            "segments",
            parsers.list_of(
                parsers.record(segments.PROVIDER_PARSERS, optional_keys=segments.PROVIDER_PARSERS)
            ),
        ),
    )
    rules = {
        "get_network": f"{rules.READER} or rule:service_api or rule:shared or rule:external "
        "or rule:context_is_advsvc"
    }
    aliases = {
        "external-net": "Networks that lead outside the cloud",
        "multi-provider": "Networks of several segments",
        "net-mtu": "A network's MTU",
        "net-mtu-writable": "Setting a network's MTU",
        "provider": "Choosing and seeing a network's segment",
        "vlan-transparent": "Networks that carry their ports' VLAN tags",
    }

    shareable = True

    def __init__(self, types: TypeManager) -> None:
        self._types = types

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        return {f"provider:{key}": segments.provider_filter(key) for key in SEGMENT_KEYS}

    def projects_using(self, resource_id: str) -> Sequence[sa.Select[Any]]:
        ports = tables.ports.c
        return [sa.select(ports.project_id).where(ports.network_id == resource_id)]

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        write.tx.expected_claims = len(requests)
        bare: list[Document] = [
            write.new_document(self.name, request) | {"_dynamic": []} for request in requests
        ]
        documents = list(
            map(segments.with_segments, bare, segments.reserve(self._types, write, bare, requests))
        )
        for document in documents:
            document["mtu"] = self._mtu(write, document, document.get("mtu"))
        addresses.open_pools(write, documents)
        write.add(self.name, documents, requests)
        return documents

    def update(self, write: Write, document: Document, request: Request) -> None:
        provider = request.keys() & {*segments.PROVIDER_PARSERS, "segments"}
        new = document | {k: v for k, v in request.items() if k not in provider}
        if provider:
            ports = self._ports(write, document)
            bound = any(each.is_bound for port in ports for each in Binding.every_of(port))
            new = segments.change(self._types, write, new, request, in_use=bound)
        if new["mtu"] != document["mtu"]:
            new["mtu"] = self._mtu(write, new, new["mtu"])
            for subnet in write.get("subnet", new["subnets"]).values():
                check_mtu(new, subnet["ip_version"])
        write.replace(self.name, [new], [request])

    def delete(self, write: Write, document: Document) -> None:
        while ports := fetch(write.connection, _SOME_PORTS, {"network": document["id"]}):
            for port_id, owner in ports:
                if owner not in SELF_MADE_OWNERS:
                    raise InUse(
                        # Clients match the first words.
                        "There are one or more ports still in use on the network "
                        f"{document['id']}, such as {port_id}. Delete them first.",
                        error_type="NetworkInUse",
                    )
            for port_id in write.lock("port", dict(ports), parents=[document["id"]]):
                write.delete("port", port_id)
        write.remove("subnet", list(write.get("subnet", document["subnets"]).values()))
        # The hooks of those deletes may have released a dynamic segment.
        document = write.get_one(self.name, document["id"])
        write.remove(self.name, [document])
        for segment in segments.every_segment(document):
            write.free(document["id"], segment=segment)

    def undo_create(self, write: Write, document: Document) -> None:
        if document["subnets"]:
            raise InUse(f"Network {document['id']} has been given a subnet meanwhile.")
        self.delete(write, document)

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        """A subnet keeps a copy of its network's `router:external`."""
        for change in changes:
            if change.alters(flag := "router:external"):
                for subnet in write.get("subnet", change.current["subnets"]).values():
                    write.amend("subnet", subnet | {flag: change.current[flag]})

    def recompute(self, documents: Sequence[Document]) -> Iterator[Document]:
        subnets = tables.subnets.c
        query = sa.select(subnets.network_id, subnets.id).order_by(subnets.created_at, subnets.id)
        found: dict[str, list[str]] = {each["id"]: [] for each in documents}
        for network_id, subnet_id in self.core.store.select(
            query.where(subnets.network_id.in_(found))
        ):
            found[network_id].append(subnet_id)
        for network in documents:
            own = found[network["id"]]
            yield (
                network if sorted(own) == sorted(network["subnets"]) else network | {"subnets": own}
            )

    def _mtu(self, write: Write, network: Document, wanted: int | None) -> int:
        largest = self._types.max_mtu(write.context, network["_segments"])
        if wanted and wanted > largest:
            raise InvalidInput(f"An mtu of {wanted} is too big; the network carries {largest}.")
        return wanted or largest

    def _ports(self, write: Write, network: Document) -> list[Document]:
        return write.find("port", tables.ports.c.network_id == network["id"])


#: Of a subnet or a port, whose lock is its network's. `Networks.delete` handles them.
ON_NETWORK = Reference("network_id", "network", lock="parent", on_delete=None)


def on_networks(table: sa.Table, where: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    return table.c.network_id.in_(sa.select(tables.networks.c.id).where(where))
