"""An agent's copy of the server's resources."""

import logging
import math
import threading
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from ml2core.api import Filters, RequestContext

from .consumer import ConsumerCallback, ConsumerRegistry
from .events import CREATED, DELETED, UPDATED

LOG = logging.getLogger(__name__)

# Late messages are late by seconds, so only the latest departures need remembering.
_DEPARTURES_KEPT = 50_000


class ResourceCache:
    """Resources of one type, kept current through pushes that are lost, repeated or overtaken.

    With `filters` it holds all that match, and `{}` matches all. Without, it holds those that `get`
    has asked for. `on_change` is called for each change to what it holds, whether pushed or pulled;
    a resource that stops matching counts as deleted.
    """

    def __init__(
        self,
        consumer: ConsumerRegistry,
        resource_type: str,
        filters: Filters | None = None,
        on_change: ConsumerCallback | None = None,
    ) -> None:
        #: Set once it has been filled. Before that, an absence means nothing.
        self.synced = threading.Event()
        self._consumer = consumer
        self._type = resource_type
        self._filters = filters
        self._on_change = on_change
        self._lock = threading.Lock()
        self._held: dict[str, Any] = {}
        self._asked: set[str] = set()
        self._departed: OrderedDict[str, float] = OrderedDict()
        ids = self._asked if filters is None else None
        consumer.register(self._receive, resource_type, ids, on_connect=self.resync)

    def close(self) -> None:
        self._consumer.unsubscribe(self._receive, self._type)

    def all(self) -> list[Any]:
        with self._lock:
            return list(self._held.values())

    def get(self, resource_id: str) -> Any | None:
        """The resource, or None if there is none. Without filters, it is pulled on first use."""
        return self.get_many([resource_id]).get(resource_id)

    def get_many(self, resource_ids: Iterable[str]) -> dict[str, Any]:
        """Those that exist, by id, with at most one pull."""
        ids = set(resource_ids)
        if self._filters is None:
            with self._lock:
                self._asked |= ids
                missing = [i for i in ids if i not in self._held and i not in self._departed]
            if missing:
                pulled = self._consumer.bulk_pull(self._type, {"id": missing})
                self._receive(RequestContext(), self._type, pulled, UPDATED)
        with self._lock:
            return {i: self._held[i] for i in ids if i in self._held}

    def keep_only(self, resource_ids: Iterable[str]) -> None:
        """Stop following whatever else `get` has asked for."""
        with self._lock:
            for unwanted in self._asked.difference(resource_ids):
                self._asked.remove(unwanted)
                self._held.pop(unwanted, None)

    def resync(self) -> None:
        """Pull everything again. It runs by itself whenever the bus has been away."""
        with self._lock:
            before = dict(self._held)
            filters = {"id": list(self._asked)} if self._filters is None else self._filters
        pulled = self._consumer.bulk_pull(self._type, filters) if all(filters.values()) else []
        context = RequestContext()
        self._receive(context, self._type, pulled, UPDATED)
        gone = []
        with self._lock:
            for key in before.keys() - {resource.id for resource in pulled}:
                if not self._filters:
                    gone += self._drop(key, math.inf)
                elif self._held.get(key) is before[key]:
                    # It may only have stopped matching, and may match again.
                    gone += self._drop(key, _revision(before[key]))
        self.synced.set()
        self._tell(context, {DELETED: gone})

    def _receive(self, context: RequestContext, _: str, resources: list[Any], event: str) -> None:
        changes: dict[str, list[Any]] = {CREATED: [], UPDATED: [], DELETED: []}
        with self._lock:
            for resource in resources:
                held = self._held.get(resource.id)
                if event == DELETED:
                    changes[DELETED] += self._drop(resource.id, math.inf)
                elif not self._is_news(resource, held):
                    continue
                elif self._is_wanted(resource):
                    self._held[resource.id] = resource
                    changes[CREATED if held is None else UPDATED].append(resource)
                elif self._filters:
                    changes[DELETED] += self._drop(resource.id, _revision(resource))
        self._tell(context, changes)

    def _is_news(self, resource: Any, held: Any) -> bool:
        if held is None:
            return _revision(resource) > self._departed.get(resource.id, -1)
        if _revision(resource) != _revision(held):
            return _revision(resource) > _revision(held)
        return bool(_data(resource) != _data(held))

    def _is_wanted(self, resource: Any) -> bool:
        if self._filters is None:
            return resource.id in self._asked
        document = resource.to_document() if self._filters else {}
        return all(_matches(document.get(key), values) for key, values in self._filters.items())

    def _drop(self, resource_id: str, revision: float) -> list[Any]:
        self._departed[resource_id] = max(revision, self._departed.pop(resource_id, -1))
        if len(self._departed) > _DEPARTURES_KEPT:
            self._departed.popitem(last=False)
        return [self._held.pop(resource_id)] if resource_id in self._held else []

    def _tell(self, context: RequestContext, changes: dict[str, list[Any]]) -> None:
        for event, resources in changes.items():
            try:
                if resources and self._on_change is not None:
                    self._on_change(context, self._type, resources, event)
            except Exception:
                LOG.exception("%r failed on a change of %s", self._on_change, self._type)


def _revision(resource: Any) -> int:
    return int(resource.revision_number) if "revision_number" in resource else 0


def _data(resource: Any) -> Any:
    return resource.obj_to_primitive()["versioned_object.data"]


def _matches(value: Any, wanted: Iterable[Any]) -> bool:
    return any(one in wanted for one in (value if isinstance(value, list) else [value]))
