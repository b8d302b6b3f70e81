"""Keep a trunk's ports in step with it: subports follow their parent from host to host.

A parent's document has `trunk_details`, and a subport's names its parent. So a port that is in no
trunk costs no statement.
"""

from collections.abc import Collection, Sequence

from ml2core.api import (
    Attribute,
    Change,
    Document,
    Edit,
    InUse,
    ResourceExtension,
    Write,
    constants,
    stored,
)

from . import status

DETAILS = "trunk_details"
_OWNER = "trunk:subport"
_HOST = "binding:host_id"


class TrunkPorts(ResourceExtension):
    name = "port"
    attributes = (Attribute(DETAILS),)
    aliases = {"trunk-details": "A parent port shows its trunk and the subports"}

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        for edit in edits:
            if edit.original and edit.document is None:
                _check_deletable(write, edit.original)
            elif edit.original and edit.document and stored.parent_of(edit.original):
                status.note_loss(edit.original, edit.document)

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        news = {
            change.current["id"]: change
            for change in changes
            if change.alters("status", "admin_state_up", "mac_address", _HOST, "binding:vif_type")
        }
        ports = write.get("port", news).values()
        parent_ids = {port["id"] if DETAILS in port else stored.parent_of(port) for port in ports}
        for parent in write.lock("port", filter(None, parent_ids)).values():
            trunk = write.lock_one("trunk", parent[DETAILS]["trunk_id"])
            if parent["id"] in news and news[parent["id"]].alters(_HOST):
                _move(write, subport_ids(trunk), parent)
            _describe(write, trunk)
            status.refresh(write, trunk["id"])


def subport_ids(trunk: Document) -> list[str]:
    return [each["port_id"] for each in trunk["sub_ports"]]


def follow_trunk(write: Write, trunk: Document, before: Document | None) -> None:
    """The trunk is new, or has other subports than `before`."""
    now, formerly = set(subport_ids(trunk)), set(subport_ids(before) if before else ())
    _describe(write, trunk)
    _release(write, formerly - now)
    for port in write.lock("port", now - formerly).values():
        write.amend("port", stored.with_parent(port, trunk["port_id"]))
    for parent in write.get("port", [trunk["port_id"]]).values():
        _move(write, now - formerly, parent)
    status.refresh(write, trunk["id"])


def dissolve(write: Write, trunk: Document) -> None:
    _release(write, subport_ids(trunk))
    for parent in write.lock("port", [trunk["port_id"]]).values():
        plain = {key: value for key, value in parent.items() if key != DETAILS}
        write.replace("port", [plain], derived=True)


def _describe(write: Write, trunk: Document) -> None:
    """Write the parent's `trunk_details`, from which agents learn of the subports."""
    ports = write.get("port", subport_ids(trunk))
    listed = [
        each | {"mac_address": ports[each["port_id"]]["mac_address"]}
        for each in trunk["sub_ports"]
        if each["port_id"] in ports
    ]
    details = {"trunk_id": trunk["id"], "sub_ports": listed}
    for parent in write.lock("port", [trunk["port_id"]]).values():
        write.replace("port", [parent | {DETAILS: details}], derived=True)


def _move(write: Write, ids: Collection[str], parent: Document) -> None:
    """Bind subports where their parent is. A bare-metal server's switch needs only the parent."""
    host = parent[_HOST] if parent["binding:vnic_type"] != "baremetal" else ""
    owned = {"device_owner": _OWNER} if host else {}
    moved = [
        (port if port[_HOST] == host else stored.with_host(port, host)) | owned
        for port in write.lock("port", ids).values()
    ]
    write.replace("port", moved)


def _release(write: Write, ids: Collection[str]) -> None:
    released = []
    for port in write.lock("port", ids).values():
        write.amend("port", port := stored.with_parent(port, None))
        if port[_HOST] or port["status"] != constants.PORT_STATUS_DOWN:
            port = stored.with_host(port, "")
        released.append(port | {"device_owner": ""} if port["device_owner"] == _OWNER else port)
    write.replace("port", released)


def _check_deletable(write: Write, port: Document) -> None:
    if DETAILS in port:
        raise InUse(
            f"Port {port['id']} is the parent of trunk {port[DETAILS]['trunk_id']}. "
            "Delete the trunk first.",
            error_type="PortInUseAsTrunkParent",
        )
    for parent in write.get("port", filter(None, [stored.parent_of(port)])).values():
        raise InUse(
            f"Port {port['id']} is a subport of trunk {parent[DETAILS]['trunk_id']}. "
            "Remove it from the trunk first.",
            error_type="PortInUseAsSubPort",
        )
