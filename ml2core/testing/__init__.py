"""Test drivers against a real server, without a cloud."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .cloud import ApiClient, Cloud, Reply, RequestFailed
    from .contract.classes import (
        ExtensionDriverContract,
        L3AgentExtensionContract,
        MechanismDriverContract,
        TypeDriverContract,
    )
    from .contract.service import ServicePluginContract
    from .datapath import DatapathContract
    from .fake_agent import FakeAgent

__all__ = [
    "ApiClient",
    "Cloud",
    "DatapathContract",
    "ExtensionDriverContract",
    "FakeAgent",
    "L3AgentExtensionContract",
    "MechanismDriverContract",
    "Reply",
    "RequestFailed",
    "ServicePluginContract",
    "TypeDriverContract",
]

# pytest imports this package in every run, for the fixtures. So a name loads on first use.
_MODULES = {
    "ApiClient": "cloud",
    "Cloud": "cloud",
    "DatapathContract": "datapath",
    "ExtensionDriverContract": "contract.classes",
    "FakeAgent": "fake_agent",
    "L3AgentExtensionContract": "contract.classes",
    "MechanismDriverContract": "contract.classes",
    "Reply": "cloud",
    "RequestFailed": "cloud",
    "ServicePluginContract": "contract.service",
    "TypeDriverContract": "contract.classes",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
