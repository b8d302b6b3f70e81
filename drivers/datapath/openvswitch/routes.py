"""The routes by which a switch in user space sends and receives tunnels' packets.

Left to itself, it empties its routing table and reads the kernel's again whenever any device of
the host changes, and drops tunnels' packets in between. Routes that it is given stay.
"""

import re
from ipaddress import ip_network

from ml2core.api.commands import Commands
from ml2core.api.datapath import Address, Prefix

from ..readings import ROUTES, Reading


class Routes:
    """The kernel's routes through the bridge that has the tunnel endpoint."""

    def __init__(self, commands: Commands, local_ip: Address) -> None:
        self._commands, self._version = commands, local_ip.version
        self._kernels = Reading(commands, ROUTES, lambda: _routes_by_bridge(commands, local_ip))

    def copy(self) -> None:
        """Give them to the switch."""
        for bridge, wanted in self._kernels().items():
            given = _given_routes(self._commands, bridge, self._version)
            if given != wanted:
                for prefix in given.keys() - wanted.keys():
                    self._commands.run("ovs-appctl", "ovs/route/del", prefix)
                # All of them: with any route that goes, the bridge stops receiving tunnels.
                for prefix, gateway in wanted.items():
                    via = [gateway] if gateway else []
                    self._commands.run("ovs-appctl", "ovs/route/add", prefix, bridge, *via)


def _routes_by_bridge(commands: Commands, local_ip: Address) -> dict[str, dict[Prefix, str]]:
    links = commands.json("ip", "-json", "address", "show", "to", local_ip)
    bridges = filter(None, (link.get("ifname") for link in links))
    return {bridge: _kernel_routes(commands, bridge, local_ip.version) for bridge in bridges}


def _kernel_routes(commands: Commands, bridge: str, version: int) -> dict[Prefix, str]:
    """Each destination's gateway, or "" for none. Of several, the kernel lists the best first."""
    anywhere = "0.0.0.0/0" if version == 4 else "::/0"
    listed = commands.json("ip", f"-{version}", "-json", "route", "show", "dev", bridge)
    return {
        ip_network(anywhere if route["dst"] == "default" else route["dst"]): route.get(
            "gateway", ""
        )
        for route in reversed(listed)
    }


def _given_routes(commands: Commands, bridge: str, version: int) -> dict[Prefix, str]:
    listing = commands.run("ovs-appctl", "ovs/route/show")
    found = re.findall(rf"^User: (\S+) dev {re.escape(bridge)} (?:GW (\S+))?", listing, re.M)
    routes = {ip_network(prefix): gateway for prefix, gateway in found}
    return {prefix: gateway for prefix, gateway in routes.items() if prefix.version == version}
