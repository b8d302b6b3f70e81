"""The contexts and the core plugin, with the members that Neutron's drivers expect."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from neutron_lib import exceptions

from ml2core.api import (
    Core,
    Filters,
    NetworkContext,
    NotFound,
    RequestContext,
    ResourceContext,
    ResourceDict,
)

_PROVIDER_KEYS = ("provider:network_type", "provider:physical_network", "provider:segmentation_id")


class PluginContext(RequestContext):
    @classmethod
    def of(cls, context: Any) -> Self:
        """From one of ours, or from one that the driver made with neutron-lib."""
        if isinstance(context, RequestContext):
            return cls(**{f.name: getattr(context, f.name) for f in dataclasses.fields(context)})
        return cls(
            request_id=context.request_id,
            project_id=context.project_id,
            user_id=context.user_id,
            roles=tuple(context.roles),
            is_admin=bool(context.is_admin),
        )

    @property
    def tenant_id(self) -> str | None:
        return self.project_id

    def elevated(self) -> Self:
        return dataclasses.replace(self, is_admin=True)


class HookContext:
    """A network's, subnet's or port's context, with the private members that drivers use."""

    def __init__(self, context: ResourceContext, plugin: "CorePlugin") -> None:
        self._context: Any = context
        self._plugin = plugin
        self.plugin_context = self._plugin_context = PluginContext.of(context.plugin_context)
        if isinstance(context, NetworkContext) and _PROVIDER_KEYS[0] not in context.current:
            # With several segments these keys are absent. networking-baremetal would raise a
            # KeyError, which Neutron logs once but the journal would retry for ever.
            blank = dict.fromkeys(_PROVIDER_KEYS)
            self.current = blank | context.current
            self.original = context.original and blank | context.original

    @functools.cached_property
    def network(self) -> "HookContext":
        return HookContext(self._context.network, self._plugin)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class CorePlugin:
    """`context._plugin`, and what neutron-lib's `directory.get_plugin()` returns."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.get_networks = functools.partial(_search, core.get_networks)
        self.get_subnets = functools.partial(_search, core.get_subnets)
        self.get_ports = functools.partial(_search, core.get_ports)
        self.get_agents = functools.partial(_search, core.get_agents)

    def get_network(self, context: Any, id: str, fields: Sequence[str] = ()) -> ResourceDict:
        missing = exceptions.NetworkNotFound(net_id=id)
        return _only(_find(self.core.get_network, context, id, missing), fields)

    def get_subnet(self, context: Any, id: str, fields: Sequence[str] = ()) -> ResourceDict:
        missing = exceptions.SubnetNotFound(subnet_id=id)
        return _only(_find(self.core.get_subnet, context, id, missing), fields)

    def get_port(self, context: Any, id: str, fields: Sequence[str] = ()) -> ResourceDict:
        missing = exceptions.PortNotFound(port_id=id)
        return _only(_find(self.core.get_port, context, id, missing), fields)

    def update_port(self, context: Any, id: str, port: Mapping[str, Any]) -> ResourceDict:
        update = functools.partial(self.core.update_port, changes=port)
        return _find(update, context, id, exceptions.PortNotFound(port_id=id))

    def update_port_status(
        self, context: Any, port_id: str, status: str, host: str | None = None
    ) -> str | None:
        return self.core.update_port_status(PluginContext.of(context), port_id, status, host)


def _find(
    method: Callable[[RequestContext, str], Mapping[str, Any]],
    context: Any,
    id: str,
    missing: Exception,
) -> ResourceDict:
    try:
        return dict(method(PluginContext.of(context), id))
    except NotFound as error:
        if error.error_type != type(missing).__name__:
            raise
        raise missing from None


def _search(
    method: Callable[[RequestContext, Filters | None], Sequence[Mapping[str, Any]]],
    context: Any,
    filters: Filters | None = None,
    fields: Sequence[str] = (),
) -> list[ResourceDict]:
    return [_only(found, fields) for found in method(PluginContext.of(context), filters)]


def _only(resource: Mapping[str, Any], fields: Sequence[str]) -> ResourceDict:
    return {key: value for key, value in resource.items() if not fields or key in fields}
