"""OpenAPI's operations for the routes of a resource, and for actions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml2core.api import Action, RequestContext
from ml2core.engine.kind import Kind

from ..collection import MAX_BULK, action_bases
from .schemas import TEXT, Schema, array_of, filter_value, object_of

#: The method, the path and OpenAPI's operation.
Route = tuple[str, str, dict[str, Any]]

ERRORS = {
    "400": "The request is malformed, or has a value that cannot be used.",
    "401": "The credentials are missing or wrong.",
    "403": "The policy does not allow it.",
    "404": "Something that it names does not exist, or the caller cannot see it.",
    "405": "The path does not take this method.",
    "409": "It conflicts with what exists, or exceeds a quota.",
    "412": "The resource is not at the revision that If-Match names.",
    "413": "The body is too large.",
    "500": "A driver or the server has failed. The log has the cause.",
    "503": "The database is unreachable, or a pool is exhausted.",
}
LINKS = array_of(object_of(rel=TEXT, href=TEXT))
_OBJECT: Schema = {"type": "object"}
_IF_MATCH = {
    "name": "If-Match",
    "in": "header",
    "description": "Act only if the resource is at this revision.",
    "schema": {"type": "string", "pattern": "^revision_number=[0-9]+$"},
}


def schema_named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def content(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def operation(
    summary: str,
    tag: str,
    reply: Mapping[str, Any] | None,
    *,
    status: int = 200,
    body: Mapping[str, Any] | None = None,
    parameters: Sequence[Mapping[str, Any]] = (),
) -> dict[str, Any]:
    responses: dict[str, Any] = {"204": {"description": "Done."}}
    if reply is not None:
        responses = {str(status): {"description": "Done.", "content": content(reply)}}
    responses |= {each: {"$ref": f"#/components/responses/{each}"} for each in ERRORS}
    sent = {"requestBody": {"required": True, "content": content(body)}} if body else {}
    described = {"summary": summary, "tags": [tag], "parameters": list(parameters)}
    return described | sent | {"responses": responses}


def of_resource(kind: Kind) -> Iterator[Route]:
    name, plural = kind.name, kind.collection
    path = f"/v2.0/{kind.resource.path or plural}"
    shown, new = schema_named(name), schema_named(f"{name}.create")
    one, many = object_of(**{name: shown}), object_of(**{plural: array_of(shown)})
    fields = _query("fields", array_of(TEXT), "Show only these attributes.")
    revision = [_IF_MATCH] if "revision_number" in kind.by_name else []

    page = many | {"properties": many["properties"] | {f"{plural}_links": LINKS}}
    # An attribute that has the name of a fixed parameter cannot be filtered by.
    asked = {each["name"]: each for each in (*_filters(kind), fields, *_paging(kind))}
    yield "GET", path, operation(f"List {plural}", plural, page, parameters=[*asked.values()])

    bulk = object_of(**{plural: array_of(new, minItems=1, maxItems=MAX_BULK)})
    body, made = {"oneOf": [object_of(**{name: new}), bulk]}, {"oneOf": [one, many]}
    summary = f"Create one {name}, or several at once"
    yield "POST", path, operation(summary, plural, made, status=201, body=body)

    path += "/{id}"
    body = object_of(**{name: schema_named(f"{name}.update")})
    yield "GET", path, operation(f"Show one {name}", plural, one, parameters=[fields])
    yield "PUT", path, operation(f"Update one {name}", plural, one, body=body, parameters=revision)
    yield "DELETE", path, operation(f"Delete one {name}", plural, None, parameters=revision)


def of_actions(kind: Kind | None, actions: Sequence[Action]) -> Iterator[Route]:
    for action in actions:
        path = action.path.lstrip("/")
        parameters = [_query(name, array_of(TEXT)) for name in action.query]
        if kind and "revision_number" in kind.by_name and action.method != "GET" and "{id}" in path:
            parameters.append(_IF_MATCH)
        for base in action_bases(kind):
            described = operation(
                f"{action.method} {path}",
                kind.collection if kind else path.partition("/")[0],
                action.reply or _OBJECT,
                status=action.status,
                body=action.body,
                parameters=parameters,
            )
            described["description"] = f"The policy's rule is `{action.rule}`."
            if action.reply is None:
                described["responses"]["204"] = {"description": "Done, with nothing to tell."}
            if action.body is None and action.method in ("POST", "PUT", "PATCH"):
                described["requestBody"] = {"content": content(_OBJECT)}
            yield action.method, base + path, described


def _filters(kind: Kind) -> list[dict[str, Any]]:
    values = {name: filter_value(kind, a) for name, a in kind.by_name.items() if a.visible}
    values |= {name: TEXT for name in kind.filters(RequestContext()) if name not in values}
    return [_query(name, array_of(value)) for name, value in values.items()]


def _paging(kind: Kind) -> list[dict[str, Any]]:
    keys = [str(name) for name in kind.rows.columns if not name.startswith("_")]
    directions = array_of(TEXT | {"enum": ["asc", "desc"]})
    return [
        _query("sort_key", array_of(TEXT | {"enum": keys}), "Sort by these attributes."),
        _query("sort_dir", directions, "One for each sort_key."),
        _query("limit", {"type": "integer", "minimum": 0}, "The size of a page; 0 is no limit."),
        _query("marker", TEXT, "The id after which the page starts."),
        _query("page_reverse", {"type": "boolean"}, "The page ends before the marker."),
    ]


def _query(name: str, schema: Schema, description: str = "") -> dict[str, Any]:
    parameter = {"name": name, "in": "query", "schema": schema}
    return parameter | ({"description": description} if description else {})
