"""Authentication: from a request's headers to the caller."""

import hashlib
import hmac
import ipaddress
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from oslo_config import cfg

from ml2core import config
from ml2core.api import ApiError, ConfigError, NotAuthorized, ServiceUnavailable
from ml2core.config.authentication import auth_strategy

LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Caller:
    project_id: str
    user_id: str | None
    roles: tuple[str, ...]
    #: Of the service that acts on the user's behalf, if one does.
    service_roles: tuple[str, ...] = ()


class HTTPUnauthorized(ApiError):
    status = 401
    default_message = "The request needs valid credentials."

    def __init__(self, challenge: str) -> None:
        super().__init__()
        self.headers = {"WWW-Authenticate": challenge}


#: Takes the WSGI environment.
Identify = Callable[[Mapping[str, Any]], Caller]

#: Without Keystone there are no projects or roles: Neutron's stand-in project, and every role.
ANONYMOUS = Caller("fake_project_id", None, ("admin", "service", "manager", "member", "reader"))


def make_identify(conf: cfg.ConfigOpts) -> Identify | None:
    """None for no authentication. Refuses what would leave the API open by accident."""
    strategy = auth_strategy(conf)
    if strategy == "keystone":
        return _Keystone(conf)
    if strategy == "http_basic":
        return _Basic(conf)
    if strategy is None and not _is_loopback(conf.bind_host):
        raise ConfigError(
            f"{config.location(conf, 'DEFAULT', 'bind_host')}: {conf.bind_host} is not a loopback "
            "address, and the API has no authentication. Set [DEFAULT] auth_strategy to keystone "
            "or http_basic or, to let every caller do everything, write auth_strategy = noauth."
        )
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class _Keystone:
    """Shows keystonemiddleware a request's tokens, and no other header that a client sent."""

    _SHOWN = ("HTTP_X_AUTH_TOKEN", "HTTP_X_SERVICE_TOKEN", "REQUEST_METHOD", "PATH_INFO")

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        where = config.location(conf, "DEFAULT", "auth_strategy")
        try:
            from keystonemiddleware import auth_token
        except ImportError:
            raise ConfigError(
                f"{where}: keystone needs keystonemiddleware; install ml2core with its "
                "'keystone' extra."
            ) from None
        if not config.sections(conf).get("keystone_authtoken", {}).keys() & {
            "auth_type",
            "auth_plugin",
            "auth_section",
        }:
            raise ConfigError(
                f"{where}: keystone needs [keystone_authtoken] with auth_type, auth_url and the "
                "service's credentials."
            )
        # Whatever the file says, a request without a valid token must not get through.
        settings = {
            "oslo_config_config": conf,
            "delay_auth_decision": False,
            "include_service_catalog": False,
        }
        try:
            self._middleware = auth_token.AuthProtocol(self._accept, settings)
        except Exception as error:
            raise ConfigError(f"[keystone_authtoken] cannot be used: {error}") from None

    @staticmethod
    def _accept(environ: dict[str, Any], start_response: Any) -> list[bytes]:
        start_response("204 No Content", [])
        return []

    def __call__(self, environ: Mapping[str, Any]) -> Caller:
        from webob import Request

        request = Request.blank("/")
        request.environ.update((name, environ[name]) for name in self._SHOWN if name in environ)
        try:
            verdict = request.get_response(self._middleware)
        except Exception as error:
            LOG.error("cannot check a token: %s: %s", type(error).__name__, error)
            verdict = None
        if verdict is not None and verdict.status_code == 401:
            raise HTTPUnauthorized(verdict.headers.get("WWW-Authenticate", "Keystone"))
        if verdict is None or verdict.status_code != 204:
            raise ServiceUnavailable("Keystone cannot check the token now. Try again shortly.")
        found = request.headers
        if not found.get("X-Project-Id"):
            raise NotAuthorized(
                "The token must be scoped to a project.", error_type="PolicyNotAuthorized"
            )
        roles, service_roles = (
            tuple(filter(None, (found.get(name) or "").split(",")))
            for name in ("X-Roles", "X-Service-Roles")
        )
        return Caller(found["X-Project-Id"], found["X-User-Id"], roles, service_roles)


class _Basic:
    """Every user in the htpasswd file may do everything, as in a standalone Ironic."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        from oslo_middleware import basic_auth

        self._library = basic_auth
        self._path: str = conf.oslo_middleware.http_basic_auth_user_file
        try:
            basic_auth.validate_auth_file(self._path)
        except Exception:
            where = config.location(conf, "oslo_middleware", "http_basic_auth_user_file")
            raise ConfigError(
                f"{where}: {self._path} cannot be read, or has a password that is not in bcrypt. "
                "Write it with `htpasswd -B`."
            ) from None
        # bcrypt is slow by design, so an accepted header is remembered until the file changes.
        self._key = os.urandom(32)
        self._accepted: dict[tuple[bytes, int, int], Caller] = {}

    def __call__(self, environ: Mapping[str, Any]) -> Caller:
        try:
            state = os.stat(self._path)
            token = self._library.parse_header(dict(environ))
            digest = hmac.digest(self._key, token.encode(), hashlib.sha256)
            key = (digest, state.st_mtime_ns, state.st_size)
            if (caller := self._accepted.get(key)) is None:
                user, password = self._library.parse_token(token)
                self._library.authenticate(self._path, user, password)
                if len(self._accepted) >= 1000:
                    self._accepted.clear()
                caller = self._accepted[key] = Caller(ANONYMOUS.project_id, user, ANONYMOUS.roles)
        except OSError as error:
            LOG.error("cannot read %s: %s", self._path, error.strerror)
            raise ServiceUnavailable("The server cannot check passwords now.") from None
        except Exception:
            raise HTTPUnauthorized('Basic realm="ml2core"') from None
        return caller
