"""Make a port ACTIVE once the controller has wired it."""

from collections.abc import Iterable
from typing import Any

import msgspec

from ml2core.api import ConfigError, Core, Port, RequestContext, constants

from .client import Client

_OPERATIONAL = "/restconf/operational/neutron:neutron"
_FEATURE = "operational-port-status"


def configured_features(options: Any) -> list[str] | None:
    """None if the controller is to be asked."""
    if not options.odl_features_json:
        return None if options.odl_features is None else list(options.odl_features)
    try:
        return _feature_names(msgspec.json.decode(options.odl_features_json))
    except (AttributeError, KeyError, TypeError, msgspec.DecodeError):
        raise ConfigError(
            '[ml2_odl] odl_features_json must have the form {"features": {"feature": '
            '[{"service-provider-feature": "MODULE:NAME"}]}}.'
        ) from None


def _feature_names(answer: Any) -> list[str]:
    features = answer.get("features", {}).get("feature", ())
    return [each["service-provider-feature"].rpartition(":")[2] for each in features]


class PortStatus:
    def __init__(self, core: Core, client: Client) -> None:
        self._core, self._client = core, client
        self._configured = configured_features(core.conf.ml2_odl)

    def is_reported(self) -> bool:
        """Whether the controller says when a port is wired."""
        if self._configured is not None:
            return _FEATURE in self._configured
        path = f"{_OPERATIONAL}/neutron:features"
        reply = self._client.request("GET", path, expect=(200, 400, 404))
        return _FEATURE in _feature_names(reply.body or {})

    def activate_ready(self, ports: Iterable[Port]) -> None:
        is_reported = self.is_reported()
        for port in ports:
            if (not is_reported or self._is_wired(port)) and self._has_binding(port):
                self._core.provisioning_complete(
                    RequestContext(), port["id"], "port", constants.L2_AGENT_ENTITY
                )

    def _is_wired(self, port: Port) -> bool:
        path = f"{_OPERATIONAL}/ports/port/{port['id']}"
        answer = self._client.request("GET", path, expect=(200, 404)).body or {}
        return any(each.get("status") == "ACTIVE" for each in answer.get("port", ()))

    def _has_binding(self, port: Port) -> bool:
        """Until the controller has received a move, its status is about the old host."""
        answer = self._client.request("GET", f"ports/{port['id']}", expect=(200, 404)).body or {}
        return bool(answer.get("port", {}).get("binding:host_id") == port["binding:host_id"])
