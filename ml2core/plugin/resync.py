"""Queue a create for one driver for every resource that exists."""

import functools
import graphlib
import uuid
from collections.abc import Iterator

import sqlalchemy as sa
from msgspec.structs import replace

from ml2core.api import Change, RequestContext, chunks, constants
from ml2core.api.changes import Operation
from ml2core.db import tables
from ml2core.db.transaction import Transaction
from ml2core.engine.engine import Engine
from ml2core.engine.kind import Kind, named_by
from ml2core.engine.write import Write
from ml2core.journal.journal import Journal

from .binding.model import Binding

_STEP = 200


def request(engine: Engine, driver: str) -> None:
    """Leave a call in the journal whose delivery is `serve_request`, unless one waits already."""

    def work(tx: Transaction) -> None:
        tx.lock_names(["resync"])
        if not _is_pending(tx, driver, "request", tables.journal.c.lease.is_(None)):
            # Under a new request id, or the client whose hook asks might have to deliver it.
            engine.journal.queue(tx, driver, [_step(driver, "request", RequestContext(), True)])

    engine.database.write(work)


def serve_request(engine: Engine, context: RequestContext, driver: str) -> None:
    if engine.read(lambda tx: _is_pending(tx, driver, "finish")):
        # Go behind the replay that is under way, so that replays never pile up.
        request(engine, driver)
        return
    for _ in queue_everything(engine, context, driver, requested=True):
        pass


def queue_everything(
    engine: Engine, context: RequestContext, driver: str, *, requested: bool = False
) -> Iterator[int]:
    """Yields the number of calls that each step has queued.

    A step locks a few hundred resources, so the API stays up, and a change made meanwhile lands
    before or after a resource's replay, never behind an older state.
    """
    journal, recipient = engine.journal, engine.journal.recipients[driver]
    for kind in engine.kinds.values():
        if recipient.needs_replay and kind.name in recipient.ordered_kinds:
            for some in chunks(_ids_in_order(engine, kind), _STEP):
                yield engine.write(context, functools.partial(_queue, journal, driver, kind, some))
    yield engine.write(
        context,
        lambda w: journal.queue(w.tx, driver, [_step(driver, "finish", w.context, requested)]),
    )


def _ids_in_order(engine: Engine, kind: Kind) -> list[str]:
    """Each resource comes after those of its own kind that it refers to."""
    inward = [each for each in kind.references if engine.kinds[each.kind] is kind]
    if not inward:
        # Those of one parent stand together, so that a step takes few locks.
        order = kind.table.c[kind.parent.path if kind.parent else "id"]
        return [row[0] for row in engine.select(sa.select(kind.table.c.id).order_by(order))]
    named = {
        document["id"]: {each for reference in inward for each in named_by(reference, document)}
        for document in engine.find(kind.name)
    }
    while True:
        try:
            return list(graphlib.TopologicalSorter(named).static_order())
        except graphlib.CycleError as circle:
            used, user = circle.args[1][:2]
            named[user].remove(used)


def _queue(journal: Journal, driver: str, kind: Kind, ids: list[str], write: Write) -> int:
    changes = []
    found = write.lock(kind.name, ids)
    for document in (found[each] for each in ids if each in found):
        created = write.describe(kind.name, "create", document)
        changes.append(created)
        if kind.name == "port" and (binding := Binding.of(document)).is_bound:
            # Drivers program a switch when a port becomes bound, so that step is replayed too.
            before = created.current | binding.unbound().shown()
            before["status"] = constants.PORT_STATUS_DOWN
            changes.append(replace(created, operation="update", original=before))
    return journal.queue(write.tx, driver, changes)


def _resync_id(driver: str) -> str:
    """All of a driver's resyncs are one resource to the journal, so their calls are in order."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, driver))


def _step(driver: str, operation: Operation, context: RequestContext, requested: bool) -> Change:
    current = {"id": _resync_id(driver), "requested": requested}
    return Change(kind="resync", operation=operation, current=current, request=context.to_dict())


def _is_pending(
    tx: Transaction, driver: str, operation: Operation, *where: sa.ColumnElement[bool]
) -> bool:
    call = tables.journal.c
    own = call.resource_id == _resync_id(driver), call.operation == operation
    return tx.connection.scalar(sa.select(call.id).where(*own, *where).limit(1)) is not None
