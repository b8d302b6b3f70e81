"""Who may call the API."""

import ipaddress

import falcon
from oslo_config import cfg

from ml2core import config
from ml2core.api import ConfigError, RequestContext

# Neutron's name for the owner of what an anonymous caller creates.
_ANONYMOUS_PROJECT = "fake_project_id"


def check(conf: cfg.ConfigOpts) -> None:
    """Refuse a configuration under which the API would be open by accident."""
    strategy = conf.auth_strategy
    where = config.location(conf, "DEFAULT", "auth_strategy")
    if strategy == "noauth":
        return
    if strategy or any(config.sections(conf).get("keystone_authtoken", {}).values()):
        asked = repr(strategy) if strategy else "keystone, as [keystone_authtoken] is filled in"
        raise ConfigError(
            f"{where} is {asked}, but this release has no authentication. To let every caller do "
            "everything, write auth_strategy = noauth."
        )
    if not _is_loopback(conf.bind_host):
        raise ConfigError(
            f"{config.location(conf, 'DEFAULT', 'bind_host')}: {conf.bind_host} is not a loopback "
            "address, and the API has no authentication. Bind to 127.0.0.1 or, to let every "
            "caller do everything, write [DEFAULT] auth_strategy = noauth."
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def identify(request: falcon.Request, request_id: str) -> RequestContext:
    return RequestContext(request_id=request_id, project_id=_ANONYMOUS_PROJECT, roles=("admin",))
