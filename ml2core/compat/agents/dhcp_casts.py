"""Tell Neutron's DHCP agents of changes, each of those on its own networks."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ml2core.api import Change, ResourceDict
from ml2core.rpc import topics
from ml2core.services.dhcp.scheduler import MOVE
from ml2core.services.scheduling import hosts_of

from .census import DHCP
from .messenger import Sender

# An agent takes the lowest first, so a network comes before its subnets and its ports.
_PRIORITIES = {
    "network_create_end": 0,
    "network_update_end": 1,
    "network_delete_end": 2,
    "subnet_create_end": 3,
    "subnet_update_end": 3,
    "subnet_delete_end": 4,
    "port_create_end": 6,
    "port_update_end": 6,
    "port_delete_end": 6,
}
_PORT_NEWS = (
    *("mac_address", "fixed_ips", "extra_dhcp_opts", "admin_state_up"),
    *("device_owner", "device_id", "dns_name", "dns_assignment"),
)

#: The hosts, the method and its payload.
_Cast = tuple[Collection[str], str, dict[str, Any]]


class DhcpCasts(Sender):
    def audience(self, change: Change) -> Collection[str]:
        if change.kind == "network":
            # An update makes the agent restart dnsmasq. A new network has no agent yet.
            is_news = change.operation == "delete" or change.alters("admin_state_up", "mtu")
        elif change.kind == "port" and change.original:
            is_news = any(change.current.get(k) != change.original.get(k) for k in _PORT_NEWS)
        else:
            is_news = change.kind in ("port", "subnet", MOVE)
        return (DHCP,) if is_news else ()

    def send(self, changes: Sequence[Change]) -> None:
        neutrons = self._census.hosts(DHCP)
        networks = self._core.store.get("network", map(_network_id, changes))
        for change in changes:
            network = networks.get(_network_id(change))
            for hosts, method, payload in _casts(change, network, neutrons):
                arguments = {"payload": payload | {"priority": _PRIORITIES[method]}}
                for host in sorted(neutrons.intersection(hosts)):
                    self._core.bus.cast(
                        change.context, topics.DHCP_AGENT, method, arguments, host=host
                    )


def _network_id(change: Change) -> str:
    return str(change.network_id or change.current["id"])


def _casts(
    change: Change, network: ResourceDict | None, everyone: Collection[str]
) -> Iterator[_Cast]:
    """They go to the hosts that the network has now: one that gets it later asks for all of it."""
    kind, current, network_id = change.kind, change.current, _network_id(change)
    hosts = set(hosts_of(network or {}))
    if kind == MOVE and change.original:
        before, after = set(change.original["hosts"]), set(current["hosts"])
        yield before - after - hosts, "network_delete_end", {"network_id": network_id}
        yield (after - before) & hosts, "network_create_end", {"network": {"id": network_id}}
    elif change.operation != "delete":
        yield hosts, f"{kind}_{change.operation}_end", {kind: current}
    elif kind == "network":
        yield everyone, "network_delete_end", {"network_id": network_id}
    else:
        payload = {f"{kind}_id": current["id"], "network_id": network_id}
        addresses = {"fixed_ips": current["fixed_ips"]} if kind == "port" else {}
        yield hosts, f"{kind}_delete_end", payload | addresses
