"""The core plugin: networks, subnets, ports and agents, and the drivers that are told of
changes.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from oslo_config import cfg

from ml2core.api import (
    Action,
    Change,
    ConfigError,
    Core,
    Document,
    Resource,
    ResourceDict,
    ResourceExtension,
)
from ml2core.db.database import Database
from ml2core.db.transaction import Transaction
from ml2core.engine import quota_routes
from ml2core.engine.engine import Engine
from ml2core.engine.write import Write
from ml2core.managers import misspelt
from ml2core.managers.drivers import Drivers

from . import resync, sharing
from .agents import Agents
from .binding.binder import Binder
from .binding.inactive import InactiveBindings
from .binding.model import INACTIVE, Binding
from .binding.provisioning import Provisioning
from .binding.refresh import Refreshes
from .contexts import Contexts
from .networks import Networks
from .ports import Ports
from .subnets import Subnets

_LAYER_2 = ("network", "subnet", "port")

# What the engine gives to every resource.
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


class Ml2Plugin:
    """It implements the engine's `Plugin`."""

    def __init__(self, conf: cfg.ConfigOpts, database: Database, drivers: Drivers) -> None:
        self.conf, self.drivers = conf, drivers
        self.engine = engine = Engine(conf, database, drivers.extensions, self)
        self._contexts = Contexts(engine, drivers)
        self.binder = Binder(self._contexts)
        self.inactive_bindings = InactiveBindings(self._contexts)
        self.provisioning = Provisioning(engine)
        self.refreshes = Refreshes(engine, drivers.mechanisms)
        self.agents = Agents(conf, engine, self.binder, drivers.services)
        #: The routes that belong to no resource.
        self.actions: list[Action] = []
        #: What /v2.0/extensions lists: a description for each alias.
        self.aliases = _GENERIC_ALIASES | quota_routes.ALIASES

    def assemble(self, core: Core) -> None:
        """Put all resources and extensions together, in the order in which their hooks run."""
        conf, drivers, engine = self.conf, self.drivers, self.engine
        parts: list[ResourceExtension[Any]] = [
            Networks(drivers.types),
            Subnets(conf),
            Ports(conf),
            self.inactive_bindings,
            self.agents,
            self.refreshes,
            *_of_extension_drivers(drivers),
            *drivers.services.gather(core, "get_api_resources"),
        ]
        parts += sharing.parts(engine, [part for part in parts if isinstance(part, Resource)])
        engine.kinds.fill(parts, core)
        self.actions += quota_routes.QuotaRoutes(engine).actions
        self.actions += drivers.services.gather(core, "get_api_actions")
        for part in parts:
            self.aliases.update(part.aliases)
        self.aliases.update(drivers.aliases())
        for recipient in drivers.services.gather(core, "get_recipients"):
            engine.journal.add_recipient(recipient)
        self._connect_drivers()
        misspelt.warn(drivers, engine.journal.object_types)

    def _connect_drivers(self) -> None:
        kinds, journal = self.engine.kinds, self.engine.journal
        journal.object_types = {name: kind.resource.object_type for name, kind in kinds.items()}
        journal.links = {
            (user.resource.object_type, used.resource.object_type)
            for used in kinds.values()
            for user, _ in used.referrers
        }
        serve_request = functools.partial(resync.serve_request, self.engine)
        self.drivers.mechanisms.connect(journal, self._contexts.make, serve_request)

    def surroundings(
        self, write: Write, kind: str, document: Document, original: Document | None
    ) -> dict[str, Any]:
        if kind not in _LAYER_2:
            return {}
        if kind == "network":
            return {"segments": document["_segments"]}
        network = write.get_one("network", document["network_id"])
        around = {"network": write.view("network", network["id"]), "segments": network["_segments"]}
        if kind == "port":
            around["levels"] = Binding.of(document).levels
            around["original_levels"] = Binding.of(original).levels if original else []
            around["inactive_bindings"] = document.get(INACTIVE, [])
            around["original_inactive_bindings"] = original.get(INACTIVE, []) if original else []
        return around

    def is_followed(self, kind: str) -> bool:
        recipients = self.engine.journal.recipients.values()
        has_hook = self.drivers.mechanisms.has_precommit("update", kind)
        return has_hook or any(each.follows(kind) for each in recipients)

    def precommit(self, write: Write, changes: Sequence[Change]) -> None:
        self._contexts.call_precommit_hooks(write, changes)

    def notify(
        self, write: Write, event_type: str, payload: Mapping[str, Any], ids: Sequence[str]
    ) -> None:
        for service in self.drivers.services.drivers.values():
            service.on_notification(write, event_type, payload, ids)

    def bind(
        self, write: Write, undo: Callable[[Collection[str]], bool]
    ) -> Mapping[str, ResourceDict]:
        return self.binder.bind_after(write, undo)

    def release(self, tx: Transaction, freed: Sequence[Mapping[str, Any]]) -> None:
        tx.load_pools(each["pool"] for each in freed if "pool" in each)
        for each in freed:
            if "segment" in each:
                self.drivers.types.release(tx, each["segment"])
            for number in each.get("numbers", ()):
                tx.pool(each["pool"]).give_back(number)


class _DriverAttributes(ResourceExtension):
    """What one extension driver adds to one kind."""

    def __init__(self, driver: str, kind: str, attributes: Sequence[Any]) -> None:
        self._driver, self.name, self.attributes = driver, kind, attributes
        if kind not in _LAYER_2:
            raise ConfigError(
                f"{self} declares attributes for {kind!r}; the resources are {', '.join(_LAYER_2)}."
            )

    def __str__(self) -> str:
        return f"extension driver {self._driver}"


def _of_extension_drivers(drivers: Drivers) -> list[ResourceExtension]:
    return [
        _DriverAttributes(name, kind, attributes)
        for name, driver in drivers.extensions.drivers.items()
        for kind, attributes in driver.attributes.items()
    ]
