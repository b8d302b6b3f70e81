"""What a client may ask for as a subport, and which ports a trunk may take."""

from collections.abc import Sequence
from typing import Any

from ml2core.api import Conflict, Document, InUse, InvalidInput, Write, parsers, stored

from .members import DETAILS

_TYPE, _TAG = "segmentation_type", "segmentation_id"
_VLAN, _INHERIT = "vlan", "inherit"

_NAMED = parsers.record(
    {"port_id": parsers.identifier, _TYPE: lambda value: value, _TAG: lambda value: value},
    optional_keys=(_TYPE, _TAG),
)
_TAGGED = parsers.record(
    {
        "port_id": parsers.identifier,
        _TYPE: parsers.one_of(_VLAN, _INHERIT),
        _TAG: parsers.integer(1, 4094),
    }
)


def parse_named(value: Any) -> list[Document]:
    """Subports to remove. Only their `port_id` counts."""
    listed = parsers.list_of(_NAMED)(value)
    parsers.list_of(str, unique=True)([each["port_id"] for each in listed])
    return listed


@parsers.described(**parsers.schema_of(parsers.list_of(_NAMED)))
def parse_new(value: Any) -> list[Document]:
    listed = [
        {"port_id": each["port_id"], _TYPE: _INHERIT}
        if each.get(_TYPE) == _INHERIT
        else _TAGGED(each)
        for each in parse_named(value)
    ]
    parsers.list_of(int, unique=True)([each[_TAG] for each in listed if _TAG in each])
    return listed


def check_free(port: Document) -> None:
    if stored.parent_of(port):
        raise InUse(
            f"Port {port['id']} is a subport of a trunk. Remove it from that one first.",
            error_type="TrunkPortInUse",
        )
    if DETAILS in port:
        raise InUse(
            f"Port {port['id']} is the parent of a trunk. Delete that one first.",
            error_type="ParentPortInUse",
        )


def added_to(write: Write, trunk: Document, wanted: Sequence[Document]) -> Document:
    """The trunk with these further subports, or the reason why it cannot have them."""
    parent = write.get_one("port", trunk["port_id"])
    ports = write.lock("port", (each["port_id"] for each in wanted))
    networks = write.get("network", {port["network_id"] for port in (parent, *ports.values())})
    by_tag = {each[_TAG]: each for each in trunk["sub_ports"]}
    for subport in wanted:
        port = write.require("port", subport["port_id"])
        _check_unused(port, parent)
        network = networks[port["network_id"]]
        _check_mtu(port, network["mtu"], networks[parent["network_id"]]["mtu"])
        tag = subport.get(_TAG) or _vlan_of(network)
        if tag in by_tag:
            raise InUse(
                f"Subport {by_tag[tag]['port_id']} of this trunk already has the VLAN {tag}.",
                error_type="DuplicateSubPort",
            )
        by_tag[tag] = {"port_id": port["id"], _TYPE: _VLAN, _TAG: tag}
    return trunk | {"sub_ports": list(by_tag.values())}


def _check_unused(port: Document, parent: Document) -> None:
    if port["id"] == parent["id"]:
        raise InUse(
            f"Port {port['id']} cannot be both the parent and a subport of a trunk.",
            error_type="ParentPortInUse",
        )
    check_free(port)
    if port["device_id"]:
        raise InUse(
            f"Port {port['id']} is in use by device {port['device_id']}. Detach it first.",
            error_type="PortInUse",
        )


def _check_mtu(port: Document, mtu: int, parents_mtu: int) -> None:
    if mtu > parents_mtu:
        raise Conflict(
            f"Subport {port['id']} has the MTU {mtu}, which is more than its parent's "
            f"{parents_mtu}. Lower its network's mtu.",
            error_type="SubPortMtuGreaterThanTrunkPortMtu",
        )


def _vlan_of(network: Document) -> int:
    segment, *others = stored.segments_of(network)
    if others or segment["network_type"] != _VLAN:
        raise InvalidInput(
            f"Network {network['id']} is not a single VLAN, so a subport cannot inherit its tag. "
            "Give the segmentation_type vlan, and a segmentation_id."
        )
    return int(segment["segmentation_id"] or 0)
