"""The status of ports and floating IPs."""

import logging
from collections.abc import Callable, Collection, Mapping
from functools import partial

from ml2core.api import (
    ApiError,
    Core,
    Document,
    RequestContext,
    ServiceUnavailable,
    Write,
    chunks,
    constants,
    stored,
)

from .ovsdb import Database, select, select_each
from .resources import HOST, Resources

LOG = logging.getLogger(__name__)

_ACTIVE, _DOWN = constants.PORT_STATUS_ACTIVE, constants.PORT_STATUS_DOWN
_L2 = constants.L2_AGENT_ENTITY
_WRITE_SIZE = 200

_Work = Callable[[list[str], Write], None]


class Status:
    def __init__(self, core: Core, southbound: Database, driver_name: str) -> None:
        self._store, self._southbound, self._name = core.store, southbound, driver_name

    def has_bound(self, port: Mapping[str, object]) -> bool:
        details = port["binding:vif_details"]
        drivers = details.get("bound_drivers", {}) if isinstance(details, dict) else {}
        return self._name in drivers.values()

    def follow_chassis(self, port_ids: Collection[str]) -> None:
        """A port is ACTIVE while it is enabled and its own host's chassis has it up.

        Every server gets each event. Under the lock, the first to come makes the change, and the
        others find nothing to do.
        """
        with self._southbound.session() as session:
            ports = [*filter(self.has_bound, self._store.get("port", port_ids).values())]
            columns, names = ["logical_port", "chassis", "up"], [port["id"] for port in ports]
            found = session.read(select_each("Port_Binding", columns, "logical_port", names))
            up = {r["logical_port"][0]: r["chassis"] for f in found for r in f if r["up"] == [True]}
            [chassis] = session.read([select("Chassis", ["hostname"])]) if up else [[]]
            hosts = {row["_uuid"]: row["hostname"][0] for row in chassis}
            wired = {key: hosts.get(ids[0]) for key, ids in up.items() if ids}
            stale = [port["id"] for port in ports if self._judged(port, wired) != port]
            self._write(stale, partial(self._store_ports, wired))

    def _write(self, ids: Collection[str], work: _Work, size: int = _WRITE_SIZE) -> None:
        for some in chunks(ids, size):
            try:
                self._store.write(RequestContext(), partial(work, some))
            except ServiceUnavailable:
                raise
            except ApiError as refusal:
                # Another driver's hook may refuse one, which must not block the others.
                if len(some) > 1:
                    self._write(some, work, size=1)
                else:
                    LOG.warning("The status of %s stays as it is: %s", some[0], refusal)

    def _judged(self, port: Document, wired: Mapping[str, str | None]) -> Document:
        if not self.has_bound(port):
            return port
        if port["admin_state_up"] and wired.get(port["id"]) == port[HOST]:
            return stored.without_block(port, _L2)
        return stored.with_block(port, _L2) | {"status": _DOWN}

    def _store_ports(self, wired: Mapping[str, str | None], ids: list[str], write: Write) -> None:
        changed = []
        for port in write.lock("port", ids).values():
            new = self._judged(port, wired)
            if new["status"] != port["status"]:
                changed.append(new)
            elif new != port:
                write.amend("port", new)
        write.replace("port", changed)

    def follow_rows(self, written: Resources) -> None:
        """What a router has is on every chassis, so it works once OVN has its rows."""
        routers = written.routers
        ports = (written.ports.get(p) for r in routers.values() for p in stored.ports_of_router(r))
        floating = (f for f in written.floating_ips.values() if f["router_id"] in (None, *routers))
        enabled = {key for key, router in routers.items() if router["admin_state_up"]}
        for kind, key, documents, working in (
            ("port", "admin_state_up", filter(None, ports), {True}),
            ("floatingip", "router_id", floating, enabled),
        ):
            stale = {
                d["id"]: d[key] for d in documents if d["status"] != _status(d[key] in working)
            }
            self._write(stale, partial(_store_status, kind, key, working, stale))


def _status(is_working: object) -> str:
    return _ACTIVE if is_working else _DOWN


def _store_status(
    kind: str,
    key: str,
    working: Collection[object],
    written: Mapping[str, object],
    ids: list[str],
    write: Write,
) -> None:
    """One whose `key` has changed since its rows were written waits for its next call."""
    current = [d for d in write.lock(kind, ids).values() if d[key] == written[d["id"]]]
    write.replace(kind, [d | {"status": _status(d[key] in working)} for d in current])
