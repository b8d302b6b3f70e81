"""A network's namespace, and the veth by which it joins the host's switch."""

from ipaddress import ip_interface
from typing import Any

from ml2core.api.commands import CommandFailed, Commands
from ml2core.api.datapath import tap_name

from .network import Network

_INNER = "ns-"
# It forwards nothing, learns nothing from routers, and can use its addresses at once.
_SWITCHED_OFF = ("ipv4/ip_forward", "ipv6/conf/default/accept_ra", "ipv6/conf/default/accept_dad")


class Namespace:
    def __init__(self, commands: Commands, network_id: str) -> None:
        self._commands = commands
        self.name = f"qdhcp-{network_id}"
        #: The words that run a program inside.
        self.enter = ("ip", "netns", "exec", self.name)

    def device(self, network: Network) -> dict[str, Any] | None:
        """The inner end of the network's veth, as `ip` describes it."""
        return self._devices().get(_inner_name(network))

    def create(self, network: Network) -> dict[str, Any]:
        """Start afresh. The L2 agent notices the outer end, and wires it."""
        run, outer, inner = self._commands.run, tap_name(network.port_id), _inner_name(network)
        self.remove()
        run("ip", "link", "delete", "dev", outer, ok=(0, 1))
        run("ip", "netns", "add", self.name)
        # A kernel without IPv6 lacks some of them.
        settings = (f"/proc/sys/net/{each}" for each in _SWITCHED_OFF)
        run(*self.enter, "tee", *settings, stdin="0", ok=(0, 1))
        peer = ("name", inner, "address", network.ports[network.port_id].mac, "netns", self.name)
        run("ip", "link", "add", "name", outer, "type", "veth", "peer", *peer)
        return self._devices()[inner]

    def configure(self, network: Network, device: dict[str, Any], routed: bool) -> None:
        """With `routed`, it gets a default route, to reach other DNS servers."""
        own, name = network.ports[network.port_id], device["ifname"]
        if "UP" not in device["flags"]:
            # A veth leaves checksums unfinished, and a switch in user space does not finish them.
            self._commands.run(*self.enter, "ethtool", "-K", name, "tx", "off")
            self._ip("link", "set", "dev", "lo", "up")
        settings = (own.mac, network.mtu, True)
        if (device["address"], device["mtu"], "UP" in device["flags"]) != settings:
            self._ip("link", "set", "dev", name, "address", own.mac, "mtu", network.mtu, "up")
        served = network.served(own)
        wanted = {ip_interface(f"{ip}/{subnet.prefix.prefixlen}") for subnet, ip in served}
        present = {ip_interface(f"{a['local']}/{a['prefixlen']}") for a in device["addr_info"]}
        for address in present - wanted:
            if address.version == 4 or not address.is_link_local:
                self._ip("address", "delete", address, "dev", name)
        for address in wanted - present:
            self._ip("address", "replace", address, "dev", name)
        gateways = {s.prefix.version: s.gateway for s, _ in reversed(served) if s.gateway}
        for version, gateway in gateways.items() if routed else ():
            # A gateway that is one of its own addresses is refused, and would be of no use.
            route = ("route", "replace", "default", "via", gateway, "dev", name, "onlink")
            self._commands.run("ip", "-n", self.name, f"-{version}", *route, ok=(0, 2))

    def remove(self) -> None:
        # The kernel frees a namespace later, and until then its veth would keep the name.
        for name in self._devices():
            if name.startswith(_INNER):
                self._ip("link", "delete", "dev", name)
        self._commands.run("ip", "netns", "delete", self.name, ok=(0, 1))

    def _devices(self) -> dict[str, dict[str, Any]]:
        try:
            found = self._commands.json("ip", "-n", self.name, "-json", "address")
        except CommandFailed as error:
            if "network namespace" not in str(error):
                raise
            return {}
        return {device["ifname"]: device for device in found}

    def _ip(self, *words: object) -> None:
        self._commands.run("ip", "-n", self.name, *words)


def _inner_name(network: Network) -> str:
    return _INNER + network.port_id[:11]
