"""The routes by which clients learn what the server offers."""

import functools
from collections.abc import Iterator
from typing import Any

import falcon

from ml2core.api import NotAuthorized, NotFound, RequestContext
from ml2core.plugin.ml2 import Ml2Plugin

from .collection import Responder
from .extension_names import NAMES
from .wire import send


class Discovery:
    def __init__(self, plugin: Ml2Plugin) -> None:
        self._plugin = plugin

    def routes(self) -> Iterator[tuple[str, str, Responder]]:
        yield "GET", "/", _versions
        # As on every route, the client may add ".json".
        yield "GET", "/openapi", self._openapi
        yield "GET", "/v2.0", self._resources
        yield "GET", "/v2.0/extensions", self._extensions
        yield "GET", "/v2.0/extensions/{alias}", self._extension
        for path in ("/tenants", "/v2.0/tenants"):
            yield "GET", path, _no_projects
            yield "GET", path + "/{name}", _no_projects

    def _openapi(
        self, request: falcon.Request, response: falcon.Response, _: RequestContext
    ) -> None:
        send(response, self._openapi_document | {"servers": [{"url": request.prefix}]})

    @functools.cached_property
    def _openapi_document(self) -> dict[str, Any]:
        from .openapi.document import describe

        return describe(self._plugin)

    def _resources(
        self, request: falcon.Request, response: falcon.Response, _: RequestContext
    ) -> None:
        resources = [
            {
                "name": each.name,
                "collection": each.collection,
                "links": [{"rel": "self", "href": f"{request.prefix}/v2.0/{path}"}],
            }
            for each in self._plugin.engine.kinds.values()
            if "{" not in (path := each.resource.path or each.collection)
        ]
        send(response, {"resources": resources})

    def _extensions(self, _: falcon.Request, response: falcon.Response, __: RequestContext) -> None:
        send(response, {"extensions": list(map(self._describe, sorted(self._plugin.aliases)))})

    def _extension(
        self, _: falcon.Request, response: falcon.Response, __: RequestContext, alias: str
    ) -> None:
        if alias not in self._plugin.aliases:
            raise NotFound(f"Extension {alias} does not exist.", error_type="ExtensionNotFound")
        send(response, {"extension": self._describe(alias)})

    def _describe(self, alias: str) -> dict[str, Any]:
        return {
            "alias": alias,
            "name": NAMES.get(alias, alias),
            "description": self._plugin.aliases[alias],
            "updated": "2026-01-01T00:00:00-00:00",
            "links": [],
        }


def _versions(request: falcon.Request, response: falcon.Response, _: RequestContext) -> None:
    links = [{"rel": "self", "href": f"{request.prefix}/v2.0/"}]
    send(response, {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]})


def _no_projects(*_: object, **__: str) -> None:
    """Without Keystone, `openstack --project X` asks here. On 403 it takes X as an id."""
    raise NotAuthorized("This server keeps no list of projects; name one by its id.")
