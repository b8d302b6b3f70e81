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
            # KeyError, which Neutron logs once but the journal would retry forever.
            blank = dict.fromkeys(_PROVIDER_KEYS)
            self.current = blank | context.current
            self.original = context.original and blank | context.original

    @functools.cached_property
    def network(self) -> "HookContext":
        return HookContext(self._context.network, self._plugin)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def _getter(kind: str, not_found: type[Exception], key: str = "id") -> Callable[..., ResourceDict]:
    def get(plugin: "CorePlugin", context: Any, id: str, fields: Sequence[str] = ()) -> Any:
        try:
            return _only(plugin.core.get_resource(PluginContext.of(context), kind, id), fields)
        except NotFound:
            raise not_found(**{key: id}) from None

    return get


def _lister(kind: str) -> Callable[..., list[ResourceDict]]:
    def search(
        plugin: "CorePlugin",
        context: Any,
        filters: Filters | None = None,
        fields: Sequence[str] = (),
    ) -> list[ResourceDict]:
        found = plugin.core.get_resources(PluginContext.of(context), kind, filters)
        return [_only(each, fields) for each in found]

    return search


class CorePlugin:
    """`context._plugin`, and what neutron-lib's `directory.get_plugin()` returns."""

    get_network = _getter("network", exceptions.NetworkNotFound, "net_id")
    get_subnet = _getter("subnet", exceptions.SubnetNotFound, "subnet_id")
    get_port = _getter("port", exceptions.PortNotFound, "port_id")
    get_security_group = _getter("security_group", exceptions.ObjectNotFound)
    get_security_group_rule = _getter("security_group_rule", exceptions.ObjectNotFound)
    get_networks = _lister("network")
    get_subnets = _lister("subnet")
    get_ports = _lister("port")
    get_agents = _lister("agent")
    get_security_groups = _lister("security_group")
    get_security_group_rules = _lister("security_group_rule")

    def __init__(self, core: Core) -> None:
        self.core = core

    def update_port(self, context: Any, id: str, port: Mapping[str, Any]) -> ResourceDict:
        try:
            return dict(self.core.update_port(PluginContext.of(context), id, port))
        except NotFound as error:
            if error.error_type != "PortNotFound":
                raise
            raise exceptions.PortNotFound(port_id=id) from None

    def update_port_status(
        self, context: Any, port_id: str, status: str, host: str | None = None
    ) -> str | None:
        return self.core.update_port_status(PluginContext.of(context), port_id, status, host)

    def _update_extra_dhcp_opts_on_port(
        self, context: Any, id: str, port: Mapping[str, Any], updated_port: object = None
    ) -> bool:
        """Private in Neutron, but networking-mlnx calls it."""
        if options := port["port"].get("extra_dhcp_opts"):
            self.update_port(context, id, {"extra_dhcp_opts": options})
        return bool(options)


def _only(resource: Mapping[str, Any], fields: Sequence[str]) -> ResourceDict:
    return {key: value for key, value in resource.items() if not fields or key in fields}
