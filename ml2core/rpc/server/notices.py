"""Tell L2 agents that follow no feeds to ask again about a port or a network."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Final

from ml2core.api import FOLLOWS_FEEDS, Bus, Change, Recipient, RequestContext, constants
from ml2core.plugin.binding.model import Binding
from ml2core.plugin.ml2 import Ml2Plugin

from .. import topics
from ..sizes import lightened

# An agent reports a port's status itself, and need not be told of it.
NOT_NEWS = frozenset({"status", "revision_number", "updated_at"})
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
            is_update = change.operation == "update" and not change.derived
            return is_update and self._bus.is_heard(topics.NETWORK_UPDATE)
        topic = topics.PORT_DELETE if change.operation == "delete" else topics.PORT_UPDATE
        return (
            change.kind == "port"
            and self._bus.is_heard(topic)
            and bool(bindings_by_host(change))
            and is_news(change)
        )

    def deliver(self, changes: Sequence[Change]) -> None:
        following = self._following(host for each in changes for host in bindings_by_host(each))
        for change in changes:
            if change.kind == "network":
                arguments = {"network": lightened(change.current)}
                topic = topics.NETWORK_UPDATE
                self._bus.cast(
                    change.context, topic, "network_update", arguments, version="1.4", fanout=True
                )
            else:
                self._tell_hosts(change, following)

    def _tell_hosts(self, change: Change, following: dict[str, list[bool]]) -> None:
        for host, binding in bindings_by_host(change).items():
            if following[host] and all(following[host]):
                continue
            if change.operation == "delete":
                topic, method = topics.PORT_DELETE, "port_delete"
                arguments = {"port_id": change.current["id"]}
            else:
                topic, method = topics.PORT_UPDATE, "port_update"
                segment = {key: binding.segments[-1][key] for key in _SEGMENT_KEYS}
                arguments = {"port": lightened(change.current), **segment}
            # A host has one queue, from which two agents would each get half the notices.
            fanout = len(following[host]) > 1
            self._bus.cast(change.context, topic, method, arguments, host=host, fanout=fanout)

    def _following(self, hosts: Iterable[str]) -> dict[str, list[bool]]:
        """By host: whether each of its L2 agents follows feeds."""
        found = defaultdict(list)
        if wanted := sorted(set(hosts)):
            for agent in self._plugin.engine.search(RequestContext(), "agent", {"host": wanted}):
                if agent["agent_type"] not in _NOT_L2:
                    found[agent["host"]].append(bool(agent["configurations"].get(FOLLOWS_FEEDS)))
        return found


def is_news(change: Change) -> bool:
    """Whether a port's change is more than one of its status."""
    now, before = change.current, change.original
    return (
        before is None
        or change.inactive_bindings != change.original_inactive_bindings
        or change.levels != change.original_levels
        or any(now.get(key) != before.get(key) for key in {*now, *before} - NOT_NEWS)
    )


def bindings_by_host(change: Change) -> dict[str, Binding]:
    """A port's bindings on the hosts that may have wired it, or that may now."""
    inactive = [*change.original_inactive_bindings, *change.inactive_bindings]
    if not (change.levels or change.original_levels or inactive):
        return {}
    bindings = (*map(Binding.of, inactive), Binding.before(change), Binding.after(change))
    bound = [each for each in bindings if each and each.is_bound]
    targets = {each.migrating_to: each for each in bound if each.migrating_to}
    return targets | {each.host: each for each in bound}
