"""Tell L2 agents to ask again about a port or a network. Only a port's own hosts are told."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final

from ml2core.api import Bus, Change, Recipient, RequestContext, constants
from ml2core.plugin.binding.model import Binding
from ml2core.plugin.ml2 import Ml2Plugin

from .. import topics
from ..sizes import lightened

# An agent reports a port's status itself, and need not hear of it.
_NOT_NEWS = frozenset({"status", "revision_number", "updated_at"})
_SEGMENT_KEYS: Final = ("network_type", "segmentation_id", "physical_network")
_NOT_L2 = (constants.AGENT_TYPE_DHCP, constants.AGENT_TYPE_L3, constants.AGENT_TYPE_METADATA)


class Notices(Recipient):
    name = "agent-notices"
    batch_size = 100

    def __init__(self, plugin: Ml2Plugin, bus: Bus) -> None:
        self._plugin = plugin
        self._bus = bus

    def wants(self, change: Change) -> bool:
        if change.kind == "network":
            is_news = change.operation == "update" and not change.derived
            return is_news and self._bus.is_heard(topics.NETWORK_UPDATE)
        topic = topics.PORT_DELETE if change.operation == "delete" else topics.PORT_UPDATE
        if change.kind != "port" or not self._bus.is_heard(topic) or not _by_host(change):
            return False
        now, before = change.current, change.original or {}
        return (
            change.operation == "delete"
            or change.inactive_bindings != change.original_inactive_bindings
            or any(now.get(key) != before.get(key) for key in {*now, *before} - _NOT_NEWS)
        )

    def deliver(self, changes: Sequence[Change]) -> None:
        crowded = self._with_several_agents(host for each in changes for host in _by_host(each))
        for change in changes:
            if change.kind == "network":
                arguments = {"network": lightened(change.current)}
                topic = topics.NETWORK_UPDATE
                self._bus.cast(
                    change.context, topic, "network_update", arguments, version="1.4", fanout=True
                )
            else:
                self._tell_hosts(change, crowded)

    def _tell_hosts(self, change: Change, crowded: set[str]) -> None:
        for host, binding in _by_host(change).items():
            if change.operation == "delete":
                topic, method = topics.PORT_DELETE, "port_delete"
                arguments = {"port_id": change.current["id"]}
            else:
                topic, method = topics.PORT_UPDATE, "port_update"
                segment = {key: binding.segments[-1][key] for key in _SEGMENT_KEYS}
                arguments = {"port": lightened(change.current), **segment}
            # A host has one queue, from which two agents would each get half the notices.
            fanout = host in crowded
            self._bus.cast(change.context, topic, method, arguments, host=host, fanout=fanout)

    def _with_several_agents(self, hosts: Iterable[str]) -> set[str]:
        if not (wanted := sorted(set(hosts))):
            return set()
        agents = self._plugin.engine.search(RequestContext(), "agent", {"host": wanted})
        counts = Counter(agent["host"] for agent in agents if agent["agent_type"] not in _NOT_L2)
        return {host for host, count in counts.items() if count > 1}


def _by_host(change: Change) -> dict[str, Binding]:
    """A port's bindings on the hosts that may have wired it, or that may now."""
    inactive = [*change.original_inactive_bindings, *change.inactive_bindings]
    if not (change.levels or change.original_levels or inactive):
        return {}
    bindings = (*map(Binding.of, inactive), Binding.before(change), Binding.after(change))
    bound = [each for each in bindings if each and each.is_bound]
    targets = {each.migrating_to: each for each in bound if each.migrating_to}
    return targets | {each.host: each for each in bound}
