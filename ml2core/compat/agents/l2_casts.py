"""The casts that only Neutron's L2 agents need. The core sends those that our agents also get."""

from collections.abc import Collection, Sequence

from ml2core.api import Change, ResourceDict

from .census import ASKING, HYPER_V, OPEN_VSWITCH
from .messenger import Sender


class NetworkDeletes(Sender):
    """So that a host removes the network's bridge and its VLAN or VXLAN device."""

    def audience(self, change: Change) -> Collection[str]:
        return ASKING if (change.kind, change.operation) == ("network", "delete") else ()

    def send(self, changes: Sequence[Change]) -> None:
        for change in changes:
            topic, arguments = "q-agent-notifier-network-delete", {"network_id": change.network_id}
            self._core.bus.cast(change.context, topic, "network_delete", arguments, fanout=True)


class Tunnels(Sender):
    """An agent without l2population keeps a tunnel to each other host, ours included."""

    def audience(self, change: Change) -> Collection[str]:
        if change.kind != "agent":
            return ()
        before, now = _before_and_after(change)
        return (OPEN_VSWITCH, HYPER_V) if before != now else ()

    def send(self, changes: Sequence[Change]) -> None:
        for change in changes:
            before, now = _before_and_after(change)
            if gone := before - now:
                # Another agent may have taken the address over.
                others = self._core.get_agents(change.context)
                self._cast(change, "delete", gone.difference(*map(_endpoints, others)))
            self._cast(change, "update", now - before)

    def _cast(self, change: Change, verb: str, endpoints: set[tuple[str, str]]) -> None:
        for tunnel_type, address in sorted(endpoints):
            topic = f"q-agent-notifier-tunnel-{verb}"
            arguments = {"tunnel_ip": address, "tunnel_type": tunnel_type}
            self._core.bus.cast(change.context, topic, f"tunnel_{verb}", arguments, fanout=True)


def _before_and_after(change: Change) -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
    if change.operation == "delete":
        return _endpoints(change.current), set()
    return _endpoints(change.original) if change.original else set(), _endpoints(change.current)


def _endpoints(agent: ResourceDict) -> set[tuple[str, str]]:
    """Each type of tunnel, with the agent's address."""
    address, types = map(agent["configurations"].get, ("tunneling_ip", "tunnel_types"))
    if not (address and isinstance(address, str) and isinstance(types, list)):
        return set()
    return {(str(each), address) for each in types}
