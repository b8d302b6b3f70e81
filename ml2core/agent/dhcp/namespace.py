"""A network's namespace, which has one device."""

from ipaddress import ip_interface

from ml2core.api.commands import Commands

from ..namespace import Device, Namespace
from .network import Network

_INNER = "ns-"
# It forwards nothing, learns nothing from routers, and can use its addresses at once.
_SWITCHED_OFF = ("ipv4/ip_forward", "ipv6/conf/default/accept_ra", "ipv6/conf/default/accept_dad")


class DhcpNamespace(Namespace):
    def __init__(self, host: Commands, network_id: str) -> None:
        super().__init__(host, f"qdhcp-{network_id}", (_INNER,))

    def device(self, network: Network) -> Device | None:
        return (self.devices() or {}).get(_inner_name(network))

    def rebuild(self, network: Network) -> Device:
        self.remove()
        self.create()
        self.tune({0: _SWITCHED_OFF})
        return self.plug(network.port_id, _inner_name(network), network.ports[network.port_id].mac)

    def serve(self, network: Network, device: Device, routed: bool) -> None:
        """With `routed`, it gets a default route, to reach other DNS servers."""
        own = network.ports[network.port_id]
        served = network.served(own)
        addresses = {ip_interface(f"{ip}/{subnet.prefix.prefixlen}") for subnet, ip in served}
        self.configure(device, own.mac, network.mtu, addresses)
        gateways = {s.prefix.version: s.gateway for s, _ in reversed(served) if s.gateway}
        for version, gateway in gateways.items() if routed else ():
            # A gateway that is one of its own addresses is refused, and would be of no use.
            route = ("route", "replace", "default", "via", gateway, "dev", device["ifname"])
            self.commands.run("ip", f"-{version}", *route, "onlink", ok=(0, 2))


def _inner_name(network: Network) -> str:
    return _INNER + network.port_id[:11]
