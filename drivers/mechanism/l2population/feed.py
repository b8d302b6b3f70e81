"""The tables as our agents follow them."""

from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa

from ml2core.api import ActivePort, Change, Core, Feed, RequestContext, ResourceDict, constants
from ml2core.rpc.l2pop import FEED, FURTHER_RECORDS, ActiveEntry

from . import tables
from .endpoints import Endpoints, reported_by
from .sources import Sources

_ACTIVE = constants.PORT_STATUS_ACTIVE
_PLACE = ("status", "binding:host_id", "mac_address", "fixed_ips")


class ForwardingFeed(Feed):
    """By network: its ACTIVE ports by id. Agents work out for themselves where to flood."""

    name = FEED

    def __init__(self, core: Core, sources: Sources) -> None:
        self._core, self._sources = core, sources

    def wants(self, change: Change) -> bool:
        return _has_moved(change) if change.kind == "agent" else super().wants(change)

    def touched(self, change: Change) -> Iterable[tuple[str, str]]:
        if change.kind == "agent" and _has_moved(change):
            return self._behind(change)
        if change.kind != "port":
            return ()
        now, before = change.current, change.original
        differs = not before or change.alters(*_PLACE) or change.levels != change.original_levels
        is_active = _ACTIVE in (now["status"], (before or now)["status"])
        return [(now["network_id"], now["id"])] if is_active and differs else ()

    def read(self, key: str, items: Collection[str] | None) -> dict[str, Any]:
        context = RequestContext()
        ports = self._core.get_active_ports(context, [key], port_ids=items)
        hosts = list({port.host for port in ports})
        agents = self._core.get_agents(context, {"host": hosts}) if hosts else []
        # By the latest start, and not by name: no change tells when the replaced agent dies.
        endpoints = Endpoints(agents, tie="started_at")
        found: dict[str, Any] = {
            port.id: _entry(port, at) for port in ports if (at := endpoints.of_port(port))
        }
        if self._sources.by_name and (items is None or FURTHER_RECORDS in items):
            for network in self._core.get_networks(context, {"id": [key]}):
                empty = tables.table(key, tables.first_tunnel(network), {})
                found[FURTHER_RECORDS] = self._sources.extended(context, empty).get(key, {})
        return found

    def _behind(self, change: Change) -> list[tuple[str, str]]:
        """The ports whose endpoint may be another since this change of an agent."""
        host, store = change.current["host"], self._core.store
        if _endpoints_before(change) == reported_by(change.current):
            agents = self._core.get_agents(RequestContext(), {"host": [host]})
            # Its start or return matters only where it may now outrank another.
            if sum(bool(reported_by(each)) for each in agents) < 2:
                return []
        ports = store.columns("port")
        on_host = ports["binding:host_id"] == host, ports["status"] == _ACTIVE
        rows = store.select(sa.select(ports["network_id"], ports["id"]).where(*on_host))
        return [(network_id, port_id) for network_id, port_id in rows]


def _has_moved(change: Change) -> bool:
    """Whether an agent's change may give its host's ports another endpoint, or none."""
    now = reported_by(change.current)
    if change.original is None or change.alters("started_at", "alive"):
        return bool(now or _endpoints_before(change))
    return now != _endpoints_before(change)


def _endpoints_before(change: Change) -> ResourceDict | None:
    return reported_by(change.original) if change.original else None


def _entry(port: ActivePort, endpoint: str) -> ActiveEntry:
    segment = port.bottom_segment
    return ActiveEntry(
        segment["network_type"],
        segment["segmentation_id"],
        endpoint,
        port.mac_address,
        port.ip_addresses,
    )
