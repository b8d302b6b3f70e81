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
        sources = Sources(provided or {})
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

    def histories(self) -> list[History]:
        return [history for manager in self.managers for history in manager.histories()]
