"""Have drivers tell a host's agent again of the networks on which it has ports."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from ml2core.api import (
    ActivePort,
    Change,
    RequestContext,
    ResourceDict,
    ResourceExtension,
    constants,
)
from ml2core.db.tables import journal, ports
from ml2core.engine.engine import Engine
from ml2core.engine.write import Write
from ml2core.managers.mechanism_manager import MechanismManager

from . import active_ports
from .model import Binding


class Refreshes(ResourceExtension[Write]):
    name = "agent"

    def __init__(self, engine: Engine, mechanisms: MechanismManager) -> None:
        self._engine, self._mechanisms = engine, mechanisms

    def of_networks(self, context: RequestContext, host: str, ids: Collection[str]) -> None:
        if self._mechanisms.refreshers:
            self._engine.write(context, lambda w: self._queue(w, _describe(w, ids), host))

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        if not (drivers := self._mechanisms.refreshers):
            return
        for change in changes:
            now, before, host = change.current, change.original, change.current["host"]
            if change.operation == "delete":
                self._queue(write, _after_agent(write, now, drivers), host)
            elif before and _settings(now) != _settings(before):
                self._queue(write, _after_agent(write, before, drivers), host)
            elif (
                before is None
                or now["started_at"] == now["heartbeat_timestamp"]
                or now["alive"] != before["alive"]
            ):
                self._queue(write, _describe(write, _networks_on(write, host)), host)

    def _queue(self, write: Write, refreshes: Sequence[Change], host: str) -> None:
        for name in self._mechanisms.refreshers:
            self._engine.journal.queue(write.tx, name, [replace(r, host=host) for r in refreshes])


def _settings(agent: ResourceDict) -> dict[str, Any]:
    """Without the counters, such as `devices`, that change all the time."""
    return {k: v for k, v in agent["configurations"].items() if type(v) is not int}


def _after_agent(write: Write, former: ResourceDict, drivers: Collection[str]) -> list[Change]:
    """Keep the agent's ports with the calls: by their delivery, nothing else may link the two."""
    host = former["host"]
    networks = {each.current["id"]: each for each in _describe(write, _networks_on(write, host))}
    served = defaultdict(list)
    for port in active_ports.find(write.connection, networks, host):
        served[port.network_id].append(port)
    for change, port in _undelivered(write, host, drivers):
        served[port.network_id].append(port)
        if port.network_id not in networks:
            networks[port.network_id] = Change(
                kind="network",
                operation="refresh",
                current=change.network or {},
                segments=change.segments,
                request=write.context.to_dict(),
            )
    return [
        replace(each, original_agent=former, original_ports=served[each.current["id"]])
        for each in networks.values()
    ]


def _undelivered(
    write: Write, host: str, drivers: Collection[str]
) -> Iterable[tuple[Change, ActivePort]]:
    """The pending changes for ports that were ACTIVE on the host, and each port as it was."""
    call = journal.c
    owed = sa.select(call.snapshot).where(
        call.driver.in_(drivers),
        call.resource_type == "port",
        call.snapshot.contains(msgspec.json.encode(host).decode(), autoescape=True),
    )
    for snapshot in write.connection.scalars(owed).all():
        change = msgspec.json.decode(snapshot, type=Change)
        port = change.original or change.current
        binding = Binding.before(change) or Binding.after(change)
        if binding.is_bound_on(host) and port["status"] == constants.PORT_STATUS_ACTIVE:
            yield change, active_ports.from_view(port, binding)


def _networks_on(write: Write, host: str) -> Collection[str]:
    used = sa.select(ports.c.network_id).distinct()
    used = used.where(ports.c.host == host, ports.c.status == constants.PORT_STATUS_ACTIVE)
    return write.connection.scalars(used).all()


def _describe(write: Write, network_ids: Collection[str]) -> list[Change]:
    # Under the networks' locks, so that the calls take their turn among the ports' changes.
    networks = write.lock("network", network_ids).values()
    return [write.describe("network", "refresh", network) for network in networks]
