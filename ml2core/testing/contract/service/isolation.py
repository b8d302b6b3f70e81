"""A member of the project blue tries to reach what the project red has."""

import json
import uuid
from typing import Any

from ml2core.api import Attribute, Reference
from ml2core.engine.kind import Kind

from ...cloud import Reply
from . import rules
from .actions import routes
from .bench import User
from .makers import Made, Makers
from .round_trips import own_attributes, settable


def _is_private(kind: Kind) -> bool:
    return _is_private(kind.container) if kind.container else "project_id" in kind.by_name


class Isolation:
    def __init__(self, makers: Makers, kind: Kind) -> None:
        self._makers, self._kind, self._bench = makers, kind, makers.bench
        self._stranger = User(makers.bench, "blue", "member")

    def run(self) -> None:
        makers, kind = self._makers, self._kind
        if _is_private(kind):
            with makers.scene(f"requests about another project's {kind.name}"):
                self._reach(makers.make(makers.red, kind))
        for attribute in own_attributes(makers, kind):
            reference = makers.reference(kind, attribute)
            if reference and _is_private(makers.kind(reference.kind)):
                with makers.scene(f"a {kind.name} whose {attribute.name} is another project's"):
                    self._refer(attribute, reference)
        if any(part.actions for part in self._bench.own_parts(kind)):
            with makers.scene(f"actions of a {kind.name} that name another project's resources"):
                self._name_in_actions(makers.make(makers.blue, kind))

    def _reach(self, theirs: Made) -> None:
        makers, kind = self._makers, self._kind
        requests: list[tuple[str, str, Any]] = [
            ("GET", theirs.collection, None),
            ("GET", f"{theirs.collection}?id={theirs.id}", None),
            ("GET", f"{theirs.collection}?limit=1&marker={theirs.id}", None),
            ("GET", theirs.path, None),
            ("PUT", theirs.path, {kind.name: {}}),
            *((method, path, {}) for method, path in routes(self._bench, theirs)),
            ("DELETE", theirs.path, None),
        ]
        for method, path, body in requests:
            self._compare(f"{method} {path.replace(theirs.id, '{id}')}", theirs, method, path, body)
        now = makers.red.request("GET", theirs.path).body.get(kind.name, {})
        is_intact = settable(kind, now) == settable(kind, theirs.view)
        self._check(is_intact, "Another project", f"changed the {kind.name}")
        # An example may have a value that is unique, so this may be refused.
        reply = makers.post(makers.blue, kind, *makers.prepare(makers.blue, kind))
        self._check_silent(f"The create of another project's {kind.name}", reply, theirs, "")

    def _refer(self, attribute: Attribute, reference: Reference) -> None:
        makers, kind = self._makers, self._kind
        theirs = makers.make(makers.red, makers.kind(reference.kind))
        value = {attribute.name: makers.naming(attribute, reference, theirs.id)}
        collection, body = makers.prepare(makers.blue, kind)
        with makers.scene(makers.report.scene):
            replies = {"create": makers.post(self._stranger, kind, collection, body | value)}
        own = makers.create(makers.blue, kind, collection, body)
        replies["update"] = self._stranger.request("PUT", own.path, {kind.name: value})
        for operation, reply in replies.items():
            is_taken = reply.status < 300 and theirs.id in json.dumps(reply.body)
            what = f"may name another project's {reference.kind} in {attribute.name}"
            self._check(not is_taken, f"The {operation} of a {kind.name}", what)

    def _name_in_actions(self, own: Made) -> None:
        """Actions have no description, so the kit sends what is usual: {"port_id": ...}."""
        makers = self._makers
        names = {"network", "subnet", "port", *(kind.name for kind in self._bench.kinds)}
        for kind in filter(_is_private, map(makers.kind, sorted(names - {own.kind.name}))):
            theirs, key = makers.make(makers.red, kind), f"{kind.name}_id"
            for method, path in routes(self._bench, own):
                if method != "DELETE":
                    where = f"{method} {path.replace(own.id, '{id}')} with a {key}"
                    self._compare(where, theirs, method, path, {key: theirs.id})

    def _compare(self, where: str, theirs: Made, method: str, path: str, body: Any) -> None:
        """The id of another project's resource must be answered like one that does not exist."""
        nothing = str(uuid.uuid4())
        with_nothing = json.loads(json.dumps([path, body]).replace(theirs.id, nothing))
        expected = self._stranger.request(method, *with_nothing)
        reply = self._stranger.request(method, path, body)
        self._check(
            reply.error == expected.error,
            where,
            f"gives {reply.status} for another project's {theirs.kind.name}, and "
            f"{expected.status} for an id that does not exist",
        )
        # An error may repeat the id that was sent.
        echoed = theirs.id if nothing in json.dumps(expected.body) else ""
        self._check_silent(where, reply, theirs, echoed)

    def _check_silent(self, where: str, reply: Reply, theirs: Made, echoed: str) -> None:
        name = str(theirs.view.get("name"))
        secrets = {theirs.id, *([name] if "-secret-" in name else [])} - {echoed}
        text = json.dumps(reply.body)
        is_silent = not any(secret in text for secret in secrets)
        self._check(is_silent, where, f"reveals another project's {theirs.kind.name}")

    def _check(self, holds: bool, where: str, otherwise: str) -> None:
        self._makers.report.check(rules.ISOLATION, holds, where, otherwise)
