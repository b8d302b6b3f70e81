"""Have drivers tell a host's agent again of the networks on which it has ports."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from ml2core.api import ActivePort, RequestContext, ResourceDict, constants
from ml2core.db.tables import journal, ports
from ml2core.journal.change import Change

from . import active_ports
from .plugin import Plugin
from .write import Write


def refresh_networks(
    plugin: Plugin, context: RequestContext, host: str, network_ids: Collection[str]
) -> None:
    if plugin.drivers.mechanisms.refreshers:
        plugin.write(context, lambda write: _queue(write, _describe(write, network_ids), host))


def on_agent_changes(write: Write, changes: Sequence[Change]) -> None:
    for change in changes if write.plugin.drivers.mechanisms.refreshers else ():
        now, before = change.current, change.original
        if change.operation == "delete":
            _refresh_after(write, now)
        elif before and _settings(now) != _settings(before):
            _refresh_after(write, before)
        elif (
            before is None
            or now["started_at"] == now["heartbeat_timestamp"]
            or now["alive"] != before["alive"]
        ):
            _queue(write, _describe(write, _networks_on(write, now["host"])), now["host"])


def _settings(agent: ResourceDict) -> dict[str, Any]:
    """Without the counters, such as `devices`, that change all the time."""
    return {k: v for k, v in agent["configurations"].items() if type(v) is not int}


def _refresh_after(write: Write, former: ResourceDict) -> None:
    """Keep the agent's ports with the calls: by their delivery, nothing else may link the two."""
    host = former["host"]
    networks = {each.current["id"]: each for each in _describe(write, _networks_on(write, host))}
    served = defaultdict(list)
    for port in active_ports.find(write.connection, networks, host):
        served[port.network_id].append(port)
    for change, port in _undelivered(write, host):
        served[port.network_id].append(port)
        if port.network_id not in networks:
            networks[port.network_id] = Change(
                kind="network",
                operation="refresh",
                current=change.network or {},
                segments=change.segments,
                request=write.context.to_dict(),
            )
    refreshes = [
        replace(each, original_agent=former, original_ports=served[each.current["id"]])
        for each in networks.values()
    ]
    _queue(write, refreshes, host)


def _undelivered(write: Write, host: str) -> Iterable[tuple[Change, ActivePort]]:
    """The changes still owed for ports that were ACTIVE on the host, and each port as it was."""
    call = journal.c
    owed = sa.select(call.snapshot).where(
        call.driver.in_(write.plugin.drivers.mechanisms.refreshers),
        call.resource_type == "port",
        call.snapshot.contains(msgspec.json.encode(host).decode(), autoescape=True),
    )
    for snapshot in write.connection.scalars(owed).all():
        change = msgspec.json.decode(snapshot, type=Change)
        port = change.original or change.current
        levels = change.original_levels if change.original else change.levels
        is_active = levels and port["status"] == constants.PORT_STATUS_ACTIVE
        if is_active and port["binding:host_id"] == host:
            yield change, active_ports.from_view(port, levels[-1]["bound_segment"])


def _networks_on(write: Write, host: str) -> Collection[str]:
    used = sa.select(ports.c.network_id).distinct()
    used = used.where(ports.c.host == host, ports.c.status == constants.PORT_STATUS_ACTIVE)
    return write.connection.scalars(used).all()


def _describe(write: Write, network_ids: Collection[str]) -> list[Change]:
    # Under the networks' locks, so that the calls take their turn among the ports' changes.
    networks = write.lock("network", network_ids).values()
    return [write.describe("network", "refresh", network) for network in networks]


def _queue(write: Write, refreshes: Sequence[Change], host: str) -> None:
    for name in write.plugin.drivers.mechanisms.refreshers:
        write.plugin.journal.queue(write.tx, name, [replace(each, host=host) for each in refreshes])
