"""Authentication: from a request's headers to the caller."""

import hashlib
import hmac
import ipaddress
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

from oslo_config import cfg

from ml2core import config
from ml2core.api import ConfigError, ServiceUnavailable
from ml2core.config.authentication import auth_strategy

from .caller import Caller, HTTPUnauthorized

LOG = logging.getLogger(__name__)


#: Takes the WSGI environment.
Identify = Callable[[Mapping[str, Any]], Caller]

#: Without Keystone there are no projects or roles: Neutron's stand-in project, and every role.
ANONYMOUS = Caller("fake_project_id", None, ("admin", "service", "manager", "member", "reader"))


def make_identify(conf: cfg.ConfigOpts) -> Identify | None:
    """None for no authentication. Refuses what would leave the API open by accident."""
    strategy = auth_strategy(conf)
    if strategy == "keystone":
        from .keystone import Keystone

        return Keystone(conf)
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
                caller = Caller(
                    ANONYMOUS.project_id, user, ANONYMOUS.roles, details={"user_name": user}
                )
                self._accepted[key] = caller
        except OSError as error:
            LOG.error("cannot read %s: %s", self._path, error.strerror)
            raise ServiceUnavailable("The server cannot check passwords now.") from None
        except Exception:
            raise HTTPUnauthorized('Basic realm="ml2core"') from None
        return caller
