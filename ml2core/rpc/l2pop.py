"""An agent's side of l2population: which addresses sit behind which tunnel endpoint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, NamedTuple

from ml2core.api import Bus, Listener, RequestContext

from . import topics
from .arguments import checked

__all__ = [
    "FEED",
    "FLOODING_ENTRY",
    "FURTHER_RECORDS",
    "NETWORKS_PER_QUERY",
    "ActiveEntry",
    "FdbEntries",
    "FdbTable",
    "L2populationRpcCallBackMixin",
    "L2populationRpcQueryMixin",
    "PortInfo",
]


class PortInfo(NamedTuple):
    mac_address: str
    ip_address: str


class ActiveEntry(NamedTuple):
    """An item of the feed, where it is a list."""

    network_type: str
    segmentation_id: int | None
    endpoint: str
    mac_address: str
    ip_addresses: Sequence[str]


#: It has a table for each network, whose items are its ACTIVE ports, by id.
FEED: Final = "l2population"
#: One more item: what plugins have added, in the form of a network's part of `FdbEntries`.
FURTHER_RECORDS: Final = "further"

#: Send the network's broadcast, multicast and unknown unicast traffic to this endpoint.
FLOODING_ENTRY: Final = PortInfo("00:00:00:00:00:00", "0.0.0.0")

NETWORKS_PER_QUERY: Final = 1000

#: By network id: `segment_id` (the VNI), `network_type`, and `ports`, lists of `PortInfo` by
#: tunnel endpoint. An update is `{"chg_ip": {network id: {endpoint: {"before", "after"}}}}`.
FdbEntries = dict[str, Any]


def _with_port_infos(fdb_entries: object) -> FdbEntries:
    """JSON has turned each pair into a list, which would never equal `FLOODING_ENTRY`."""
    networks = checked("fdb_entries", fdb_entries, dict[str, dict[str, Any]])
    return {
        key: {**table, "ports": checked("ports", table.get("ports", {}), dict[str, list[PortInfo]])}
        for key, table in networks.items()
    }


class L2populationRpcCallBackMixin(ABC):
    """Routes the server's messages to `fdb_add`, `fdb_remove` and `fdb_update`.

    They must be idempotent, and skip the agent's own endpoint and networks that it does not use.
    """

    #: Messages that name another host are ignored.
    host: str

    def listen_for_fdb_entries(
        self, bus: Bus, on_connect: Callable[[], object] | None = None
    ) -> Listener:
        """Messages may have been lost whenever `on_connect` runs: query the table there."""
        methods = [self.add_fdb_entries, self.remove_fdb_entries, self.update_fdb_entries]
        return bus.listen(topics.L2POP_UPDATE, methods, host=self.host, on_connect=on_connect)

    def add_fdb_entries(
        self, context: RequestContext, fdb_entries: FdbEntries, host: str | None = None
    ) -> None:
        if not host or host == self.host:
            self.fdb_add(context, _with_port_infos(fdb_entries))

    def remove_fdb_entries(
        self, context: RequestContext, fdb_entries: FdbEntries, host: str | None = None
    ) -> None:
        if not host or host == self.host:
            self.fdb_remove(context, _with_port_infos(fdb_entries))

    def update_fdb_entries(
        self, context: RequestContext, fdb_entries: FdbEntries, host: str | None = None
    ) -> None:
        if not host or host == self.host:
            actions = dict(checked("fdb_entries", fdb_entries, dict[str, Any]))
            if "chg_ip" in actions:
                shape = dict[str, dict[str, dict[str, list[PortInfo]]]]
                actions["chg_ip"] = checked("chg_ip", actions["chg_ip"], shape)
            self.fdb_update(context, actions)

    @abstractmethod
    def fdb_add(self, context: RequestContext, fdb_entries: FdbEntries) -> None: ...

    @abstractmethod
    def fdb_remove(self, context: RequestContext, fdb_entries: FdbEntries) -> None: ...

    @abstractmethod
    def fdb_update(self, context: RequestContext, fdb_entries: FdbEntries) -> None: ...


class L2populationRpcQueryMixin:
    """Asks the server for whole tables. The agent sets `bus`."""

    bus: Bus
    #: Seconds to wait for the answer, if not `rpc_response_timeout`.
    query_timeout: float | None = None

    def get_fdb_entries(
        self,
        context: RequestContext | None,
        network_ids: Iterable[str],
        host: str | None = None,
        source: str | None = None,
    ) -> FdbEntries:
        """Each known network's table, less `host`'s own endpoint and the records of `source`."""
        ids = [network_ids] if isinstance(network_ids, str) else list(network_ids)
        tables: FdbEntries = {}
        for at in range(0, len(ids), NETWORKS_PER_QUERY):
            some = ids[at : at + NETWORKS_PER_QUERY]
            arguments = {"network_ids": some, "host": host, "source": source}
            tables |= self.bus.call(
                context,
                topics.L2POP_QUERY,
                "get_fdb_entries",
                arguments,
                timeout=self.query_timeout,
            )
        return _with_port_infos(tables)


class FdbTable:
    """The table that the messages add up to. It has no lock of its own."""

    def __init__(self) -> None:
        #: By network id, then by endpoint. Neither is kept once it is empty.
        self.networks: dict[str, dict[str, set[PortInfo]]] = {}

    def add(self, fdb_entries: FdbEntries) -> None:
        for network_id, table in fdb_entries.items():
            for endpoint, entries in table["ports"].items():
                self._change(network_id, endpoint, (), entries)

    def remove(self, fdb_entries: FdbEntries) -> None:
        for network_id, table in fdb_entries.items():
            for endpoint, entries in table["ports"].items():
                self._change(network_id, endpoint, entries, ())

    def update(self, fdb_entries: FdbEntries) -> None:
        for network_id, endpoints in fdb_entries.get("chg_ip", {}).items():
            for endpoint, lists in endpoints.items():
                self._change(network_id, endpoint, lists.get("before", ()), lists.get("after", ()))

    def replace(self, network_ids: Iterable[str], fdb_entries: FdbEntries) -> None:
        """Take the answer to a query for these networks, and drop what it does not have."""
        for network_id in list(network_ids):
            self.networks.pop(network_id, None)
        self.add(fdb_entries)

    def _change(
        self, network_id: str, endpoint: str, gone: Iterable[PortInfo], new: Iterable[PortInfo]
    ) -> None:
        endpoints = self.networks.setdefault(network_id, {})
        entries = endpoints.setdefault(endpoint, set())
        entries.difference_update(gone)
        entries.update(new)
        if not entries:
            del endpoints[endpoint]
        if not endpoints:
            del self.networks[network_id]
