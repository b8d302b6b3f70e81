"""The server on which a mechanism driver is examined: it has routers and QoS too."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from oslo_config import cfg

from ml2core.api import Driver
from ml2core.server import Server

from ...cloud import Reply, RequestFailed
from ..bench import Bench
from ..watched import Watched

#: The kinds beyond layer 2 that the kit plays with, and their paths.
FURTHER_KINDS = {
    "security_group": "security-groups",
    "security_group_rule": "security-group-rules",
    "router": "routers",
    "floatingip": "floatingips",
    "qos_policy": "qos/policies",
    "bandwidth_limit_rule": "qos/policies/{qos_policy_id}/bandwidth_limit_rules",
    "dscp_marking_rule": "qos/policies/{qos_policy_id}/dscp_marking_rules",
    "minimum_bandwidth_rule": "qos/policies/{qos_policy_id}/minimum_bandwidth_rules",
}


class MechanismBench(Bench):
    def __init__(self, *args: Any) -> None:
        #: The keys that have been looked up in networks of several segments.
        self.asked: dict[str, bool] = {}
        #: Whether the driver or its contract class has read a resource of the further kinds.
        self.has_read_further = False
        super().__init__(*args)
        for name in ("get_resource", "get_resources"):
            if method := getattr(self.core, name, None):
                setattr(self.core, name, functools.partial(self._read, method))

    def request(self, method: str, path: str, *args: Any, **named: Any) -> Reply:
        """For the contract class. The kit itself uses `send`."""
        self.has_read_further |= bool(re.search("security.group|router|floatingip|qos/", path))
        reply = super().request(method, path, *args, **named)
        if isinstance(body := reply.body, dict):
            body.update({key: self._watch(value) for key, value in body.items()})
        return reply

    def send(self, method: str, path: str, body: object = None) -> Any:
        """As `call`, but unwatched."""
        reply = super().request(method, path, body)
        if reply.status >= 400:
            raise RequestFailed(reply)
        return next(iter(reply.body.values())) if reply.body else None

    def _read(self, method: Callable[..., Any], *args: Any, **named: Any) -> Any:
        self.has_read_further = True
        return method(*args, **named)

    def _watch(self, resource: Any) -> Any:
        if isinstance(resource, list):
            return [self._watch(each) for each in resource]
        has_several = isinstance(resource, dict) and "segments" in resource
        return Watched(resource, self.asked) if has_several else resource

    def _build(self, conf: cfg.ConfigOpts, drivers: Mapping[str, Driver]) -> Server:
        plugins = dict.fromkeys([*conf.service_plugins, "router", "qos"])
        self._override(conf, "DEFAULT", "service_plugins", list(plugins))
        extensions = dict.fromkeys([*conf.ml2.extension_drivers, "qos"])
        self._override(conf, "ml2", "extension_drivers", list(extensions))
        return super()._build(conf, drivers)

    def _further_hooks(self) -> list[str]:
        return [
            f"{operation}_{kind}_{phase}"
            for operation in ("create", "update", "delete")
            for kind in FURTHER_KINDS
            for phase in ("precommit", "postcommit")
        ]
