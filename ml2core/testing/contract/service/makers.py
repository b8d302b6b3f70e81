"""Create a resource of any kind, with all that it must refer to."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ml2core.api import Attribute, Reference, ResourceDict
from ml2core.engine.kind import Kind, fields_of

from ...cloud import ApiClient, Reply
from .. import values
from ..report import Report
from . import rules
from .bench import ServiceBench, User

_MAX_DEPTH = 5


class CannotMake(Exception):
    def __init__(self, kind: Kind, reason: str, *, is_example: bool = False) -> None:
        super().__init__(reason)
        self._name, self._is_example = kind.name, is_example

    def check_rules(self, report: Report) -> None:
        if self._is_example:
            report.fault(rules.ROUND_TRIP, f"The example of a {self._name}", f"was refused: {self}")
        for rule in (rules.ROUND_TRIP, rules.ROLLBACK, rules.ISOLATION):
            report.leave_undecided(
                rule, f"the kit cannot create a {self._name}; give one in `examples`: {self}"
            )


@dataclass(frozen=True)
class Made:
    kind: Kind
    #: The path of its collection, and the body that it was created with.
    collection: str
    body: dict[str, Any]
    view: ResourceDict

    @property
    def id(self) -> str:
        return str(self.view["id"])

    @property
    def path(self) -> str:
        return f"{self.collection}/{self.id}"


class Makers:
    """An admin of the project creates, since the policy may allow no one else."""

    def __init__(
        self, bench: ServiceBench, example: Callable[[str, ApiClient], Mapping[str, Any]]
    ) -> None:
        self.bench, self.report, self._example = bench, bench.report, example
        self.red, self.blue = User(bench, "red", "admin"), User(bench, "blue", "admin")
        self._numbers = itertools.count(1)
        self._made: list[Made] = []
        self._turns: Counter[str] = Counter()
        self._depth = 0
        unlimited = dict.fromkeys(bench.server.engine.quotas.defaults, -1)
        for user in (self.red, self.blue):
            user.call("PUT", f"quotas/{user.project}", {"quota": unlimited})

    @contextlib.contextmanager
    def scene(self, words: str) -> Iterator[None]:
        """What is made inside is deleted afterwards, so that an example can be used again."""
        self.report.scene, before = words, len(self._made)
        try:
            yield
        finally:
            while len(self._made) > before:
                self.red.request("DELETE", self._made.pop().path)

    def kind(self, name: str) -> Kind:
        return self.bench.server.engine.kinds[name]

    def make(self, user: User, kind: Kind, **more: Any) -> Made:
        collection, body = self.prepare(user, kind)
        return self.create(user, kind, collection, body | more)

    def create(self, user: User, kind: Kind, collection: str, body: dict[str, Any]) -> Made:
        reply = self.post(user, kind, collection, body)
        if reply.status != 201:
            is_example = bool(self._example(kind.name, user))
            raise CannotMake(kind, reply.message, is_example=is_example)
        return self._made[-1]

    def post(self, user: User, kind: Kind, collection: str, body: dict[str, Any]) -> Reply:
        reply = user.request("POST", collection, {kind.name: body})
        if reply.status == 201:
            self._made.append(Made(kind, collection, body, reply.body[kind.name]))
        return reply

    def prepare(self, user: User, kind: Kind) -> tuple[str, dict[str, Any]]:
        """The path and the body of a create. What they name is made now."""
        if self._depth > _MAX_DEPTH:
            raise CannotMake(kind, "what it requires needs one in turn.")
        self._depth += 1
        try:
            return self._prepare(user, kind)
        finally:
            self._depth -= 1

    def _prepare(self, user: User, kind: Kind) -> tuple[str, dict[str, Any]]:
        body, path = dict(self._example(kind.name, user)), kind.resource.path or kind.collection
        number = next(self._numbers)
        if (name := kind.by_name.get("name")) and name.allow_post:
            for text in values.parsed(name, f"{user.project}-secret-{number}"):
                body.setdefault("name", text)
        if kind.name == "subnet":
            body = {"ip_version": 4, "cidr": f"10.{number // 256}.{number % 256}.0/24"} | body
        if kind.parent and kind.outer and (fields := fields_of(path)):
            parent = self.make(user, kind.outer)
            above = [word for word in parent.path.split("/") if len(word) == 36]
            path = path.format_map(dict(zip(fields[::-1], above[::-1], strict=False)))
        for each in kind.required:
            if each not in body and each not in fields_of(kind.resource.path or ""):
                body[each] = self._required(user, kind, kind.by_name[each])
        return path, body

    def _required(self, user: User, kind: Kind, attribute: Attribute) -> Any:
        if reference := self.reference(kind, attribute):
            return self.naming(attribute, reference, self.target(user, reference).id)
        if _is_unique(kind, attribute) and (choices := values.many(attribute)):
            self._turns[attribute.name] += 1
            return choices[self._turns[attribute.name] % len(choices)]
        for value in values.guesses(attribute):
            return value
        raise CannotMake(kind, f"it has no guess for {attribute.name}.")

    def reference(self, kind: Kind, attribute: Attribute) -> Reference | None:
        """The declared one, or the one that a name such as `uplink_port_id` suggests."""
        for reference in kind.references:
            if reference.path.partition(".")[0] == attribute.name:
                return reference
        for other in sorted(self.bench.server.engine.kinds, key=len, reverse=True):
            if f"_{attribute.name}".replace(":", "_").endswith((f"_{other}_id", f"_{other}_ids")):
                return Reference(attribute.name, other)
        return None

    def target(self, user: User, reference: Reference) -> Made:
        """Something for the reference to name. A floating IP's network must be external."""
        kind = self.kind(reference.kind)
        is_outside = reference.path == "floating_network_id"
        made = self.make(user, kind, **({"router:external": True} if is_outside else {}))
        if kind.name == "network":
            cidr = f"172.16.{next(self._numbers) % 256}.0/24"
            body = {"network_id": made.id, "ip_version": 4, "cidr": cidr}
            self.post(user, self.kind("subnet"), "subnets", body)
        return made

    @staticmethod
    def naming(attribute: Attribute, reference: Reference, resource_id: str) -> Any:
        """The attribute's value that holds this id."""
        key = reference.path.partition(".")[2]
        one = {key: resource_id} if key else resource_id
        return one if values.parsed(attribute, one) else [one]


def _is_unique(kind: Kind, attribute: Attribute) -> bool:
    table = kind.resource.table
    keys = [each.columns for each in table.constraints if isinstance(each, sa.UniqueConstraint)]
    keys += [index.columns for index in table.indexes if index.unique]
    return any(attribute.name in columns for columns in keys)
