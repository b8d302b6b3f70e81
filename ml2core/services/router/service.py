"""The `router` service plugin."""

from collections.abc import Sequence

from oslo_config import cfg

from ml2core.api import Worker
from ml2core.plugin.ml2 import BuiltinService, Ml2Plugin
from ml2core.plugin.resource import Action
from ml2core.rpc import topics

from ..agent_routes import AgentRoutes
from ..notices import Notices
from .calls import Calls
from .floating_ips import FloatingIps
from .guards import Guards
from .routers import Routers
from .scheduler import RouterScheduler

# Each router lives on one L3 agent: the provider that Neutron calls single_node.
_PROVIDER = {"service_type": "L3_ROUTER_NAT", "name": "single_node", "default": True}


class RouterService(BuiltinService):
    """Routers and floating IPs."""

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

    def attach(self, plugin: Ml2Plugin) -> None:
        routers = Routers(plugin)
        plugin.add_resource(routers)
        plugin.add_resource(FloatingIps(plugin))
        notices = Notices("l3-notices", lambda: self.core.bus, topics.L3_AGENT, "routers_updated")
        plugin.journal.add_recipient(notices)
        self.scheduler = routers.scheduler = RouterScheduler(plugin, notices)
        AgentRoutes(self.scheduler).attach()
        Guards(plugin, self.scheduler)
        self._calls = Calls(plugin, self.scheduler)
        plugin.aliases["service-type"] = "The providers that implement routers"
        plugin.rules["get_service_provider"] = "role:reader"
        plugin.actions.append(
            Action("GET", "/service-providers", _providers, rule="get_service_provider")
        )

    def initialize(self) -> None:
        self.core.bus.serve(topics.L3_PLUGIN, self._calls.methods)

    def get_workers(self) -> Sequence[Worker]:
        return [self.scheduler.worker()]


def _providers(*_: object) -> dict[str, object]:
    return {"service_providers": [_PROVIDER]}
