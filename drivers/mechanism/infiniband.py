"""Bind ports to the virtual functions of InfiniBand adapters."""

from collections.abc import Mapping
from typing import Any

from oslo_config import cfg

from ml2core.api import (
    NetworkContext,
    Port,
    PortContext,
    ResourceDict,
    Segment,
    SimpleAgentMechanismDriverBase,
)

_HARDWARE_PREFIX = "20"
_LEGACY_PREFIX = "ff:00:00:00:00:00:02:00:00:02:c9:00"


class InfiniBandMechanismDriver(SimpleAgentMechanismDriverBase):
    """Binds ports from what a host's InfiniBand agent reports, and gives them a DHCP client id."""

    mapping_name = "interface mapping"
    options = {
        "mlnx": [
            cfg.BoolOpt(
                "client_id_hardware",
                default=True,
                help="Guests send `dhcp-client-identifier = hardware`, and not the older long id.",
            )
        ]
    }

    def __init__(self) -> None:
        details = {"connectivity": "l2", "port_filter": False}
        super().__init__("Mellanox plugin agent", "ib_hostdev", details, ["direct"])

    def get_allowed_network_types(self, agent: ResourceDict) -> list[str]:
        return ["local", "flat", "vlan"]

    def get_mappings(self, agent: ResourceDict) -> Mapping[str, Any]:
        return agent["configurations"].get("interface_mappings") or {}

    def get_vif_details(
        self, context: PortContext, agent: ResourceDict, segment: Segment
    ) -> dict[str, Any]:
        physical = segment["physical_network"]
        return self.vif_details | ({"physical_network": physical} if physical else {})

    def check_vlan_transparency(self, context: NetworkContext) -> bool:
        return False

    def update_port_precommit(self, context: PortContext) -> None:
        """An IPoIB guest's DHCP request has no MAC, so the server must know it by a client id."""
        super().update_port_precommit(context)
        is_ours = context.vif_type == self.vif_type
        if is_ours == (context.original_vif_type == self.vif_type):
            return
        port = context.current
        client_id = self._client_id(port)
        has_it = any(
            (each["opt_name"], each["opt_value"]) == ("client-id", client_id)
            for each in port["extra_dhcp_opts"]
        )
        if is_ours != has_it:
            option = {"opt_name": "client-id", "opt_value": client_id if is_ours else None}
            self.core.update_port(context.plugin_context, port["id"], {"extra_dhcp_opts": [option]})

    def _client_id(self, port: Port) -> str:
        prefix = _HARDWARE_PREFIX if self.core.conf.mlnx.client_id_hardware else _LEGACY_PREFIX
        mac = port["mac_address"]
        return f"{prefix}:{mac[:8]}:00:00:{mac[9:]}"
