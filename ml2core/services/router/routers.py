"""Routers, with their gateways and extra routes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Action,
    Attribute,
    BadRequest,
    Conflict,
    Document,
    InUse,
    Reference,
    Request,
    RequestContext,
    Resource,
    Write,
    parsers,
)
from ml2core.api.rules import ADMIN, MEMBER

from . import interfaces, qos, tables, topology
from .scheduler import RouterScheduler, binding_of

INFO = "external_gateway_info"

_ROUTES = parsers.list_of(parsers.route, unique=True)
_ROUTES_BODY = parsers.record(
    {"router": parsers.record({"routes": parsers.list_of(parsers.route)})}
)
_GATEWAY = parsers.record(
    {
        "network_id": parsers.identifier,
        "enable_snat": parsers.boolean,
        "external_fixed_ips": parsers.optional(parsers.fixed_ips),
        qos.KEY: qos.parse,
    },
    optional_keys=["enable_snat", "external_fixed_ips", qos.KEY],
)

_Routes = list[dict[str, str]]


@parsers.described(**parsers.schema_of(parsers.optional(_GATEWAY)))
def _gateway(value: Any) -> Request | None:
    return _GATEWAY(value) if value else None


@parsers.described(enum=[False])
def _never(value: Any) -> bool:
    if value is not None and parsers.boolean(value):
        raise ValueError("on this server a router runs on one agent, and moves if that dies")
    return False


class Routers(Resource):
    name = "router"
    collection = "routers"
    table = tables.routers
    attributes: Sequence[Attribute] = (
        *STANDARD_ATTRIBUTES,
        Attribute("admin_state_up", parsers.boolean, default=True),
        Attribute("status", default="ACTIVE"),
        Attribute(INFO, _gateway, default=None),
        Attribute("routes", _ROUTES, default=[], allow_post=False),
        Attribute("distributed", _never, default=False, read_rule=ADMIN, write_rule=ADMIN),
        Attribute("ha", _never, default=False, read_rule=ADMIN, write_rule=ADMIN),
        Attribute("availability_zone_hints", parsers.no_zones, default=[], allow_put=False),
        Attribute("availability_zones", default=[]),
        Attribute("flavor_id", default=None),
    )
    rules = {
        f"{verb}_router:{INFO}:{part}": ADMIN
        for verb in ("create", "update")
        for part in ("enable_snat", "external_fixed_ips")
    }
    aliases = {
        "router": "Routers and floating IPs",
        "ext-gw-mode": "Turning a gateway's source NAT off",
        "extraroute": "Static routes on a router",
        "extraroute-atomic": "Adding and removing routes without replacing the list",
        "l3-port-ip-change-not-allowed": "An interface keeps its IPv4 address",
    }

    # The network cannot be deleted while the gateway's port is on it.
    references = (
        Reference(f"{INFO}.network_id", "network", lock="exclusive", on_delete=None),
        Reference(f"{INFO}.external_fixed_ips.subnet_id", "subnet", lock=None),
    )
    quotas = ("router_route",)

    def __init__(self, scheduler: RouterScheduler) -> None:
        self.scheduler = scheduler
        steps: dict[str, Callable[[Write, Document, Any], Document]] = {
            "add_router_interface": interfaces.add,
            "remove_router_interface": interfaces.remove,
            "add_extraroutes": functools.partial(self._edit_routes, _with),
            "remove_extraroutes": functools.partial(self._edit_routes, _without),
        }
        self.actions = [
            Action(
                "PUT",
                f"{{id}}/{path}",
                functools.partial(self._act, step),
                rule=path,
                default=MEMBER,
                body=parsers.schema_of(_ROUTES_BODY) if "routes" in path else interfaces.BODY,
            )
            for path, step in steps.items()
        ]

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        bare: Document = {INFO: None, "_gateway": None, "_interfaces": []}
        routers = [write.new_document(self.name, request) | bare for request in requests]
        write.add(self.name, routers, requests)
        self.scheduler.schedule(write, routers)
        for router, request in zip(routers, requests, strict=True):
            if request.get(INFO):
                self._set_gateway(write, self._now(write, router), request[INFO])
        return routers

    def update(self, write: Write, document: Document, request: Request) -> None:
        self.scheduler.schedule(write, [document])
        router = self._now(write, document) | {k: v for k, v in request.items() if k != INFO}
        if INFO in request:
            self._set_gateway(write, router, request[INFO])
        else:
            self._store(write, router)

    def delete(self, write: Write, document: Document) -> None:
        if document["_interfaces"]:
            raise InUse(
                f"Router {document['id']} still has interfaces, such as port "
                f"{document['_interfaces'][0]}. Remove them first.",
                error_type="RouterInUse",
            )
        if document["_gateway"]:
            topology.check_nothing_is_stranded(write, document | {"routes": []}, [])
            write.amend(self.name, document | {"_gateway": None})
            write.delete("port", document["_gateway"])
        write.remove(self.name, [document])

    def _now(self, write: Write, router: Document) -> Document:
        return write.get_one(self.name, router["id"])

    def _act(
        self,
        step: Callable[[Write, Document, Any], Document],
        context: RequestContext,
        body: Any,
        id: str,
    ) -> Document:
        def work(write: Write) -> Document:
            router = write.lock_one(self.name, id)
            self.scheduler.schedule(write, [router])
            return step(write, self._now(write, router), body)

        return self.core.store.write(context, work)

    def _edit_routes(
        self, edit: Callable[[_Routes, _Routes], _Routes], write: Write, router: Document, body: Any
    ) -> Document:
        routes = edit(
            router["routes"], parsers.parse_value("routes", _ROUTES_BODY, body)["router"]["routes"]
        )
        self._store(write, router | {"routes": parsers.parse_value("routes", _ROUTES, routes)})
        return {self.name: write.view(self.name, router["id"])}

    def _store(self, write: Write, router: Document) -> None:
        if fault := topology.route_fault(write, router, topology.ports_of(write, router)):
            raise BadRequest(f"Invalid routes: {fault}.", error_type="InvalidRoutes")
        # A router that is over its quota can still lose routes.
        if _without(router["routes"], self._now(write, router)["routes"]):
            limit = write.quota(router["project_id"], "router_route")
            if 0 <= limit < len(router["routes"]):
                raise Conflict(
                    f"Quota exceeded for resources: ['router_route']. A router of this project may "
                    f"have {limit} routes; remove some, or have the quota raised.",
                    error_type="OverQuota",
                )
        write.replace(self.name, [router])

    def _set_gateway(self, write: Write, router: Document, wanted: Request | None) -> None:
        old, old_port, info = router[INFO], router["_gateway"], None
        inside = list(write.get("port", router["_interfaces"]).values())
        port = None
        if wanted:
            qos.check_offered(self.core, wanted)
            port = self._gateway_port(write, router, wanted, inside)
            same = old and old["network_id"] == wanted["network_id"]
            snat = old["enable_snat"] if same else self.core.conf.enable_snat_by_default
            info = {
                "network_id": port["network_id"],
                "enable_snat": wanted.get("enable_snat", snat),
                "external_fixed_ips": port["fixed_ips"],
            }
            if policy_id := ((old or {}) | wanted).get(qos.KEY):
                info[qos.KEY] = policy_id
        port_id = port["id"] if port else None
        self._store(write, router | {INFO: info, "_gateway": port_id})
        topology.check_nothing_is_stranded(write, router, [*inside, port] if port else inside)
        if old_port not in (None, port_id):
            write.delete("port", old_port)

    def _gateway_port(
        self, write: Write, router: Document, wanted: Request, inside: Sequence[Document]
    ) -> Document:
        network = write.lock_one("network", wanted["network_id"])
        ips = (
            {"fixed_ips": wanted["external_fixed_ips"]} if wanted.get("external_fixed_ips") else {}
        )
        if not network["router:external"]:
            raise BadRequest(f"Network {network['id']} is not an external network.")
        is_same = router[INFO] and router[INFO]["network_id"] == network["id"]
        subnets = [*write.get("subnet", network["subnets"]).values()] if ips or not is_same else []
        _check_not_upstream(wanted.get("external_fixed_ips") or [], subnets)
        if is_same:
            return write.update("port", router["_gateway"], ips)
        topology.check_room(write, inside, subnets)
        request = {
            "network_id": network["id"],
            "project_id": "",
            "device_id": router["id"],
            "device_owner": topology.GATEWAY,
        }
        return write.create("port", [request | ips | binding_of(router)])[0]


def _check_not_upstream(ips: Sequence[Document], subnets: Sequence[Document]) -> None:
    named = {ip["ip_address"] for ip in ips if "ip_address" in ip}
    for subnet in subnets:
        if subnet["gateway_ip"] in named:
            raise BadRequest(
                f"external_fixed_ips cannot have {subnet['gateway_ip']}: it is the gateway_ip of "
                f"subnet {subnet['id']}, to which the router sends its traffic."
            )


def _with(routes: _Routes, more: _Routes) -> _Routes:
    return list({(r["destination"], r["nexthop"]): r for r in routes + more}.values())


def _without(routes: _Routes, fewer: _Routes) -> _Routes:
    gone = {(r["destination"], r["nexthop"]) for r in fewer}
    return [r for r in routes if (r["destination"], r["nexthop"]) not in gone]
