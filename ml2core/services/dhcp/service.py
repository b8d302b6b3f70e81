"""Add DHCP to a server. Until a DHCP agent reports, no port notices."""

from collections import defaultdict
from collections.abc import Sequence

from ml2core.api import Bus, PeriodicWorker, ResourceDict, Worker, constants
from ml2core.journal.change import Change, Recipient
from ml2core.plugin.ml2 import Ml2Plugin
from ml2core.plugin.write import Edit, Write
from ml2core.rpc import topics

from . import hosting
from .calls import Calls
from .routes import Routes
from .scheduler import PAUSED, Scheduler

_PORT_NEWS = ("mac_address", "fixed_ips", "extra_dhcp_opts", "device_owner")


class Dhcp:
    def __init__(self, plugin: Ml2Plugin, bus: Bus) -> None:
        self._plugin = plugin
        self._scheduler = Scheduler(plugin)
        plugin.stores["network"].indexes.append(hosting.INDEX)
        plugin.preparers["port"].append(self._block_new_ports)
        plugin.subscribers["port"].append(_ports_changed)
        plugin.subscribers["subnet"].append(self._subnets_changed)
        plugin.subscribers["network"].append(_networks_changed)
        plugin.journal.add_recipient(_Notices(bus))
        Routes(plugin, self._scheduler).attach()
        bus.serve(topics.PLUGIN, Calls(plugin, self._scheduler).methods)

    def worker(self) -> Worker:
        return PeriodicWorker(self._scheduler.balance, min(self._plugin.agents.down_seconds / 4, 5))

    def _block_new_ports(self, write: Write, edits: Sequence[Edit]) -> None:
        for edit in edits:
            port = edit.document
            if port is None or edit.original or port["device_owner"].startswith("network:"):
                continue
            network = write.get_one("network", port["network_id"])
            if network.get(PAUSED):
                self._scheduler.schedule(write, [network])
                network = write.get_one("network", port["network_id"])
            if hosting.hosts_of(network):
                subnets = write.get("subnet", (ip["subnet_id"] for ip in port["fixed_ips"]))
                if any(map(hosting.is_served, subnets.values())):
                    port["_blocks"] = [*port["_blocks"], constants.DHCP_ENTITY]

    def _subnets_changed(self, write: Write, changes: Sequence[Change]) -> None:
        for network in write.get("network", (c.current["network_id"] for c in changes)).values():
            if hosts := hosting.hosts_of(network):
                hosting.notify(write, network["id"], hosts)
        served = [
            change.current["network_id"]
            for change in changes
            if change.operation != "delete" and hosting.is_served(change.current)
        ]
        if served:
            self._scheduler.schedule(write, write.get("network", served).values())


def _networks_changed(write: Write, changes: Sequence[Change]) -> None:
    for change in changes:
        if change.operation == "delete" or _differs(change, ["mtu"]):
            network = write.get_one("network", change.current["id"])
            if hosts := hosting.hosts_of(network):
                hosting.notify(write, network["id"], hosts)


def _ports_changed(write: Write, changes: Sequence[Change]) -> None:
    changed: dict[str, list[ResourceDict]] = defaultdict(list)
    for change in changes:
        if change.operation != "update" or _differs(change, _PORT_NEWS):
            changed[change.current["network_id"]].append(change.current)
    for network_id, ports in changed.items():
        if hosts := hosting.hosts_of(write.get_one("network", network_id)):
            # An agent's own port is repaired when the agent asks for the whole network.
            whole = any(port["device_owner"] == constants.DEVICE_OWNER_DHCP for port in ports)
            hosting.notify(write, network_id, hosts, None if whole else [p["id"] for p in ports])


def _differs(change: Change, keys: Sequence[str]) -> bool:
    before = change.original
    return before is not None and any(change.current[key] != before[key] for key in keys)


class _Notices(Recipient):
    name = "dhcp-notices"
    batch_size = 100

    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def wants(self, change: Change) -> bool:
        return change.kind == hosting.NOTICE and self._bus.is_heard(topics.DHCP_AGENT)

    def deliver(self, changes: Sequence[Change]) -> None:
        by_host: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for notice in (change.current for change in changes):
            for host in notice["hosts"]:
                if notice["port_ids"] is None:
                    by_host[host]["network_ids"].append(notice["id"])
                else:
                    by_host[host]["port_ids"] += notice["port_ids"]
        for host, ids in by_host.items():
            self._bus.cast(changes[-1].context, topics.DHCP_AGENT, "dhcp_changed", ids, host=host)
