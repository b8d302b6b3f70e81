"""Bind ports on hosts that run a macvtap agent."""

import hashlib
from collections.abc import Mapping
from typing import Any

from ml2core.api import (
    NetworkContext,
    PortContext,
    ResourceDict,
    Segment,
    SimpleAgentMechanismDriverBase,
)


class MacvtapMechanismDriver(SimpleAgentMechanismDriverBase):
    """Binds ports from what a host's macvtap agent reports."""

    mapping_name = "interface mapping"

    def __init__(self) -> None:
        details = {"connectivity": "l2", "port_filter": False, "macvtap_mode": "bridge"}
        super().__init__("Macvtap agent", "macvtap", details)

    def get_allowed_network_types(self, agent: ResourceDict) -> list[str]:
        return ["flat", "vlan"]

    def get_mappings(self, agent: ResourceDict) -> Mapping[str, Any]:
        return agent["configurations"].get("interface_mappings") or {}

    def get_vif_details(
        self, context: PortContext, agent: ResourceDict, segment: Segment
    ) -> dict[str, Any]:
        interface = self.get_mappings(agent)[str(segment["physical_network"])]
        details = self.vif_details | {"physical_interface": interface, "macvtap_source": interface}
        if vlan := segment["segmentation_id"]:
            details |= {"vlan": vlan, "macvtap_source": f"{_shortened(interface)}.{vlan}"}
        return details

    def check_vlan_transparency(self, context: NetworkContext) -> bool:
        return False


def _shortened(interface: str) -> str:
    """Leave room for ".4094" in a device's 15 characters, as the agent does."""
    if len(interface) <= 10:
        return interface
    return interface[:4] + hashlib.sha1(interface.encode(), usedforsecurity=False).hexdigest()[:6]
