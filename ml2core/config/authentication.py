"""Which way of authenticating callers a configuration asks for."""

from oslo_config import cfg

from .loading import sections


def auth_strategy(conf: cfg.ConfigOpts) -> str | None:
    """None if nothing is said. Operators' files often leave keystone to be understood."""
    if conf.auth_strategy:
        return str(conf.auth_strategy)
    return "keystone" if any(sections(conf).get("keystone_authtoken", {}).values()) else None


def authenticates(conf: cfg.ConfigOpts) -> bool:
    return auth_strategy(conf) not in (None, "noauth")
