"""Load the service plugins, and ask what they add to the server."""

from importlib.util import find_spec
from typing import Any

from oslo_config import cfg

from ml2core.api import Core, ServicePlugin

from .loading import DriverManager, Sources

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
#: On too, unless its folder has been deleted. It builds on the others, so it comes last.
_NEUTRON_AGENTS = "ml2core-neutron-agents"


class ServiceManager(DriverManager[ServicePlugin]):
    group = "ml2core.service_plugins"
    section = "DEFAULT"
    option = "service_plugins"
    noun = "service plugin"
    base = ServicePlugin

    @classmethod
    def configured_names(cls, conf: cfg.ConfigOpts, sources: Sources | None = None) -> list[str]:
        names = dict.fromkeys([*super().configured_names(conf, sources), *_ALWAYS_ON])
        names.pop(_NEUTRON_AGENTS, None)
        has_compat = find_spec("ml2core.compat") and find_spec("ml2core.compat.agents")
        return [*names, _NEUTRON_AGENTS] if has_compat else [*names]

    def gather(self, core: Core, method: str) -> list[Any]:
        """What one of the `get_*` methods gives, of every plugin in turn."""
        found: list[Any] = []
        for name, plugin in self.drivers.items():
            with self._starting(name, f"failed in {method}()"):
                plugin.core = core
                found += getattr(plugin, method)()
        return found
