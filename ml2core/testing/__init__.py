"""Test drivers against a real server, with no cloud at hand."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .cloud import ApiClient, Cloud, Reply, RequestFailed
    from .datapath import DatapathContract
    from .fake_agent import FakeAgent

__all__ = ["ApiClient", "Cloud", "DatapathContract", "FakeAgent", "Reply", "RequestFailed"]

# pytest imports this package in every run, for the fixtures. So a name loads on first use.
_MODULES = {
    "ApiClient": "cloud",
    "Cloud": "cloud",
    "DatapathContract": "datapath",
    "FakeAgent": "fake_agent",
    "Reply": "cloud",
    "RequestFailed": "cloud",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
