"""The `firewall` service plugin."""

from collections.abc import Sequence

from oslo_config import cfg

from ml2core.api import (
    ConfigError,
    FirewallNotificationDriver,
    Recipient,
    ResourceExtension,
    ServicePlugin,
)
from ml2core.rpc import topics

from . import groups
from .enforcement import Enforcement, Notifications
from .feed import PortGroups
from .policies import Policies
from .rules import Rules


class FirewallService(ServicePlugin):
    """Firewall groups, policies and rules on the interfaces of routers."""

    extension_aliases = ("fwaas_v2",)
    options = {
        "fwaas": [
            cfg.ListOpt(
                "notification_drivers",
                default=["message_queue"],
                help="The drivers to notify when a firewall group or its rules change.",
            )
        ]
    }

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        if not self.core.get_service_plugin("router"):
            raise ConfigError("[DEFAULT] service_plugins: the firewall needs router too; add it")
        return [Rules(), Policies(), groups.Groups(), groups.GuardedPorts()]

    def get_recipients(self) -> Sequence[Recipient]:
        self._source = Enforcement(self.core)
        drivers = self.core.load_drivers(
            "ml2core.firewall.notification_drivers",
            FirewallNotificationDriver,
            "fwaas",
            "notification_drivers",
        )
        return [Notifications(name, driver, self._source) for name, driver in drivers.items()]

    def initialize(self) -> None:
        core, source = self.core, self._source
        groups.scheduler_of(core).requirements.append(groups.agent_requirement(core.store))
        core.producer.provide(source.pull, "FirewallGroup", bulk=source.bulk_pull)
        core.producer.add_feed(PortGroups(core, source))
        core.bus.serve(topics.FIREWALL_PLUGIN, [source.report_firewall_ports])
