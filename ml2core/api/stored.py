"""What the core keeps in the documents of its resources beside their attributes."""

from collections.abc import Sequence

from oslo_utils import uuidutils

from . import constants
from .contexts import Segment
from .writes import Document

__all__ = [
    "bindings_of",
    "blocks_of",
    "forwarded_ports",
    "is_automatic",
    "is_vm_port",
    "parent_of",
    "port_of_floating_ip",
    "ports_of_router",
    "segments_of",
    "sharers_of",
    "with_bindings",
    "with_block",
    "with_host",
    "with_parent",
    "without_block",
]

_BINDING_KEYS = (
    *("binding:host_id", "binding:vnic_type", "binding:profile"),
    *("binding:vif_type", "binding:vif_details", "_levels", "_declined"),
)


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


def bindings_of(port: Document) -> list[Document]:
    """The active binding, and then the inactive ones. Each has a port's `binding:` attributes.

    An inactive one has the `status` ACTIVE once its host has wired the port.
    """
    return [{key: port.get(key, []) for key in _BINDING_KEYS}, *port.get("_inactive", ())]


def with_bindings(port: Document, bindings: Sequence[Document]) -> Document:
    """The first becomes the active one."""
    active, *inactive = bindings
    port = port | {key: active.get(key, []) for key in _BINDING_KEYS} | {"_inactive": inactive}
    if not inactive:
        del port["_inactive"]
    return port


def with_host(port: Document, host: str) -> Document:
    """The port DOWN and unbound. If `host` is new to it, drivers bind it there after the commit."""
    return port | {
        "binding:host_id": host,
        "binding:vif_type": constants.VIF_TYPE_UNBOUND,
        "binding:vif_details": {},
        "status": constants.PORT_STATUS_DOWN,
        "_levels": [],
        "_declined": [],
        "_blocks": [each for each in port.get("_blocks", ()) if each != constants.L2_AGENT_ENTITY],
    }


def is_vm_port(port: Document) -> bool:
    """Whether its `device_owner` and `device_id` name a VM of Nova's."""
    return port["device_owner"].startswith("compute:") and uuidutils.is_uuid_like(port["device_id"])


def parent_of(port: Document) -> str | None:
    """The id of the port whose device this one shares, as a trunk's subport does."""
    return port.get("_parent_port")


def with_parent(port: Document, parent_id: str | None) -> Document:
    """An agent wires such a port only with its parent, and on each host that wires the parent."""
    return port | {"_parent_port": parent_id}


def ports_of_router(router: Document) -> list[str]:
    """The ids of its interfaces and its gateway. Any other port only claims its `device_id`."""
    return [each for each in (*router["_interfaces"], router["_gateway"]) if each]


def port_of_floating_ip(floating_ip: Document) -> str:
    """The id of the port that holds its address on the external network."""
    return str(floating_ip["_port_id"])


def forwarded_ports(forwarding: Document, side: str) -> range:
    """The TCP or UDP ports on the "internal" or the "external" side of a port forwarding."""
    ends = str(forwarding.get(f"{side}_port") or forwarding[f"{side}_port_range"]).split(":")
    return range(int(ends[0]), int(ends[-1]) + 1)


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
