"""The UNIX socket at which a host's proxies meet its metadata agent."""

import pwd
from pathlib import Path

from oslo_config import cfg

from ml2core.api import ConfigError

#: A proxy sets these two, and lets none of the guest's through.
ADDRESS_HEADER = "X-Forwarded-For"
NETWORK_HEADER = "X-Neutron-Network-ID"
#: The proxies of Neutron's L3 agent set this in place of the network.
ROUTER_HEADER = "X-Neutron-Router-ID"


def socket_path(conf: cfg.ConfigOpts) -> Path:
    return Path(conf.metadata_proxy_socket).resolve()


def proxy_user(conf: cfg.ConfigOpts) -> pwd.struct_passwd:
    """The user that the proxies run as. Only it may use the socket, which gives access to every
    guest's metadata.
    """
    user = conf.metadata_proxy_user or "haproxy"
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except KeyError:
        raise ConfigError(
            f"[DEFAULT] metadata_proxy_user: there is no user {user!r}; install the package "
            "haproxy, or name another user"
        ) from None
