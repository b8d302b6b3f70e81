"""Push changes as Neutron's versioned objects, in each version that an agent has."""

from collections.abc import Callable, Collection, Iterator, Sequence

from ml2core.api import Change, RequestContext, ResourceDict
from ml2core.rpc import topics
from ml2core.rpc.sizes import by_size

from . import objects
from .catalogue import STORED, users_of
from .messenger import Sender
from .objects import VERSIONS

# An agent caches these, so it needs their latest state and not each step.
_CACHED = {source.kind: name for name, source in STORED.items() if name != "Trunk"}


class ResourcePushes(Sender):
    def audience(self, change: Change) -> Collection[str]:
        if change.kind not in _CACHED or _is_no_news(change):
            return ()
        return users_of(_CACHED[change.kind])

    def send(self, changes: Sequence[Change]) -> None:
        context = changes[-1].context
        for kind, name in _CACHED.items():
            own = [each for each in changes if each.kind == kind]
            # As in Neutron, a new resource is "updated" too.
            if ids := [each.current["id"] for each in own if each.operation != "delete"]:
                documents = self._core.store.get(kind, ids).values()
                self._push(context, name, "updated", STORED[name].fields(self._core, documents))
            gone = [{"id": each.current["id"]} for each in own if each.operation == "delete"]
            self._push(context, name, "deleted", gone)

    def _push(
        self, context: RequestContext, name: str, event: str, fields: Sequence[ResourceDict]
    ) -> None:
        for version in self._versions_in_use(name):
            topic = topics.resource_topic(name, version)
            for some in by_size(objects.primitive(name, version, each) for each in fields):
                arguments = {"resource_list": some, "event_type": event}
                self._core.bus.cast(context, topic, "push", arguments, version="1.1", fanout=True)

    def _versions_in_use(self, name: str) -> list[str]:
        """An agent sends its versions only as it starts. If they were missed, it gets them all."""
        wanted: set[str] = set()
        for cohort in self._census.cohorts(users_of(name)):
            wanted.update([cohort.versions[name]] if name in cohort.versions else VERSIONS[name])
        return [version for version in VERSIONS[name] if version in wanted]


class PartPushes(ResourcePushes):
    """Trunks, subports and port forwardings, for which an agent acts on each step."""

    def audience(self, change: Change) -> Collection[str]:
        return {each for name, _, _ in _steps(change) for each in users_of(name)}

    def send(self, changes: Sequence[Change]) -> None:
        for change in changes:
            for name, event, fields in _steps(change):
                self._push(change.context, name, event, fields)


def _is_no_news(change: Change) -> bool:
    if change.operation != "update":
        return False
    if change.kind == "security_group":
        # Each rule is pushed by itself.
        return not change.alters("name", "description", "shared", "stateful")
    return change.kind == "network" and change.derived


def _steps(change: Change) -> Iterator[tuple[str, str, list[ResourceDict]]]:
    """Each is a type, an event and its objects' fields."""
    if change.kind == "floatingip":
        gone, changed, new = _difference(change, objects.port_forwardings)
        steps = [("deleted", gone), ("updated", changed), ("created", new)]
        yield from (("PortForwarding", event, fields) for event, fields in steps if fields)
    elif change.kind == "trunk" and change.operation == "update":
        gone, changed, new = _difference(change, objects.sub_ports)
        steps = [("deleted", gone + changed), ("created", changed + new)]
        yield from (("SubPort", event, fields) for event, fields in steps if fields)
    elif change.kind == "trunk":
        yield "Trunk", f"{change.operation}d", [objects.trunk(change.current, change.current)]


def _difference(
    change: Change, parts_of: Callable[[ResourceDict], dict[str, ResourceDict]]
) -> tuple[list[ResourceDict], list[ResourceDict], list[ResourceDict]]:
    """The parts that have gone, that have changed, and that are new."""
    now, before = parts_of(change.current), parts_of(change.original) if change.original else {}
    if change.operation == "delete":
        now, before = {}, now
    return (
        [part for key, part in before.items() if key not in now],
        [part for key, part in now.items() if key in before and part != before[key]],
        [part for key, part in now.items() if key not in before],
    )
