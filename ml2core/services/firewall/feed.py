"""Firewall groups as our agents follow them."""

from collections.abc import Collection, Iterable
from typing import Any

from ml2core.api import Change, Core, Feed, RequestContext

from . import base
from .enforcement import Enforcement

_ITEM = "groups"
_KEYS = (
    *("id", "generation", "loaded", "admin_state_up"),
    *("ingress_rule_list", "egress_rule_list"),
)


class PortGroups(Feed):
    """By port: a list of its one group, or of none. The table of a deleted port is empty."""

    name = "firewall"

    def __init__(self, core: Core, source: Enforcement) -> None:
        self._core, self._source = core, source

    def touched(self, change: Change) -> Iterable[tuple[str, str]]:
        if change.kind != base.GROUP:
            return ()
        ports = {*change.current["ports"], *(change.original or change.current)["ports"]}
        return [(each, _ITEM) for each in ports]

    def read(self, key: str, items: Collection[str] | None) -> dict[str, Any]:
        found = self._core.get_resources(RequestContext(), base.GROUP, {"ports": [key]})
        groups = self._source.describe(each["id"] for each in found)
        # Last, or a port that is being deleted could seem only to have left its group.
        if not self._core.store.get("port", [key]):
            return {}
        return {_ITEM: [{name: group[name] for name in _KEYS} for group in groups]}
