"""Tell a port's neighbours of its addresses, which another MAC address may have had before."""

from collections.abc import Collection, Hashable, Mapping

from ml2core.api.datapath import Datapath, Port


class Announcer:
    def __init__(self, datapath: Datapath) -> None:
        self._datapath = datapath
        self._told: dict[str, Hashable] = {}

    def announce(
        self, ports: Collection[Port], devices: Mapping[str, Hashable], failed: Collection[str]
    ) -> None:
        """Announce those of the host's ports that are newly wired, or have new addresses."""
        wired = [port for port in ports if port.admin_state_up and port.id not in failed]
        # An announcement would draw the traffic of a VM that has not arrived.
        wired = [port for port in wired if not port.incoming]
        facts: dict[str, Hashable] = {
            port.id: (devices[port.device], port.mac, port.addresses) for port in wired
        }
        if news := [port for port in wired if self._told.get(port.id) != facts[port.id]]:
            self._datapath.announce(news)
        self._told = facts
