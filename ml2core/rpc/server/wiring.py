"""The feeds that tell an L2 agent when to ask again about a port."""

import hashlib
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from ml2core.api import (
    Change,
    Document,
    Feed,
    RequestContext,
    ResourceDict,
    Store,
    constants,
    stored,
)
from ml2core.db.tables import ports
from ml2core.engine.engine import Engine
from ml2core.plugin.binding.model import HOST, LEVELS, Binding

from .notices import NOT_NEWS, bindings_by_host, is_news

_BEING_WIRED = (constants.PORT_STATUS_DOWN, constants.PORT_STATUS_BUILD)


def stamp(port: Document, view: ResourceDict) -> str:
    """It differs whenever the port does, but for its status. Extension drivers add to `view`."""
    facts = {key: value for key, value in view.items() if key not in NOT_NEWS}
    text = msgspec.json.encode([facts, port.get(LEVELS), stored.parent_of(port)], order="sorted")
    return hashlib.sha256(text).hexdigest()[:16]


class HostPorts(Feed):
    """By host, its ports. One that is only moving there is named when it changes, as gone."""

    name = "host_ports"

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def touched(self, change: Change) -> Iterable[tuple[str, str]]:
        if change.kind != "port":
            return ()
        now, before = change.current, change.original or change.current
        # The agent's own asking starts the build.
        has_status = change.alters("status") and (before["status"], now["status"]) != _BEING_WIRED
        hosts = {now[HOST], before[HOST], *bindings_by_host(change)} - {""}
        return [(host, now["id"]) for host in hosts if has_status or is_news(change)]

    def read(self, key: str, items: Collection[str] | None) -> dict[str, Any]:
        engine = self._engine
        if items is None:
            found = engine.find("port", ports.c.host == key)
        else:
            found = [port for port in engine.get("port", items).values() if port[HOST] == key]
        return {
            port["id"]: {
                "stamp": stamp(port, view),
                "revision": port["revision_number"],
                "status": port["status"],
                "vif_type": Binding.of(port).vif_type,
            }
            for port, view in zip(found, engine.views(RequestContext(), "port", found), strict=True)
        }


class Networks(Feed):
    """By network, what it adds to its ports' details."""

    name = "network"

    def __init__(self, store: Store) -> None:
        self._store = store

    def touched(self, change: Change) -> Iterable[tuple[str, str]]:
        if change.kind != "network" or change.operation == "create" or change.derived:
            return ()
        return [(change.current["id"], "details")]

    def read(self, key: str, items: Collection[str] | None) -> dict[str, Any]:
        if (network := self._store.get("network", [key]).get(key)) is None:
            return {}
        policy_id = network.get("qos_policy_id")
        return {"details": {"mtu": network["mtu"], "qos_network_policy_id": policy_id}}
