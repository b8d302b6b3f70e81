"""Forward the ports of this host's floating IPs."""

from collections.abc import Collection
from dataclasses import dataclass

from ml2core.agent.l3 import L3AgentExtension, NftTable, RouterInfo
from ml2core.api import Bus, RequestContext, ResourceDict
from ml2core.rpc import topics

from . import connections, ruleset


@dataclass
class _Router:
    table: NftTable
    #: None until the table is known to hold them.
    loaded: list[ruleset.Forwarding] | None = None
    #: What its floating IPs were last said to be.
    status: str | None = None


class PortForwardingExtension(L3AgentExtension):
    """The agent gives the gateway the floating addresses, and this translates their ports."""

    def initialize(self, connection: Bus, driver_type: str) -> None:
        self._bus = connection
        self._routers: dict[str, _Router] = {}

    def guard_ports(self, context: RequestContext, data: ResourceDict) -> Collection[str]:
        if not (info := self.agent_api.get_router_info(data["id"])):
            return ()
        router = self._routers.setdefault(
            data["id"], _Router(NftTable(info.commands, "forwarding"))
        )
        wanted, before, router.loaded = ruleset.forwardings_of(info.router), router.loaded, None
        if wanted:
            router.table.ensure(ruleset.render(wanted))
        elif before != []:
            router.table.remove()
        if wanted != before:
            connections.end_stale(info.commands, wanted)
        router.loaded = wanted
        if wanted and router.status == "ERROR":
            self._report(info)
        return ()

    def add_router(self, context: RequestContext, data: ResourceDict) -> None:
        if info := self.agent_api.get_router_info(data["id"]):
            # An extension that was slow to start has missed the first `guard_ports`.
            if data["id"] not in self._routers:
                self.guard_ports(context, data)
            self._report(info)

    update_router = add_router

    def delete_router(self, context: RequestContext, data: ResourceDict) -> None:
        self._routers.pop(data["id"], None)

    def _report(self, info: RouterInfo) -> None:
        router, floating = self._routers[info.router_id], info.router.get("_pf_floatingips")
        if not floating:
            return
        status = "ERROR" if router.loaded is None else "ACTIVE" if _is_open(info) else "DOWN"
        if status != router.status or any(each["status"] != status for each in floating):
            statuses = {each["id"]: status for each in floating}
            arguments = {"router_id": info.router_id, "fip_statuses": statuses}
            self._bus.call(None, topics.L3_PLUGIN, "update_floatingip_statuses", arguments)
        router.status = status


def _is_open(info: RouterInfo) -> bool:
    """The gateway is down while the router is disabled, or waits for its firewall."""
    links = info.commands.run("ip", "-brief", "link", "show", "up")
    return bool((port := info.router["gw_port"]) and info.device_name(port["id"]) in links)
