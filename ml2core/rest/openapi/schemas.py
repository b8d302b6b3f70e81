"""JSON Schemas of what a client sends for a resource, and of what it gets back."""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from ml2core.api import ATTR_NOT_SPECIFIED, Attribute
from ml2core.api.parsers import schema_of
from ml2core.engine.kind import Kind, fields_of, stored_type

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
_COLUMN_TYPES = {sa.Boolean: "boolean", sa.Integer: "integer", sa.String: "string"}
_VALUE_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


def object_of(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def array_of(items: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": items, **limits}


def request(kind: Kind, *, creating: bool) -> Schema:
    """The attributes of a POST or a PUT."""
    in_url = fields_of(kind.resource.path or "")
    allowed = [
        each
        for each in kind.by_name.values()
        if each.parse and (each.allow_post if creating else each.allow_put)
        if each.name not in in_url
    ]
    return {
        "type": "object",
        "properties": {each.name: _sent(kind, each, creating) for each in allowed},
        "required": [each.name for each in allowed if creating and each.required],
        "additionalProperties": False,
    }


def reply(kind: Kind) -> Schema:
    """It requires no attribute, since `fields` and the policy may leave out any."""
    shown = {name: _shown(kind, each) for name, each in kind.by_name.items() if each.visible}
    return {"type": "object", "properties": shown}


def filter_value(kind: Kind, attribute: Attribute) -> Schema:
    """A query has only text, but the server reads a number or a boolean from it."""
    types = set(_types_of(_shown(kind, attribute))) - {"null"}
    return {"type": types.pop()} if types in ({"boolean"}, {"integer"}) else TEXT


def _sent(kind: Kind, attribute: Attribute, creating: bool) -> Schema:
    schema = dict(schema_of(attribute.parse))
    if "enum" in schema:
        schema |= _typed(_types_of(schema))
    if creating and not attribute.inherit and _takes_own_default(attribute):
        schema["default"] = attribute.default
    if named := [each.kind for each in kind.references if each.path == attribute.name]:
        schema["description"] = f"Refers to a {named[0]} by its id."
    return schema


def _takes_own_default(attribute: Attribute) -> bool:
    """A default such as null may be a value that no client can send."""
    if attribute.default is ATTR_NOT_SPECIFIED:
        return False
    schema = schema_of(attribute.parse)
    if "enum" in schema:
        return attribute.default in schema["enum"]
    # Limits of text, lists and objects may well rule out the empty default.
    if not isinstance(attribute.default, int | None):
        return False
    fits = schema.get("minimum", 0) <= (attribute.default or 0) <= schema.get("maximum", 1)
    return fits and _VALUE_TYPES.get(type(attribute.default)) in _types_of(schema)


def _shown(kind: Kind, attribute: Attribute) -> Schema:
    """Only types: a parser's limits bind clients, not the server nor an imported database."""
    column, default = kind.rows.columns.get(attribute.name), attribute.default
    has_default = default is not ATTR_NOT_SPECIFIED and default is not None
    own = [_VALUE_TYPES.get(type(default), "")] if has_default else []
    schema = _shape(schema_of(attribute.parse))
    types = _types_of(schema)
    is_always_set = bool(types and (has_default or attribute.required))
    if not types and column is not None:
        types = [name for t, name in _COLUMN_TYPES.items() if isinstance(stored_type(column), t)]
    if not types:
        # A default of 0 does not rule out 0.5.
        types = own = ["number" if each == "integer" else each for each in own]
    if not types:
        return {}
    if column is not None and not column.nullable and default is not None and not attribute.parse:
        is_always_set = True
    return schema | _typed([*types, *own, *([] if is_always_set else ["null"])])


def _shape(schema: Mapping[str, Any]) -> Schema:
    """The schema without its limits."""
    if not (shape := _typed(_types_of(schema))):
        return {}
    for each in schema.get("anyOf", [schema]):
        if "items" in each:
            shape["items"] = _shape(each["items"])
        if "properties" in each:
            shape["properties"] = {key: _shape(one) for key, one in each["properties"].items()}
    return shape


def _types_of(schema: Mapping[str, Any]) -> list[str]:
    """The JSON types that it allows; none if it does not say."""
    if "anyOf" in schema:
        choices = [_types_of(each) for each in schema["anyOf"]]
        return [name for each in choices for name in each] if all(choices) else []
    if "enum" in schema:
        return [_VALUE_TYPES.get(type(each), "") for each in schema["enum"]]
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def _typed(types: Iterable[str]) -> Schema:
    names = list(dict.fromkeys(types))
    return {"type": names if len(names) > 1 else names[0]} if names and all(names) else {}
