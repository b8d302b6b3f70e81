"""The `router` service plugin."""

from collections.abc import Iterable, Sequence

from oslo_config import cfg

from ml2core.api import Action, Document, Recipient, ResourceExtension, ServicePlugin, Worker, Write
from ml2core.rpc import topics

from ..agent_routes import AgentRoutes
from ..notices import Notices
from . import guards, interfaces, placed
from .calls import Calls
from .floating_ips import FloatingIps, check_target, router_between
from .routers import Routers
from .scheduler import RouterScheduler

# Each router lives on one L3 agent: the provider that Neutron calls single_node.
_PROVIDER = {"service_type": "L3_ROUTER_NAT", "name": "single_node", "default": True}


class RouterService(ServicePlugin):
    """Routers and floating IPs."""

    extension_aliases = {"service-type": "The providers that implement routers"}
    options = {
        "DEFAULT": [
            cfg.BoolOpt(
                "enable_snat_by_default",
                default=True,
                help="Whether a router's gateway does source NAT, if its request does not say.",
            ),
            cfg.BoolOpt(
                "allow_automatic_l3agent_failover",
                default=True,
                help="Move routers from a dead or disabled L3 agent to a live one.",
            ),
        ]
    }

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        self._notices = Notices("l3-notices", self.core, topics.L3_AGENT, "routers_updated")
        #: Other services may add to its `requirements`, and have it `notify_all` routers' agents.
        self.scheduler = scheduler = RouterScheduler(self.core.conf, self._notices)
        agent_routes: list[ResourceExtension] = [AgentRoutes(scheduler)]
        self._provider = _PROVIDER
        if driver := placed.placer(self.core):
            placement = self.core.mechanism_drivers[driver].router_placement
            agent_routes = [placed.PlacedRouters(placement), placed.PlacingAgents(placement)]
            scheduler.actions, self._provider = [], _PROVIDER | {"name": driver}
        return [
            placed.StandbyRouters(scheduler) if driver else Routers(scheduler),
            FloatingIps(),
            scheduler,
            *agent_routes,
            guards.Networks(scheduler),
            guards.Subnets(scheduler),
            guards.Ports(scheduler),
            guards.FloatingIps(scheduler),
        ]

    def get_api_actions(self) -> Sequence[Action]:
        rule = "get_service_provider"
        path = "/service-providers"
        return [Action("GET", path, self._list_providers, rule=rule, default="role:reader")]

    def _list_providers(self, *_: object) -> dict[str, object]:
        return {"service_providers": [self._provider]}

    def get_recipients(self) -> Sequence[Recipient]:
        return [self._notices]

    def initialize(self) -> None:
        self.core.bus.serve(
            topics.L3_PLUGIN, Calls(self.core, self.scheduler).methods, version="1.13"
        )

    def get_workers(self) -> Sequence[Worker]:
        return [self.scheduler.worker()]

    # For other services.

    def add_interface(self, write: Write, router_id: str, **named: str) -> None:
        """As `add_router_interface` does with a `subnet_id` or a `port_id`."""
        interfaces.add(write, write.lock_one("router", router_id), named)

    def remove_interface(self, write: Write, router_id: str, **named: str) -> None:
        interfaces.remove(write, write.lock_one("router", router_id), named)

    def tell_agents(self, write: Write, router_ids: Iterable[str]) -> None:
        """Have these routers' agents fetch them again after the commit."""
        self.scheduler.notify_all(write, router_ids)

    def router_for(self, write: Write, floating: Document, port: Document, subnet_id: str) -> str:
        """The locked router by which a floating IP may reach a port's address on this subnet."""
        check_target(write, floating, port)
        outside, present = floating["floating_network_id"], floating["router_id"]
        return router_between(self.core.store, write, subnet_id, outside, preferred=present)
