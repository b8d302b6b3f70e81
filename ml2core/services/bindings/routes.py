"""The routes below /ports/ID/bindings.

Drivers bind outside any transaction. So a route checks the port before it asks them, and again
when it has the port locked.
"""

from collections.abc import Callable
from typing import Any

from ml2core.api import (
    Action,
    BadRequest,
    Conflict,
    Document,
    HTTPBadRequest,
    RequestContext,
    ResourceExtension,
    Write,
    constants,
    parsers,
    rules,
    stored,
)

from . import activations, bindings
from .bindings import HOST, PROFILE, VNIC_TYPE

# A migration needs two. Failed ones may leave a few more behind.
_MAX_BINDINGS = 32
_SERVICE = "rule:service_api"
_KEYS = {
    "host": parsers.text(min_length=1),
    "vnic_type": parsers.one_of(*constants.VNIC_TYPES),
    "profile": parsers.json_object(constants.MAX_BINDING_JSON),
    # Clients send these, and a binding has no use for them.
    "project_id": parsers.text(),
    "tenant_id": parsers.text(),
}


class PortBindings(ResourceExtension):
    name = "port"
    aliases = {"binding-extended": "Several bindings of one port, for live migration"}
    rules = {
        "get_port_binding": rules.ADMIN_OR_SERVICE,
        "create_port_binding": _SERVICE,
        "update_port_binding": rules.ADMIN_OR_SERVICE,
        "delete_port_binding": _SERVICE,
        "activate": _SERVICE,
    }

    def __init__(self) -> None:
        every, one = "{id}/bindings", "{id}/bindings/{host}"
        new, changed = (
            parsers.schema_of(parsers.record({"binding": _parser(each)})) for each in (["host"], [])
        )
        self.actions = [
            Action("GET", every, self._list, rule="get_port_binding"),
            Action("POST", every, self._create, rule="create_port_binding", status=201, body=new),
            Action("GET", one, self._show, rule="get_port_binding"),
            Action("PUT", one, self._update, rule="update_port_binding", body=changed),
            Action("DELETE", one, self._delete, rule="delete_port_binding"),
            Action("PUT", f"{one}/activate", self._activate, rule="activate"),
        ]

    def _list(self, context: RequestContext, body: Any, id: str) -> Document:
        port = self._read(context, id)
        return {"bindings": [bindings.show(port, each) for each in bindings.by_host(port).values()]}

    def _show(self, context: RequestContext, body: Any, id: str, host: str) -> Document:
        return {"binding": _shown(self._read(context, id), host)}

    def _create(self, context: RequestContext, body: Any, id: str) -> Document:
        request = _parse(body, required=["host"])
        host = request["host"]

        def wanted(port: Document) -> Document:
            _check_room(port, host)
            return _chosen(request, host, constants.VNIC_NORMAL)

        def keep(write: Write, port: Document, binding: Document) -> Document:
            bindings.check_bound(port, binding)
            if bindings.has_active(port):
                bindings.store_inactive(write, port, [*bindings.inactive_but(port, host), binding])
            else:
                bindings.make_active(write, port, binding)
            return _shown(write.get_one("port", id), host)

        return {"binding": self.core.try_binding(context, id, wanted, keep)}

    def _update(self, context: RequestContext, body: Any, id: str, host: str) -> Document:
        request = _parse(body, required=[])
        if request.get("host", host) != host:
            raise BadRequest("A binding's host cannot change. Create a binding on the other host.")

        def wanted(port: Document) -> Document:
            bindings.check_owner(port)
            present = bindings.on_host(port, host)
            chosen = _chosen(request, host, present[VNIC_TYPE])
            return present if chosen.items() <= present.items() else chosen

        def keep(write: Write, port: Document, binding: Document) -> Document:
            bindings.check_bound(port, binding)
            if host != port[HOST]:
                bindings.store_inactive(write, port, [*bindings.inactive_but(port, host), binding])
            elif binding != bindings.on_host(port, host):
                bindings.make_active(write, port, binding)
            return _shown(write.get_one("port", id), host)

        return {"binding": self.core.try_binding(context, id, wanted, keep)}

    def _activate(self, context: RequestContext, body: Any, id: str, host: str) -> Document:
        def wanted(port: Document) -> Document:
            """The binding that an earlier activation has left is unbound, and is bound again."""
            bindings.check_owner(port)
            if host == port[HOST]:
                raise Conflict(
                    f"Binding for port {id} on host {host} is already active.",
                    error_type="PortBindingAlreadyActive",
                )
            return bindings.on_host(port, host)

        def keep(write: Write, port: Document, binding: Document) -> Document:
            bindings.check_bound(port, binding)
            bindings.make_active(write, port, binding)
            activations.announce(write, port, host)
            return _shown(write.get_one("port", id), host)

        # As in Neutron, this one reply has no wrapper.
        return self.core.try_binding(context, id, wanted, keep)

    def _delete(self, context: RequestContext, body: Any, id: str, host: str) -> None:
        def work(write: Write) -> None:
            port = write.require("port", id)
            bindings.on_host(port, host)
            if host == port[HOST]:
                nowhere = stored.with_host(port, "") | {PROFILE: {}, bindings.DELETED: True}
                write.replace("port", [nowhere])
            else:
                bindings.store_inactive(write, port, bindings.inactive_but(port, host))

        self.core.store.write(context, work)

    def _read(self, context: RequestContext, port_id: str) -> Document:
        # Asking the core is the way to its error for a port that does not exist.
        port = self.core.store.get("port", [port_id]).get(port_id)
        port = port or dict(self.core.get_port(context, port_id))
        bindings.check_owner(port)
        return port


def _parser(required: list[str]) -> Callable[[Any], Document]:
    return parsers.record(_KEYS, optional_keys=_KEYS.keys() - required)


def _parse(body: Any, required: list[str]) -> Document:
    if not isinstance(body, dict) or "binding" not in body:
        raise HTTPBadRequest('The body must be {"binding": {...}}.')
    return parsers.parse_value("binding", _parser(required), body["binding"])


def _chosen(request: Document, host: str, usual_vnic_type: str) -> Document:
    vnic_type = request.get("vnic_type", usual_vnic_type)
    return {HOST: host, VNIC_TYPE: vnic_type, PROFILE: request.get("profile", {})}


def _shown(port: Document, host: str) -> Document:
    return bindings.show(port, bindings.on_host(port, host))


def _check_room(port: Document, host: str) -> None:
    bindings.check_owner(port)
    if host in bindings.by_host(port):
        raise Conflict(
            f"Binding for port {port['id']} on host {host} already exists. Update or delete it.",
            error_type="PortBindingAlreadyExists",
        )
    if len(stored.bindings_of(port)) >= _MAX_BINDINGS:
        raise BadRequest(
            f"Port {port['id']} has {_MAX_BINDINGS} bindings, which is the limit. Delete some."
        )
