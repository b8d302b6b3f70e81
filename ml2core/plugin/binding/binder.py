"""Bind ports outside any transaction, and store a result only if its port has not moved on."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence

import sqlalchemy as sa

from ml2core.api import ApiError, Change, Document, RequestContext, ResourceDict, chunks, constants
from ml2core.db.database import DatabaseUnavailable
from ml2core.db.tables import ports as table
from ml2core.engine.write import Write, timestamp

from ..contexts import Contexts, HostAgents
from .attempt import BindAttempt, DriverHung, Outcome
from .model import Binding

LOG = logging.getLogger(__name__)

_MAX_ROUNDS = 10


def snapshots(write: Write, ports: Iterable[Document]) -> list[Change]:
    """What `bind_port` will see of those ports that have a host and are not bound."""
    return [write.describe("port", "update", p) for p in ports if Binding.of(p).needs_drivers]


class Binder:
    def __init__(self, contexts: Contexts) -> None:
        self._contexts, self._engine = contexts, contexts.engine

    def bind_after(
        self, write: Write, undo: Callable[[Collection[str]], bool]
    ) -> dict[str, ResourceDict]:
        """Bind what a committed write left unbound, and return the ports' new views."""
        if not write.unbound:
            return {}
        # A write may have changed a port twice.
        latest = {each.current["id"]: each for each in write.unbound}
        try:
            return self._bind(write.context, list(latest.values()), lambda: undo(latest))
        except DatabaseUnavailable as error:
            LOG.warning("ports stay unbound for now, since %s", error)
            return {}

    def retry(self, context: RequestContext, *where: sa.ColumnElement[bool]) -> None:
        """Bind the ports that match, have a host, and are unbound or have failed."""
        query = sa.select(table.c.id).where(
            table.c.vif_type.in_(constants.UNBOUND_VIF_TYPES), table.c.host > "", *where
        )
        for ids in chunks(self._engine.read(lambda tx: tx.connection.scalars(query).all()), 200):
            self._bind(context, self._snapshots(context, ids), undo=lambda: False)

    def bind_abandoned(self) -> None:
        """Bind the ports whose worker died between their commit and their binding."""
        settled = timestamp(time.time() - self._engine.journal.lease_seconds)
        unasked = table.c.vif_type == constants.VIF_TYPE_UNBOUND
        self.retry(RequestContext(), unasked, table.c.updated_at <= settled)

    def _snapshots(self, context: RequestContext, ids: Sequence[str]) -> list[Change]:
        return self._engine.write(context, lambda w: snapshots(w, w.lock("port", ids).values()))

    def _bind(
        self, context: RequestContext, unbound: list[Change], undo: Callable[[], bool]
    ) -> dict[str, ResourceDict]:
        """Ask the drivers, store their answers, and go again for ports that changed meanwhile.

        If a hook refuses a binding, a client's create is undone and fails. Any other write stands.
        """
        views: dict[str, ResourceDict] = {}
        for _ in range(_MAX_ROUNDS):
            batch = _Batch(self._contexts, context, unbound)
            outcomes = batch.ask_drivers()
            if outcomes and (refusal := batch.store(outcomes)):
                if undo():
                    raise refusal
                # One port that a hook refuses must not keep the others unbound.
                for outcome in outcomes:
                    batch.store_or_fail(outcome)
            views |= batch.views
            if not (unbound := batch.moved_on):
                break
        return views


class _Batch:
    """One try at binding some ports. The drivers and the hooks see the same agents."""

    def __init__(self, contexts: Contexts, context: RequestContext, unbound: list[Change]) -> None:
        self._contexts, self._context, self._unbound = contexts, context, unbound
        self._agents = HostAgents(contexts.engine, {Binding.of(s.current).host for s in unbound})
        self.views: dict[str, ResourceDict] = {}
        self.moved_on: list[Change] = []

    def ask_drivers(self) -> list[Outcome]:
        """A port that a hung driver holds up is left to `bind_abandoned`."""
        outcomes = []
        for each in self._unbound:
            try:
                outcomes.append(BindAttempt(self._contexts, each, self._agents).run())
            except DriverHung as error:
                LOG.warning("port %s stays unbound for now, since %s", each.current["id"], error)
        return outcomes

    def store(self, outcomes: list[Outcome], *, hooks: bool = True) -> ApiError | None:
        """Store all in one write, or return the refusal of a hook."""
        try:
            views, moved_on = self._contexts.engine.write(
                self._context, lambda write: self._write(write, outcomes, hooks)
            )
        except DatabaseUnavailable:
            raise
        except ApiError as refusal:
            return refusal
        self.views |= views
        self.moved_on += moved_on
        return None

    def store_or_fail(self, outcome: Outcome) -> None:
        """Store one outcome or, if a hook refuses it, a failed binding with the hook's reason."""
        if refusal := self.store([outcome]):
            LOG.warning("a hook refused the binding of port %s: %s", outcome.port_id, refusal)
            failure = [outcome.refused(refusal)]
            # A hook may refuse the failure too. Left unbound, the port would be tried forever.
            if self.store(failure) and (error := self.store(failure, hooks=False)):
                raise error

    def _write(
        self, write: Write, outcomes: list[Outcome], hooks: bool
    ) -> tuple[dict[str, ResourceDict], list[Change]]:
        write.memo = self._agents
        by_port = {each.port_id: each for each in outcomes}
        networks = (each.snapshot.current["network_id"] for each in outcomes)
        ports = write.lock("port", by_port, parents=networks)
        decided, moved_on = [], []
        for port in ports.values():
            outcome, present = by_port[port["id"]], Binding.of(port)
            if not present.needs_drivers:
                continue
            if not outcome.still_fits(port, write.get_one("network", port["network_id"])):
                moved_on.append(port)
            elif hooks and outcome.binding.vif_type != present.vif_type:
                decided.append(outcome.stored_in(port))
            else:
                # No hook is called for a port that has failed again, since only the reasons have
                # changed.
                write.amend("port", outcome.stored_in(port))
        # An agent's driver will add a provisioning block.
        write.replace("port", decided, lazily=True)
        return {each: write.view("port", each) for each in ports}, snapshots(write, moved_on)
