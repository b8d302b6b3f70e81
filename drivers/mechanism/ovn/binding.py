"""Bind a port on a chassis. It goes by the chassis's agent, so it never waits for OVN."""

from typing import Any, cast

from oslo_config import cfg

from ml2core.api import Document, PortContext, ResourceDict

from .chassis import CONTROLLER, GATEWAY, mapped_networks
from .resources import is_external

NETWORK_TYPES = ("local", "flat", "vlan", "geneve", "vxlan")
VNIC_TYPES = ("normal", "direct", "direct-physical", "macvtap", "vdpa", "baremetal")
_SOCKET_NAME_LENGTH = 14


def bind(context: PortContext, conf: cfg.ConfigOpts) -> None:
    vnic_type, host = context.current["binding:vnic_type"], context.host
    if vnic_type not in VNIC_TYPES:
        context.decline(f"OVN does not plug ports of the VNIC type {vnic_type}")
        return
    if is_external(cast(Document, context.current)):
        context.decline(
            f"a {vnic_type} port bypasses Open vSwitch, unless its binding:profile has the "
            "capability switchdev; OVN only serves it DHCP, and another driver must bind it"
        )
        return
    agents = [*context.host_agents(CONTROLLER), *context.host_agents(GATEWAY)]
    if not agents:
        context.decline(
            f"OVN has no chassis whose hostname is {host}; start ovn-controller there, or "
            "compare `ovn-sbctl show`"
        )
        return
    agent = max(agents, key=lambda each: bool(each["alive"]))
    if not agent["alive"]:
        last = agent["heartbeat_timestamp"]
        context.decline(f"ovn-controller on {host} is dead; last heartbeat at {last} UTC")
        return
    mapped = mapped_networks(str(agent["configurations"].get("bridge-mappings", "")))
    for segment in context.segments_to_bind:
        network_type, physical = segment["network_type"], segment["physical_network"]
        if network_type not in NETWORK_TYPES:
            context.decline(f"OVN does not carry {network_type} networks")
        elif physical and physical not in mapped:
            context.decline(f"the chassis of {host} lacks {physical} in its ovn-bridge-mappings")
        else:
            context.set_binding(segment["id"], *_vif(context.current["id"], agent, conf))
            return


def _vif(port_id: str, agent: ResourceDict, conf: cfg.ConfigOpts) -> tuple[str, dict[str, Any]]:
    host = agent["configurations"]
    details = {
        "connectivity": "l2",
        "bridge_name": host.get("integration_bridge", "br-int"),
        "datapath_type": host.get("datapath_type", ""),
    }
    if details["datapath_type"] == "netdev" and host.get("has_vhostuser"):
        name = f"vhu{port_id}"[:_SOCKET_NAME_LENGTH]
        return "vhostuser", details | {
            "port_filter": False,
            "vhostuser_mode": "server",
            "vhostuser_ovs_plug": True,
            "vhostuser_socket": f"{conf.ovn.vhost_sock_dir.rstrip('/')}/{name}",
        }
    filters = conf.securitygroup.enable_security_group
    return "ovs", details | {"port_filter": filters, "ovs_create_tap": conf.ovn.ovs_create_tap}
