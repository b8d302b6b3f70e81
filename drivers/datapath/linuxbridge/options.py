"""The options of linuxbridge_agent.ini."""

import ipaddress
import re

from oslo_config import cfg, types

from ml2core.api import ConfigError


class _Mapping(types.String):
    def __call__(self, value: object) -> str:
        match = re.fullmatch(r"\s*([^:]*[^:\s])\s*:\s*(\w[\w.-]{0,14})\s*", str(value), re.ASCII)
        if not match:
            raise ValueError(f"{value!r} is not PHYSICAL_NETWORK:DEVICE, such as physnet1:eth1")
        return f"{match[1]}:{match[2]}"


class _Address(types.String):
    def __call__(self, value: object) -> str:
        return str(ipaddress.ip_address(str(value).strip())) if value else ""


OPTIONS: dict[str, list[cfg.Opt]] = {
    "linux_bridge": [
        cfg.ListOpt(
            "physical_interface_mappings",
            item_type=_Mapping(),
            default=[],
            help="PHYSICAL_NETWORK:INTERFACE for each flat or VLAN network that this host reaches.",
        ),
        cfg.ListOpt(
            "bridge_mappings",
            item_type=_Mapping(),
            default=[],
            help="PHYSICAL_NETWORK:BRIDGE for each physical network whose bridge you manage "
            "yourself.",
        ),
    ],
    "vxlan": [
        cfg.BoolOpt("enable_vxlan", default=True, help="Carry VXLAN networks."),
        cfg.Opt("local_ip", type=_Address(), help="The address of this host's tunnel endpoint."),
        cfg.PortOpt(
            "udp_dstport",
            default=4789,
            min=1,
            help="VXLAN's UDP port. It must be the same on every host.",
        ),
        cfg.IntOpt(
            "ttl",
            default=0,
            min=0,
            max=255,
            help="The TTL of tunnel packets; 0 uses the kernel's default.",
        ),
        cfg.BoolOpt(
            "arp_responder",
            default=True,
            help="Answer ARP and neighbour solicitations for other hosts' ports on this host.",
        ),
    ],
}


def read_mappings(conf: cfg.ConfigOpts) -> tuple[dict[str, str], dict[str, str]]:
    """The interfaces and the operator's bridges, by physical network."""
    seen: dict[str, str] = {}
    for option in ("physical_interface_mappings", "bridge_mappings"):
        for mapping in conf.linux_bridge[option]:
            network, device = mapping.split(":")
            if network in seen or device in seen.values():
                raise ConfigError(
                    f"[linux_bridge] {option}: {mapping} repeats a physical network or a device; "
                    "map each only once"
                )
            seen[network] = device
    bridges = dict(mapping.split(":") for mapping in conf.linux_bridge.bridge_mappings)
    return {name: device for name, device in seen.items() if name not in bridges}, bridges
