"""Enforce firewall groups on the interfaces of this host's routers."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ml2core.agent.l3 import L3AgentExtension, NftTable, RouterInfo
from ml2core.api import Bus, RequestContext, ResourceDict
from ml2core.api.commands import CommandFailed
from ml2core.rpc import topics
from ml2core.rpc.callbacks import CallbackNotFound, ConsumerCallback
from ml2core.rpc.callbacks.resources import PORT

from . import ruleset

LOG = logging.getLogger(__name__)

_TYPE = "FirewallGroup"
_TABLE = "firewall-"


@dataclass
class _Router:
    #: The group of each interface that the server has been asked about.
    groups: dict[str, ResourceDict | None] = field(default_factory=dict)
    #: The server must be asked again.
    is_stale: bool = False
    tables: dict[str, NftTable] = field(default_factory=dict)
    #: The interfaces whose rules did not load.
    closed: set[str] = field(default_factory=set)


class FirewallExtension(L3AgentExtension):
    """Each interface in a group has a table. When in doubt about a push, it pulls."""

    fail_closed = True

    def initialize(self, connection: Bus, driver_type: str) -> None:
        self._bus = connection
        self._routers: dict[str, _Router] = defaultdict(_Router)

    def resource_handlers(self) -> Mapping[Any, ConsumerCallback]:
        return {_TYPE: self._groups_changed}

    def guard_ports(self, context: RequestContext, data: ResourceDict) -> Collection[str]:
        if not (info := self.agent_api.get_router_info(data["id"])):
            return ()
        router = self._routers[info.router_id]
        # The server may say that the router is in a group before that group's push has come.
        router.is_stale |= _needs_firewall(info) and not any(router.groups.values())
        if router.is_stale or router.groups.keys() != {port["id"] for port in info.internal_ports}:
            # The server may be slow or away, so the last known rules are mended first.
            if router.groups:
                self._enforce(info)
            self._learn([info])
        self._enforce(info)
        return set(router.closed)

    def add_router(self, context: RequestContext, data: ResourceDict) -> None:
        if info := self.agent_api.get_router_info(data["id"]):
            self._routers[info.router_id].is_stale = True
            self._refresh([info])

    update_router = add_router

    def delete_router(self, context: RequestContext, data: ResourceDict) -> None:
        # The rules stay until the namespace goes, since the router forwards until then.
        self._routers.pop(data["id"], None)

    def _groups_changed(
        self, context: RequestContext, _: str, groups: list[Any], event: str
    ) -> None:
        pushed = {group.id: group.to_document() for group in groups}
        claims = {port: group for group in pushed.values() for port in group["ports"]}
        touched = []
        for router_id, router in self._routers.items():
            for port, known in router.groups.items():
                if port in claims or (known and known["id"] in pushed):
                    touched.append(router_id)
                    router.is_stale |= not (known and _succeeds(pushed.get(known["id"]), known))
                    router.groups[port] = _safest(known, claims.get(port))
        found = map(self.agent_api.get_router_info, dict.fromkeys(touched))
        infos = [info for info in found if info]
        # The pull may be slow, or fail, and a port must not wait for it unfiltered.
        self._enforce_all([info for info in infos if self._routers[info.router_id].is_stale])
        self._refresh(infos)

    def _refresh(self, infos: Sequence[RouterInfo]) -> None:
        self._learn([info for info in infos if self._routers[info.router_id].is_stale])
        self._report(self._enforce_all(infos))

    def _enforce_all(self, infos: Sequence[RouterInfo]) -> list[RouterInfo]:
        """Return those for which it worked."""
        enforced = []
        for info in infos:
            try:
                self._enforce(info)
                enforced.append(info)
            except CommandFailed as error:
                LOG.warning("Cannot enforce the firewall of router %s: %s", info.router_id, error)
        return enforced

    def _learn(self, infos: Sequence[RouterInfo]) -> None:
        for info in infos:
            self._routers[info.router_id].is_stale = True
        ports = [port["id"] for info in infos for port in info.internal_ports]
        try:
            pulled = self.resources.bulk_pull(_TYPE, {"ports": ports}) if ports else []
        except CallbackNotFound:
            # The server has no firewall plugin. If rules are due or in force, that is a mistake.
            if any(map(_needs_firewall, infos)) or any(map(_guarded_devices, infos)):
                raise
            pulled = []
        by_port = {
            p: group for group in (each.to_document() for each in pulled) for p in group["ports"]
        }
        by_port |= self._groups_of_deleted(set(ports) - by_port.keys())
        for info in infos:
            router = self._routers[info.router_id]
            router.groups = {port["id"]: by_port.get(port["id"]) for port in info.internal_ports}
            router.is_stale = False

    def _groups_of_deleted(self, ungrouped: Collection[str]) -> dict[str, ResourceDict]:
        """A deleted port leaves its group at once, but forwards until the agent unplugs it."""
        left = {
            port: group
            for router in self._routers.values()
            for port, group in router.groups.items()
            if group and port in ungrouped
        }
        for port in self.resources.bulk_pull(PORT, {"id": sorted(left)}) if left else ():
            del left[port.id]
        return left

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

    def _report(self, infos: Sequence[RouterInfo]) -> None:
        """Tell the server of the ports for which it has another outcome, or none yet."""
        reports = [
            {
                "id": group["id"],
                "generation": group["generation"],
                "port_id": port,
                "loaded": loaded,
            }
            for router in (self._routers[info.router_id] for info in infos)
            for port, group in router.groups.items()
            if group and group["loaded"].get(port) != (loaded := port not in router.closed)
        ]
        if reports:
            self._bus.call(
                None, topics.FIREWALL_PLUGIN, "report_firewall_ports", {"ports": reports}
            )


def _succeeds(new: ResourceDict | None, known: ResourceDict) -> bool:
    """Pushes about different groups come in any order, so one that moves ports proves nothing."""
    return bool(new and new["generation"] > known["generation"] and new["ports"] == known["ports"])


def _safest(known: ResourceDict | None, pushed: ResourceDict | None) -> ResourceDict | None:
    """What to enforce on a port, given its known group and a pushed one that lists it."""
    if not (known and pushed):
        return known or pushed
    if known["id"] == pushed["id"]:
        return max(known, pushed, key=lambda group: group["generation"])
    # Either may be the later word, so nothing passes until the server has been asked.
    return pushed | {"admin_state_up": False}


def _needs_firewall(info: RouterInfo) -> bool:
    return any("firewall" in names for names in info.router.get("_required_extensions", ()))


def _guarded_devices(info: RouterInfo) -> list[str]:
    present = info.commands.run("nft", "list", "tables", "inet", ok=(0, 1))
    return re.findall(rf"^table inet {_TABLE}(qr-\S+)", present, re.MULTILINE)


def _exists(info: RouterInfo, device: str) -> bool:
    return bool(info.commands.run("ip", "link", "show", "dev", device, ok=(0, 1)))
