"""Tell L2 agents to ask again about a port or a network. Only a port's own host is told."""

from collections.abc import Sequence

from ml2core.api import Bus
from ml2core.journal.change import Change, Recipient

from .. import topics

# An agent reports a port's status itself, and need not hear of it.
_NOT_NEWS = frozenset({"status", "revision_number", "updated_at"})
_SEGMENT_KEYS = ("network_type", "segmentation_id", "physical_network")


class Notices(Recipient):
    name = "agent-notices"
    batch_size = 100

    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def wants(self, change: Change) -> bool:
        if change.kind == "network":
            is_news = change.operation == "update" and not change.derived
            return is_news and self._bus.is_heard(topics.NETWORK_UPDATE)
        if change.kind != "port" or not (change.levels or change.original_levels):
            return False
        if change.operation == "delete":
            return self._bus.is_heard(topics.PORT_DELETE)
        now, before = change.current, change.original or {}
        return self._bus.is_heard(topics.PORT_UPDATE) and any(
            now[key] != before.get(key) for key in now.keys() - _NOT_NEWS
        )

    def deliver(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.kind == "network":
                arguments = {"network": change.current}
                topic = topics.NETWORK_UPDATE
                self._bus.cast(
                    change.context, topic, "network_update", arguments, version="1.4", fanout=True
                )
            else:
                self._tell_hosts(change)

    def _tell_hosts(self, change: Change) -> None:
        states = ((change.original, change.original_levels), (change.current, change.levels))
        levels_by_host = {
            port["binding:host_id"]: levels for port, levels in states if port and levels
        }
        for host, levels in levels_by_host.items():
            if change.operation == "delete":
                topic, method = topics.PORT_DELETE, "port_delete"
                arguments = {"port_id": change.current["id"]}
            else:
                topic, method = topics.PORT_UPDATE, "port_update"
                segment = levels[-1]["bound_segment"]
                arguments = {"port": change.current, **{key: segment[key] for key in _SEGMENT_KEYS}}
            self._bus.cast(change.context, topic, method, arguments, host=host)
