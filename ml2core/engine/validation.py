"""Check a request's body against its resource's description."""

import difflib
from typing import Any

import msgspec

from ml2core.api import HTTPBadRequest, Request
from ml2core.api.parsers import parse_value

from .kind import Kind


def parse_own(kind: Kind, request: Request) -> Request:
    """For a service's own request, which may also set what clients cannot."""
    parsed = dict(request)
    for name, value in request.items():
        if not name.startswith("_") and (parser := kind.by_name[name].parse):
            parsed[name] = parse_value(name, parser, value)
    return parsed


def parse(kind: Kind, body: Any, *, creating: bool) -> Request:
    if not isinstance(body, dict):
        raise HTTPBadRequest(f"A {kind.name} must be a JSON object of attributes.")
    request = {}
    for name, value in body.items():
        attribute = kind.by_name.get(name)
        if attribute is None:
            close = difflib.get_close_matches(name[:100], kind.by_name, n=1, cutoff=0.8)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise HTTPBadRequest(f"Unrecognized attribute(s) {name[:100]!r}.{hint}")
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
    if creating:
        _complete(kind, request)
    return request


def _complete(kind: Kind, request: Request) -> None:
    for name in kind.required:
        if name not in request:
            raise HTTPBadRequest(f"Required attribute {name!r} not specified.")
    if "tenant_id" in request:
        owner = request.setdefault("project_id", request["tenant_id"])
        if owner != request["tenant_id"]:
            raise HTTPBadRequest("'project_id' and 'tenant_id' do not match.")
    # Only the service itself makes resources that are in no project.
    if request.get("project_id") == "":
        del request["project_id"]
