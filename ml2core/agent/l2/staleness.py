"""Tell from the feeds which ports' details must be asked for again."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ml2core.api import ResourceDict, constants
from ml2core.rpc.feeds import Name, Table

from ..base import Work

HOST_PORTS = "host_ports"
NETWORK = "network"


class PortNews(NamedTuple):
    """A mark: the host's table has changed for this port; with None, for any."""

    port_id: str | None


def marks_for(name: Name, items: Collection[str] | None) -> list[PortNews | str]:
    """What a change of a table adds to the work. Other tables only need a pass to run."""
    feed, key = name
    if feed == HOST_PORTS:
        return [PortNews(None)] if items is None else [PortNews(each) for each in items]
    return [key] if feed == NETWORK else []


class Staleness:
    """Decides what is stale, for one pass."""

    def __init__(self, work: Work, host_ports: Table, stamps: Collection[str]) -> None:
        """`stamps` are those in the server's latest answer about each device."""
        self._work, self._ports = work, host_ports
        named = {each.port_id for each in work.marked if isinstance(each, PortNews)}
        #: Any port that has just been bound here may be that of a device which has none.
        self.has_arrivals = any(
            host_ports.get(i or "", {}).get("stamp") not in stamps for i in named
        )
        if work.review:
            # Asking about a port whose binding has failed has the server try again.
            vif_types = {port["vif_type"] for port in host_ports.values()}
            self.has_arrivals |= constants.VIF_TYPE_BINDING_FAILED in vif_types

    def is_stale(self, details: ResourceDict, believed_up: bool | None) -> bool:
        port_id, marked = details["port_id"], self._work.marked
        if port_id in marked or details["network_id"] in marked:
            return True
        has_news = PortNews(port_id) in marked or PortNews(None) in marked
        # The table leaves out a port that has gone, or has yet to arrive.
        if (port := self._ports.get(port_id)) is None or details.get("incoming"):
            return has_news or self._work.review
        if not has_news or port["stamp"] != details["stamp"]:
            return has_news
        is_active = port["status"] == constants.PORT_STATUS_ACTIVE
        return bool(port["revision"] > details["revision_number"] and is_active != believed_up)


def outdated_networks(details: Collection[ResourceDict], tables: Mapping[Name, Table]) -> set[str]:
    """Of networks just fetched: those that changed since their ports' details were read."""
    return {
        one["network_id"]
        for one in details
        if (table := tables.get((NETWORK, one["network_id"])))
        and not table["details"].items() <= one.items()
    }
