"""The service plugin for Neutron's agents. It is always on, and idle until one of them reports."""

import functools
from collections.abc import Sequence
from typing import Any

from ml2core.api import Document, Recipient, ResourceExtension, RpcMethod, ServicePlugin
from ml2core.rpc import topics
from ml2core.services.router.service import RouterService
from ml2core.services.scheduling import Scheduler

from . import shortfalls, trunks
from .census import DHCP, L3, Census
from .dhcp_calls import DhcpCalls
from .dhcp_casts import DhcpCasts
from .firewall import FirewallCalls, FirewallCasts
from .guard import Guard
from .l2_casts import NetworkDeletes, Tunnels
from .lookups import Lookups
from .messenger import Messenger
from .pulls import Pulls
from .pushes import PartPushes, ResourcePushes
from .routers import RouterCalls

_SENDERS = (ResourcePushes, PartPushes, FirewallCasts, NetworkDeletes, Tunnels, DhcpCasts)


class NeutronAgentService(ServicePlugin):
    """Serves Neutron's own agents."""

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        self._census, self._guard, self._log = Census(self.core), Guard(), shortfalls.Log()
        self._dhcp: Any = self.core.get_service_plugin("ml2core-dhcp")
        router = self.core.get_service_plugin("router")
        self._routers = router.scheduler if isinstance(router, RouterService) else None
        parts = [self._guard, shortfalls.Ports(self._census)]
        if self._routers:
            parts.append(shortfalls.Routers(self._census, self._routers))
        return parts

    def get_recipients(self) -> Sequence[Recipient]:
        return [Messenger(self._census, [each(self.core, self._census) for each in _SENDERS])]

    def initialize(self) -> None:
        """The versions are those of Neutron's endpoints, which its agents ask for."""
        self._census.recount()
        self._serve_l2()
        self._serve_dhcp()
        if self._routers:
            self._serve_l3(self._routers)

    def on_heartbeat(self, agent: Document, started: bool) -> None:
        self._census.note(agent, started)
        self._guard.note(agent)
        self._log.note(agent, started)

    def _serve_l2(self) -> None:
        core, bus, guard = self.core, self.core.bus, self._guard
        pulls, firewall = Pulls(core, self._census, guard), FirewallCalls(core, self._census, guard)
        bus.intercept(topics.PLUGIN, "pull", pulls.pull)
        bus.intercept(topics.PLUGIN, "bulk_pull", pulls.bulk_pull)
        bus.intercept(topics.PLUGIN, "get_devices_details_list", guard.devices)
        bus.serve(topics.PLUGIN, [firewall.security_group_info_for_devices], version="1.3")
        bus.serve(topics.PLUGIN, shortfalls.DVR_CALLS, version="1.1")
        if core.get_service_plugin("trunk"):
            bus.serve(trunks.TOPIC, trunks.TrunkCalls(core).methods, namespace=trunks.TOPIC)

    def _serve_dhcp(self) -> None:
        bus, guard, lookups = self.core.bus, self._guard, Lookups(self.core)
        calls = DhcpCalls(self.core, self._census, guard, self._dhcp.scheduler)
        methods: list[RpcMethod] = [*calls.methods, lookups.get_ports, lookups.get_networks]
        bus.serve(topics.PLUGIN, methods, version="1.10")
        bus.intercept(topics.PLUGIN, "get_dhcp_network_ids", guard.listing(DHCP))
        bus.intercept(topics.PLUGIN, "get_dhcp_networks", guard.asking("network", "network_ids"))
        self._dhcp.notices.exceptions.append(functools.partial(self._census.hosts, DHCP))

    def _serve_l3(self, scheduler: Scheduler) -> None:
        core, bus, guard = self.core, self.core.bus, self._guard
        calls = RouterCalls(core, self._census, scheduler)
        ha_states = shortfalls.HaStates(core, self._log).update_ha_routers_states
        methods: list[RpcMethod] = [*calls.methods, Lookups(core).get_networks, ha_states]
        methods += shortfalls.DVR_CALLS
        bus.serve(topics.L3_PLUGIN, methods, version="1.13")
        bus.intercept(topics.L3_PLUGIN, "sync_routers", calls.sync_routers)
        bus.intercept(topics.L3_PLUGIN, "sync_routers", guard.asking("router", "router_ids"))
        bus.intercept(topics.L3_PLUGIN, "get_router_ids", guard.listing(L3))
