"""The OpenAPI document of one server, with the plugins and drivers that it has loaded."""

import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

from ml2core.config.authentication import auth_strategy
from ml2core.engine.kind import fields_of
from ml2core.plugin.ml2 import Ml2Plugin

from . import operations, schemas
from .operations import ERRORS, LINKS, Route, content, operation, schema_named
from .schemas import TEXT, array_of, object_of

_ERROR = object_of(NeutronError=object_of(type=TEXT, message=TEXT, detail=TEXT))
_SECURITY = {
    "keystone": {"type": "apiKey", "in": "header", "name": "X-Auth-Token"},
    "http_basic": {"type": "http", "scheme": "basic"},
}


def describe(plugin: Ml2Plugin) -> dict[str, Any]:
    named, routes = {"NeutronError": _ERROR}, list(_discovery())
    for kind in plugin.engine.kinds.values():
        named[kind.name] = schemas.reply(kind)
        named[f"{kind.name}.create"] = schemas.request(kind, creating=True)
        named[f"{kind.name}.update"] = schemas.request(kind, creating=False)
        routes += [*operations.of_resource(kind), *operations.of_actions(kind, kind.actions)]
    routes += operations.of_actions(None, plugin.actions)
    error = content(schema_named("NeutronError"))
    strategy = auth_strategy(plugin.conf)
    security = {name: each for name, each in _SECURITY.items() if name == strategy}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "ml2core",
            "summary": "Neutron's API, as this server offers it",
            "version": version("ml2core"),
        },
        "security": [{name: []} for name in security],
        "paths": _paths(routes),
        "components": {
            "schemas": named,
            "responses": {s: {"description": text, "content": error} for s, text in ERRORS.items()},
            "securitySchemes": security,
        },
    }


def _discovery() -> Iterator[Route]:
    extension = object_of(alias=TEXT, name=TEXT, description=TEXT, updated=TEXT, links=LINKS)
    versions = object_of(versions=array_of(object_of(id=TEXT, status=TEXT, links=LINKS)))
    resources = object_of(resources=array_of(object_of(name=TEXT, collection=TEXT, links=LINKS)))
    yield "GET", "/", operation("List the API's versions", "discovery", versions) | {"security": []}
    for path, summary, reply in (
        ("/v2.0", "List the kinds of resource", resources),
        ("/v2.0/extensions", "List the extensions", object_of(extensions=array_of(extension))),
        ("/v2.0/extensions/{alias}", "Show one extension", object_of(extension=extension)),
    ):
        yield "GET", path, operation(summary, "discovery", reply)


def _paths(routes: Iterable[Route]) -> dict[str, dict[str, Any]]:
    paths: dict[str, dict[str, Any]] = {}
    spellings: dict[str, str] = {}
    taken: set[str] = set()
    for method, template, described in routes:
        # To OpenAPI, two paths that differ only in their fields' names are one.
        path = spellings.setdefault(re.sub(r"\{\w+\}", "{}", template), template)
        words = re.findall(r"[A-Za-z0-9]+", path.removeprefix("/v2.0").replace("{", "by_"))
        name = "_".join([method.lower(), *(words or ["versions" if path == "/" else "resources"])])
        while name in taken:
            name += "_"
        taken.add(name)
        fields = [
            {"name": field, "in": "path", "required": True, "schema": TEXT | {"minLength": 1}}
            for field in fields_of(path)
        ]
        paths.setdefault(path, {})[method.lower()] = described | {
            "operationId": name,
            "parameters": fields + described["parameters"],
        }
    return paths
