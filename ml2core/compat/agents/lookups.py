"""Plain searches, with which the metadata agent finds the VM that is asking."""

from typing import Any

from ml2core.api import Core, RequestContext, ResourceDict
from ml2core.rpc import as_service, checked
from ml2core.rpc.arguments import as_filters


class Lookups:
    def __init__(self, core: Core) -> None:
        self._core = core

    def get_ports(
        self, context: RequestContext, filters: Any = None, **_: Any
    ) -> list[ResourceDict]:
        wanted = dict(checked("filters", filters, dict[str, Any] | None) or {})
        if "fixed_ips" in wanted:
            # The API takes the same as a list of "key=value".
            parts = as_filters("fixed_ips", wanted["fixed_ips"])
            if not parts or not all(parts.values()):
                return []
            wanted["fixed_ips"] = [f"{key}={each}" for key in parts for each in parts[key]]
        return self._core.get_resources(as_service(context), "port", as_filters("filters", wanted))

    def get_networks(
        self, context: RequestContext, filters: Any = None, fields: Any = None, **_: Any
    ) -> list[ResourceDict]:
        keys = checked("fields", fields, list[str] | None)
        wanted = as_filters("filters", filters)
        found = self._core.get_resources(as_service(context), "network", wanted)
        return [{key: each[key] for key in keys or each if key in each} for each in found]
