"""Run the routers that the server gives to this host."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

from oslo_config import cfg

from ml2core.api import Bus, PeriodicWorker, RequestContext, ResourceDict, constants, parsers
from ml2core.api.commands import CommandFailed, Commands
from ml2core.rpc import topics

from ..base import Agent, Work
from ..hosting import Notices, StateFolder, Troubles, batches
from ..metadata.proxies import Proxies
from .extension import L3AgentExtensionAPI, L3AgentExtensionManager, RouterInfo
from .plan import device_name
from .router import Router

LOG = logging.getLogger(__name__)

# Few enough that a call ends well within its timeout on a busy server.
_ROUTERS_PER_CALL = 50
_STATUSES_PER_CALL = 1000
_RETRY_SECONDS = 3
_TOOLS = {
    "ip": "iproute2",
    "nft": "nftables",
    "conntrack": "conntrack",
    "ethtool": "ethtool",
    "dnsmasq": "dnsmasq-base",
}


class L3Agent(Agent):
    agent_type = constants.AGENT_TYPE_L3
    binary = "ml2-l3-agent"
    topic = topics.L3_AGENT
    follows_feeds = True

    extensions: L3AgentExtensionManager

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        bus: Bus,
        commands: Commands | None = None,
        default_extensions: Sequence[str] = (),
    ) -> None:
        super().__init__(conf, bus, commands)
        self.extensions = L3AgentExtensionManager(conf, default_extensions)
        self._folder = StateFolder(conf, "routers")
        self._proxies = Proxies(conf)
        self._notices = Notices(self, "l3-notices")
        self._wanted: dict[str, ResourceDict] = {}
        self._routers: dict[str, Router] = {}
        #: What extensions see.
        self._infos: dict[str, RouterInfo] = {}
        self._added: set[str] = set()
        #: Those that the server has sent again, until the extensions have been told.
        self._changed: set[str] = set()
        self._troubles = Troubles(LOG, "Will try router %s again: %s")
        self._statuses: dict[str, str] = {}
        #: The extensions that each router needed when its guards last answered.
        self._guarded_for: dict[str, object] = {}

    def initialize(self) -> None:
        self.commands.require(_TOOLS)
        self._folder.create()
        api = L3AgentExtensionAPI(self._infos, self.mark)
        self.extensions.initialize(
            self.bus, "l3", api, self.resources, self.review_soon, self.feeds
        )
        self.workers.append(PeriodicWorker(self._retry, _RETRY_SECONDS))

    def configurations(self) -> dict[str, Any]:
        return {"agent_mode": "legacy", "routers": len(self._wanted)}

    def learn(self, work: Work) -> None:
        self._notices.follow()
        ids = {each for each in work.marked if isinstance(each, str)}
        ids |= {each[1] for each in work.marked if isinstance(each, tuple)}
        if work.resync:
            ids = {*self._call("get_router_ids", host=self.host), *self._wanted}
        found = {}
        for some in batches(ids, _ROUTERS_PER_CALL):
            for router in self._call("sync_routers", host=self.host, router_ids=some):
                found[parsers.identifier(router["id"])] = router
        self._wanted = {i: router for i, router in self._wanted.items() if i not in ids} | found
        self._changed |= (self._wanted if work.review else found).keys()

    def apply(self, repair: bool) -> None:
        for router_id in (self._folder.ids() | self._routers.keys()) - self._wanted.keys():
            with self._troubles.noting(router_id):
                self._remove(router_id)
        self._changed &= self._wanted.keys()
        if due := sorted(self._wanted if repair else self._changed, key=self._added.__contains__):
            taps = self.commands.device_indexes()
            for router_id in due:
                with self._troubles.noting(router_id):
                    self._serve(self._wanted[router_id], taps)

    def report(self) -> None:
        for router_id, router in self._wanted.items():
            status = self._statuses.get(router_id)
            news = {f["id"]: f for f in router["_floatingips"] if status and f["status"] != status}
            for some in batches(news, _STATUSES_PER_CALL):
                statuses = dict.fromkeys(some, status)
                self._call("update_floatingip_statuses", router_id=router_id, fip_statuses=statuses)
                for each in some:
                    news[each]["status"] = status

    def _serve(self, data: ResourceDict, taps: Collection[str]) -> None:
        router_id, context = data["id"], RequestContext()
        router, is_news = self._router(router_id), router_id in self._changed
        self._changed.discard(router_id)
        self._statuses[router_id] = "ERROR"
        router.prepare()
        self._infos[router_id] = RouterInfo(data, router.namespace.commands)
        closed, may_open = self.extensions.guard_ports(context, data)
        lacking, required = self.extensions.lacking(data), data.get("_required_extensions")
        if may_open:
            self._guarded_for[router_id] = required
        # Links that are up may carry no rules, or those of before this agent's start.
        is_waiting = bool(lacking or (required and self._guarded_for.get(router_id) != required))
        if is_waiting:
            closed = {port["id"] for port in (*data["_interfaces"], data["gw_port"]) if port}
        bad_route = router.converge(data, taps, closed, may_open)
        self._serve_metadata(router, data)
        self._statuses[router_id] = (
            "ACTIVE" if data["admin_state_up"] and not is_waiting else "DOWN"
        )
        if router_id not in self._added:
            self._added.add(router_id)
            self.extensions.notify("add_router", context, data)
        elif is_news:
            self.extensions.notify("update_router", context, data)
        if lacking:
            raise CommandFailed(
                f"its interfaces are down, since it needs the extension {lacking[0]}; add that to "
                "[agent] extensions"
            )
        if not may_open:
            raise CommandFailed("an extension that guards its interfaces has not answered")
        if bad_route:
            raise bad_route

    def _serve_metadata(self, router: Router, data: ResourceDict) -> None:
        ports = data["_interfaces"] if self.conf.enable_metadata_proxy else ()
        networks = {device_name(data, port["id"]): port["network_id"] for port in ports}
        self._proxies.converge(router.namespace.commands, self._folder.path / data["id"], networks)

    def _remove(self, router_id: str) -> None:
        router = self._router(router_id)
        # It may have left while the agent was down.
        if router_id not in self._infos and (data := router.last_applied()):
            self._infos[router_id] = RouterInfo(data, router.namespace.commands)
        if info := self._infos.get(router_id):
            self.extensions.call("delete_router", RequestContext(), info.router)
            del self._infos[router_id]
        self._added.discard(router_id)
        self._statuses.pop(router_id, None)
        self._guarded_for.pop(router_id, None)
        self._proxies.remove(router.namespace.commands, self._folder.path / router_id)
        router.remove()
        del self._routers[router_id]

    def _router(self, router_id: str) -> Router:
        if router_id not in self._routers:
            self._routers[router_id] = Router(self.commands, self._folder.path / router_id)
        return self._routers[router_id]

    def _retry(self) -> None:
        if troubled := list(self._troubles.reasons):
            self.mark(*troubled)

    def _call(self, method: str, **arguments: Any) -> Any:
        return self.bus.call(None, topics.L3_PLUGIN, method, arguments)
