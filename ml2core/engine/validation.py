"""Check a request's body against its resource's description."""

import difflib
from collections.abc import Iterable
from typing import Any

import msgspec
import sqlalchemy as sa

from ml2core.api import Attribute, HTTPBadRequest, Request, parsers
from ml2core.api.parsers import parse_value

from .kind import Kind, stored_type


def parse_own(kind: Kind, request: Request, *, creating: bool = False) -> Request:
    """For a service's own request, which may also set what clients cannot."""
    parsed = dict(request)
    for name, value in request.items():
        if not name.startswith("_") and (parser := _attribute(kind, name).parse):
            parsed[name] = parse_value(name, parser, value)
            _check_fits(kind, name, parsed[name])
    if creating:
        # A service cannot know what other plugins require of clients.
        needed = [each.name for each in kind.resource.attributes if each.required]
        _require(request, [*needed, *([kind.parent.path] if kind.parent else [])])
    return parsed


def parse(kind: Kind, body: Any, *, creating: bool) -> Request:
    if not isinstance(body, dict):
        raise HTTPBadRequest(f"A {kind.name} must be a JSON object of attributes.")
    request = {}
    for name, value in body.items():
        attribute = _attribute(kind, name)
        if attribute.parse is None or not (
            attribute.allow_post if creating else attribute.allow_put
        ):
            raise HTTPBadRequest(
                f"Attribute {name!r} not allowed in POST."
                if creating
                else f"Cannot update read-only attribute {name}."
            )
        request[name] = parse_value(name, attribute.parse, value)
        # An extension's own parser may let through what JSON in UTF-8 cannot hold.
        parse_value(name, msgspec.json.encode, request[name])
        _check_fits(kind, name, request[name])
    if creating:
        _complete(kind, request)
    return request


def _attribute(kind: Kind, name: str) -> Attribute:
    if name not in kind.by_name:
        close = difflib.get_close_matches(name[:100], kind.by_name, n=1, cutoff=0.8)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise HTTPBadRequest(f"Unrecognized attribute(s) {name[:100]!r}.{hint}")
    return kind.by_name[name]


def _check_fits(kind: Kind, name: str, value: Any) -> None:
    """A parser may take more than its column does, and only SQLite would store that."""
    if (column := kind.rows.columns.get(name)) is None:
        return
    stored = stored_type(column)
    if isinstance(value, str) and isinstance(stored, sa.String):
        parse_value(name, parsers.text(stored.length or len(value)), value)
    elif type(value) is int and isinstance(stored, sa.Integer):
        is_small, is_big = isinstance(stored, sa.SmallInteger), isinstance(stored, sa.BigInteger)
        limit = 2 ** (15 if is_small else 63 if is_big else 31)
        parse_value(name, parsers.integer(-limit, limit - 1), value)


def _require(request: Request, names: Iterable[str]) -> None:
    for name in names:
        if name not in request:
            raise HTTPBadRequest(f"Required attribute {name!r} not specified.")


def _complete(kind: Kind, request: Request) -> None:
    _require(request, kind.required)
    if "tenant_id" in request:
        owner = request.setdefault("project_id", request["tenant_id"])
        if owner != request["tenant_id"]:
            raise HTTPBadRequest("'project_id' and 'tenant_id' do not match.")
    # Only the service itself makes resources that are in no project.
    if request.get("project_id") == "":
        del request["project_id"]
