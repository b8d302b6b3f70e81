"""Bind ports to the functions of SR-IOV cards."""

import uuid
from collections.abc import Mapping
from typing import Any

from oslo_config import cfg, types

from ml2core.api import (
    Dataplane,
    NetworkContext,
    PortContext,
    ResourceDict,
    Segment,
    SimpleAgentMechanismDriverBase,
    constants,
)

_WHOLE_CARD = "direct-physical"
_VNIC_TYPES = ("direct", "macvtap", _WHOLE_CARD, "accelerator-direct")
_NETWORK_TYPES = ("flat", "vlan")


class SriovMechanismDriver(SimpleAgentMechanismDriverBase):
    """Binds ports from what a host's SR-IOV agent reports."""

    dataplane = Dataplane(filters_ports=False)
    mapping_name = "device mapping"
    # Neutron's, so that allocations survive a move from it.
    resource_provider_uuid5_namespace = uuid.UUID("87f1895c-73bb-11e8-9008-c4d987b2a692")
    options = {
        "sriov_driver": [
            cfg.ListOpt(
                "vnic_type_prohibit_list",
                item_type=types.String(choices=_VNIC_TYPES),
                default=[],
                help="VNIC types that the sriovnicswitch driver leaves to other drivers.",
            )
        ]
    }

    def __init__(self) -> None:
        details = {"connectivity": "l2", "port_filter": False}
        super().__init__("NIC Switch agent", "hw_veb", details, _VNIC_TYPES)

    def initialize(self) -> None:
        prohibited = self.core.conf.sriov_driver.vnic_type_prohibit_list
        self.supported_vnic_types = [name for name in _VNIC_TYPES if name not in prohibited]

    def get_allowed_network_types(self, agent: ResourceDict) -> tuple[str, ...]:
        return _NETWORK_TYPES

    def get_mappings(self, agent: ResourceDict) -> Mapping[str, Any]:
        return agent["configurations"].get("device_mappings") or {}

    def get_vif_details(
        self, context: PortContext, agent: ResourceDict, segment: Segment
    ) -> dict[str, Any]:
        return self._details(segment)

    def check_vlan_transparency(self, context: NetworkContext) -> bool:
        return False

    def bind_port(self, context: PortContext) -> None:
        vnic_type = context.current["binding:vnic_type"]
        capabilities = context.current["binding:profile"].get("capabilities")
        if vnic_type == "direct" and isinstance(capabilities, list) and "switchdev" in capabilities:
            context.decline("a direct port with the capability switchdev belongs on a switch")
        elif vnic_type == _WHOLE_CARD and vnic_type in self.supported_vnic_types:
            self._bind_whole_card(context)
        else:
            super().bind_port(context)

    def _bind_whole_card(self, context: PortContext) -> None:
        """The guest takes the card from the host, so no agent sees it or reports it up."""
        for segment in context.segments_to_bind:
            if segment["network_type"] in _NETWORK_TYPES:
                context.set_binding(
                    segment["id"],
                    "hostdev_physical",
                    self._details(segment),
                    constants.PORT_STATUS_ACTIVE,
                )
                return
        context.decline("a card carries only flat and VLAN networks")

    def _details(self, segment: Segment) -> dict[str, Any]:
        return self.vif_details | {"vlan": str(segment["segmentation_id"] or 0)}
