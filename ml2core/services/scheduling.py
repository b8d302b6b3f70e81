"""Give resources, such as networks and routers, to the live agents that have the fewest.

A resource's document names its hosts, so a write learns them with no statement of its own.
"""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import sqlalchemy as sa

from ml2core.api import Conflict, NotFound, PeriodicWorker, RequestContext, Worker, parsers
from ml2core.api.rules import ADMIN
from ml2core.db import tables
from ml2core.db.transaction import chunks
from ml2core.plugin.ml2 import Ml2Plugin
from ml2core.plugin.resource import Action, Document, Index
from ml2core.plugin.validation import parse_value
from ml2core.plugin.write import Write

# Set on a resource that an operator took from an agent, perhaps to give it to another.
_PAUSED = "_paused"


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


class Scheduler(ABC):
    """Building one adds the routes by which operators see and choose the agents."""

    kind: ClassVar[str]
    agent_type: ClassVar[str]
    #: As in the paths routers/{id}/l3-agents and agents/{id}/l3-routers.
    service: ClassVar[str]
    #: The resource's id, in a table whose other column is `host`.
    hosted: ClassVar[sa.Column[str]]
    #: The ids of the resources that need an agent: `needs_agent`, in SQL.
    needy: ClassVar[sa.Select[Any]]
    #: The error types for an agent that is unfit, that has the resource, and that has it not.
    errors: ClassVar[tuple[str, str, str]]

    def __init__(self, plugin: Ml2Plugin, *, copies: int, failover: bool) -> None:
        self.plugin, self._copies, self._failover = plugin, copies, failover
        self._host = self.hosted.table.c.host
        self._hearing_since: float | None = None
        #: Other services add theirs.
        self.requirements: list[Requirement] = []
        self._unmet_since: dict[tuple[Requirement, str], float] = {}
        index = Index(self.hosted, lambda each: [{"host": host} for host in hosts_of(each)])
        plugin.stores[self.kind].indexes.append(index)
        agents, one = f"{self.service}-agents", f"{self.service}-{self.kind}"
        of_resource = Action("GET", f"{{id}}/{agents}", self._list_agents, rule=f"get_{agents}")
        path = f"{{id}}/{one}s"
        of_agent = [
            Action("GET", path, self._list_hosted, rule=f"get_{one}s"),
            Action("POST", path, self._add, status=201, rule=f"create_{one}"),
            Action("DELETE", path + "/{resource_id}", self._remove, rule=f"delete_{one}"),
        ]
        plugin.resources[self.kind].actions.append(of_resource)
        plugin.agents.actions += of_agent
        plugin.rules |= {action.rule: ADMIN for action in (of_resource, *of_agent)}
        plugin.aliases[f"{self.service}_agent_scheduler"] = f"Choosing a {self.kind}'s agents"

    def needs_agent(self, write: Write, document: Document) -> bool:
        return True

    @abstractmethod
    def moved(self, write: Write, document: Document, before: Sequence[str]) -> None:
        """The locked resource has other hosts than `before`."""

    def add_host(self, write: Write, document: Document, host: str) -> None:
        """An operator asks for it."""
        if host in hosts_of(document):
            raise Conflict(
                f"The {self.agent_type} on {host} already has {self.kind} {document['id']}.",
                error_type=self.errors[1],
            )
        self.give(write, document, [*hosts_of(document), host])

    def worker(self) -> Worker:
        return PeriodicWorker(self.balance, min(self.plugin.agents.down_seconds / 4, 5))

    def ids_on(self, host: str) -> list[str]:
        query = sa.select(self.hosted).where(self._host == host)
        return self.plugin.read(lambda tx: list(tx.connection.scalars(query)))

    def schedule(self, write: Write, documents: Iterable[Document], failover: bool = False) -> None:
        """Top up the hosts of locked resources. With `failover`, replace those that are unfit."""
        agents, unmet = self._agents(), self._unmet()
        usable = {host for host, works in agents.items() if works}
        loads: Counter[str] | None = None
        for document in documents:
            known = [host for host in hosts_of(document) if host in agents]
            needs = [each for each in self.requirements if each.applies_to(write, document)]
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
                    counts = sa.select(self._host, sa.func.count()).group_by(self._host)
                    loads = Counter(dict(write.connection.execute(counts).all()))
                new = sorted(sorted(spare), key=loads.__getitem__)[: self._copies - len(good)]
                loads.update(new)
            # A host that nobody can replace keeps its work, which outlives its agent.
            hosts = good + new + [host for host in known if host not in good]
            self.give(write, document, hosts[: max(self._copies, len(good))])

    def give(
        self, write: Write, document: Document, hosts: Sequence[str], *, paused: bool = False
    ) -> None:
        """Set the hosts of a locked resource. It is no revision of the resource."""
        before = hosts_of(document)
        if sorted(hosts) != before or paused != is_paused(document):
            document = document | {"_hosts": sorted(hosts), _PAUSED: paused}
            write.amend(self.kind, document)
        if sorted(hosts) != before:
            self.moved(write, document, before)

    def balance(self) -> None:
        """Find hosts for the resources that lack one, or whose agent is dead, disabled or gone."""
        since, self._hearing_since = self._hearing_since, None
        now = time.monotonic()
        self._unmet_since = {each: self._unmet_since.get(each, now) for each in self._unmet()}
        if any(self._agents().values()):
            self._hearing_since = since or time.monotonic()
        # After an outage of the server or the broker all agents look dead, and the first to
        # report must not be given everything.
        heard_for = time.monotonic() - (self._hearing_since or time.monotonic())
        self.fill(failover=self._failover and heard_for >= self.plugin.agents.down_seconds / 2)

    def fill(self, failover: bool = False) -> None:
        for ids in chunks(self._lacking(failover), 50):

            def work(write: Write, ids: list[str] = ids) -> None:
                documents = write.lock(self.kind, ids).values()
                self.schedule(write, list(filter(_is_free, documents)), failover)

            self.plugin.write(RequestContext(), work)

    def _find_agents(self) -> list[Document]:
        plugin, ours = self.plugin, tables.agents.c.agent_type == self.agent_type
        return plugin.read(lambda tx: plugin.stores["agent"].find(tx.connection, ours))

    def _agents(self) -> dict[str, bool]:
        """Whether each host's agent can be given work."""
        is_alive = self.plugin.agents.is_alive
        return {a["host"]: a["admin_state_up"] and is_alive(a) for a in self._find_agents()}

    def _unmet(self) -> list[tuple[Requirement, str]]:
        """Each requirement, with each host that fails it."""
        return [
            (need, agent["host"])
            for need in self.requirements
            for agent in self._find_agents()
            if not need.is_met_by(agent)
        ]

    def _long_without(self, need: Requirement) -> list[str]:
        """An extension that is starting or slow misses a heartbeat, which must move nothing."""
        limit = time.monotonic() - self.plugin.agents.down_seconds
        unmet = self._unmet_since.items()
        return [host for (each, host), since in unmet if each is need and since <= limit]

    def _lacking(self, failover: bool) -> list[str]:
        agents = self._agents()
        counted = [host for host, works in agents.items() if works or not failover]
        queries = [sa.select(self.hosted).where(self._host.not_in(agents))]
        if any(agents.values()):
            present = sa.select(sa.func.count()).where(
                self.hosted == self.needy.selected_columns[0], self._host.in_(counted)
            )
            short = present.scalar_subquery() < min(self._copies, sum(agents.values()))
            queries.append(self.needy.where(short))
        for need in self.requirements:
            if failover and (unfit := self._long_without(need)):
                misplaced = self._host.in_(unfit), self.hosted.in_(need.needed_by)
                queries.append(sa.select(self.hosted).where(*misplaced))
        ids = self.plugin.read(lambda tx: {i for q in queries for i in tx.connection.scalars(q)})
        found = self.plugin.documents(self.kind, ids) if ids else {}
        return [each for each, document in found.items() if _is_free(document)]

    def _list_agents(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        self.plugin.show(context, self.kind, id)
        hosts = hosts_of(self.plugin.documents(self.kind, [id]).get(id, {}))
        filters = {"agent_type": [self.agent_type], "host": hosts}
        return {"agents": self.plugin.search(context, "agent", filters)}

    def _list_hosted(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        agent = self.plugin.show(context, "agent", id)
        ids = self.ids_on(agent["host"]) if agent["agent_type"] == self.agent_type else []
        return {f"{self.kind}s": self.plugin.search(context, self.kind, {"id": ids})}

    def _add(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        key = f"{self.kind}_id"
        resource_id = parse_value("the body", parsers.record({key: parsers.text()}), body)[key]

        def work(write: Write) -> None:
            agent, document = write.get_one("agent", id), write.lock_one(self.kind, resource_id)
            if agent["agent_type"] != self.agent_type or not agent["admin_state_up"]:
                raise NotFound(
                    f"Agent {id} is no {self.agent_type}, or is disabled.",
                    error_type=self.errors[0],
                )
            for need in self.requirements:
                if not need.is_met_by(agent) and need.applies_to(write, document):
                    raise Conflict(
                        f"The {self.agent_type} on {agent['host']} does not run the extension "
                        f"{need.names[0]}, which {self.kind} {resource_id} needs. Turn it on "
                        "there, or choose another agent.",
                        error_type="AgentLacksExtension",
                    )
            self.add_host(write, document, agent["host"])

        self.plugin.write(context, work)
        return {}

    def _remove(self, context: RequestContext, body: Any, id: str, resource_id: str) -> None:
        def work(write: Write) -> None:
            agent, document = write.get_one("agent", id), write.lock_one(self.kind, resource_id)
            hosts = hosts_of(document)
            if agent["agent_type"] != self.agent_type or agent["host"] not in hosts:
                raise Conflict(
                    f"Agent {id} does not have {self.kind} {resource_id}.",
                    error_type=self.errors[2],
                )
            hosts.remove(agent["host"])
            self.give(write, document, hosts, paused=True)

        self.plugin.write(context, work)


def _is_free(document: Document) -> bool:
    """Whether the operator has not just taken the resource from its last agent."""
    return bool(hosts_of(document)) or not is_paused(document)
