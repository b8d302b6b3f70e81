"""Put resources and their extensions together, check that they fit, and order them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml2core.api import ConfigError, Core, Reference, Resource, ResourceExtension

from .checks import check_kind, check_part
from .kind import Kind
from .tags import Tags

_Part = ResourceExtension[Any]


class Catalogue(Mapping[str, Kind]):
    """The kinds by name, each after those that it refers to. Its object type finds one too."""

    def __init__(self) -> None:
        self._kinds: dict[str, Kind] = {}
        self._by_any_name: dict[str, Kind] = {}

    def __getitem__(self, name: str) -> Kind:
        return self._by_any_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kinds)

    def __len__(self) -> int:
        return len(self._kinds)

    def fill(self, parts: Sequence[_Part], core: Core) -> None:
        """The extensions of a kind are called in the order in which they stand here."""
        resources = _resources(parts)
        extensions: dict[str, list[_Part]] = {name: [] for name in resources}
        for part in parts:
            if not isinstance(part, Resource):
                extensions[_named(resources, part.name, f"{part} extends")].append(part)
        for name, resource in resources.items():
            if any(attribute.name == "tags" for attribute in resource.attributes):
                extensions[name].append(Tags(resource))
        references = {
            name: [
                (reference, _named(resources, reference.kind, f"{part} refers to"))
                for part in (resources[name], *extensions[name])
                for reference in part.references
            ]
            for name in resources
        }
        lock_order = _lock_order(references)
        for name in _referred_first({n: [kind for _, kind in references[n]] for n in resources}):
            kind = Kind(resources[name], extensions[name], rank=lock_order.index(name))
            self._kinds[name] = self._by_any_name[name] = kind
            self._by_any_name[kind.resource.object_type] = kind
        for kind in self._kinds.values():
            for part in kind.parts:
                part.core = core
            for reference in kind.references:
                self[reference.kind].referrers.append((kind, reference))
            if kind.parent:
                kind.outer = self[kind.parent.kind]
                kind.container = kind.outer if kind.resource.nested else None
        for kind in self._kinds.values():
            check_kind(kind)


def _resources(parts: Sequence[_Part]) -> dict[str, Resource[Any]]:
    resources: dict[str, Resource[Any]] = {}
    owners: dict[str, Resource[Any]] = {}
    for part in parts:
        check_part(part)
        if isinstance(part, Resource):
            path = (part.path or part.collection).replace("_", "-")
            names = part.name, part.object_type, part.rule_name, part.collection
            claims = [f"the resource {name!r}" for name in names]
            for name in (*claims, f"the path {path}", f"the table {part.table.name}"):
                if owners.setdefault(name, part) is not part:
                    raise ConfigError(
                        f"{owners[name]} and {part} both define {name}. Rename one, or take its "
                        "plugin out of [DEFAULT] service_plugins."
                    )
            resources[part.name] = part
    return resources


def _named(resources: Mapping[str, Resource[Any]], name: str, who: str) -> str:
    for resource in resources.values():
        if name in (resource.name, resource.object_type):
            return resource.name
    raise ConfigError(
        f"{who} the resource {name!r}, which this server lacks. Add its plugin to [DEFAULT] "
        f"service_plugins. There are: {', '.join(sorted(resources))}."
    )


def _lock_order(references: Mapping[str, Sequence[tuple[Reference, str]]]) -> list[str]:
    """A write starts at a resource and goes on to what that refers to, so locks go that way too."""
    locked: dict[str, list[str]] = {name: [] for name in references}
    for name, own in references.items():
        # Its parent's lock is its own, and must come before those of what it refers to.
        holder = next((kind for reference, kind in own if reference.lock == "parent"), name)
        for reference, kind in own:
            if reference.lock is not None:
                locked[name].append(kind)
                locked[holder].append(kind)
    return _referred_first(locked)[::-1]


def _referred_first(referred: Mapping[str, Sequence[str]]) -> list[str]:
    """Kinds may refer to each other in a circle; the reference that closes it is passed over."""
    order: list[str] = []
    entered: set[str] = set()

    def enter(name: str) -> None:
        if name not in entered:
            entered.add(name)
            for other in referred[name]:
                enter(other)
            order.append(name)

    for name in referred:
        enter(name)
    return order
