"""The few `neutron.*` modules that drivers import, rebuilt on `self.core`.

They hide an installed Neutron, whose own modules would look for tables that do not exist.
"""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType, SimpleNamespace
from typing import Any

from neutron_lib.plugins import directory

from ml2core.api import Core, RequestContext, constants

from . import mech_agent
from .contexts import PluginContext

_BLOCK_FUNCTIONS = (
    "add_provisioning_component",
    "remove_provisioning_component",
    "provisioning_complete",
    "is_object_blocked",
)


def install() -> None:
    if getattr(sys.modules.get("neutron"), "__doc__", None) == __doc__:
        return
    modules: dict[str, dict[str, Any]] = {
        "neutron": {"__doc__": __doc__},
        "neutron.db.provisioning_blocks": {
            **{name: functools.partial(_on_core, name) for name in _BLOCK_FUNCTIONS},
            "L2_AGENT_ENTITY": constants.L2_AGENT_ENTITY,
        },
        "neutron.db.segments_db": {
            "get_network_segments": functools.partial(_on_core, "get_network_segments")
        },
        "neutron.objects.network": {"NetworkSegment": NetworkSegment},
        "neutron.objects.ports": {"Port": Port},
        "neutron.plugins.ml2.drivers.mech_agent": {
            "AgentMechanismDriverBase": mech_agent.AgentMechanismDriverBase,
            "SimpleAgentMechanismDriverBase": mech_agent.SimpleAgentMechanismDriverBase,
        },
        "neutron.services.trunk.drivers.base": {"DriverBase": TrunkDriverBase},
    }
    for name, members in modules.items():
        vars(_module(name)).update(members)


def has(name: str) -> bool:
    """Whether this module, or this member of a module, has a stand-in."""
    module, _, member = name.rpartition(".")
    return name in sys.modules or hasattr(sys.modules.get(module), member)


def _module(name: str) -> ModuleType:
    parent, _, child = name.rpartition(".")
    if name not in sys.modules:
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        if parent:
            setattr(_module(parent), child, sys.modules[name])
    return sys.modules[name]


def _core() -> Core:
    core: Core = directory.get_plugin().core
    return core


def _on_core(method: str, context: Any, *args: Any, **named: Any) -> Any:
    return getattr(_core(), method)(PluginContext.of(context), *args, **named)


class NetworkSegment:
    @staticmethod
    def get_objects(context: Any, **filters: Any) -> list[SimpleNamespace]:
        core, admin = _core(), RequestContext()
        wanted = {
            key: v if isinstance(v, list | tuple | set) else [v] for key, v in filters.items()
        }
        network_ids = wanted.get("network_id") or [each["id"] for each in core.get_networks(admin)]
        return [
            SimpleNamespace(**segment)
            for network_id in network_ids
            for segment in core.get_network_segments(admin, network_id, filter_dynamic=None)
            if all(segment.get(key) in values for key, values in wanted.items())
        ]

    @classmethod
    def get_object(cls, context: Any, **filters: Any) -> SimpleNamespace | None:
        return next(iter(cls.get_objects(context, **filters)), None)


class Port:
    @staticmethod
    def get_object(context: Any, id: str) -> SimpleNamespace | None:
        found = _core().get_ports(PluginContext.of(context), {"id": [id]})
        return SimpleNamespace(**found[0]) if found else None


@dataclass(eq=False)
class TrunkDriverBase:
    """Drivers build one as they start. With no trunk plugin, nothing ever calls it."""

    name: str
    interfaces: Sequence[str]
    segmentation_types: Sequence[str]
    agent_type: str | None = None
    can_trunk_bound_port: bool = False
