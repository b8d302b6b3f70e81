"""Placement's HTTP API, reached by `[placement]`."""

from typing import Any

from keystoneauth1 import exceptions, loading
from oslo_config import cfg

from ml2core import config
from ml2core.api import ConfigError

_SECTION = "placement"
_DEFAULT_TIMEOUT = 15
# The first version in which a provider's parent may change.
_HEADERS = {"OpenStack-API-Version": "placement 1.37", "Accept": "application/json"}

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


class Refused(Exception):
    """Placement has answered one request with an error."""

    def __init__(self, request: str, status: int, code: str, detail: str) -> None:
        super().__init__(f"Placement answered {request} with {status}: {detail}")
        self.status = status
        self.code = code


class Client:
    """Building one checks the options, and opens no connection."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        options = conf[_SECTION]
        auth = _load_auth(conf)
        self.is_configured = bool(auth or options.endpoint_override)
        try:
            session = loading.load_session_from_conf_options(
                conf, _SECTION, auth=auth, timeout=options.timeout or _DEFAULT_TIMEOUT
            )
            self._adapter = loading.load_adapter_from_conf_options(
                conf,
                _SECTION,
                session=session,
                service_type=options.service_type or "placement",
                interface=options.valid_interfaces or options.endpoint_type,
            )
        except (TypeError, ValueError, OSError) as error:
            raise ConfigError(f"[{_SECTION}]: {error}") from None

    def get(self, path: str, **query: str) -> Any:
        return self.send("GET", path, params=query)

    def send(self, method: str, path: str, body: Any = None, **more: Any) -> Any:
        if not self.is_configured:
            raise Unreachable(f"[{_SECTION}] auth_type is not set, so Placement cannot be found")
        try:
            reply = self._adapter.request(
                path,
                method,
                json=body,
                headers=dict(_HEADERS),
                raise_exc=False,
                authenticated=self._adapter.session.auth is not None,
                **more,
            )
        except (exceptions.ClientException, OSError) as error:
            raise Unreachable(f"cannot reach Placement: {error}") from None
        if reply.status_code in (401, 403):
            raise Unreachable(
                f"Placement answered {reply.status_code}; check the credentials in [{_SECTION}]"
            )
        try:
            if reply.ok:
                return reply.json() if reply.content else None
            first = reply.json()["errors"][0]
            code, detail = first.get("code", ""), " ".join(first["detail"].split())
        except (ValueError, LookupError, TypeError):
            raise Unreachable(
                f"{method} {path} got {reply.status_code} from something that is not Placement"
            ) from None
        raise Refused(f"{method} {path}", reply.status_code, code, detail)


def _load_auth(conf: cfg.ConfigOpts) -> Any:
    section = conf[_SECTION].auth_section or _SECTION
    config.register(conf, {section: loading.get_auth_common_conf_options()})
    if not (name := conf[section].auth_type):
        return None
    try:
        config.register(conf, {section: loading.get_auth_plugin_conf_options(name)})
        if name == "admin_token":
            for option in ("endpoint", "token"):
                if not conf[section][option]:
                    raise ConfigError(f"[{section}] {option}: auth_type = {name} needs it.")
        return loading.load_auth_from_conf_options(conf, _SECTION)
    except exceptions.NoMatchingPlugin:
        known = ", ".join(sorted(loading.get_available_plugin_names()))
        raise ConfigError(f"[{section}] auth_type: {name!r} is not one of {known}.") from None
    except exceptions.ClientException as error:
        raise ConfigError(f"[{section}] auth_type: {error}") from None
