"""Owe one driver everything that exists, as if it had just been created."""

import functools
from collections.abc import Iterator

import sqlalchemy as sa
from msgspec.structs import replace

from ml2core.api import RequestContext, chunks
from ml2core.db import tables
from ml2core.engine.engine import Engine
from ml2core.engine.write import Write
from ml2core.journal.journal import Journal

from .binding.binder import UNBOUND


def queue_everything(engine: Engine, context: RequestContext, driver: str) -> Iterator[int]:
    """Yields the number of calls that each step has queued.

    A step holds one network's lock for a few hundred resources, so the API stays up, and a change
    made meanwhile lands before or after a resource's replay, never behind an older state.
    """

    def ids(query: sa.Select[str]) -> list[str]:
        return engine.read(lambda tx: list(tx.connection.scalars(query)))

    for network_id in ids(sa.select(tables.networks.c.id)):
        yield engine.write(
            context, functools.partial(_queue_network, engine.journal, driver, network_id)
        )
        on_network = sa.select(tables.ports.c.id).where(tables.ports.c.network_id == network_id)
        for some in chunks(ids(on_network), 200):
            yield engine.write(
                context, functools.partial(_queue_ports, engine.journal, driver, some)
            )


def _queue_network(journal: Journal, driver: str, network_id: str, write: Write) -> int:
    changes = []
    for network in write.lock("network", [network_id]).values():
        changes.append(write.describe("network", "create", network))
        subnets = write.get("subnet", network["subnets"]).values()
        changes += [write.describe("subnet", "create", subnet) for subnet in subnets]
    return journal.queue(write.tx, driver, changes)


def _queue_ports(journal: Journal, driver: str, ids: list[str], write: Write) -> int:
    changes = []
    for port in write.lock("port", ids).values():
        created = write.describe("port", "create", port)
        changes.append(created)
        if port["_levels"]:
            # Drivers program a switch when a port becomes bound, so that step is replayed too.
            before = created.current | {k: v for k, v in UNBOUND.items() if k in created.current}
            changes.append(replace(created, operation="update", original=before))
    return journal.queue(write.tx, driver, changes)
