"""Create, read, update and delete one kind, with good values and with odd ones."""

import itertools
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from ml2core.api import Attribute, ResourceDict
from ml2core.engine.kind import Kind

from .. import values
from . import rules
from .actions import ODD_BODIES, routes
from .makers import Made, Makers

_NOT_TRIED = ("project_id", "tenant_id")
_MAX_GUESSES = 3


def own_attributes(makers: Makers, kind: Kind) -> list[Attribute]:
    """Those that the plugin declares and that clients set."""
    declared = (each for part in makers.bench.own_parts(kind) for each in part.attributes)
    return [each for each in declared if each.parse and each.name not in _NOT_TRIED]


def settable(kind: Kind, view: ResourceDict) -> ResourceDict:
    """What is computed on reading may differ from one read to the next."""
    return {n: value for n, value in view.items() if n in kind.by_name and kind.by_name[n].parse}


class RoundTrip:
    def __init__(self, makers: Makers, kind: Kind) -> None:
        self._makers, self._kind, self._user = makers, kind, makers.red
        self._attributes = own_attributes(makers, kind)

    def run(self) -> None:
        makers, kind = self._makers, self._kind
        with makers.scene(f"the life of a {kind.name}"):
            collection, body = makers.prepare(self._user, kind)
            ports = len(self._user.search("port"))
            made = makers.create(self._user, kind, collection, body)
            lost = [n for n in body if made.view.get(n) in (None, "", kind.by_name[n].default)]
            lost = [n for n in lost if body[n] != made.view.get(n) and n not in kind.unstored]
            self._check(not lost, "A create", f"lost the {', '.join(lost)} that it was sent")
            self._check_shown(made, made.view, "a create")
            self._delete(made, ports)
        with makers.scene(f"updates of a {kind.name}"):
            made = makers.make(self._user, kind)
            for attribute in self._attributes:
                for value in self._values(attribute) if attribute.allow_put else ():
                    self._update(made, attribute, value)
            if kind.resource in makers.bench.parts or self._attributes:
                view = self._show(made)
                makers.bench.restart()
                self._check_shown(made, view, "a restart")
        with makers.scene(f"odd requests about a {kind.name}"):
            self._send_odd_values()

    def _values(self, attribute: Attribute) -> Iterator[Any]:
        if reference := self._makers.reference(self._kind, attribute):
            if "project_id" in self._makers.kind(reference.kind).by_name:
                target = self._makers.target(self._user, reference)
                yield self._makers.naming(attribute, reference, target.id)
        else:
            yield from itertools.islice(values.guesses(attribute), _MAX_GUESSES)
        yield from (value for value in values.EMPTY if values.parsed(attribute, value))

    def _update(self, made: Made, attribute: Attribute, value: Any) -> None:
        name, before = attribute.name, self._show(made)
        reply = self._user.request("PUT", made.path, {self._kind.name: {name: value}})
        if reply.status != 200:
            self._check_shown(made, before, f"a refused update of {name}")
            return
        after, [stored] = reply.body[self._kind.name], values.parsed(attribute, value)
        # The plugin may rewrite a value, so all that can be asked is that it has an effect. An id
        # may need another to have one, as a floating IP's router needs its port.
        is_plain = attribute.stored and not self._makers.reference(self._kind, attribute)
        if is_plain and stored not in (None, before.get(name)):
            had_effect = after.get(name) != before.get(name)
            self._check(had_effect, f"An update of {name}", f"to {value!r} changed nothing")
        for other in {"name", "description"} - {name}:
            is_kept = after.get(other) == before.get(other)
            self._check(is_kept, f"An update of {name}", f"changed the {other}")
        self._check_shown(made, after, f"an update of {name}")
        if attribute.stored and isinstance(shown := after.get(name), str | int) and shown != "":
            found = self._list(made, f"{quote(name)}={quote(str(shown))}")
            self._check(found, f"The filter {name}={shown}", f"misses the {self._kind.name}")

    def _delete(self, made: Made, ports: int) -> None:
        reply = self._user.request("DELETE", made.path)
        if self._check(reply.status == 204, "A delete", f"was refused: {reply.body}"):
            self._check(not self._show(made), "A delete", f"left the {self._kind.name} there")
            is_clean = len(self._user.search("port")) <= ports
            self._check(is_clean, "A delete", "left behind a port that the create made")

    def _send_odd_values(self) -> None:
        makers, kind = self._makers, self._kind
        collection, body = makers.prepare(self._user, kind)
        for attribute, value in itertools.product(self._attributes, values.ODD):
            with makers.scene(makers.report.scene):
                makers.post(self._user, kind, collection, body | {attribute.name: value})
        made = makers.create(self._user, kind, collection, body)
        for attribute, value in itertools.product(self._attributes, values.ODD):
            self._user.request("PUT", made.path, {kind.name: {attribute.name: value}})
        for (method, path), odd in itertools.product(routes(makers.bench, made), ODD_BODIES):
            self._user.request(method, path, odd)

    def _show(self, made: Made) -> ResourceDict:
        reply = self._user.request("GET", made.path)
        return reply.body[self._kind.name] if reply.status == 200 else {}

    def _list(self, made: Made, query: str = "") -> ResourceDict:
        reply = self._user.request("GET", f"{made.collection}?{query}")
        listed = reply.body.get(self._kind.collection, ())
        return next((each for each in listed if each["id"] == made.id), {})

    def _check_shown(self, made: Made, expected: ResourceDict, after: str) -> None:
        for how, view in (("Show", self._show(made)), ("List", self._list(made))):
            for name, value in settable(self._kind, expected).items():
                what = f"gives {name} as {view.get(name)!r} after {after}; it was {value!r}"
                self._check(view.get(name) == value, how, what)

    def _check(self, holds: object, where: str, otherwise: str) -> bool:
        return self._makers.report.check(rules.ROUND_TRIP, holds, where, otherwise)
