"""Bind ports on hosts that run an Open vSwitch agent."""

import posixpath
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

_VNIC_TYPES = (constants.VNIC_NORMAL, "direct", "smart-nic", "vdpa")


class OpenVSwitchMechanismDriver(SimpleAgentMechanismDriverBase):
    """Binds ports from what a host's Open vSwitch agent reports."""

    dataplane = Dataplane()
    mapping_name = "bridge mapping"
    # A trunk may decide which bridge Nova plugs its parent into.
    can_trunk_bound_port = False
    # Neutron's, so that allocations survive a move from it.
    resource_provider_uuid5_namespace = uuid.UUID("87ee7d5c-73bb-11e8-9008-c4d987b2a692")
    options = {
        "ovs_driver": [
            cfg.ListOpt(
                "vnic_type_prohibit_list",
                item_type=types.String(choices=constants.VNIC_TYPES),
                default=[],
                help="VNIC types that the openvswitch driver leaves to other drivers.",
            ),
            cfg.BoolOpt(
                "ovs_create_tap",
                default=True,
                help="Have Nova make a VM's tap device as it plugs the port, before the VM starts.",
            ),
        ]
    }

    def __init__(self) -> None:
        super().__init__(constants.AGENT_TYPE_OVS, "ovs", {"connectivity": "l2"}, _VNIC_TYPES)

    def initialize(self) -> None:
        prohibited = self.core.conf.ovs_driver.vnic_type_prohibit_list
        self.supported_vnic_types = [name for name in _VNIC_TYPES if name not in prohibited]
        self.vif_details["port_filter"] = self.core.conf.securitygroup.enable_security_group

    def get_allowed_network_types(self, agent: ResourceDict) -> list[str]:
        return ["local", "flat", "vlan", *(agent["configurations"].get("tunnel_types") or ())]

    def get_mappings(self, agent: ResourceDict) -> Mapping[str, Any]:
        return agent["configurations"].get("bridge_mappings") or {}

    def check_vlan_transparency(self, context: NetworkContext) -> bool:
        return False

    def try_to_bind_segment_for_agent(
        self, context: PortContext, segment: Segment, agent: ResourceDict
    ) -> bool:
        vnic_type, profile = (
            context.current["binding:vnic_type"],
            context.current["binding:profile"],
        )
        if vnic_type == "direct" and "switchdev" not in (profile.get("capabilities") or ()):
            context.decline(
                "a direct port needs switchdev among its binding:profile's capabilities"
            )
            return False
        if vnic_type == "smart-nic" and not agent["configurations"].get("baremetal_smartnic"):
            context.decline(f"the agent on host {context.host} does not report baremetal_smartnic")
            return False
        return super().try_to_bind_segment_for_agent(context, segment, agent)

    def get_vif_type(self, context: PortContext, agent: ResourceDict, segment: Segment) -> str:
        return "vhostuser" if _vhost_user_mode(context, agent) else self.vif_type

    def get_vif_details(
        self, context: PortContext, agent: ResourceDict, segment: Segment
    ) -> dict[str, Any]:
        reported = agent["configurations"]
        switch = {
            "datapath_type": reported.get("datapath_type", "system"),
            "bridge_name": _bridge_for(context, agent),
        }
        if mode := _vhost_user_mode(context, agent):
            folder = reported.get("vhostuser_socket_dir", "/var/run/openvswitch")
            return switch | {
                "port_filter": False,
                "ovs_hybrid_plug": False,
                "vhostuser_socket": posixpath.join(folder, f"vhu{context.current['id']}"[:14]),
                "vhostuser_mode": mode,
                "vhostuser_ovs_plug": True,
            }
        direct = context.current["binding:vnic_type"] == "direct"
        hybrid = bool(reported.get("ovs_hybrid_plug")) and not direct
        details = self.vif_details | switch | {"ovs_hybrid_plug": hybrid}
        has_plain_tap = switch["datapath_type"] == "system" and not (direct or hybrid)
        if has_plain_tap and self.core.conf.ovs_driver.ovs_create_tap:
            details["ovs_create_tap"] = True
        return details


def _bridge_for(context: PortContext, agent: ResourceDict) -> str:
    """Neutron's agent looks for a trunk's parent on a bridge of its own, which os-vif makes."""
    reported, port = agent["configurations"], context.current
    if "trunk_details" in port and not reported.get("trunks_on_integration_bridge"):
        return f"tbr-{port['trunk_details']['trunk_id'][:10]}"
    return str(reported.get("integration_bridge", "br-int"))


def _vhost_user_mode(context: PortContext, agent: ResourceDict) -> str | None:
    """The VM's side of the socket, on a host whose switch runs on DPDK."""
    reported = agent["configurations"]
    if (
        reported.get("datapath_type") != "netdev"
        or context.current["binding:vnic_type"] == "direct"
    ):
        return None
    interfaces = (reported.get("ovs_capabilities") or {}).get("iface_types", ())
    if "dpdkvhostuserclient" in interfaces:
        return "server"
    return "client" if "dpdkvhostuser" in interfaces else None
