"""The routes by which a switch in user space sends and receives tunnels' packets.

Left to itself, it empties its routing table and reads the kernel's again whenever any device of
the host changes, and drops tunnels' packets in between. Routes that it is given stay.
"""

import re
from ipaddress import ip_network

from ml2core.api.commands import Commands
from ml2core.api.datapath import Address, Prefix


def copy_routes(commands: Commands, local_ip: Address) -> None:
    """Give the switch the kernel's routes through the bridge that has the tunnel endpoint."""
    for link in commands.json("ip", "-json", "address", "show", "to", local_ip):
        if bridge := link.get("ifname"):
            wanted = _kernel_routes(commands, bridge, local_ip.version)
            given = _given_routes(commands, bridge, local_ip.version)
            if given != wanted:
                for prefix in given.keys() - wanted.keys():
                    commands.run("ovs-appctl", "ovs/route/del", prefix)
                # All of them: with any route that goes, the bridge stops receiving tunnels.
                for prefix, gateway in wanted.items():
                    via = [gateway] if gateway else []
                    commands.run("ovs-appctl", "ovs/route/add", prefix, bridge, *via)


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
