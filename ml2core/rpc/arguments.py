"""Check what arrives from the bus."""

from typing import Any

import msgspec

from ml2core.api import InvalidInput, RequestContext

_CONTEXT_FIELDS = {
    "project_id": str | None,
    "user_id": str | None,
    "roles": tuple[str, ...],
    "is_admin": bool,
}


def checked(name: str, value: object, shape: Any) -> Any:
    """Convert an argument to a type such as `list[str]`, or raise `InvalidInput`."""
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"Invalid argument {name}: {error}.") from None


def context_from(values: dict[str, Any]) -> RequestContext:
    """Senders' contexts differ, and only inform: what does not fit keeps its default."""
    kept: dict[str, Any] = {}
    for name, shape in _CONTEXT_FIELDS.items():
        try:
            kept[name] = checked(name, values[name], shape)
        except (KeyError, InvalidInput):
            continue
    request_id = values.get("request_id")
    if isinstance(request_id, str) and request_id.isprintable() and 0 < len(request_id) <= 64:
        kept["request_id"] = request_id
    return RequestContext(**kept)
