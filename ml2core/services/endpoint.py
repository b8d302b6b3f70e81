"""Another OpenStack service's API, reached by a section with keystoneauth's options."""

from typing import Any

from keystoneauth1 import exceptions, loading
from oslo_config import cfg

from ml2core import config
from ml2core.api import ConfigError

_DEFAULT_TIMEOUT = 15

OPTIONS = [
    *loading.get_auth_common_conf_options(),
    *loading.get_session_conf_options(),
    *loading.get_adapter_conf_options(include_deprecated=False),
    cfg.StrOpt(
        "endpoint_type",
        default="public",
        choices=["public", "internal", "admin"],
        help="Which of the catalog's endpoints to use, unless valid_interfaces says.",
    ),
]


class Unreachable(Exception):
    """No request can succeed for now."""


class Endpoint:
    """Building one checks the options, and opens no connection."""

    def __init__(self, conf: cfg.ConfigOpts, section: str, service_type: str) -> None:
        config.register(conf, {section: OPTIONS})
        options = conf[section]
        auth = _load_auth(conf, section)
        self._section, self._title = section, section.title()
        self.is_configured = bool(auth or options.endpoint_override)
        self.timeout: float = options.timeout or _DEFAULT_TIMEOUT
        try:
            session = loading.load_session_from_conf_options(
                conf, section, auth=auth, timeout=self.timeout
            )
            self._adapter = loading.load_adapter_from_conf_options(
                conf,
                section,
                session=session,
                service_type=options.service_type or service_type,
                interface=options.valid_interfaces or options.endpoint_type,
            )
        except (TypeError, ValueError, OSError) as error:
            raise ConfigError(f"[{section}]: {error}") from None

    def request(self, method: str, path: str, **more: Any) -> Any:
        """The reply, which may be an error. Raises `Unreachable` if we were not let in."""
        section, title = self._section, self._title
        if not self.is_configured:
            raise Unreachable(f"[{section}] auth_type is not set, so {title} cannot be found")
        has_account = self._adapter.session.auth is not None
        try:
            reply = self._adapter.request(
                path, method, raise_exc=False, authenticated=has_account, **more
            )
        except (exceptions.ClientException, OSError) as error:
            raise Unreachable(f"cannot reach {title}: {error}") from None
        if reply.status_code in (401, 403):
            raise Unreachable(
                f"{title} answered {reply.status_code}; check the credentials in [{section}]"
            )
        return reply


def _load_auth(conf: cfg.ConfigOpts, own_section: str) -> Any:
    section = conf[own_section].auth_section or own_section
    config.register(conf, {section: loading.get_auth_common_conf_options()})
    if not (name := conf[section].auth_type):
        return None
    try:
        config.register(conf, {section: loading.get_auth_plugin_conf_options(name)})
        if name == "admin_token":
            for option in ("endpoint", "token"):
                if not conf[section][option]:
                    raise ConfigError(f"[{section}] {option}: auth_type = {name} needs it.")
        return loading.load_auth_from_conf_options(conf, own_section)
    except exceptions.NoMatchingPlugin:
        known = ", ".join(sorted(loading.get_available_plugin_names()))
        raise ConfigError(f"[{section}] auth_type: {name!r} is not one of {known}.") from None
    except exceptions.ClientException as error:
        raise ConfigError(f"[{section}] auth_type: {error}") from None
