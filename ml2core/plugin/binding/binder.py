"""Bind ports outside any transaction, and store a result only if its port has not moved on."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence

import sqlalchemy as sa

from ml2core.api import ApiError, Change, Document, RequestContext, ResourceDict, chunks, constants
from ml2core.db.database import DatabaseUnavailable
from ml2core.db.tables import ports as table
from ml2core.engine.write import Write, timestamp

from .. import segments
from ..contexts import Contexts, HostAgents
from .attempt import BindAttempt, DriverHung, refused

LOG = logging.getLogger(__name__)

#: The keys of a port's document while no driver has been asked.
UNBOUND: Document = {
    "binding:vif_type": constants.VIF_TYPE_UNBOUND,
    "binding:vif_details": {},
    "status": constants.PORT_STATUS_DOWN,
    "_levels": [],
    "_declined": [],
}

_INPUTS = ("binding:host_id", "binding:vnic_type", "binding:profile", "fixed_ips")
_MAX_TRIES = 10

#: The ports' views by id, and the ports that had moved on and must be tried again.
_Stored = tuple[dict[str, ResourceDict], list[Change]]


def is_bound(port: Document) -> bool:
    return port["binding:vif_type"] not in constants.UNBOUND_VIF_TYPES


def _needs_binding(port: Document) -> bool:
    return bool(port["binding:host_id"]) and not is_bound(port)


def snapshots(write: Write, ports: Iterable[Document]) -> list[Change]:
    """What `bind_port` will see of those ports that have a host and no binding."""
    return [write.describe("port", "update", port) for port in ports if _needs_binding(port)]


class Binder:
    def __init__(self, contexts: Contexts) -> None:
        self._contexts, self._engine = contexts, contexts.engine

    def bind_after(
        self, write: Write, undo: Callable[[Collection[str]], bool]
    ) -> dict[str, ResourceDict]:
        """Bind what a committed write left unbound, and return the ports' new views.

        If a precommit hook refuses a binding, a client's create is undone and fails. Any other
        write stands and succeeds, with the binding failed.
        """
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
            self._retry(context, ids)

    def bind_abandoned(self) -> None:
        """Bind the ports whose worker died between their commit and their binding."""
        settled = timestamp(time.time() - self._engine.journal.lease_seconds)
        unasked = table.c.vif_type == constants.VIF_TYPE_UNBOUND
        self.retry(RequestContext(), unasked, table.c.updated_at <= settled)

    def _retry(self, context: RequestContext, ids: Sequence[str]) -> None:
        unbound = self._engine.write(context, lambda w: snapshots(w, w.lock("port", ids).values()))
        self._bind(context, unbound)

    def _bind(
        self,
        context: RequestContext,
        unbound: Sequence[Change],
        undo: Callable[[], bool] | None = None,
    ) -> dict[str, ResourceDict]:
        """After a refusal, `undo` may take the request back; the refusal is then raised."""
        views: dict[str, ResourceDict] = {}
        for _ in range(_MAX_TRIES):
            if not unbound:
                break
            agents = HostAgents(self._engine, {s.current["binding:host_id"] for s in unbound})
            if not (outcomes := self._attempt(unbound, agents)):
                break
            try:
                stored = [self._store(context, outcomes, agents)]
            except DatabaseUnavailable:
                raise
            except ApiError:
                if undo is not None and undo():
                    raise
                # One port that a hook refuses must not keep the others unbound.
                stored = [self._store_or_fail(context, *each, agents) for each in outcomes.values()]
            views.update(pair for shown, _ in stored for pair in shown.items())
            unbound = [snapshot for _, stale in stored for snapshot in stale]
        return views

    def _attempt(
        self, unbound: Sequence[Change], agents: HostAgents
    ) -> dict[str, tuple[Change, Document]]:
        """The outcomes by port. One that a hung driver holds up is left to `bind_abandoned`."""
        outcomes = {}
        for each in unbound:
            try:
                outcomes[each.current["id"]] = each, BindAttempt(self._contexts, each, agents).run()
            except DriverHung as error:
                LOG.warning("port %s stays unbound for now, since %s", each.current["id"], error)
        return outcomes

    def _store_or_fail(
        self, context: RequestContext, snapshot: Change, outcome: Document, agents: HostAgents
    ) -> _Stored:
        """Store one outcome or, if a hook refuses it, a failed binding with the hook's reason."""
        port_id = snapshot.current["id"]
        # A hook may refuse the failure too. Left unbound, the port would be tried for ever.
        for _ in ("the outcome", "the failure"):
            try:
                return self._store(context, {port_id: (snapshot, outcome)}, agents)
            except DatabaseUnavailable:
                raise
            except ApiError as refusal:
                if is_bound(outcome):
                    LOG.warning("a hook refused the binding of port %s: %s", port_id, refusal)
                    outcome = refused(outcome, refusal)
        return self._store(context, {port_id: (snapshot, outcome)}, agents, with_hooks=False)

    def _store(
        self,
        context: RequestContext,
        outcomes: dict[str, tuple[Change, Document]],
        agents: HostAgents,
        *,
        with_hooks: bool = True,
    ) -> _Stored:
        def work(write: Write) -> _Stored:
            write.memo = agents
            networks = (each.current["network_id"] for each, _ in outcomes.values())
            ports = write.lock("port", outcomes, parents=networks)
            decided, stale = [], []
            for port in ports.values():
                snapshot, outcome = outcomes[port["id"]]
                if not _needs_binding(port):
                    continue
                if not _still_holds(write, port, snapshot, outcome):
                    stale.append(port)
                elif outcome["binding:vif_type"] == port["binding:vif_type"]:
                    # It has failed again: only the reasons are news.
                    write.amend("port", port | outcome)
                elif with_hooks:
                    decided.append(port | outcome)
                else:
                    write.amend("port", port | outcome)
            # An agent's driver will add a provisioning block.
            write.replace("port", decided, lazily=True)
            return {each: write.view("port", each) for each in ports}, snapshots(write, stale)

        return self._engine.write(context, work)


def _still_holds(write: Write, port: Document, snapshot: Change, outcome: Document) -> bool:
    present = segments.every_segment(write.get_one("network", port["network_id"]))
    return all(port[key] == snapshot.current[key] for key in _INPUTS) and all(
        level["bound_segment"] in present for level in outcome.get("_levels", ())
    )
