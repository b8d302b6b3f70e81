"""The resources of every project, read when they are first asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

from ml2core.api import Document, MechanismDriver, RequestContext
from ml2core.plugin.ml2 import Ml2Plugin


class Inventory:
    """It remembers every answer, so make a new one to see later changes.

    A resource has its attributes in the API, and its stored keys such as a router's `_interfaces`.
    """

    def __init__(self, plugin: Ml2Plugin) -> None:
        self.plugin = plugin
        self._lists: dict[str, list[Document]] = {}
        self._by_id: dict[tuple[str, str], Document] = {}

    def find(self, kind: str, **filters: Sequence[Any]) -> list[Document]:
        """Filters are those of the API's lists. A kind that is turned off has no resources."""
        key = repr((kind, filters))
        if key not in self._lists:
            self._lists[key] = self._read(kind, filters)
        return self._lists[key]

    def get(self, kind: str, resource_id: str | None) -> Document | None:
        if not resource_id:
            return None
        if (kind, resource_id) not in self._by_id:
            self.find(kind, id=[resource_id])
        return self._by_id.get((kind, resource_id))

    def require(self, kind: str, resource_id: str) -> Document:
        """For one that another resource refers to. Raises `NotFound` if it has just gone."""
        if found := self.get(kind, resource_id):
            return found
        raise self.plugin.engine.kinds[kind].resource.not_found(resource_id)

    def get_all(self, kind: str, ids: Sequence[str | None]) -> list[Document]:
        """Those that exist, in the order given."""
        self.find(kind, id=[each for each in ids if each and (kind, each) not in self._by_id])
        return [self._by_id[kind, each] for each in ids if each and (kind, each) in self._by_id]

    @property
    def drivers(self) -> Mapping[str, MechanismDriver]:
        """The mechanism drivers by name. They are not initialized."""
        return self.plugin.drivers.mechanisms.drivers

    @property
    def routing_driver(self) -> str | None:
        """The name of the driver that runs the routers; None if L3 agents do."""
        return next((name for name, each in self.drivers.items() if each.runs_routers), None)

    def _read(self, kind: str, filters: Mapping[str, Sequence[Any]]) -> list[Document]:
        engine = self.plugin.engine
        if kind not in engine.kinds or not all(filters.values()):
            return []
        views = engine.search(RequestContext(), kind, filters)
        stored = engine.get(kind, (view["id"] for view in views))
        found = [stored[view["id"]] | view for view in views if view["id"] in stored]
        return [self._by_id.setdefault((kind, each["id"]), each) for each in found]
