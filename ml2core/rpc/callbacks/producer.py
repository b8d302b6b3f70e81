"""The server's side of the callbacks."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from oslo_versionedobjects.base import VersionedObject
from oslo_versionedobjects.exception import VersionedObjectsException

from ml2core.api import Bus, InvalidInput, NotFound, RequestContext

from .. import topics
from ..arguments import as_filters, checked
from ..errors import (
    CallbackNotFound,
    CallbacksMaxLimitReached,
    CallbackWrongResourceType,
    IncompatibleResourceVersion,
)
from ..sizes import by_size
from . import events, objects
from .classes import ResourceClasses

LOG = logging.getLogger(__name__)

_VERSION = re.compile(r"[0-9]{1,6}\.[0-9]{1,6}")


class ProducerRegistry(ResourceClasses):
    """Answers pulls, and pushes at once. The server's own, `core.producer`, uses the journal."""

    def __init__(
        self, bus: Bus, versions_in_use: Callable[[], Iterable[Mapping[str, str]]] = tuple
    ) -> None:
        """`versions_in_use` gives the `resource_versions` of the agents that are there."""
        super().__init__()
        self._bus = bus
        self._versions_in_use = versions_in_use
        self._providers: dict[str, Callable[..., Any]] = {}
        self._bulk_providers: dict[str, Callable[..., Iterable[Any]]] = {}
        self._warned: set[tuple[str, str]] = set()

    def provide(
        self,
        callback: Callable[..., Any],
        resource_type: str,
        *,
        bulk: Callable[..., Iterable[Any]] | None = None,
    ) -> None:
        """`callback(resource_type, resource_id, context=...)` returns the object, or None.

        `bulk(resource_type, filters, context=...)` returns all that match. Without it, a bulk
        pull can only name ids.
        """
        self.resource_class(resource_type)
        if resource_type in self._providers:
            raise CallbacksMaxLimitReached(f"{resource_type} already has a provider.")
        self._providers[resource_type] = callback
        if bulk:
            self._bulk_providers[resource_type] = bulk

    def unprovide(self, callback: Callable[..., Any], resource_type: str) -> None:
        if self._provider(resource_type) != callback:
            raise CallbackNotFound(f"{callback!r} does not provide {resource_type}.")
        del self._providers[resource_type]
        self._bulk_providers.pop(resource_type, None)

    def push(
        self, resources: Sequence[Any], event_type: str, context: RequestContext | None = None
    ) -> None:
        """Send each type in messages of its own, in each version that an agent needs."""
        self.send(self.group(resources, event_type), event_type, context)

    def group(self, resources: Sequence[Any], event_type: str) -> dict[str, list[Any]]:
        """Check a push, and sort its resources by type."""
        if event_type not in events.VALID:
            raise InvalidInput(f"Unknown event {event_type!r}. Use one of {events.VALID}.")
        groups: dict[str, list[Any]] = {}
        for resource in resources:
            name = resource.obj_name() if isinstance(resource, VersionedObject) else repr(resource)
            self.resource_class(name)
            groups.setdefault(name, []).append(resource)
        return groups

    def send(
        self,
        groups: Mapping[str, Sequence[Any]],
        event_type: str,
        context: RequestContext | None,
        in_use: Collection[Mapping[str, str]] | None = None,
    ) -> None:
        in_use = list(self._versions_in_use()) if in_use is None else in_use
        for resource_type, resources in groups.items():
            cls = self.resource_class(resource_type)
            wanted = {each[resource_type] for each in in_use if resource_type in each}
            for version in sorted({cls.VERSION, *(v for v in wanted if not _is_neutrons(cls, v))}):
                for primitives in by_size(self._producible(resources, version)):
                    arguments = {"resource_list": primitives, "event_type": event_type}
                    topic = topics.resource_topic(resource_type, version)
                    # As RPC version 1.0, which every endpoint takes, whatever it declares.
                    self._bus.cast(context, topic, "push", arguments, fanout=True)

    def pull(
        self, context: RequestContext, resource_type: str, version: str, resource_id: str
    ) -> dict[str, Any] | None:
        """The server's end of a consumer's `pull`."""
        _check_version(self.resource_class(resource_type), version)
        found = self._find(context, resource_type, checked("resource_id", resource_id, str))
        return self._primitives(resource_type, found, version)[0] if found else None

    def bulk_pull(
        self, context: RequestContext, resource_type: str, version: str, filter_kwargs: Any = None
    ) -> list[dict[str, Any]]:
        """The server's end of a consumer's `bulk_pull`."""
        _check_version(self.resource_class(resource_type), version)
        filters = as_filters("filter_kwargs", filter_kwargs)
        self._provider(resource_type)
        if bulk := self._bulk_providers.get(resource_type):
            found = list(bulk(resource_type, filters, context=context))
        elif filters.keys() == {"id"}:
            ids = dict.fromkeys(filters["id"])
            found = [one for i in ids for one in self._find(context, resource_type, i)]
        else:
            raise InvalidInput(f"{resource_type} can be pulled only by id: filter on id alone.")
        return self._primitives(resource_type, found, version)

    def _provider(self, resource_type: str) -> Callable[..., Any]:
        self.resource_class(resource_type)
        if resource_type not in self._providers:
            raise CallbackNotFound(f"Nothing provides {resource_type}.")
        return self._providers[resource_type]

    def _find(self, context: RequestContext, resource_type: str, resource_id: str) -> list[Any]:
        provider = self._provider(resource_type)
        try:
            resource = provider(resource_type, resource_id, context=context)
        except NotFound:
            return []
        return [] if resource is None else [resource]

    def _primitives(
        self, resource_type: str, resources: Sequence[Any], version: str
    ) -> list[dict[str, Any]]:
        for one in resources:
            if not isinstance(one, VersionedObject) or one.obj_name() != resource_type:
                raise CallbackWrongResourceType(
                    f"The provider of {resource_type} returned a {type(one).__name__}."
                )
        return [_in_version(one, version) for one in resources]

    def _producible(self, resources: Sequence[Any], version: str) -> list[dict[str, Any]]:
        """What one agent's version cannot express must not cost the others their push."""
        primitives = []
        for resource in resources:
            try:
                primitives.append(_in_version(resource, version))
            except Exception as error:
                if (resource.obj_name(), version) not in self._warned:
                    self._warned.add((resource.obj_name(), version))
                    LOG.warning("Some agents get no push: %s", error)
        return primitives


def _is_neutrons(cls: type[VersionedObject], version: str) -> bool:
    """Our own types share their names with Neutron's, which has the 1 series beyond 1.0."""
    return cls.__module__ == objects.__name__ and version.startswith("1.") and version != "1.0"


def _check_version(cls: type[VersionedObject], version: object) -> None:
    if not isinstance(version, str) or not _VERSION.fullmatch(version):
        raise IncompatibleResourceVersion(f"{version!r} is not a version such as '1.0'.")
    (major, minor), (our_major, our_minor) = (
        map(int, v.split(".")) for v in (version, cls.VERSION)
    )
    if major != our_major or minor > our_minor:
        raise IncompatibleResourceVersion(
            f"The server has {cls.obj_name()} {cls.VERSION}, and cannot produce {version}. "
            "Upgrade servers before agents, and within one major version."
        )


def _in_version(resource: VersionedObject, version: str) -> dict[str, Any]:
    if version == resource.VERSION:
        return resource.obj_to_primitive()
    _check_version(type(resource), version)
    try:
        # A copy, since obj_make_compatible edits lists and dicts that the object still holds.
        return resource.obj_clone().obj_to_primitive(target_version=version)
    except VersionedObjectsException:
        raise IncompatibleResourceVersion(
            f"{resource.obj_name()} {version} is too old to be produced. Upgrade the agent."
        ) from None
