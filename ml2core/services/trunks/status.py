"""A trunk's status, which follows from that of its ports."""

from collections.abc import Collection
from typing import Final

from ml2core.api import Document, Write, constants

ACTIVE: Final = constants.PORT_STATUS_ACTIVE
BUILD: Final = constants.PORT_STATUS_BUILD
DOWN: Final = constants.PORT_STATUS_DOWN
ERROR: Final = constants.PORT_STATUS_ERROR
DEGRADED: Final = "DEGRADED"

# In a subport that is DOWN because its host has said so, and not because it is new there.
_LOST = "_subport_is_lost"


def note_loss(before: Document, subport: Document) -> None:
    if subport["status"] != DOWN or subport["binding:vif_type"] in constants.UNBOUND_VIF_TYPES:
        subport.pop(_LOST, None)
    elif before["status"] != DOWN:
        subport[_LOST] = True


def refresh(write: Write, trunk_id: str) -> None:
    """The trunk's lock makes its ports' changes take turns, so the last one sees them all."""
    trunk = write.lock_one("trunk", trunk_id)
    ports = write.get("port", [trunk["port_id"], *(each["port_id"] for each in trunk["sub_ports"])])
    parent = ports.pop(trunk["port_id"], None)
    is_up = parent is not None and parent["status"] == ACTIVE
    write.replace("trunk", [trunk | {"status": _status_with(ports.values()) if is_up else DOWN}])


def _status_with(subports: Collection[Document]) -> str:
    if any(port["binding:vif_type"] == constants.VIF_TYPE_BINDING_FAILED for port in subports):
        return ERROR
    lacking = [port for port in subports if port["admin_state_up"] and port["status"] != ACTIVE]
    if any(port.get(_LOST) or port["status"] == ERROR for port in lacking):
        return DEGRADED
    return BUILD if lacking else ACTIVE
