"""The options of openvswitch_agent.ini."""

import re
from typing import Any

from oslo_config import cfg, types

from ml2core.api import ConfigError

_BRIDGE = r"\w[\w.-]{0,14}"
_INVENTORY_FIELDS = ("allocation_ratio", "min_unit", "max_unit", "reserved", "step_size")

OPTIONS: dict[str, list[cfg.Opt]] = {
    "ovs": [
        cfg.StrOpt(
            "integration_bridge",
            default="br-int",
            regex=f"^{_BRIDGE}$",
            help="The bridge for the ports. The agent makes it, and owns all of its flows.",
        ),
        cfg.StrOpt(
            "datapath_type",
            default="system",
            choices=["system", "netdev"],
            help="system forwards in the kernel, and netdev in user space.",
        ),
        cfg.StrOpt("local_ip", help="This host's tunnel endpoint."),
        cfg.ListOpt(
            "bridge_mappings",
            default=[],
            help="PHYSICAL_NETWORK:BRIDGE for each flat or VLAN network. The bridges must exist.",
        ),
        cfg.ListOpt(
            "resource_provider_bandwidths",
            default=[],
            help="BRIDGE:EGRESS:INGRESS in kbit/s, for Placement. Either number may be empty.",
        ),
        cfg.DictOpt(
            "resource_provider_hypervisors",
            default={},
            help="BRIDGE:NAME, where Placement does not know the hypervisor by the agent's host.",
        ),
        cfg.StrOpt(
            "resource_provider_default_hypervisor",
            help="The hypervisor of the bridges that resource_provider_hypervisors leaves out.",
        ),
        cfg.DictOpt(
            "resource_provider_inventory_defaults",
            default={"allocation_ratio": "1.0", "min_unit": "1", "step_size": "1", "reserved": "0"},
            help=f"For each bandwidth inventory, any of {', '.join(_INVENTORY_FIELDS)}.",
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
        cfg.BoolOpt("dont_fragment", default=True, help="Set DF on tunnel packets."),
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


def resource_providers(conf: cfg.ConfigOpts) -> dict[str, Any]:
    """What the heartbeat says for Placement."""
    bandwidths = _bandwidths(conf)
    default = conf.ovs.resource_provider_default_hypervisor or conf.host
    return {
        "resource_provider_bandwidths": bandwidths,
        "resource_provider_inventory_defaults": _inventory_defaults(conf),
        "resource_provider_hypervisors": {
            device: conf.ovs.resource_provider_hypervisors.get(device) or default
            for device in bandwidths
        },
    }


def _bandwidths(conf: cfg.ConfigOpts) -> dict[str, dict[str, int | None]]:
    option = "[ovs] resource_provider_bandwidths"
    devices = {*bridge_mappings(conf).values(), "rp_tunnelled"}
    bandwidths: dict[str, dict[str, int | None]] = {}
    for item in conf.ovs.resource_provider_bandwidths:
        match = re.fullmatch(r"([^:]+)(?::([0-9]*):([0-9]*))?", item)
        if not match:
            raise ConfigError(f"{option}: {item!r} is not BRIDGE:EGRESS:INGRESS")
        device, egress, ingress = match.groups()
        if device not in devices:
            raise ConfigError(f"{option}: {device} is not in bridge_mappings; add it there")
        if device in bandwidths:
            raise ConfigError(f"{option}: {device} is given twice")
        bandwidths[device] = {
            "egress": int(egress) if egress else None,
            "ingress": int(ingress) if ingress else None,
        }
    return bandwidths


def _inventory_defaults(conf: cfg.ConfigOpts) -> dict[str, float]:
    option = "[ovs] resource_provider_inventory_defaults"
    defaults: dict[str, float] = {}
    for name, value in conf.ovs.resource_provider_inventory_defaults.items():
        if name not in _INVENTORY_FIELDS:
            raise ConfigError(f"{option}: {name!r} is not one of {', '.join(_INVENTORY_FIELDS)}")
        ratio = name == "allocation_ratio"
        if not re.fullmatch(r"[0-9]+(\.[0-9]*)?" if ratio else "[0-9]+", value):
            raise ConfigError(f"{option}: {name} must be a number from 0 up, not {value!r}")
        defaults[name] = float(value) if ratio else int(value)
    return defaults
