"""The WSGI application: routing, the request's id, and its line in the log."""

import itertools
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import falcon

from ml2core import logs
from ml2core.access.gate import Gate
from ml2core.api import ConfigError
from ml2core.plugin.ml2 import Ml2Plugin

from . import tls
from .collection import Collection, Responder, action_routes
from .discovery import Discovery
from .monitoring import Monitoring
from .spelling import Spellings
from .wire import read_json, send_error

LOG = logging.getLogger(__name__)

# What a client or a monitor may ask without credentials.
_PUBLIC_PATHS = ("/", "/healthcheck", "/metrics")


class _Route:
    """One path. Its fields are numbered, since falcon wants one name for each position."""

    def __init__(self) -> None:
        self.template = ""
        self.methods: dict[str, tuple[Responder, list[str]]] = {}

    def __call__(self, request: falcon.Request, response: falcon.Response, **fields: str) -> None:
        request.context.route = self.template
        if request.method not in self.methods:
            raise falcon.HTTPMethodNotAllowed(self.methods)
        respond, names = self.methods[request.method]
        guard = request.context.guard = request.context.gate.admit(
            request.context.caller,
            request.context.request_id,
            lambda: [fields, read_json(request)],
        )
        respond(
            request, response, guard.context, **{n: fields[f"f{i}"] for i, n in enumerate(names)}
        )

    on_get = on_post = on_put = on_delete = on_patch = on_head = __call__


class Application:
    def __init__(self, plugin: Ml2Plugin) -> None:
        self.monitoring = Monitoring(plugin)
        self._plugin = plugin
        self._falcon = falcon.App(middleware=[self])
        self._falcon.req_options.strip_url_path_trailing_slash = True
        for error in (Exception, falcon.HTTPError):
            self._falcon.add_error_handler(error, send_error)
        # Probes and scrapers bring no credentials.
        for name in ("healthcheck", "metrics"):
            self._falcon.add_route(f"/{name}", self.monitoring, suffix=name)
        self._spellings = Spellings()
        self._routes: dict[str, _Route] = defaultdict(_Route)
        self.add_routes(Discovery(plugin).routes())
        for kind in plugin.engine.kinds.values():
            self.add_routes(Collection(plugin.engine, kind).routes())
        self.add_routes(action_routes(plugin.engine, None, plugin.actions))

    def secure(self) -> None:
        """Check and apply the options on access. Until then the application answers no request.

        It is a step of its own, so that `ml2 db upgrade` and similar commands need no certificate.
        """
        conf = self._plugin.conf
        tls.settings(conf)
        self.gate = Gate(self._plugin)
        self._wsgi: Callable[..., Iterable[bytes]] = self._falcon
        if conf.oslo_middleware.enable_proxy_headers_parsing:
            from oslo_middleware import HTTPProxyToWSGI

            self._wsgi = HTTPProxyToWSGI(self._falcon, conf)

    def add_routes(self, routes: Iterable[tuple[str, str, Responder]]) -> None:
        for method, template, respond in routes:
            parts, numbers = self._spellings.add(template).split("/"), itertools.count()
            names = [part[1:-1] for part in parts if part.startswith("{")]
            path = "/".join(f"{{f{next(numbers)}}}" if p.startswith("{") else p for p in parts)
            route = self._routes[path]
            if method in route.methods:
                raise ConfigError(
                    f"two routes are {method} {template}. Change the path of the plugin's resource "
                    "or action, or take the plugin out of [DEFAULT] service_plugins."
                )
            if not route.methods:
                route.template = template
                self._falcon.add_route(path, route)
            route.methods[method] = respond, names

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        callers_id = environ.get("HTTP_X_OPENSTACK_REQUEST_ID", "")
        with logs.serving(f"req-{uuid.uuid4()}"), logs.called_by(callers_id):
            return self._wsgi(environ, start_response)

    def process_request(self, request: falcon.Request, response: falcon.Response) -> None:
        request.context.started = time.perf_counter()
        request.context.request_id = logs.current_request_id()
        response.set_header("X-Openstack-Request-Id", request.context.request_id)
        if "/tags/" not in request.path:
            request.path = request.path.removesuffix(".json")
        request.path = self._spellings.as_routed(request.path)
        public = request.path in _PUBLIC_PATHS
        request.context.gate = self.gate
        request.context.caller = None if public else self.gate.identify(request.env)

    def process_response(
        self, request: falcon.Request, response: falcon.Response, resource: object, succeeded: bool
    ) -> None:
        seconds, status = time.perf_counter() - request.context.started, response.status_code
        caller = request.context.get("caller")
        LOG.info(
            "%s %r %d %.1f ms client=%r user=%r project=%r",
            *(request.method, request.path, status, seconds * 1000, request.remote_addr),
            *((caller.user_id, caller.project_id) if caller else (None, None)),
        )
        route = request.context.get("route") or request.uri_template or "unknown"
        self.monitoring.observe_request(request.method, route, status, seconds)
