"""Load the service plugins, and ask what they add to the server."""

from typing import Any

from oslo_config import cfg

from ml2core.api import Core, ServicePlugin

from .loading import DriverManager

#: As in Neutron, these need no entry in service_plugins.
_ALWAYS_ON = (
    "ml2core-security-groups",
    "ml2core-subnet-pools",
    "ml2core-auto-allocation",
    "ml2core-dhcp",
    "ml2core-dns",
    "ml2core-notifications",
    "ml2core-metadata",
    "ml2core-nova",
    "network_ip_availability",
    "ml2core-bindings",
)


class ServiceManager(DriverManager[ServicePlugin]):
    group = "ml2core.service_plugins"
    section = "DEFAULT"
    option = "service_plugins"
    noun = "service plugin"
    base = ServicePlugin

    @classmethod
    def configured_names(cls, conf: cfg.ConfigOpts) -> list[str]:
        return list(dict.fromkeys([*super().configured_names(conf), *_ALWAYS_ON]))

    def gather(self, core: Core, method: str) -> list[Any]:
        """What one of the `get_*` methods gives, of every plugin in turn."""
        found: list[Any] = []
        for name, plugin in self.drivers.items():
            with self._starting(name, f"failed in {method}()"):
                plugin.core = core
                found += getattr(plugin, method)()
        return found
