"""A trunk's subports have no devices of their own: the agent learns of them from their parent."""

from collections.abc import Mapping
from typing import NamedTuple

from ml2core.api import ResourceDict
from ml2core.api.datapath import tap_name


class Subport(NamedTuple):
    """What the parent's details say of it."""

    parent_id: str
    parent_device: str
    vlan: int
    parent_is_up: bool

    def completed(self, details: ResourceDict) -> ResourceDict:
        is_up = details["admin_state_up"] and self.parent_is_up
        more = {"parent_device": self.parent_device, "vlan": self.vlan, "admin_state_up": is_up}
        return details | more


def subports_of(details: Mapping[str, ResourceDict]) -> dict[str, Subport]:
    """By the name that stands for the subport's device."""
    return {
        tap_name(each["port_id"]): Subport(
            parent["port_id"], device, each["segmentation_id"], parent["admin_state_up"]
        )
        for device, parent in details.items()
        if "trunk_details" in parent
        for each in parent["trunk_details"]["sub_ports"]
    }
