"""What the core keeps in the documents of its resources beside their attributes."""

from . import constants
from .contexts import Segment
from .writes import Document

__all__ = ["blocks_of", "is_automatic", "segments_of", "sharers_of", "with_block", "without_block"]


def segments_of(network: Document) -> list[Segment]:
    """The network's own segments, in order."""
    return list(network["_segments"])


def is_automatic(subnet: Document) -> bool:
    """Whether ports form their own address from their MAC."""
    modes = (subnet["ipv6_address_mode"], subnet["ipv6_ra_mode"])
    return "slaac" in modes or "dhcpv6-stateless" in modes


def sharers_of(document: Document) -> list[str]:
    """The projects that RBAC policies share it with by name."""
    return list(document.get("_shared_with", ()))


def blocks_of(port: Document) -> list[str]:
    """The entities that keep the port from ACTIVE."""
    return list(port["_blocks"])


def with_block(port: Document, entity: str) -> Document:
    return port | {"_blocks": sorted({*port["_blocks"], entity})}


def without_block(port: Document, entity: str) -> Document:
    """With no block left, a port that is bound and enabled becomes ACTIVE."""
    port = port | {"_blocks": [each for each in port["_blocks"] if each != entity]}
    is_bound = port["binding:vif_type"] not in constants.UNBOUND_VIF_TYPES
    if not port["_blocks"] and is_bound and port["admin_state_up"]:
        port["status"] = constants.PORT_STATUS_ACTIVE
    return port
