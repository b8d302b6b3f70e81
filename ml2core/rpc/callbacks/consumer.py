"""An agent's side of the callbacks."""

import logging
import threading
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any

from ml2core.api import Bus, Filters, Listener, RequestContext

from .. import topics
from ..arguments import checked
from ..errors import CallbackNotFound, ResourceNotFound
from .classes import ResourceClasses

LOG = logging.getLogger(__name__)

#: Called with the context, the resource type, the resources and the event type.
ConsumerCallback = Callable[[RequestContext, str, list[Any], str], object]

_JOIN_SECONDS = 1.0
# Few enough that a call ends well within its timeout on a busy server.
_VALUES_PER_CALL = 1000


@dataclass(frozen=True)
class _Subscription:
    callback: ConsumerCallback
    ids: Container[str] | None
    on_connect: Callable[[], object] | None


class ConsumerRegistry(ResourceClasses):
    """It has one receiver for each type in use, however many callbacks and ids there are."""

    def __init__(self, bus: Bus) -> None:
        super().__init__()
        self._bus = bus
        self._lock = threading.Lock()
        self._subscriptions: dict[str, list[_Subscription]] = {}
        self._listeners: dict[str, Listener] = {}

    def register(
        self,
        callback: ConsumerCallback,
        resource_type: str,
        ids: Container[str] | None = None,
        *,
        on_connect: Callable[[], object] | None = None,
    ) -> None:
        """Call `callback` with each push of this type, after those registered before it.

        With `ids` it gets only those resources; the container may change later. Pushes are lost
        while the broker is down, so pull in `on_connect`, which runs now and after each
        reconnection. Registering a callback again replaces its earlier registration.
        """
        topic = topics.resource_topic(resource_type, self.resource_class(resource_type).VERSION)
        subscription = _Subscription(callback, {ids} if isinstance(ids, str) else ids, on_connect)

        def push(context: RequestContext, resource_list: Any, event_type: str, **_: Any) -> None:
            self._deliver(context, resource_type, resource_list, event_type)

        with self._lock:
            others = self._others(callback, resource_type)
            self._subscriptions[resource_type] = [*others, subscription]
            if resource_type in self._listeners:
                if on_connect is not None:
                    self._listeners[resource_type].catch_up()
                return
            listener = self._listeners[resource_type] = self._bus.listen(
                topic, [push], version="1.1", on_connect=lambda: self._catch_up(resource_type)
            )
        listener.wait_ready(_JOIN_SECONDS)

    def unsubscribe(self, callback: ConsumerCallback, resource_type: str) -> None:
        self.resource_class(resource_type)
        with self._lock:
            others = self._others(callback, resource_type)
            if len(others) == len(self._subscriptions.get(resource_type, ())):
                raise CallbackNotFound(f"{callback!r} is not registered for {resource_type}.")
            self._subscriptions[resource_type] = others
            if not others:
                self._listeners.pop(resource_type).stop()

    def unsubscribe_all(self) -> None:
        with self._lock:
            self._subscriptions.clear()
            while self._listeners:
                self._listeners.popitem()[1].stop()

    def pull(self, resource_type: str, resource_id: str) -> Any:
        """The resource as the server has it now. Raises `ResourceNotFound`."""
        primitive = self._call("pull", resource_type, resource_id=resource_id)
        if primitive is None:
            raise ResourceNotFound(f"{resource_type} {resource_id} could not be found.")
        return self.from_primitive(primitive)

    def bulk_pull(self, resource_type: str, filters: Filters | None = None) -> list[Any]:
        """All that match. The filters are the API's: `{"id": [...]}`, say."""
        found: dict[object, dict[str, Any]] = {}
        for some in _in_batches(filters):
            for primitive in self._call("bulk_pull", resource_type, filter_kwargs=some):
                # One resource can match values of several batches.
                found[primitive["versioned_object.data"].get("id", object())] = primitive
        return list(map(self.from_primitive, found.values()))

    def _call(self, method: str, resource_type: str, **arguments: Any) -> Any:
        version = self.resource_class(resource_type).VERSION
        arguments |= {"resource_type": resource_type, "version": version}
        return self._bus.call(None, topics.PLUGIN, method, arguments, version="1.1")

    def _others(self, callback: ConsumerCallback, resource_type: str) -> list[_Subscription]:
        return [s for s in self._subscriptions.get(resource_type, ()) if s.callback != callback]

    def _catch_up(self, resource_type: str) -> None:
        failure = None
        for subscription in self._subscriptions.get(resource_type, ()):
            try:
                if subscription.on_connect is not None:
                    subscription.on_connect()
            except Exception as error:
                failure = error
        if failure:
            raise failure

    def _deliver(
        self, context: RequestContext, resource_type: str, resource_list: Any, event_type: str
    ) -> None:
        primitives = checked("resource_list", resource_list, list[dict[str, Any]])
        for subscription in self._subscriptions.get(resource_type, ()):
            ids = subscription.ids
            try:
                resources = [
                    self.from_primitive(primitive)
                    for primitive in primitives
                    if ids is None or primitive["versioned_object.data"].get("id") in ids
                ]
                if resources:
                    subscription.callback(context, resource_type, resources, event_type)
            except Exception:
                LOG.exception("%r failed on a push of %s", subscription.callback, resource_type)


def _in_batches(filters: Filters | None) -> Iterator[Filters | None]:
    """Filters with short lists, which together match the same."""
    if isinstance(filters, dict):
        for name, values in filters.items():
            if isinstance(values, list | tuple) and len(values) > _VALUES_PER_CALL:
                for at in range(0, len(values), _VALUES_PER_CALL):
                    yield from _in_batches(filters | {name: values[at : at + _VALUES_PER_CALL]})
                return
    yield filters
