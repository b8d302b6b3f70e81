"""Check a request's body against its resource's description."""

import difflib
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from ml2core.api import ApiError, BadRequest

from .resource import Request, Resource

_T = TypeVar("_T")


class HTTPBadRequest(BadRequest):
    """Neutron's type for a request that is malformed, whatever the state of the database."""


def parse_value(name: str, parse: Callable[[Any], _T], value: Any) -> _T:
    """Run a parser, and name the attribute in its complaint."""
    try:
        return parse(value)
    except ApiError as error:
        if isinstance(error, ValueError):
            error.message = f"Invalid input for {name}. Reason: {error.message}."
            error.args = (error.message,)
        raise
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError) as error:
        raise HTTPBadRequest(f"Invalid input for {name}. Reason: {error}.") from None


def parse(resource: Resource, body: Any, *, creating: bool) -> Request:
    if not isinstance(body, dict):
        raise HTTPBadRequest(f"A {resource.name} must be a JSON object of attributes.")
    request = {}
    for name, value in body.items():
        attribute = resource.by_name.get(name)
        if attribute is None:
            close = difflib.get_close_matches(name[:100], resource.by_name, n=1, cutoff=0.8)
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
        _complete(resource, request)
    return request


def _complete(resource: Resource, request: Request) -> None:
    for name in resource.required:
        if name not in request:
            raise HTTPBadRequest(f"Required attribute {name!r} not specified.")
    if "tenant_id" in request:
        owner = request.setdefault("project_id", request["tenant_id"])
        if owner != request["tenant_id"]:
            raise HTTPBadRequest("'project_id' and 'tenant_id' do not match.")
    # Only the service itself makes resources that are in no project.
    if request.get("project_id") == "":
        del request["project_id"]
