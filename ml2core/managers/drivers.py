"""All of a server's drivers."""

from collections.abc import Mapping
from typing import Any

from oslo_config import cfg

from ml2core.api import Driver
from ml2core.db.schema import History

from .extension_manager import ExtensionManager
from .loading import DriverManager, Sources
from .mechanism_manager import MechanismManager
from .service_manager import ServiceManager
from .type_manager import TypeManager

MANAGER_CLASSES = (TypeManager, MechanismManager, ExtensionManager, ServiceManager)


class Drivers:
    """Loaded and configured, but not yet initialized: building this opens no connection."""

    def __init__(self, conf: cfg.ConfigOpts, provided: Mapping[str, Driver] | None = None) -> None:
        self._conf, self._sources = conf, Sources(provided or {})
        sources = self._sources
        self.types = TypeManager(conf, sources)
        self.mechanisms = MechanismManager(conf, sources)
        self.extensions = ExtensionManager(conf, sources)
        self.services = ServiceManager(conf, sources)
        #: In the order in which they are initialized.
        self.managers: tuple[DriverManager[Any], ...] = (
            self.types,
            self.extensions,
            self.mechanisms,
            self.services,
        )

    def load_further(
        self, group: str, base: type[Driver], section: str, option: str
    ) -> dict[str, Any]:
        """Drivers of a kind that a service plugin defines."""
        noun = option.replace("_", " ").removesuffix("s")
        settings = {
            "group": group,
            "base": base,
            "section": section,
            "option": option,
            "noun": noun,
        }
        manager: DriverManager[Any] = type("Manager", (DriverManager,), settings)(
            self._conf, self._sources
        )
        self.managers += (manager,)
        return manager.drivers

    def aliases(self) -> dict[str, str]:
        """The drivers' names in /v2.0/extensions, each with its description."""
        found: dict[str, str] = {}
        offering: list[tuple[str, Any]] = [
            *self.extensions.drivers.items(),
            *self.services.drivers.items(),
        ]
        for name, driver in offering:
            aliases = driver.extension_aliases
            summary = (type(driver).__doc__ or name).strip().splitlines()[0].rstrip(".")
            found |= aliases if isinstance(aliases, Mapping) else dict.fromkeys(aliases, summary)
        return found

    def histories(self) -> list[History]:
        return [history for manager in self.managers for history in manager.histories()]
