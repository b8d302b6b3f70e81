"""Bind ports outside any transaction, and store a result only if its port has not moved on."""

import functools
import logging
import time
from collections.abc import Callable, Iterable, Sequence

import sqlalchemy as sa

from ml2core.api import ApiError, RequestContext, constants
from ml2core.db.database import DatabaseUnavailable
from ml2core.db.tables import ports as table
from ml2core.db.transaction import chunks
from ml2core.journal.change import Change

from . import segments
from .bind_attempt import BindAttempt, DriverHung, refused
from .contexts import HostAgents
from .plugin import Plugin
from .resource import Document
from .write import Write, timestamp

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

#: A write that stored outcomes, and the ports that had moved on and must be tried again.
_Stored = tuple[Write, list[Change]]


def is_bound(port: Document) -> bool:
    return port["binding:vif_type"] not in constants.UNBOUND_VIF_TYPES


def _needs_binding(port: Document) -> bool:
    return bool(port["binding:host_id"]) and not is_bound(port)


class Binder:
    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin

    def bind_afterwards(self, write: Write, ports: Sequence[Document], *, created: bool) -> None:
        """Once the write has committed, bind those of its ports that have a host.

        If a precommit hook refuses a binding, a client's create is undone and fails. Any other
        write stands and succeeds, with the binding failed.
        """
        if not (snapshots := self._snapshots(write, ports)):
            return

        def bind() -> None:
            # A service's port is part of a larger change, which deleting the port would not undo.
            of_service = any(port["device_owner"].startswith("network:") for port in ports)
            undo = None
            if created and write.undo and not of_service:
                ids = [port["id"] for port in ports]
                undo = functools.partial(self._plugin.undo_create, write, "port", ids)
            try:
                for later in self._bind(write.context, snapshots, undo):
                    write.adopt_views(later)
            except DatabaseUnavailable as error:
                LOG.warning("ports stay unbound for now, since %s", error)

        write.afterwards(bind)

    def retry(self, context: RequestContext, *where: sa.ColumnElement[bool]) -> None:
        """Bind the ports that match, have a host, and are unbound or have failed."""
        query = sa.select(table.c.id).where(
            table.c.vif_type.in_(constants.UNBOUND_VIF_TYPES), table.c.host > "", *where
        )
        for ids in chunks(self._plugin.read(lambda tx: tx.connection.scalars(query).all()), 200):
            self._retry(context, ids)

    def bind_abandoned(self) -> None:
        """Bind the ports whose worker died between their commit and their binding."""
        settled = timestamp(time.time() - self._plugin.journal.lease_seconds)
        unasked = table.c.vif_type == constants.VIF_TYPE_UNBOUND
        self.retry(RequestContext(), unasked, table.c.updated_at <= settled)

    def _retry(self, context: RequestContext, ids: Sequence[str]) -> None:
        snapshots = self._plugin.write(context, lambda w: self._snapshots(w, self._lock(w, ids)))
        self._bind(context, snapshots)

    def _lock(self, write: Write, ids: Iterable[str]) -> list[Document]:
        return list(self._plugin.resources["port"].lock_many(write, ids).values())

    def _snapshots(self, write: Write, ports: Iterable[Document]) -> list[Change]:
        return [write.describe("port", "update", port) for port in ports if _needs_binding(port)]

    def _bind(
        self,
        context: RequestContext,
        snapshots: Sequence[Change],
        undo: Callable[[], bool] | None = None,
    ) -> list[Write]:
        """After a refusal, `undo` may take the request back; the refusal is then raised."""
        writes = []
        for _ in range(_MAX_TRIES):
            if not snapshots:
                break
            agents = HostAgents(self._plugin, {s.current["binding:host_id"] for s in snapshots})
            if not (outcomes := self._attempt(snapshots, agents)):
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
            writes += [write for write, _ in stored]
            snapshots = [snapshot for _, stale in stored for snapshot in stale]
        return writes

    def _attempt(
        self, snapshots: Sequence[Change], agents: HostAgents
    ) -> dict[str, tuple[Change, Document]]:
        """The outcomes by port. One that a hung driver holds up is left to `bind_abandoned`."""
        outcomes = {}
        for each in snapshots:
            try:
                outcomes[each.current["id"]] = each, BindAttempt(self._plugin, each, agents).run()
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
            write.host_agents = agents
            write.lock("network", (each.current["network_id"] for each, _ in outcomes.values()))
            decided, stale = [], []
            for port in write.lock("port", outcomes, by_parent=True).values():
                snapshot, outcome = outcomes[port["id"]]
                if not _needs_binding(port):
                    write.view("port", port["id"])
                elif not _still_holds(write, port, snapshot, outcome):
                    stale.append(port)
                elif outcome["binding:vif_type"] == port["binding:vif_type"]:
                    # It has failed again: only the reasons are news.
                    write.amend("port", port | outcome)
                elif with_hooks:
                    decided.append(port | outcome)
                else:
                    write.amend("port", port | outcome)
                    write.view("port", port["id"])
            # An agent's driver will add a provisioning block.
            write.update("port", decided, lazily=True)
            return write, self._snapshots(write, stale)

        return self._plugin.write(context, work)


def _still_holds(write: Write, port: Document, snapshot: Change, outcome: Document) -> bool:
    present = segments.every_segment(write.get_one("network", port["network_id"]))
    return all(port[key] == snapshot.current[key] for key in _INPUTS) and all(
        level["bound_segment"] in present for level in outcome.get("_levels", ())
    )
