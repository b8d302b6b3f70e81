"""Which change of a port is which event, and whether an event is still true."""

from collections.abc import Sequence
from typing import Any

from ml2core.api import Change, Document, Edit, ResourceExtension, Write, constants, stored

#: The kind of the changes that carry events through the journal.
KIND = "nova_event"

PLUGGED, UNPLUGGED = "network-vif-plugged", "network-vif-unplugged"
CHANGED, DELETED = "network-changed", "network-vif-deleted"

#: Nova's JSON for one event.
Event = dict[str, str]

_ACTIVE, _DOWN = constants.PORT_STATUS_ACTIVE, constants.PORT_STATUS_DOWN
_OUTCOMES = {_ACTIVE: "completed", constants.PORT_STATUS_ERROR: "failed"}

# Keys of a port's document. The first counts its `plugged` events, to tell the latest.
_PLUGS = "_nova_plugs"
# It was updated, and Nova is told of that once the drivers have been asked to bind it.
_CHANGE_IS_OWED = "_nova_change_is_owed"


def event(name: str, port: Document, **more: str) -> Event:
    return {"name": name, "server_uuid": port["device_id"], "tag": port["id"], **more}


def still_holds(facts: dict[str, Any], port: Document | None) -> bool:
    """Whether the port is as it was at the event. A late `plugged` would end Nova's next wait."""
    return all(port and port.get(key) == value for key, value in facts.items())


def target_still_holds(report: dict[str, Any], port: Document) -> bool:
    """A target host's report of the device is stale once Nova has given up that move."""
    hosts = [binding["binding:host_id"] for binding in stored.bindings_of(port)]
    hosts.append(port["binding:profile"].get("migrating_to"))
    return report["host"] in hosts or report["revision_number"] == port["revision_number"]


class PortEvents(ResourceExtension):
    """Writes each event to the journal, in the transaction of its cause."""

    name = "port"

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        conf = self.core.conf
        for edit in edits:
            port = edit.document or edit.original
            if port is None or not stored.is_vm_port(port):
                continue
            if conf.notify_nova_on_port_status_changes and edit.document:
                _on_status(write, edit.original, port)
            if conf.notify_nova_on_port_data_changes and edit.original:
                _on_data(write, edit, port)


def _on_status(write: Write, old: Document | None, port: Document) -> None:
    before, now = old["status"] if old else _DOWN, port["status"]
    if (before, now) == (_ACTIVE, _DOWN):
        _queue(write, event(UNPLUGGED, port, status="completed"))
    elif before not in _OUTCOMES and now in _OUTCOMES and not _says_nothing_of_target(old, port):
        port[_PLUGS] = port.get(_PLUGS, 0) + 1
        facts = {key: port[key] for key in (_PLUGS, "status", "device_id", "binding:host_id")}
        _queue(write, event(PLUGGED, port, status=_OUTCOMES[now]), facts)


def _says_nothing_of_target(old: Document | None, port: Document) -> bool:
    """In a live migration Nova waits for the target host, and DHCP's being ready is not that."""
    if old is None or "migrating_to" not in port["binding:profile"]:
        return False
    return set(stored.blocks_of(old)) - set(stored.blocks_of(port)) == {constants.DHCP_ENTITY}


def _on_data(write: Write, edit: Edit, port: Document) -> None:
    if edit.document is None:
        _queue(write, event(DELETED, port))
    elif port.pop(_CHANGE_IS_OWED, False) or edit.request is not None:
        if port["binding:host_id"] and port["binding:vif_type"] == constants.VIF_TYPE_UNBOUND:
            # If Nova read the port now, its cache would keep it as unbound.
            port[_CHANGE_IS_OWED] = True
        else:
            _queue(write, event(CHANGED, port))


def _queue(write: Write, pending: Event, facts: dict[str, Any] | None = None) -> None:
    current = {"id": pending["tag"], "event": pending, "facts": facts or {}}
    request = write.context.to_dict()
    write.announce(Change(kind=KIND, operation="create", current=current, request=request))
