"""Have drivers tell a host's agent again of the networks on which it has ports."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from ml2core.api import RequestContext, ResourceDict, constants
from ml2core.db.tables import ports
from ml2core.journal.change import Change

from .plugin import Plugin
from .write import Write


def refresh_networks(
    plugin: Plugin, context: RequestContext, host: str, network_ids: Collection[str]
) -> None:
    if plugin.drivers.mechanisms.refreshers:
        plugin.write(context, lambda write: _queue(write, host, network_ids, None))


def on_agent_changes(write: Write, changes: Sequence[Change]) -> None:
    for change in changes:
        if write.plugin.drivers.mechanisms.refreshers and _starts_afresh(change):
            host = change.current["host"]
            used = sa.select(ports.c.network_id).distinct()
            used = used.where(ports.c.host == host, ports.c.status == constants.PORT_STATUS_ACTIVE)
            former = change.current if change.operation == "delete" else change.original
            _queue(write, host, write.connection.scalars(used).all(), former)


def _starts_afresh(change: Change) -> bool:
    now, before = change.current, change.original
    return (
        before is None
        or now["started_at"] == now["heartbeat_timestamp"]
        or now["alive"] != before["alive"]
        or _settings(now) != _settings(before)
    )


def _settings(agent: ResourceDict) -> dict[str, Any]:
    """Without the counters, such as `devices`, that change all the time."""
    return {k: v for k, v in agent["configurations"].items() if type(v) is not int}


def _queue(
    write: Write, host: str, network_ids: Collection[str], former: ResourceDict | None
) -> None:
    # Under the networks' locks, so that the calls take their turn among the ports' changes.
    changes = [
        replace(write.describe("network", "refresh", network), host=host, original_agent=former)
        for network in write.lock("network", network_ids).values()
    ]
    for name in write.plugin.drivers.mechanisms.refreshers:
        write.plugin.journal.queue(write.tx, name, changes)
