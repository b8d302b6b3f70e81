"""Check what arrives from the bus."""

import dataclasses
from typing import Annotated, Any

import msgspec

from ml2core.api import Filters, InvalidInput, RequestContext

#: In the context of a fanout cast that concerns one host.
FOR_HOST = "ml2core_for_host"

_CONTEXT_FIELDS = {"project_id": str, "user_id": str, "is_admin": bool}
# The databases limit how many values one statement may have.
_FILTER_VALUES = Annotated[list[str | int | bool | None], msgspec.Meta(max_length=20_000)]


def checked(name: str, value: object, shape: Any) -> Any:
    """Convert an argument to a type such as `list[str]`, or raise `InvalidInput`."""
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"Invalid argument {name}: {error}.") from None


def as_filters(name: str, value: object) -> Filters:
    """On the bus a filter may be one value, not only a list."""
    given = checked(name, value, dict[str, Any] | None) or {}
    return {
        key: checked(f"{name}[{key!r}]", each if isinstance(each, list) else [each], _FILTER_VALUES)
        for key, each in given.items()
    }


def as_service(context: RequestContext) -> RequestContext:
    """Anyone who can use the broker is trusted, and sees every project's resources."""
    return context if context.is_admin else dataclasses.replace(context, is_admin=True)


def context_from(values: dict[str, Any]) -> RequestContext:
    """Senders' contexts differ, and only inform: what does not fit keeps its default."""
    kept = {k: values[k] for k, kind in _CONTEXT_FIELDS.items() if isinstance(values.get(k), kind)}
    if isinstance(roles := values.get("roles"), list):
        kept["roles"] = tuple(map(str, roles))
    request_id = values.get("request_id")
    if isinstance(request_id, str) and request_id.isprintable() and 0 < len(request_id) <= 64:
        kept["request_id"] = request_id
    return RequestContext(**kept)
