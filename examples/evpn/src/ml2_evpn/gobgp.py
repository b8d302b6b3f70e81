"""GoBGP's table of EVPN routes, through its command line."""

from typing import Any

from ml2core.api.commands import Commands
from ml2core.rpc.l2pop import FLOODING_ENTRY, PortInfo

from .routes import Route

# The numbers of EVPN's route types, and of BGP's path attributes.
_MAC_AND_IP, _MULTICAST = 2, 3
_REACHABLE, _FLOOD_TUNNEL = 14, 22


class GoBgp:
    def __init__(self, commands: Commands, port: int, as_number: int) -> None:
        self._commands, self._as_number = commands, as_number
        self._rib = ("gobgp", "--port", port, "global", "rib", "-a", "evpn")

    def routes(self, *, learnt: bool) -> set[Route]:
        """Those that the neighbours have sent, or else those that were announced here."""
        table = self._commands.json(*self._rib, "--json")
        paths = [path for paths in table.values() for path in paths]
        found = (_route(path) for path in paths if ("neighbor-ip" in path) == learnt)
        return {route for route in found if route}

    def announce(self, route: Route) -> None:
        self._commands.run(*self._rib, "add", *self._words(route))

    def withdraw(self, route: Route) -> None:
        self._commands.run(*self._rib, "del", *self._words(route))

    def _words(self, route: Route) -> list[object]:
        vni, endpoint, entry = route
        # AS:VNI is the route target that FRR imports unasked.
        name = f"{self._as_number}:{vni}"
        common = ["etag", 0, "rd", name, "rt", name, "encap", "vxlan", "nexthop", endpoint]
        if entry == FLOODING_ENTRY:
            return ["multicast", endpoint, *common, "pmsi", "ingress-repl", vni, endpoint]
        return ["macadv", *entry, "label", vni, *common]


def _route(path: dict[str, Any]) -> Route | None:
    """None for a route that has no place in l2population's table."""
    kind, value = path["nlri"]["type"], path["nlri"]["value"]
    attributes = {each["type"]: each for each in path["attrs"]}
    if kind == _MULTICAST and _FLOOD_TUNNEL in attributes:
        return Route(attributes[_FLOOD_TUNNEL]["label"], value["ip"], FLOODING_ENTRY)
    if kind == _MAC_AND_IP and value["ip"] != "<nil>":
        entry = PortInfo(value["mac"], value["ip"])
        return Route(value["labels"][0], attributes[_REACHABLE]["nexthop"], entry)
    return None
