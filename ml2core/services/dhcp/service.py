"""Add DHCP to a server. Until a DHCP agent reports, no port notices."""

from collections import defaultdict
from collections.abc import Sequence

from ml2core.api import Bus, ResourceDict, Worker, constants
from ml2core.journal.change import Change
from ml2core.plugin.ml2 import Ml2Plugin
from ml2core.plugin.write import Edit, Write
from ml2core.rpc import topics

from ..agent_routes import AgentRoutes
from ..notices import Notices
from ..scheduling import hosts_of, is_paused
from . import hosting
from .calls import Calls
from .scheduler import DhcpScheduler

_PORT_NEWS = ("mac_address", "fixed_ips", "extra_dhcp_opts", "device_owner")


class Dhcp:
    def __init__(self, plugin: Ml2Plugin, bus: Bus) -> None:
        self._notices = Notices("dhcp-notices", lambda: bus, topics.DHCP_AGENT, "dhcp_changed")
        self._scheduler = DhcpScheduler(plugin, self._notices)
        AgentRoutes(self._scheduler).attach()
        plugin.preparers["port"].append(self._block_new_ports)
        plugin.subscribers["port"].append(self._ports_changed)
        plugin.subscribers["subnet"].append(self._subnets_changed)
        plugin.subscribers["network"].append(self._networks_changed)
        plugin.journal.add_recipient(self._notices)
        bus.serve(topics.PLUGIN, Calls(plugin, self._scheduler).methods)

    def worker(self) -> Worker:
        return self._scheduler.worker()

    def _block_new_ports(self, write: Write, edits: Sequence[Edit]) -> None:
        for edit in edits:
            port = edit.document
            if port is None or edit.original or port["device_owner"].startswith("network:"):
                continue
            network = write.get_one("network", port["network_id"])
            if is_paused(network):
                self._scheduler.schedule(write, [network])
                network = write.get_one("network", port["network_id"])
            if hosts_of(network):
                subnets = write.get("subnet", (ip["subnet_id"] for ip in port["fixed_ips"]))
                if any(map(hosting.is_served, subnets.values())):
                    port["_blocks"] = [*port["_blocks"], constants.DHCP_ENTITY]

    def _subnets_changed(self, write: Write, changes: Sequence[Change]) -> None:
        for network_id in {change.current["network_id"] for change in changes}:
            self._notify(write, network_id, network_ids=[network_id])
        served = [
            change.current["network_id"]
            for change in changes
            if change.operation != "delete" and hosting.is_served(change.current)
        ]
        if served:
            self._scheduler.schedule(write, write.get("network", served).values())

    def _networks_changed(self, write: Write, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.operation == "delete" or change.alters("mtu"):
                self._notify(write, change.current["id"], network_ids=[change.current["id"]])

    def _ports_changed(self, write: Write, changes: Sequence[Change]) -> None:
        changed: dict[str, list[ResourceDict]] = defaultdict(list)
        for change in changes:
            if change.operation != "update" or change.alters(*_PORT_NEWS):
                changed[change.current["network_id"]].append(change.current)
        for network_id, ports in changed.items():
            # An agent's own port is repaired when the agent asks for the whole network.
            if any(port["device_owner"] == constants.DEVICE_OWNER_DHCP for port in ports):
                self._notify(write, network_id, network_ids=[network_id])
            else:
                self._notify(write, network_id, port_ids=[port["id"] for port in ports])

    def _notify(self, write: Write, network_id: str, **ids: Sequence[str]) -> None:
        self._notices.send(write, network_id, hosts_of(write.get_one("network", network_id)), **ids)
