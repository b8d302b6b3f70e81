"""The plugin with its layer 2 resources, and the base of service plugins that add more."""

import functools
from abc import ABC, abstractmethod

from oslo_config import cfg

from ml2core.api import ConfigError, ServicePlugin
from ml2core.db.database import Database
from ml2core.managers.drivers import Drivers

from . import contexts, refresh
from .agents import Agents
from .binding import Binder
from .networks import Networks
from .plugin import Plugin
from .ports import Ports
from .provisioning import Provisioning
from .quotas import Quotas
from .subnets import Subnets

_DRIVEN_KINDS = ("network", "subnet", "port")

# What the resource mechanism gives to every resource.
_GENERIC_ALIASES = {
    "empty-string-filtering": "Filters match the empty string",
    "filter-validation": "An unknown filter is an error",
    "pagination": "Lists in pages",
    "project-id": "project_id beside tenant_id",
    "revision-if-match": "Updates and deletes that depend on a revision number",
    "sorting": "Sorted lists",
    "standard-attr-description": "A description on each resource",
    "standard-attr-revisions": "A revision number on each resource",
    "standard-attr-tag": "Tags on each resource",
    "standard-attr-timestamp": "Times of creation and of the last change",
}


class Ml2Plugin(Plugin):
    lock_order = ("agent", "floatingip", "router", "network", "subnetpool", "policy")

    #: Set once every resource has been added.
    quotas: Quotas

    def __init__(self, conf: cfg.ConfigOpts, database: Database, drivers: Drivers) -> None:
        super().__init__(conf, database, drivers)
        self.binder = Binder(self)
        self.provisioning = Provisioning(self)
        self.add_resource(Networks(self))
        self.ports = Ports(self, self.binder)
        self.agents = Agents(self, self.binder)
        self.aliases.update(_GENERIC_ALIASES)
        self.subnets = Subnets(self)
        for resource in (self.subnets, self.ports, self.agents):
            self.add_resource(resource)
        self._add_extensions()
        for service in drivers.services.drivers.values():
            if isinstance(service, BuiltinService):
                service.attach(self)
        # Last, so that drivers see what the service plugins have made of a change.
        for kind in _DRIVEN_KINDS:
            self.subscribers[kind].append(contexts.call_precommit_hooks)
        self.subscribers["agent"].append(refresh.on_agent_changes)
        drivers.mechanisms.connect(self.journal, functools.partial(contexts.make_context, self))

    def _add_extensions(self) -> None:
        for name, extension in self.drivers.extensions.drivers.items():
            for kind, attributes in extension.attributes.items():
                if kind not in _DRIVEN_KINDS:
                    raise ConfigError(
                        f"extension driver {name} declares attributes for {kind!r}; "
                        f"the resources are {', '.join(_DRIVEN_KINDS)}."
                    )
                self.resources[kind].add_attributes(f"extension driver {name}", attributes)
        for manager in (self.drivers.extensions, self.drivers.services):
            for name, driver in manager.drivers.items():
                summary = (type(driver).__doc__ or name).strip().splitlines()[0].rstrip(".")
                self.aliases.update(dict.fromkeys(driver.extension_aliases, summary))


class BuiltinService(ServicePlugin, ABC):
    """A service plugin of this package, which may use the plugin's private interface."""

    @abstractmethod
    def attach(self, plugin: Ml2Plugin) -> None:
        """Add resources, attributes, subscribers and recipients. The database may not be ready."""
