"""Free dynamic segments, but none that an inactive binding still has."""

from collections.abc import Sequence

from ml2core.api import Document, Segment, stored
from ml2core.db.tables import ports
from ml2core.engine.write import Write

# In a network: the ids of the dynamic segments that are kept only for inactive bindings.
_SPARE = "_spare"


def release_dynamic(write: Write, network_id: str, segment_id: str) -> None:
    """Drivers are not told of inactive bindings, so a segment that one has is only marked spare."""
    for network in write.lock("network", [network_id]).values():
        for segment in network["_dynamic"]:
            if segment["id"] != segment_id:
                continue
            if _inactive_on(_ports_naming(write, network_id, segment_id), segment_id):
                spare = sorted({*network.get(_SPARE, ()), segment_id})
                write.amend("network", network | {_SPARE: spare})
            else:
                _free(write, network, segment)


def release_unused(write: Write, dynamic: Sequence[Segment]) -> None:
    """Release those of these segments that no active binding has."""
    for segment in dynamic:
        network_id, segment_id = segment["network_id"], segment["id"]
        write.lock("network", [network_id])
        if not _active_on(_ports_naming(write, network_id, segment_id), segment_id):
            release_dynamic(write, network_id, segment_id)


def free_spare(write: Write, network_id: str, deleted_port_id: str | None = None) -> None:
    """Free the spare segments that no binding has any longer. The network is locked."""
    for segment in write.get_one("network", network_id)["_dynamic"]:
        network, segment_id = write.get_one("network", network_id), segment["id"]
        if segment_id not in network.get(_SPARE, ()):
            continue
        found = _ports_naming(write, network_id, segment_id)
        users = [port for port in found if port["id"] != deleted_port_id]
        if _active_on(users, segment_id):
            # Its driver has been told of that binding, and will release the segment itself.
            write.amend("network", _not_spare(network, segment_id))
        elif not _inactive_on(users, segment_id):
            _free(write, network, segment)


def _free(write: Write, network: Document, segment: Segment) -> None:
    kept = [other for other in network["_dynamic"] if other["id"] != segment["id"]]
    write.amend("network", _not_spare(network, segment["id"]) | {"_dynamic": kept})
    write.free(network["id"], segment=segment)


def _not_spare(network: Document, segment_id: str) -> Document:
    return network | {_SPARE: [each for each in network.get(_SPARE, ()) if each != segment_id]}


def _ports_naming(write: Write, network_id: str, segment_id: str) -> list[Document]:
    named = ports.c.document.contains(segment_id, autoescape=True)
    return write.find("port", ports.c.network_id == network_id, named)


def _active_on(found: Sequence[Document], segment_id: str) -> bool:
    return any(_has(stored.bindings_of(port)[0], segment_id) for port in found)


def _inactive_on(found: Sequence[Document], segment_id: str) -> bool:
    return any(_has(each, segment_id) for port in found for each in stored.bindings_of(port)[1:])


def _has(binding: Document, segment_id: str) -> bool:
    return any(level["bound_segment"]["id"] == segment_id for level in binding.get("_levels", ()))
