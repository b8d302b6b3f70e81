"""Bind ports on hosts that run a Linux bridge agent."""

import uuid
from collections.abc import Mapping
from typing import Any

from ml2core.api import (
    Dataplane,
    NetworkContext,
    ResourceDict,
    SimpleAgentMechanismDriverBase,
    constants,
)


class LinuxBridgeMechanismDriver(SimpleAgentMechanismDriverBase):
    """Binds ports from what a host's Linux bridge agent reports."""

    dataplane = Dataplane()
    mapping_name = "interface mapping"
    resource_provider_uuid5_namespace = uuid.UUID("e8e9afa7-bf60-4397-a59d-ef7b5ff9aef0")

    def __init__(self) -> None:
        super().__init__(constants.AGENT_TYPE_LINUXBRIDGE, "bridge", {"connectivity": "l2"})

    def initialize(self) -> None:
        self.vif_details["port_filter"] = self.core.conf.securitygroup.enable_security_group

    def get_allowed_network_types(self, agent: ResourceDict) -> list[str]:
        return ["local", "flat", "vlan", *(agent["configurations"].get("tunnel_types") or ())]

    def get_mappings(self, agent: ResourceDict) -> Mapping[str, Any]:
        reported = agent["configurations"]
        return {
            **(reported.get("interface_mappings") or {}),
            **(reported.get("bridge_mappings") or {}),
        }

    def check_vlan_transparency(self, context: NetworkContext) -> bool:
        # The agent drops tags on a flat network, where they would reach the uplink's VLANs.
        return all(segment["network_type"] != "flat" for segment in context.network_segments)
