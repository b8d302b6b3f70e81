"""Firewall groups, and their status.

Each change of what must be enforced is a new generation. Agents report on a generation port by
port, so a late report does not count for newer rules, nor one host's for another.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    Attribute,
    Change,
    Conflict,
    Core,
    Document,
    Edit,
    FilterClause,
    Index,
    InUse,
    Reference,
    Request,
    RequestContext,
    ResourceExtension,
    Store,
    Write,
    constants,
    parsers,
)

from ..scheduling import Requirement
from . import base, tables

#: The attribute that names the policy of each direction.
POLICY_KEYS = {"ingress": "ingress_firewall_policy_id", "egress": "egress_firewall_policy_id"}

_ENFORCED = ("ports", "admin_state_up", *POLICY_KEYS.values())
_MEMBERS = tables.group_ports.c


def scheduler_of(core: Core) -> Any:
    routers = core.get_service_plugin("router")
    assert routers is not None, "check_config has seen to that"
    return routers.scheduler


def agent_requirement(store: Store) -> Requirement:
    """A router with an interface in a group would forward unfiltered on any other agent."""
    ports = store.columns("port")
    guarded = sa.select(ports["device_id"]).where(ports["id"] == _MEMBERS.port_id)
    return Requirement(names=("firewall", "fwaas_v2"), needed_by=guarded)


def with_status(group: Document) -> Document:
    loaded = [group["_loaded"].get(port) for port in group["ports"]]
    if False in loaded:
        status = "ERROR"
    elif not loaded or not any(group[key] for key in POLICY_KEYS.values()):
        status = "INACTIVE"
    elif None in loaded:
        status = "PENDING_UPDATE" if group["_generation"] > 1 else "PENDING_CREATE"
    else:
        status = "ACTIVE" if group["admin_state_up"] else "DOWN"
    return group | {"status": status}


def using(write: Write, policies: Sequence[Document]) -> list[Document]:
    ids, columns = [policy["id"] for policy in policies], tables.groups.c
    return write.find(base.GROUP, sa.or_(*(columns[key].in_(ids) for key in POLICY_KEYS.values())))


def policies_changed(write: Write, policies: Sequence[Document]) -> None:
    write.replace(base.GROUP, [_renewed(group) for group in using(write, policies)])


def _renewed(group: Document) -> Document:
    return with_status(group | {"_generation": group.get("_generation", 0) + 1, "_loaded": {}})


def _is_owned(write: Write, port: Document) -> bool:
    """Whether a router lists the port, whatever its device_id claims."""
    routers = write.lock("router", [port["device_id"]]).values()
    return any(port["id"] in router["_interfaces"] for router in routers)


def _holding(port_ids: Sequence[str]) -> sa.ColumnElement[bool]:
    return tables.groups.c.id.in_(
        sa.select(_MEMBERS.group_id).where(_MEMBERS.port_id.in_(port_ids))
    )


class Groups(base.FirewallResource):
    name = base.GROUP
    collection = "firewall_groups"
    path = "fwaas/firewall_groups"
    table = tables.groups
    indexes = (Index(_MEMBERS.group_id, lambda group: [{"port_id": p} for p in group["ports"]]),)
    attributes = (
        *base.ATTRIBUTES,
        Attribute("admin_state_up", parsers.boolean, default=True),
        Attribute("status"),
        Attribute("ports", parsers.list_of(parsers.identifier, unique=True), default=[]),
        *(
            Attribute(key, parsers.optional(parsers.identifier), default=None)
            for key in POLICY_KEYS.values()
        ),
    )
    rules = base.sharing_rules(name, collection)

    references = (
        Reference("ports", "port", lock="exclusive", on_delete=None),
        *(Reference(key, base.POLICY, on_delete=None) for key in POLICY_KEYS.values()),
    )

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        return {"ports": _holding}

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        """An agent that cannot filter gets no push, and must close a newly guarded router."""
        ports: set[str] = set()
        for change in changes:
            ports |= set(change.current["ports"]) ^ set((change.original or {}).get("ports", ()))
        if ports:
            found = write.get("port", ports).values()
            scheduler_of(self.core).notify_all(write, {port["device_id"] for port in found})

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        groups = [_renewed(write.new_document(self.name, request)) for request in requests]
        # One by one, so that each sees the ports of those before it.
        for group, request in zip(groups, requests, strict=True):
            self._check(write, group, group["ports"])
            write.add(self.name, [group], [request])
        return groups

    def update(self, write: Write, document: Document, request: Request) -> None:
        new = document | request
        self._check(write, new, [each for each in new["ports"] if each not in document["ports"]])
        is_news = any(new[key] != document[key] for key in _ENFORCED)
        write.replace(self.name, [_renewed(new) if is_news else new], [request])

    def delete(self, write: Write, document: Document) -> None:
        if document["ports"]:
            raise InUse(
                f"Firewall group {document['id']} still guards ports. Set its ports to [] first.",
                error_type="FirewallGroupInUse",
            )
        write.remove(self.name, [document])

    def _check(self, write: Write, group: Document, new_ports: Sequence[str]) -> None:
        base.lock_firewall(write)
        for policy_id in filter(None, map(group.get, POLICY_KEYS.values())):
            policy = write.lock_one(base.POLICY, policy_id)
            base.check_usable(group, policy, "FirewallPolicyConflict")
        ports = write.lock("port", new_ports)
        for port in ports.values():
            if (
                port["project_id"] != group["project_id"]
                and port["device_owner"] != constants.DEVICE_OWNER_ROUTER_GATEWAY
            ):
                raise Conflict(
                    f"Port {port['id']} belongs to another project than the group.",
                    error_type="FirewallGroupPortInvalidProject",
                )
            if port["device_owner"] != constants.DEVICE_OWNER_ROUTER_INTERFACE or not _is_owned(
                write, port
            ):
                raise Conflict(
                    f"Port {port['id']} is not an interface of a router.",
                    error_type="FirewallGroupPortInvalid",
                )
        for port_id, _ in base.pairs(self.core.store, _MEMBERS.port_id, _MEMBERS.group_id, ports):
            raise InUse(
                f"Port {port_id} is in another firewall group. Take it out of that first.",
                error_type="FirewallGroupPortInUse",
            )


class GuardedPorts(ResourceExtension):
    name = "port"

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        """A deleted interface leaves its group."""
        gone = [
            edit.original["id"]
            for edit in edits
            if edit.original and not edit.document
            if edit.original["device_owner"] == constants.DEVICE_OWNER_ROUTER_INTERFACE
        ]
        if gone:
            base.lock_firewall(write)
            for group in write.find(base.GROUP, _holding(gone)):
                rest = [each for each in group["ports"] if each not in gone]
                write.replace(base.GROUP, [_renewed(group | {"ports": rest})])

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        """What a router's former host has loaded says nothing of its new one."""
        moved = [
            change.current["id"]
            for change in changes
            if change.alters("binding:host_id")
            and change.current["device_owner"] == constants.DEVICE_OWNER_ROUTER_INTERFACE
        ]
        if moved:
            base.lock_firewall(write)
            write.replace(base.GROUP, list(map(_renewed, write.find(base.GROUP, _holding(moved)))))
