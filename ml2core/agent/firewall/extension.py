"""Enforce firewall groups on the interfaces of this host's routers."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from ml2core.agent.l3 import L3AgentExtension, NftTable, RouterInfo
from ml2core.api import Bus, RequestContext, ResourceDict, ServiceUnavailable
from ml2core.api.commands import CommandFailed
from ml2core.rpc import topics
from ml2core.rpc.feeds import Name

from . import ruleset

LOG = logging.getLogger(__name__)

_FEED = "firewall"
_TABLE = "firewall-"


@dataclass
class _Router:
    #: The group of each interface that the server has been asked about.
    groups: dict[str, ResourceDict | None] = field(default_factory=dict)
    #: By interface: the group's id and generation, and the outcome that the server was told.
    reported: dict[str, tuple[str, int, bool]] = field(default_factory=dict)
    tables: dict[str, NftTable] = field(default_factory=dict)
    #: The interfaces whose rules did not load.
    closed: set[str] = field(default_factory=set)


class FirewallExtension(L3AgentExtension):
    """Each interface in a group has a table."""

    fail_closed = True

    def initialize(self, connection: Bus, driver_type: str) -> None:
        self._bus = connection
        self._routers: dict[str, _Router] = defaultdict(_Router)

    def guard_ports(self, context: RequestContext, data: ResourceDict) -> Collection[str]:
        if not (info := self.agent_api.get_router_info(data["id"])):
            return ()
        router = self._routers[info.router_id]
        # The server may be slow or down, so restore the last known rules before asking it.
        if known := dict(router.groups):
            self._enforce(info)
        self._learn(info)
        # The server may say that the router is in a group before the group's update has come.
        if _needs_firewall(info) and not any(router.groups.values()):
            self._learn(info, fresh=True)
        if not known or router.groups != known:
            self._enforce(info)
        return set(router.closed)

    def add_router(self, context: RequestContext, data: ResourceDict) -> None:
        self._refresh(data["id"])

    update_router = add_router

    def delete_router(self, context: RequestContext, data: ResourceDict) -> None:
        # The rules stay until the namespace goes, since the router forwards until then.
        self._routers.pop(data["id"], None)
        self._drop_unused()

    def feed_changed(self, name: Name, items: Collection[str] | None) -> None:
        for router_id in [i for i, router in self._routers.items() if name[1] in router.groups]:
            self._refresh(router_id)

    def _refresh(self, router_id: str) -> None:
        if not (info := self.agent_api.get_router_info(router_id)):
            return
        try:
            self._learn(info)
        finally:
            # A new interface whose rules cannot be fetched must not hold up the others' changes.
            is_enforced = self._try_to_enforce(info)
        if is_enforced:
            self._report(info)

    def _try_to_enforce(self, info: RouterInfo) -> bool:
        try:
            self._enforce(info)
        except CommandFailed as error:
            LOG.warning("Cannot enforce the firewall of router %s: %s", info.router_id, error)
            return False
        return True

    def _learn(self, info: RouterInfo, fresh: bool = False) -> None:
        router, ports = self._routers[info.router_id], {port["id"] for port in info.internal_ports}
        has_left = router.groups.keys() - ports
        router.groups |= self._groups_of(info, ports & router.groups.keys(), fresh)
        router.groups |= self._groups_of(info, ports - router.groups.keys(), fresh)
        if has_left:
            router.groups = {port: router.groups[port] for port in ports}
            self._drop_unused()

    def _groups_of(
        self, info: RouterInfo, ports: Collection[str], fresh: bool
    ) -> dict[str, ResourceDict | None]:
        tables = self.feeds.follow(((_FEED, port) for port in ports), fresh=fresh)
        if any(map(self.feeds.lacks, tables)) and (_needs_firewall(info) or _guarded_devices(info)):
            raise ServiceUnavailable(
                "Rules are expected or in force, but the server has no firewall plugin."
            )
        # A deleted port leaves its group at once, but forwards until the agent unplugs it.
        known = self._routers[info.router_id].groups
        return {
            port: next(iter(table["groups"]), None) if table else known.get(port)
            for (_, port), table in tables.items()
        }

    def _drop_unused(self) -> None:
        self.feeds.keep_only((_FEED, port) for r in self._routers.values() for port in r.groups)

    def _enforce(self, info: RouterInfo) -> None:
        router = self._routers[info.router_id]
        wanted = {_TABLE + info.device_name(p): (p, g) for p, g in router.groups.items() if g}
        router.tables = {n: router.tables.get(n) or NftTable(info.commands, n) for n in wanted}
        closed = set()
        for name, (port_id, group) in wanted.items():
            device = info.device_name(port_id)
            try:
                router.tables[name].ensure(ruleset.render(device, group))
            except (CommandFailed, ValueError, LookupError) as error:
                closed.add(port_id)
                # At once, and without nft. The agent keeps it down from then on.
                info.commands.run("ip", "link", "set", "dev", device, "down", ok=(0, 1))
                if port_id not in router.closed:
                    LOG.error("Port %s is closed: group %s: %.500s", port_id, group["id"], error)
        if closed != router.closed:
            router.closed = closed
            self.agent_api.refresh_routers([info.router_id])
        self._remove_tables(info, kept=wanted)

    def _remove_tables(self, info: RouterInfo, kept: Collection[str]) -> None:
        for name in _guarded_devices(info):
            # An interface that has left the router forwards until the agent has unplugged it.
            is_known = name in map(info.device_name, self._routers[info.router_id].groups)
            if _TABLE + name not in kept and (is_known or not _exists(info, name)):
                NftTable(info.commands, _TABLE + name).remove()

    def _report(self, info: RouterInfo) -> None:
        """Tell the server of the ports for which it has another outcome, or none yet."""
        router, outcomes, reports = self._routers[info.router_id], {}, []
        for port, group in router.groups.items():
            if not group:
                continue
            which, loaded = (group["id"], group["generation"]), port not in router.closed
            outcomes[port] = (*which, loaded)
            # A report is no change of the group, so the feed does not show it.
            if router.reported.get(port, (*which, group["loaded"].get(port))) != outcomes[port]:
                keys = ("id", "generation", "loaded")
                reports.append(dict(zip(keys, outcomes[port], strict=True), port_id=port))
        if reports:
            self._bus.call(
                None, topics.FIREWALL_PLUGIN, "report_firewall_ports", {"ports": reports}
            )
        router.reported = outcomes


def _needs_firewall(info: RouterInfo) -> bool:
    return any("firewall" in names for names in info.router.get("_required_extensions", ()))


def _guarded_devices(info: RouterInfo) -> list[str]:
    present = info.commands.run("nft", "list", "tables", "inet", ok=(0, 1))
    return re.findall(rf"^table inet {_TABLE}(qr-\S+)", present, re.MULTILINE)


def _exists(info: RouterInfo, device: str) -> bool:
    return bool(info.commands.run("ip", "link", "show", "dev", device, ok=(0, 1)))
