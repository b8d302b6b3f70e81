"""The options of openvswitch_agent.ini."""

import re

from oslo_config import cfg, types

from ml2core.api import ConfigError

_BRIDGE = r"\w[\w.-]{0,14}"

OPTIONS: dict[str, list[cfg.Opt]] = {
    "ovs": [
        cfg.StrOpt(
            "integration_bridge",
            default="br-int",
            regex=f"^{_BRIDGE}$",
            help="The bridge for the ports. The agent makes it, and removes stray flows from it.",
        ),
        cfg.StrOpt(
            "datapath_type",
            default="system",
            choices=["system", "netdev"],
            help="system forwards in the kernel, and netdev in user space.",
        ),
        cfg.StrOpt(
            "ovsdb_connection",
            help="unix:PATH, if the switch's sockets are not in their usual folder. Any other "
            "value means that folder too, since the agent needs the bridges' sockets as well.",
        ),
        cfg.StrOpt("local_ip", help="The address of this host's tunnel endpoint."),
        cfg.BoolOpt(
            "copy_routes",
            default=False,
            help="Give the switch the routes of the bridge that has local_ip. With datapath_type = "
            "netdev, set it and run ovs-vswitchd with --disable-system-route; otherwise the switch "
            "may drop a tunnel's packet whenever a device of the host changes.",
        ),
        cfg.ListOpt(
            "bridge_mappings",
            default=[],
            help="PHYSICAL_NETWORK:BRIDGE for each flat or VLAN network. The bridges must exist.",
        ),
    ],
    "agent": [
        cfg.ListOpt(
            "tunnel_types",
            item_type=types.String(choices=["vxlan", "gre", "geneve"]),
            default=[],
            help="The tunnels that Open vSwitch carries: any of vxlan, gre and geneve.",
        ),
        cfg.BoolOpt(
            "arp_responder", default=True, help="Answer ARP for other hosts' ports on this host."
        ),
        cfg.PortOpt("vxlan_udp_port", default=4789, min=1, help="VXLAN's UDP port."),
        cfg.BoolOpt(
            "dont_fragment", default=True, help="Set the Don't Fragment bit on tunnel packets."
        ),
        cfg.BoolOpt("tunnel_csum", default=False, help="Put checksums on tunnel packets."),
    ],
}


def bridge_mappings(conf: cfg.ConfigOpts) -> dict[str, str]:
    """Bridges by physical network."""
    mappings: dict[str, str] = {}
    for item in conf.ovs.bridge_mappings:
        network, _, bridge = (part.strip() for part in item.partition(":"))
        if not network or not re.fullmatch(_BRIDGE, bridge, re.ASCII):
            raise ConfigError(f"[ovs] bridge_mappings: {item!r} is not PHYSICAL_NETWORK:BRIDGE")
        if network in mappings or bridge in (*mappings.values(), conf.ovs.integration_bridge):
            raise ConfigError(
                f"[ovs] bridge_mappings: {item!r} repeats a name; each physical network needs "
                "one bridge of its own, which is not the integration bridge"
            )
        mappings[network] = bridge
    return mappings
