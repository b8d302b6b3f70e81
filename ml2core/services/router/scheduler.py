"""A router runs on one L3 agent, and its ports are bound to that agent's host."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg

from ml2core.api import Change, Conflict, Document, RequestContext, Write, constants
from ml2core.api.stored import ports_of_router

from ..notices import Notices
from ..scheduling import Requirement, Scheduler, hosts_of
from . import tables


def binding_of(router: Document) -> dict[str, str]:
    return {"binding:host_id": next(iter(hosts_of(router)), "")}


class RouterScheduler(Scheduler):
    name = "router"
    agent_type = constants.AGENT_TYPE_L3
    service = "l3"
    hosted = tables.hosts.c.router_id
    errors = ("InvalidL3Agent", "RouterHostedByL3Agent", "")

    def __init__(self, conf: cfg.ConfigOpts, notices: Notices) -> None:
        super().__init__(copies=1, failover=conf.allow_automatic_l3agent_failover)
        self._notices = notices

    def needy(self) -> sa.Select[Any]:
        return sa.select(tables.routers.c.id)

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        self.notify_all(write, (change.current["id"] for change in changes))

    def _taken_over_by(self) -> str | None:
        return next((n for n, d in self.core.mechanism_drivers.items() if d.runs_routers), None)

    def _find_agents(self, *where: sa.ColumnElement[bool], **values: Any) -> dict[str, Document]:
        # With no agent in sight, routers leave the hosts that they have, and get no other.
        return {} if self._taken_over_by() else super()._find_agents(*where, **values)

    def notify(self, write: Write, router: Document, also: Sequence[str] = ()) -> None:
        self._notices.send(write, router["id"], {*hosts_of(router), *also}, routers=[router["id"]])

    def notify_all(self, write: Write, ids: Iterable[str]) -> None:
        # Locked, or a router that is moving could miss the news on both its hosts.
        for router in write.lock("router", ids).values():
            self.notify(write, router)

    def required_extensions(self, router_ids: Collection[str]) -> dict[str, list[list[str]]]:
        """What each router's agent must run to forward: each extension, in all its spellings."""
        required: dict[str, list[list[str]]] = {each: [] for each in router_ids}
        for need in self.requirements:
            for router_id in self._needing(need, self.hosted.in_(router_ids)):
                required[router_id].append(list(need.names))
        return required

    def extensions_on(self, host: str) -> list[str]:
        agent = self._agents_on([host]).get(host)
        active = agent and agent["configurations"].get("extensions")
        return active if isinstance(active, list) else []

    def balance(self) -> None:
        super().balance()
        # A router may come to need an extension where it is. Until it moves, its agent closes it.
        for need in self.requirements:
            lacking = self._agents_on([host for each, host in self._unmet_since if each is need])
            unfit = [host for host, agent in lacking.items() if self.is_alive(agent)]
            if unfit and (misplaced := self._needing(need, self._host.in_(unfit))):
                self.core.store.write(RequestContext(), partial(self.notify_all, ids=misplaced))

    def _needing(self, need: Requirement, among: sa.ColumnElement[bool]) -> list[str]:
        query = sa.select(self.hosted).where(among, self.hosted.in_(need.needed_by))
        return [row[0] for row in self.core.store.select(query)]

    def moved(self, write: Write, document: Document, before: Sequence[str]) -> None:
        self.notify(write, document, before)
        for port_id in ports_of_router(document):
            write.update("port", port_id, binding_of(document))

    def add_host(self, write: Write, document: Document, host: str) -> None:
        if driver := self._taken_over_by():
            raise Conflict(
                f"The mechanism driver {driver} runs the routers, so no L3 agent can have one.",
                error_type="RouterDoesntSupportScheduling",
            )
        if others := set(hosts_of(document)) - {host}:
            raise Conflict(
                f"Router {document['id']} is on the L3 agent of host {min(others)}. Remove it "
                "from there first.",
                error_type=self.errors[1],
            )
        self.give(write, document, [host])
