"""Callers who bring a Keystone token, which keystonemiddleware checks."""

import contextvars
import importlib
import logging
import os
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

from oslo_config import cfg
from oslo_context.context import RequestContext
from webob import Request

from ml2core import config
from ml2core.api import ConfigError, NotAuthorized, ServiceUnavailable

from .caller import Caller, HTTPUnauthorized

LOG = logging.getLogger(__name__)

_SECTION = "keystone_authtoken"
_EXTRA = "ml2core with its 'keystone' extra"
#: Then a client gets 503. The library's own waits add up: it retries, and logs in under a lock.
PATIENCE_SECONDS = 25
_CHECKS_AT_ONCE = 200
_TOKENS = ("HTTP_X_AUTH_TOKEN", "HTTP_X_SERVICE_TOKEN")
_REMEMBER_SECONDS, _MOST_REMEMBERED = 10, 10_000


class Keystone:
    """Shows keystonemiddleware a request's tokens, and no other header that a client sent."""

    _SHOWN = (*_TOKENS, "REQUEST_METHOD", "PATH_INFO")

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        where = config.location(conf, "DEFAULT", "auth_strategy")
        _need("keystonemiddleware", where)
        from keystonemiddleware import auth_token

        written = config.sections(conf).get(_SECTION, {})
        if not written.keys() & {"auth_type", "auth_plugin", "auth_section"}:
            raise ConfigError(
                f"{where}: keystone needs [{_SECTION}] with auth_type, auth_url and the "
                "service's credentials."
            )
        # Whatever the file says, a request without a valid token must not get through, and an
        # application credential's access rules cannot be checked without the catalog.
        settings = {
            "oslo_config_config": conf,
            "delay_auth_decision": False,
            "include_service_catalog": True,
        }
        # By default it would wait for a frozen Keystone indefinitely.
        if "http_connect_timeout" not in written:
            settings["http_connect_timeout"] = 10
        self._checkers = ThreadPoolExecutor(_CHECKS_AT_ONCE, "keystone")
        try:
            self._middleware = auth_token.AuthProtocol(self._accept, settings)
            conf.set_default("service_type", "network", _SECTION)
            _check_files(conf)
            _check_cache(conf)
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(f"[{_SECTION}] cannot be used: {error}") from None
        # The library's cache costs more than a show. A revoked token lasts so much longer.
        self._remember_seconds = min(_REMEMBER_SECONDS, conf[_SECTION].token_cache_time / 10)
        self._remembered: dict[tuple[str | None, ...], tuple[float, Caller]] = {}

    @staticmethod
    def _accept(environ: dict[str, Any], start_response: Any) -> list[bytes]:
        start_response("204 No Content", [])
        return []

    def __call__(self, environ: Mapping[str, Any]) -> Caller:
        tokens = tuple(map(environ.get, _TOKENS))
        if (known := self._remembered.get(tokens)) and time.time() < known[0]:
            return known[1]
        checked = self._check(environ)
        caller = _caller(RequestContext.from_environ(checked, overwrite=False))
        plugin = checked["keystone.token_auth"]
        infos = [each for each in (plugin.user, plugin.service) if each]
        # Access rules allow a token only for some methods and paths.
        if not any(each.application_credential_id for each in infos):
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            ends = [time.time() + self._remember_seconds, *(i.expires.timestamp() for i in infos)]
            # From its second use on, so that the library's cache, which servers share, has it too.
            self._remembered[tokens] = min(ends) if known else 0, caller
        return caller

    def _check(self, environ: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the environment as keystonemiddleware has completed it."""
        request = Request.blank("/")
        request.environ.update((name, environ[name]) for name in self._SHOWN if name in environ)
        context = contextvars.copy_context()
        check = self._checkers.submit(context.run, request.get_response, self._middleware)
        try:
            verdict = check.result(PATIENCE_SECONDS)
        except Exception as error:
            cause = error if check.done() else f"no answer from Keystone in {PATIENCE_SECONDS} s"
            LOG.error("cannot check a token: %s: %s", type(error).__name__, cause)
            check.cancel()
            verdict = None
        if verdict is not None and verdict.status_code == 401:
            raise HTTPUnauthorized(verdict.headers.get("WWW-Authenticate", "Keystone"))
        if verdict is None or verdict.status_code != 204:
            raise ServiceUnavailable("Keystone cannot check the token now. Try again shortly.")
        return dict(request.environ)


def _caller(token: RequestContext) -> Caller:
    if not token.project_id:
        raise NotAuthorized(
            "The token must be scoped to a project.", error_type="PolicyNotAuthorized"
        )
    details = {
        **token.to_policy_values(),
        "user_name": token.user_name,
        "project_name": token.project_name,
        "user_domain_name": token.user_domain_name,
        "project_domain_name": token.project_domain_name,
        # Older policy files use these names.
        "tenant_name": token.project_name,
        "domain": token.domain_id,
        "user_domain": token.user_domain_id,
        "project_domain": token.project_domain_id,
    }
    roles, service_roles = tuple(token.roles), tuple(token.service_roles)
    return Caller(token.project_id, token.user_id, roles, service_roles, details)


def _check_files(conf: cfg.ConfigOpts) -> None:
    for option in ("cafile", "certfile", "keyfile"):
        if (path := conf[_SECTION][option]) and not os.access(path, os.R_OK):
            where = config.location(conf, _SECTION, option)
            raise ConfigError(f"{where}: {path} cannot be read. Check the path and its owner.")


def _check_cache(conf: cfg.ConfigOpts) -> None:
    """keystonemiddleware sets up its cache at the first request, which is too late to fail."""
    options = conf[_SECTION]
    if options.cache_security_strategy.lower() == "encrypt":
        _need("cryptography", f"[{_SECTION}] memcache_security_strategy")
    where = config.location(conf, _SECTION, "memcached_servers")
    if options.use_oslo_cache:
        import oslo_cache

        oslo_cache.configure(conf)
        oslo_cache.configure_cache_region(conf, oslo_cache.create_region())
    elif options.memcached_servers:
        if options.memcache_sasl_enabled or options.memcache_tls_enabled:
            _need("bmemcached", where, "python-binary-memcached")
        try:
            # It reads the addresses, and connects only when it is used.
            _need("memcache", where).Client(options.memcached_servers)
        except ValueError:
            raise ConfigError(
                f"{where}: write each server as HOST:PORT, or as inet6:[ADDRESS]:PORT."
            ) from None


def _need(module: str, where: str, package: str = _EXTRA) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(f"{where}: this needs the module {module}; install {package}.") from None
