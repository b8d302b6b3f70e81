"""Give resources, such as networks and routers, to the live agents that have the fewest.

A resource's document names its hosts, so a write learns them with no statement of its own.
"""

import functools
import logging
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import sqlalchemy as sa

from ml2core.api import (
    Action,
    Conflict,
    Document,
    Index,
    PeriodicWorker,
    RequestContext,
    ResourceExtension,
    Worker,
    Write,
    chunks,
)
from ml2core.api.rules import ADMIN

LOG = logging.getLogger(__name__)

# Set on a resource that an operator took from an agent, perhaps to give it to another.
_PAUSED = "_paused"
# A request chooses among this many agents, those with the latest heartbeats. The background
# considers them all.
_CANDIDATES = 32
# While no agent changes, the background looks at about so many resources a second.
_SEARCH_RATE = 1000
_ROUND_SECONDS = 5

#: Agents' documents, by host.
_Agents = dict[str, Document]


def hosts_of(document: Document) -> list[str]:
    return list(document.get("_hosts", ()))


def is_paused(document: Document) -> bool:
    return bool(document.get(_PAUSED))


@dataclass(frozen=True, eq=False)
class Requirement:
    """Some resources must go only to agents that run an extension."""

    #: The extension's name, then its other spellings.
    names: tuple[str, ...]
    #: The ids of those resources.
    needed_by: sa.Select[Any]

    def is_met_by(self, agent: Document) -> bool:
        active = agent["configurations"].get("extensions")
        return isinstance(active, list) and any(name in active for name in self.names)

    def applies_to(self, write: Write, document: Document) -> bool:
        query = self.needed_by.where(self.needed_by.selected_columns[0] == document["id"])
        return write.connection.execute(query.limit(1)).first() is not None


class Scheduler(ResourceExtension, ABC):
    agent_type: ClassVar[str]
    #: As in the paths routers/{id}/l3-agents and agents/{id}/l3-routers.
    service: ClassVar[str]
    #: The resource's id, in a table whose other column is `host`.
    hosted: ClassVar[sa.Column[str]]
    #: The error types for an unsuitable agent, one that has the resource, and one that lacks it.
    #: With the last one empty, taking a resource from an agent that has it not is no error.
    errors: ClassVar[tuple[str, str, str]]

    def __init__(self, *, copies: int, failover: bool) -> None:
        self._copies, self._failover = copies, failover
        self._host = self.hosted.table.c.host
        self._hearing_since: float | None = None
        # How the agents stood at the last search that found nothing, and until when that counts.
        self._settled: tuple[object, float] = (None, 0)
        #: Other services add theirs.
        self.requirements: list[Requirement] = []
        self._unmet_since: dict[tuple[Requirement, str], float] = {}
        self.indexes = [Index(self.hosted, lambda each: [{"host": h} for h in hosts_of(each)])]
        agents = f"{self.service}-agents"
        self.actions = [
            Action(
                "GET", f"{{id}}/{agents}", self._list_agents, rule=f"get_{agents}", default=ADMIN
            )
        ]

    @abstractmethod
    def needy(self) -> sa.Select[Any]:
        """The ids of the resources that need an agent: `needs_agent`, in SQL."""

    def is_alive(self, agent: Document) -> bool:
        return bool(self.core.store.show("agent", agent)["alive"])

    @property
    def _down_seconds(self) -> int:
        return int(self.core.conf.agent_down_time)

    def _list_agents(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        self.core.get_resource(context, self.name, id)
        hosts = hosts_of(self.core.store.get(self.name, [id]).get(id, {}))
        filters = {"agent_type": [self.agent_type], "host": hosts}
        return {"agents": self.core.get_agents(context, filters)}

    def needs_agent(self, write: Write, document: Document) -> bool:
        return True

    @abstractmethod
    def moved(self, write: Write, document: Document, before: Sequence[str]) -> None:
        """The locked resource has other hosts than `before`."""

    def add_host(self, write: Write, document: Document, host: str) -> None:
        """An operator asks for it."""
        if host in hosts_of(document):
            raise Conflict(
                f"The {self.agent_type} on {host} already has {self.name} {document['id']}.",
                error_type=self.errors[1],
            )
        self.give(write, document, [*hosts_of(document), host])

    def worker(self) -> Worker:
        return PeriodicWorker(self.balance, min(self._down_seconds / 4, _ROUND_SECONDS))

    def ids_on(self, host: str) -> list[str]:
        query = sa.select(self.hosted).where(self._host == host)
        return [row[0] for row in self.core.store.select(query)]

    def ids_for(self, host: str) -> list[str]:
        """Answers an agent. One that has just started need not wait for the next `balance`."""
        ids, agent = self.ids_on(host), self._agents_on([host]).get(host)
        if agent and (ids or agent["started_at"] != agent["heartbeat_timestamp"]):
            return ids
        self.fill()
        return self.ids_on(host)

    def schedule(self, write: Write, documents: Iterable[Document]) -> None:
        """Top up the hosts of locked resources."""
        documents = list(documents)
        agents = self._agents_on({host for each in documents for host in hosts_of(each)})
        if short := sum(len(agents.keys() & hosts_of(each)) < self._copies for each in documents):
            most = max(_CANDIDATES, short * self._copies)
            # Given the type as well, SQLite would walk through all agents of it.
            agents |= self._find_agents(self._among_latest, most=most)
        self._place(write, documents, agents, failover=False)

    def give(
        self, write: Write, document: Document, hosts: Sequence[str], *, paused: bool = False
    ) -> None:
        """Set the hosts of a locked resource. It is no revision of the resource."""
        before = hosts_of(document)
        if sorted(hosts) != before or paused != is_paused(document):
            document = document | {"_hosts": sorted(hosts), _PAUSED: paused}
            write.amend(self.name, document)
        if sorted(hosts) != before:
            write.afterwards(lambda: self._log_move(document, before))
            self.moved(write, document, before)

    def _log_move(self, document: Document, before: Sequence[str]) -> None:
        hosts, what = hosts_of(document), f"{self.name.capitalize()} {document['id']}"
        old, new = (", ".join(each) or "no host" for each in (before, hosts))
        if set(before) <= set(hosts):
            LOG.info("%s is given to the %s on %s", what, self.agent_type, new)
        elif is_paused(document):
            LOG.info("%s has moved from %s to %s, as an operator asked", what, old, new)
        else:
            LOG.warning(
                "%s has moved from %s to %s, since its %s is dead, disabled, deleted or unsuitable",
                *(what, old, new, self.agent_type),
            )

    def balance(self) -> None:
        """Find hosts for the resources that lack one, or whose agent is dead, disabled or gone."""
        since, self._hearing_since = self._hearing_since, None
        agents, now = self._read_agents(), time.monotonic()
        self._unmet_since = {each: self._unmet_since.get(each, now) for each in self._unmet(agents)}
        if self._usable(agents):
            self._hearing_since = since or now
        # After an outage of the server or the broker all agents look dead, and the first to
        # report must not be given everything.
        heard_for = now - (self._hearing_since or now)
        failover = self._failover and heard_for >= self._down_seconds / 2
        standing = set(agents), self._usable(agents), failover
        if standing == self._settled[0] and now < self._settled[1] and not self._unmet_since:
            return
        self._settled = None, 0
        if not self.fill(failover):
            ((count,),) = self.core.store.select(sa.select(sa.func.count(self.hosted)))
            pause = min(count / _SEARCH_RATE, self._down_seconds)
            self._settled = standing, now + pause - _ROUND_SECONDS

    def fill(self, failover: bool = False) -> bool:
        """Returns whether any resource lacked a host."""
        for ids in chunks(lacking := self._lacking(failover), 50):

            def work(write: Write, ids: list[str] = ids) -> None:
                documents = list(filter(_is_free, write.lock(self.name, ids).values()))
                self._place(write, documents, self._read_agents(), failover)

            self.core.store.write(RequestContext(), work)
        return bool(lacking)

    def _place(
        self, write: Write, documents: Sequence[Document], agents: _Agents, failover: bool
    ) -> None:
        """A host that is not among `agents` is dropped; with `failover`, an unfit one replaced."""
        usable, unmet = self._usable(agents), self._unmet(agents)
        failed = {need for need, _ in unmet}
        loads: Counter[str] | None = None
        for document in documents:
            known = [host for host in hosts_of(document) if host in agents]
            needs = [need for need in failed if need.applies_to(write, document)]
            barred = {host for need, host in unmet if need in needs}
            staying = usable.difference(*map(self._long_without, needs))
            good = [host for host in known if host in staying or not failover]
            new: list[str] = []
            if (
                len(good) < self._copies
                and (spare := usable - set(known) - barred)
                and self.needs_agent(write, document)
            ):
                if loads is None:
                    counts = sa.select(self._host, sa.func.count()).where(self._host.in_(usable))
                    loads = Counter(
                        dict(write.connection.execute(counts.group_by(self._host)).all())
                    )
                new = sorted(sorted(spare), key=loads.__getitem__)[: self._copies - len(good)]
                loads.update(new)
            # A host with no replacement keeps its work, which keeps running without its agent.
            hosts = good + new + [host for host in known if host not in good]
            self.give(write, document, hosts[: max(self._copies, len(good))])

    def _read_agents(self, *where: sa.ColumnElement[bool]) -> _Agents:
        of_type = self.core.store.columns("agent")["agent_type"] == self.agent_type
        return self._find_agents(of_type, *where)

    def _find_agents(self, *where: sa.ColumnElement[bool], **values: Any) -> _Agents:
        return {agent["host"]: agent for agent in self.core.store.find("agent", *where, **values)}

    def _agents_on(self, hosts: Collection[str]) -> _Agents:
        return (
            self._read_agents(self.core.store.columns("agent")["host"].in_(hosts)) if hosts else {}
        )

    @functools.cached_property
    def _among_latest(self) -> sa.ColumnElement[bool]:
        agents = self.core.store.columns("agent")
        enabled = sa.select(agents["id"]).where(
            agents["agent_type"] == self.agent_type, agents["admin_state_up"]
        )
        latest = (
            enabled.order_by(agents["heartbeat_timestamp"].desc())
            .limit(sa.bindparam("most", type_=sa.Integer))
            .subquery()
        )
        return agents["id"].in_(sa.select(latest))

    def _usable(self, agents: _Agents) -> set[str]:
        """The hosts that can be given work."""
        return {
            host for host, each in agents.items() if each["admin_state_up"] and self.is_alive(each)
        }

    def _unmet(self, agents: _Agents) -> list[tuple[Requirement, str]]:
        """Each requirement, with each host that fails it."""
        return [
            (need, host)
            for need in self.requirements
            for host, agent in agents.items()
            if not need.is_met_by(agent)
        ]

    def _long_without(self, need: Requirement) -> list[str]:
        """An extension that is starting or slow misses a heartbeat, which must move nothing."""
        limit = time.monotonic() - self._down_seconds
        unmet = self._unmet_since.items()
        return [host for (each, host), since in unmet if each is need and since <= limit]

    def _lacking(self, failover: bool) -> list[str]:
        agents = self._read_agents()
        usable = self._usable(agents)
        counted = usable if failover else agents.keys()
        queries = [sa.select(self.hosted).where(self._host.not_in(agents))]
        if usable:
            needy = self.needy()
            present = sa.select(sa.func.count()).where(
                self.hosted == needy.selected_columns[0], self._host.in_(list(counted))
            )
            short = present.scalar_subquery() < min(self._copies, len(usable))
            queries.append(needy.where(short))
        for need in self.requirements:
            if failover and (unfit := self._long_without(need)):
                misplaced = self._host.in_(unfit), self.hosted.in_(need.needed_by)
                queries.append(sa.select(self.hosted).where(*misplaced))
        ids = {row[0] for query in queries for row in self.core.store.select(query)}
        found = self.core.store.get(self.name, ids) if ids else {}
        return [each for each, document in found.items() if _is_free(document)]


def _is_free(document: Document) -> bool:
    """Whether the operator has not just taken the resource from its last agent."""
    return bool(hosts_of(document)) or not is_paused(document)
