"""Make the northbound database what the resources say. Every step can be repeated.

Each step holds a lock in that database while it reads the resources, reads their rows and writes
the difference. So whichever worker of whichever server writes last has read last.
"""

import contextlib
import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from ml2core.api import Conflict, Core, ServiceUnavailable

from . import claims, gateways, present
from .chassis import Chassis, read_chassis
from .options import Settings
from .ovsdb import Database, Record, Refused, Session
from .plan import plan
from .refusals import Refusal, write_the_rest
from .resources import Reader, Resources, Scope
from .rows import (
    DROP_GROUP,
    NAT,
    PORT_GROUP,
    REVISION,
    ROUTER,
    ROUTER_PORT,
    SWITCH,
    Key,
    Row,
    name_of,
)
from .translation import groups, translate

LOG = logging.getLogger(__name__)

#: Finding a port's rows scans some tables, so beyond this many it is quicker to read them all.
_MANY_PORTS = 1000


@dataclass(frozen=True)
class Outcome:
    resources: Resources
    operations: int
    refusals: Sequence[Refusal] = ()


class Mirror:
    def __init__(self, core: Core, northbound: Database, southbound: Database) -> None:
        self._northbound, self._southbound = northbound, southbound
        self._reader = Reader(core)
        self.settings = Settings.of(core.conf)
        self._was_in_step = False

    def mend(self, scope: Scope, *, trusting: bool = False) -> Outcome:
        """Unless `trusting`, it refuses to remove most of a cloud that it has no record of.

        A cloud that is still Neutron's, and of which it knows nothing, it never removes.
        """
        with self._northbound.session() as session:
            outcome = None if scope.is_everything else self._mend_part(session, scope)
            if outcome:
                return outcome
            with session.kept_alive():
                return self._mend_everything(session, scope, trusting)

    def _mend_part(self, session: Session, scope: Scope) -> Outcome | None:
        """None if the rows outside the scope matter too."""
        resources = self._reader.read(scope)
        if len(scope.ids["port"]) > _MANY_PORTS:
            return None
        scope.ids["floatingip"].update(
            key for key, f in resources.floating_ips.items() if f["router_id"] in resources.routers
        )
        wanted = translate(resources, self.settings)
        rows = self._match(session, wanted, present.read(session, scope, wanted), resources)
        gained = claims.gained(wanted, rows)
        if groups.MARKER not in rows.matched or rows.has_twins:
            return None
        if claims.is_any_taken(session, gained):
            return None
        try:
            session.write(operations := plan(wanted, rows))
        except Refused as error:
            LOG.info("Comparing all rows, since OVN refused a change: %s", error)
            return None
        self._forget_neighbours(gained)
        return Outcome(resources, len(operations))

    def _mend_everything(self, session: Session, scope: Scope, trusting: bool) -> Outcome:
        found = present.read_everything(session)
        resources = self._reader.read_everything()
        wanted = translate(resources, self.settings)
        rows = self._match(session, wanted, found, resources)
        _check_is_our_cloud(rows, scope, trusting, self._was_in_step)
        operations, refusals = plan(wanted, rows), []
        try:
            session.write(operations)
        except Refused:
            refusals = write_the_rest(session, operations, wanted, rows)
        self._was_in_step = True
        if operations:
            self._forget_neighbours(claims.gained(wanted, rows))
        return Outcome(resources, len(operations), refusals)

    def _match(
        self,
        session: Session,
        wanted: dict[Key, Row],
        found: dict[str, list[Record]],
        resources: Resources,
    ) -> present.Present:
        every_group = functools.partial(gateways.read_groups, session)
        scheduler = gateways.Scheduler(functools.cache(self._chassis), every_group)
        scheduler.add_groups(wanted, found, resources, gateways.read_older_choices(session, found))
        return present.match(found, wanted)

    def _chassis(self) -> list[Chassis] | None:
        """With the southbound database down, gateways stay put, and new ones wait for an audit."""
        with contextlib.suppress(ServiceUnavailable), self._southbound.session(locked=False) as sb:
            return read_chassis(sb)
        return None

    def _forget_neighbours(self, gained: dict[claims.Claim, str]) -> None:
        """Other routers would go on sending to the MAC that an address had before."""
        deletes = [
            {"op": "delete", "table": "MAC_Binding", "where": [["ip", "==", address]]}
            for (_, address), table in gained.items()
            if table in (NAT, ROUTER_PORT)
        ]
        if deletes:
            with contextlib.suppress(ServiceUnavailable), self._southbound.session() as session:
                session.write(deletes)


def _check_is_our_cloud(
    rows: present.Present, scope: Scope, trusting: bool, was_in_step: bool
) -> None:
    """A server that is started on the wrong database must not empty OVN."""
    deleted = {name_of(each) for kind in ("network", "router") for each in scope.ids[kind]}
    known = sum(key[0] in (SWITCH, ROUTER) for key in rows.matched)
    strays = [r for t, r in rows.surplus if t in (SWITCH, ROUTER) and r["name"][0] not in deleted]
    is_neutrons = groups.MARKER not in rows.matched and any(
        REVISION in each["external_ids"] for each in strays
    )
    if is_neutrons and not known:
        raise ServiceUnavailable(
            f"OVN has the rows of a Neutron, such as {strays[0]['name'][0]}, and this server's "
            "database has none of their networks, so OVN is left as it is. Check [database] "
            "connection, and carry the cloud over with `ml2 db import`."
        )
    # A few may be waiting for their deletes. But then a project's group, at least, is known.
    has_groups = any(key[0] == PORT_GROUP and key[1] != DROP_GROUP for key in rows.matched)
    is_familiar = known or has_groups
    # The server's database has been the right one, so it is OVN's that went back to a backup.
    if trusting or (was_in_step and is_familiar):
        return
    if len(strays) > (max(known, 2) if is_familiar else 0):
        # Not ServiceUnavailable: that would hold back the whole batch, with the strays' deletes.
        raise Conflict(
            f"OVN has {len(strays)} networks and routers that this server's database lacks, such "
            f"as {strays[0]['name'][0]}, so it is left as it is. Check [database] connection. To "
            "remove them, run `ml2 drivers resync ovn`."
        )
