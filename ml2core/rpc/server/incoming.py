"""Ports that are on their way to a host, which its agent may wire before they arrive."""

from collections.abc import Collection

from msgspec.structs import replace

from ml2core.api import Change, Document, Write, constants, stored
from ml2core.engine.engine import Engine
from ml2core.plugin.binding.model import HOST, Binding


def bindings_on(engine: Engine, ports: Collection[Document], host: str) -> dict[str, Binding]:
    """By port id: how the host would wire those of these ports that are moving to it."""
    elsewhere = [port for port in ports if not Binding.of(port).is_on(host)]
    parent_ids = set(filter(None, map(stored.parent_of, elsewhere)))
    parents = engine.get("port", parent_ids).values() if parent_ids else ()
    moving = {parent["id"] for parent in parents if _binding_on(parent, host)}
    found = {p["id"]: _binding_on(p, host, stored.parent_of(p) in moving) for p in elsewhere}
    return {port_id: binding for port_id, binding in found.items() if binding}


def _binding_on(port: Document, host: str, follows_parent: bool = False) -> Binding | None:
    for binding in Binding.inactive_of(port):
        if binding.is_bound_on(host):
            return binding
    active = Binding.of(port)
    # A lower level's segment belongs to the present host's rack.
    if (follows_parent or active.migrating_to == host) and len(active.levels) == 1:
        return replace(active, host=host)
    return None


def status_on(port: Document, host: str) -> str:
    """ACTIVE once the host has reported the port up for its inactive binding."""
    inactive = {each[HOST]: each for each in stored.bindings_of(port)[1:]}
    return str(inactive.get(host, {}).get("status", constants.PORT_STATUS_BUILD))


def note_status(write: Write, ids: Collection[str], host: str, status: str) -> None:
    """Keep what the host has reported in the ports' inactive bindings there."""
    for port in write.lock("port", ids).values():
        active, *inactive = stored.bindings_of(port)
        noted = [
            each | {"status": status} if Binding.of(each).is_bound_on(host) else each
            for each in inactive
        ]
        write.amend("port", stored.with_bindings(port, [active, *noted]))


def announce_devices(write: Write, ids: Collection[str], host: str) -> None:
    """Nova waits to be told that the target of a live migration has plugged each port."""
    request = write.context.to_dict()
    for port in write.lock("port", ids).values():
        facts = {"id": port["id"], "host": host, "revision_number": port["revision_number"]}
        write.announce(
            Change(kind="port_device", operation="update", current=facts, request=request)
        )
