"""The `firewall` service plugin."""

from collections.abc import Sequence
from typing import cast

from oslo_config import cfg

from ml2core.api import ConfigError, FirewallNotificationDriver, Worker
from ml2core.managers.loading import DriverManager
from ml2core.plugin.ml2 import BuiltinService, Ml2Plugin
from ml2core.rpc import topics

from ..router.routers import Routers
from .enforcement import Enforcement, Notifications
from .groups import AGENT_REQUIREMENT, Groups
from .policies import Policies
from .rules import Rules


class NotificationManager(DriverManager[FirewallNotificationDriver]):
    group = "ml2core.firewall.notification_drivers"
    section = "fwaas"
    option = "notification_drivers"
    noun = "notification driver"
    base = FirewallNotificationDriver


class FirewallService(BuiltinService):
    """Firewall groups, policies and rules on the interfaces of routers."""

    extension_aliases = ("fwaas_v2",)
    options = {
        "fwaas": [
            cfg.ListOpt(
                "notification_drivers",
                default=["message_queue"],
                help="Who is told when a firewall group or its rules change.",
            )
        ]
    }

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        if "router" not in conf.service_plugins:
            raise ConfigError("[DEFAULT] service_plugins: the firewall needs router too; add it")

    def attach(self, plugin: Ml2Plugin) -> None:
        self._plugin = plugin
        rules = Rules(plugin)
        for resource in (rules, Policies(plugin, rules), Groups(plugin)):
            plugin.add_resource(resource)
        self._enforcement = Enforcement(plugin)
        self._drivers = NotificationManager(plugin.conf)
        for name, driver in self._drivers.drivers.items():
            plugin.journal.add_recipient(Notifications(name, driver, self._enforcement))

    def initialize(self) -> None:
        # Not in `attach`, which may run before the router plugin's.
        routers = cast(Routers, self._plugin.resources["router"])
        routers.scheduler.requirements.append(AGENT_REQUIREMENT)
        source = self._enforcement
        self.core.producer.provide(source.pull, "FirewallGroup", bulk=source.bulk_pull)
        self.core.bus.serve(topics.FIREWALL_PLUGIN, [source.report_firewall_ports])
        self._drivers.initialize(self.core)

    def get_workers(self) -> Sequence[Worker]:
        return self._drivers.workers()
