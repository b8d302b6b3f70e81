"""The trunk resource, and its routes for subports."""

from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Action,
    Attribute,
    Change,
    Conflict,
    Document,
    HTTPBadRequest,
    InUse,
    NotFound,
    Reference,
    Request,
    RequestContext,
    Resource,
    Write,
    parsers,
    rules,
)
from ml2core.api.tables import column, new_metadata, resource_table

from . import members, status, subports


class Trunks(Resource):
    name = "trunk"
    collection = "trunks"
    table = resource_table(
        new_metadata(),
        "trunks",
        column("port_id", 36, unique=True),
        column("admin_state_up", sa.Boolean),
        column("status", 16),
    )
    attributes = (
        *STANDARD_ATTRIBUTES,
        Attribute("port_id", parsers.identifier, required=True, allow_put=False),
        Attribute("admin_state_up", parsers.boolean, default=True),
        Attribute("status", default=status.DOWN),
        Attribute("sub_ports", subports.parse_new, default=[], allow_put=False),
    )
    # A port's own document says that a trunk has it, so its delete needs no search here.
    references = (
        Reference("port_id", "port", lock="parent", on_delete=None),
        Reference("sub_ports.port_id", "port", lock=None),
    )

    def __init__(self) -> None:
        body = parsers.schema_of(parsers.record({"sub_ports": subports.parse_new}))
        self.actions = [
            Action(method, f"{{id}}/{name}", run, rule=name, default=default, body=sent)
            for method, name, run, default, sent in (
                ("PUT", "add_subports", self._add_subports, rules.MEMBER, body),
                ("PUT", "remove_subports", self._remove_subports, rules.MEMBER, body),
                ("GET", "get_subports", self._get_subports, rules.READER, None),
            )
        ]

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        """One at a time, so that each finds the ports that the earlier ones have taken."""
        trunks = []
        for request in requests:
            parent = write.get_one("port", request["port_id"])
            subports.check_free(parent)
            self._check_changeable(parent, "ParentPortInUse")
            trunk = write.new_document(self.name, request | {"sub_ports": []})
            trunks.append(subports.added_to(write, trunk, request.get("sub_ports", [])))
            write.add(self.name, trunks[-1:], [request])
        return trunks

    def delete(self, write: Write, document: Document) -> None:
        _check_enabled(document)
        for parent in write.get("port", [document["port_id"]]).values():
            self._check_changeable(parent, "TrunkInUse")
        super().delete(write, document)

    def undo_create(self, write: Write, document: Document) -> None:
        super().delete(write, document)

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.operation == "delete":
                members.dissolve(write, change.current)
            elif change.operation == "create" or change.alters("sub_ports"):
                members.follow_trunk(write, change.current, change.original)

    def _check_changeable(self, parent: Document, error_type: str) -> None:
        """While a port has a host and is not bound, any driver may yet bind it."""
        drivers, host = self.core.mechanism_drivers, parent["binding:host_id"]
        names = parent["binding:vif_details"].get("bound_drivers", {}).values() or drivers
        if host and not all(drivers[n].can_trunk_bound_port for n in names if n in drivers):
            raise InUse(
                f"Port {parent['id']} is on a host, so it can neither get nor lose a trunk. "
                "Detach it from its server first.",
                error_type=error_type,
            )

    def _add_subports(self, context: RequestContext, body: Any, id: str) -> Document:
        def add(write: Write, trunk: Document) -> Document:
            longer = subports.added_to(write, trunk, wanted)
            if trunk["status"] == status.ERROR:
                raise Conflict(
                    f"Trunk {id} is in ERROR. Remove the subports that cannot be bound first.",
                    error_type="TrunkInErrorState",
                )
            return longer

        wanted = _listed(body, subports.parse_new)
        return self._change(context, id, add)

    def _remove_subports(self, context: RequestContext, body: Any, id: str) -> Document:
        def remove(write: Write, trunk: Document) -> Document:
            if unknown := unwanted.difference(members.subport_ids(trunk)):
                raise NotFound(
                    f"SubPort {min(unknown)} on trunk {id} could not be found.",
                    error_type="SubPortNotFound",
                )
            kept = [each for each in trunk["sub_ports"] if each["port_id"] not in unwanted]
            return trunk | {"sub_ports": kept}

        unwanted = {each["port_id"] for each in _listed(body, subports.parse_named)}
        return self._change(context, id, remove)

    def _get_subports(self, context: RequestContext, body: Any, id: str) -> Document:
        if trunk := self.core.store.get(self.name, [id]).get(id):
            return {"sub_ports": trunk["sub_ports"]}
        raise self.not_found(id)

    def _change(
        self, context: RequestContext, trunk_id: str, edit: Callable[[Write, Document], Document]
    ) -> Document:
        """As in Neutron, the reply is the trunk with no wrapper."""

        def work(write: Write) -> Document:
            trunk = write.lock_one(self.name, trunk_id)
            _check_enabled(trunk)
            write.replace(self.name, [edit(write, trunk)])
            return write.view(self.name, trunk_id)

        return self.core.store.write(context, work)


def _listed(body: Any, parse: Callable[[Any], list[Document]]) -> list[Document]:
    if not isinstance(body, dict) or body.get("sub_ports") is None:
        raise HTTPBadRequest('The body must be {"sub_ports": [...]}.')
    return parsers.parse_value("sub_ports", parse, body["sub_ports"])


def _check_enabled(trunk: Document) -> None:
    if not trunk["admin_state_up"]:
        raise Conflict(
            f"Trunk {trunk['id']} is disabled. Set its admin_state_up to true first.",
            error_type="TrunkDisabled",
        )
