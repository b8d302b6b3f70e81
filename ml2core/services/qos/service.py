"""The `qos` service plugin."""

import functools
from collections.abc import Sequence
from typing import Any

from oslo_config import cfg

from ml2core.api import (
    Action,
    AgentMechanismDriverBase,
    ConfigError,
    NotFound,
    Recipient,
    RequestContext,
    ResourceExtension,
    ServicePlugin,
)
from ml2core.api.rules import ADMIN

from ..endpoint import OPTIONS
from ..listed_rule import Listing
from ..placement_client import Client
from . import allocations, resource_request, routing, users
from .claims import Claims
from .feed import PolicyRules
from .policies import Policies
from .rules import RULE_CLASSES

_DETAILS = "get_rule_type:drivers"


class QosService(ServicePlugin):
    """QoS policies for ports, networks, floating IPs and gateways."""

    extension_aliases = ("qos", "qos-port-network-policy", "qos-rule-type-details")
    options = {"placement": OPTIONS}

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        if "qos" not in (drivers := conf.ml2.extension_drivers):
            raise ConfigError(
                f"[ml2] extension_drivers is {','.join(drivers)!r}, but service_plugins has qos, "
                "which needs the qos extension driver. Add qos to extension_drivers."
            )
        self._placement = Client(conf)

    @functools.cached_property
    def _claims(self) -> Claims:
        return Claims(self.core.store, self._placement)

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        rules = [resource() for resource in RULE_CLASSES]
        routed = [routing.Routers(), routing.FloatingIps(), routing.ExternalNetworks()]
        return [
            Policies(),
            *rules,
            Listing(*rules),
            users.Networks(),
            users.Ports(),
            *(routed if self.core.get_service_plugin("router") else ()),
            resource_request.Ports(),
            allocations.Ports(self._claims),
            allocations.PoliciesInUse(),
        ]

    def get_recipients(self) -> Sequence[Recipient]:
        return [self._claims]

    def get_api_actions(self) -> Sequence[Action]:
        path = "/qos/rule-types"
        return [
            Action("GET", path, self._list_rule_types, rule="get_rule_type", default="role:reader"),
            Action("GET", path + "/{name}", self._show_rule_type, rule=_DETAILS, default=ADMIN),
        ]

    def initialize(self) -> None:
        self.core.producer.publish("QosPolicy", Policies.name)
        self.core.producer.add_feed(PolicyRules(self.core.store))

    def _list_rule_types(self, context: RequestContext, body: Any) -> dict[str, Any]:
        return {"rule_types": [{"type": each.rule_type} for each in RULE_CLASSES]}

    def _show_rule_type(self, context: RequestContext, body: Any, name: str) -> dict[str, Any]:
        by_type = {each.rule_type: each.parameters for each in RULE_CLASSES}
        if name not in by_type:
            raise NotFound(f"There is no QoS rule type {name}; there are {', '.join(by_type)}.")
        parameters = [_describe(*parameter) for parameter in by_type[name].items()]
        drivers = [
            {"name": driver_name, "supported_parameters": parameters}
            for driver_name, driver in self.core.mechanism_drivers.items()
            if isinstance(driver, AgentMechanismDriverBase)
        ]
        return {"rule_type": {"type": name, "drivers": drivers}}


def _describe(name: str, allowed: range | tuple[object, ...]) -> dict[str, Any]:
    if isinstance(allowed, range):
        kind, values = "range", {"start": allowed[0], "end": allowed[-1]}
        return {"parameter_name": name, "parameter_type": kind, "parameter_values": values}
    return {"parameter_name": name, "parameter_type": "choices", "parameter_values": allowed}
