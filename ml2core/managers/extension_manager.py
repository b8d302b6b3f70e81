"""Let the extension drivers process requests and extend replies."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

from oslo_config import cfg

from ml2core.api import ExtensionDriver, ExtensionDriverError, RequestContext, ResourceDict
from ml2core.db.transaction import Transaction

from .loading import DriverManager, Sources, calling, implements


class _BaseModel(dict[str, Any]):
    """A stored resource, whose keys also read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class ExtensionManager(DriverManager[ExtensionDriver]):
    group = "ml2core.extension_drivers"
    option = "extension_drivers"
    noun = "extension driver"
    base = ExtensionDriver

    def __init__(self, conf: cfg.ConfigOpts, sources: Sources) -> None:
        super().__init__(conf, sources)
        self._having = functools.cache(self._find_drivers_with)

    def _find_drivers_with(self, hook: str) -> dict[str, ExtensionDriver]:
        return {name: d for name, d in self.drivers.items() if implements(d, hook)}

    def extends(self, kind: str) -> bool:
        return bool(self._having("extend_page") or self._having(f"extend_{kind}_dict"))

    def process(
        self, context: RequestContext, hook: str, data: ResourceDict, result: ResourceDict
    ) -> None:
        for name, driver in self._having(hook).items():
            with calling(ExtensionDriverError, name, hook, context):
                getattr(driver, hook)(context, copy.copy(data), result)

    def extend(
        self, tx: Transaction, context: RequestContext, kind: str, results: Sequence[ResourceDict]
    ) -> None:
        hook = f"extend_{kind}_dict"
        for name, driver in self._having("extend_page").items():
            with calling(ExtensionDriverError, name, "extend_page", context):
                driver.extend_page(tx.session, kind, results)
        for name, driver in self._having(hook).items():
            with calling(ExtensionDriverError, name, hook, context):
                for result in results:
                    getattr(driver, hook)(tx.session, _BaseModel(result), result)
