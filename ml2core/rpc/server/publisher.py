"""Push committed changes as versioned objects, and answer pulls from the database."""

from __future__ import annotations

import itertools
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ml2core.api import (
    BadChange,
    Bus,
    Change,
    Document,
    Feed,
    Filters,
    Recipient,
    RequestContext,
    ResourceDict,
)
from ml2core.api.changes import Operation
from ml2core.engine.listing import Listing, Page
from ml2core.engine.write import REVISED, Write
from ml2core.plugin.binding.model import LEVELS
from ml2core.plugin.ml2 import Ml2Plugin

from .. import topics
from ..arguments import as_service
from ..errors import MessageTooLarge
from ..sizes import lightened
from .feeds import Feeds

if TYPE_CHECKING:
    from ..callbacks import ProducerRegistry

_EVENTS: dict[Operation, str] = {"create": "created", "update": "updated", "delete": "deleted"}
_OPERATIONS = {event: operation for operation, event in _EVENTS.items()}
# The kind of a change that holds an object given to `push`.
_PUSHED = "object"


@dataclass(frozen=True)
class _Published:
    resource_type: str
    convert: Callable[[ResourceDict], ResourceDict]
    complete: Callable[[list[ResourceDict]], object] | None


class Publisher(Recipient):
    """Implements `ml2core.api.Producer`."""

    name = "agent-pushes"
    batch_size = 100

    def __init__(self, plugin: Ml2Plugin, bus: Bus) -> None:
        self._plugin = plugin
        self._bus = bus
        self.feeds = Feeds(plugin.engine, bus, plugin.conf)
        self._affected: list[tuple[str, Callable[[Change], Iterable[str]]]] = []
        self._consumers: list[Callable[[], Iterable[Mapping[str, str]]]] = [
            plugin.agents.resource_versions
        ]
        self._kinds: dict[str, _Published] = {}
        self._made: ProducerRegistry | None = None
        self._making = threading.Lock()
        for kind in ("network", "subnet", "port"):
            self.publish(kind.title(), kind)

    @property
    def _registry(self) -> ProducerRegistry:
        """Made on first use: a server with no agents never pays for the libraries' import."""
        from ..callbacks import ProducerRegistry

        with self._making:
            if self._made is None:
                self._made = ProducerRegistry(self._bus, self._versions_in_use)
                for kind in self._kinds:
                    self._provide_from_database(self._made, kind)
            return self._made

    def add_feed(self, feed: Feed) -> None:
        self.feeds.add(feed)

    def touch(self, feed: str, items: Iterable[tuple[str, str]]) -> None:
        self.feeds.touch(feed, items)

    def publish(
        self,
        resource_type: str,
        kind: str,
        convert: Callable[[ResourceDict], ResourceDict] = dict,
        complete: Callable[[list[ResourceDict]], object] | None = None,
    ) -> None:
        kind = self._name_of(kind)
        self._kinds[kind] = _Published(resource_type, convert, complete)
        if self._made:
            self._provide_from_database(self._made, kind)

    def republish(self, kind: str, affected: Callable[[Change], Iterable[str]]) -> None:
        self._affected.append((self._name_of(kind), affected))

    def add_consumers(self, versions: Callable[[], Iterable[Mapping[str, str]]]) -> None:
        self._consumers.append(versions)

    def _name_of(self, kind: str) -> str:
        kinds = self._plugin.engine.kinds
        return kinds[kind].name if kind in kinds else kind

    def _versions_in_use(self) -> list[dict[str, str]]:
        return [dict(each) for versions in self._consumers for each in versions()]

    def register_resource_class(self, cls: Any) -> None:
        self._registry.register_resource_class(cls)

    def provide(
        self,
        callback: Callable[..., Any],
        resource_type: str,
        *,
        bulk: Callable[..., Iterable[Any]] | None = None,
    ) -> None:
        self._registry.provide(callback, resource_type, bulk=bulk)

    def unprovide(self, callback: Callable[..., Any], resource_type: str) -> None:
        self._registry.unprovide(callback, resource_type)

    def push(
        self, resources: Sequence[Any], event_type: str, context: RequestContext | None = None
    ) -> None:
        groups = self._registry.group(resources, event_type)
        documents = [
            _as_document(resource)
            for name, group in groups.items()
            if self._bus.is_heard(topics.resource_topic(name))
            for resource in group
        ]

        def work(write: Write) -> None:
            operation, request = _OPERATIONS[event_type], write.context.to_dict()
            changes = [
                Change(kind=_PUSHED, operation=operation, current=each, request=request)
                for each in documents
            ]
            self._plugin.engine.journal.queue(write.tx, self.name, changes)

        if documents:
            self._plugin.engine.write(context or RequestContext(), work)

    def pull(
        self, context: RequestContext, resource_type: Any, version: Any, resource_id: Any, **_: Any
    ) -> dict[str, Any] | None:
        return self._registry.pull(as_service(context), resource_type, version, resource_id)

    def bulk_pull(
        self,
        context: RequestContext,
        resource_type: Any,
        version: Any,
        filter_kwargs: Any = None,
        **_: Any,
    ) -> list[dict[str, Any]]:
        return self._registry.bulk_pull(as_service(context), resource_type, version, filter_kwargs)

    def wants(self, change: Change) -> bool:
        return self._is_heard(change) or bool(self._to_republish([change]))

    def deliver(self, changes: Sequence[Change]) -> None:
        try:
            self._send(list(filter(self._is_heard, changes)))
        except MessageTooLarge as error:
            if len(changes) > 1 or not self._do_without(changes[0]):
                raise BadChange(error.message) from None
        engine = self._plugin.engine
        for kind, ids in self._to_republish(changes).items():
            views = engine.views(RequestContext(), kind, [*engine.get(kind, ids).values()])
            objects, context = self._objects(kind, views, pulled=False), changes[-1].context
            try:
                self._registry.push(objects, "updated", context)
            except MessageTooLarge:
                # As calls of their own, so that the large one fails alone.
                self.push(objects, "updated", context)

    def _to_republish(self, changes: Sequence[Change]) -> dict[str, set[str]]:
        named = [(c.current["kind"], c.current["id"]) for c in changes if c.kind == REVISED]
        for kind, affected in self._affected:
            named += [(kind, each) for change in changes for each in affected(change)]
        found: dict[str, set[str]] = {}
        for kind, resource_id in named:
            found.setdefault(kind, set()).add(resource_id)
        return {kind: ids for kind, ids in found.items() if self._is_kind_heard(kind)}

    def _do_without(self, change: Change) -> bool:
        """Get past a push that is too large, if its resource has since changed or gone."""
        if change.kind not in self._kinds:
            return False
        resource_id, revision = change.current["id"], change.current.get("revision_number", 0)
        if change.operation == "delete":
            # That it has gone can be said without what made it large.
            self._send([replace(change, current=lightened(change.current))])
            return True
        now = self._plugin.engine.get(change.kind, [resource_id]).get(resource_id)
        return now is None or now.get("revision_number", 0) > revision

    def _is_heard(self, change: Change) -> bool:
        return change.kind == _PUSHED or self._is_kind_heard(change.kind)

    def _is_kind_heard(self, kind: str) -> bool:
        if published := self._kinds.get(kind):
            return self._bus.is_heard(topics.resource_topic(published.resource_type))
        return False

    def _send(self, changes: Sequence[Change]) -> None:
        registry, in_use = self._registry, self._versions_in_use()
        messages = []
        # A message has one context and one event, and a resource's changes must stay in order.
        for (_, operation), run in itertools.groupby(changes, lambda c: (c.request, c.operation)):
            together, event = list(run), _EVENTS[operation]
            try:
                groups = registry.group([self._object_of(change) for change in together], event)
            except Exception as error:
                raise BadChange(f"it cannot be made an object: {error!r}") from error
            messages.append((groups, event, together[0].context))
        for message in messages:
            registry.send(*message, in_use)

    def _object_of(self, change: Change) -> Any:
        if change.kind == _PUSHED:
            return self._registry.from_primitive(change.current["primitive"])
        document = _with_surroundings(change.kind, change.current, change.segments, change.levels)
        return self._objects(change.kind, [document], pulled=False)[0]

    def _objects(self, kind: str, views: Sequence[ResourceDict], pulled: bool) -> list[Any]:
        published = self._kinds[kind]
        documents = list(map(published.convert, views))
        if pulled and published.complete and documents:
            published.complete(documents)
        cls: Any = self._registry.resource_class(published.resource_type)
        return list(map(cls.from_document, documents))

    def _provide_from_database(self, registry: ProducerRegistry, kind: str) -> None:
        plugin = self._plugin

        def matching(_: str, filters: Filters, context: RequestContext) -> list[Any]:
            def views(found: Sequence[Document]) -> list[ResourceDict]:
                return [
                    _with_surroundings(kind, view, each.get("_segments"), each.get(LEVELS))
                    for each, view in zip(
                        found, plugin.engine.views(context, kind, found), strict=True
                    )
                ]

            listing = Listing(plugin.engine.kinds[kind], context, filters, Page())
            shown = plugin.engine.read(lambda tx: listing.run(tx.connection, views))
            return self._objects(kind, shown, pulled=True)

        def one(name: str, resource_id: str, context: RequestContext) -> Any:
            return next(iter(matching(name, {"id": [resource_id]}, context)), None)

        registry.provide(one, self._kinds[kind].resource_type, bulk=matching)


def _with_surroundings(kind: str, view: ResourceDict, segments: Any, levels: Any) -> ResourceDict:
    """Add what an agent needs and the API does not show."""
    more = {"network": {"segments": segments}, "port": {"binding_levels": levels}}
    return view | more.get(kind, {})


def _as_document(resource: Any) -> ResourceDict:
    """The journal keeps one resource's changes in order by an id of at most 36 characters."""
    name, primitive = resource.obj_name(), resource.obj_to_primitive()
    own_id = str(primitive["versioned_object.data"].get("id"))
    if len(own_id) != 36 or not own_id.isprintable():
        own_id = str(uuid.uuid5(uuid.NAMESPACE_OID, ascii((name, own_id))))
    return {"id": own_id, "primitive": primitive}
