"""Keep a server with an empty database from making agents tear down what they have.

To an agent, whether Neutron's or ours, a resource that is left out of an answer has been deleted.
So once an agent has brought routers or networks to an empty database, no such answer is given.
"""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    Document,
    Edit,
    RequestContext,
    ResourceExtension,
    RpcMethod,
    ServiceUnavailable,
    Write,
    parsers,
)

from .census import DHCP, L3, is_neutrons

LOG = logging.getLogger(__name__)

#: In the document of such an agent: why answers are refused. It lasts until the agent is deleted,
#: since an agent that restarts reports nothing of what its host still has.
_REFUSAL = "_refusal"
_COUNTED = {L3: "routers", DHCP: "networks"}
_CURE = (
    "So answers that would make agents tear things down are refused. Check [database] connection, "
    "or stop the server and run `ml2 db import`."
)


class Guard(ResourceExtension):
    name = "agent"

    def __init__(self) -> None:
        # Only an empty database marks agents, so one in use need not be searched at each call.
        self._found_none = False

    def note(self, agent: Document) -> None:
        """An agent has reported to this process."""
        if _REFUSAL in agent:
            self._found_none = False

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        for agent in (edit.document for edit in edits if edit.document and not edit.original):
            if (load := _load(agent)) and self._is_empty():
                agent[_REFUSAL] = refusal = (
                    f"{load}, and the database was empty when it first reported. {_CURE} To "
                    "start with an empty cloud instead, create a network, and then delete agent "
                    f"{agent['id']}."
                )
                write.afterwards(functools.partial(LOG.error, "%s", refusal))

    def check(self) -> None:
        """Call it before an answer that leaves out something that was asked for."""
        is_in_use = not self._is_empty()
        if is_in_use and self._found_none:
            return
        self._found_none = False
        agents = self.core.store.columns("agent")
        is_marked = agents["id"].table.c.document.contains(f'"{_REFUSAL}"')
        for agent in self.core.store.find("agent", agents["agent_type"].in_(_COUNTED), is_marked):
            if _REFUSAL in agent:
                raise ServiceUnavailable(agent[_REFUSAL])
        self._found_none = is_in_use

    def check_host(self, agent_type: str, host: Any) -> None:
        """Call it before an answer that lists all that a host should have."""
        agents = self.core.store.columns("agent")
        if self._is_empty():
            host = parsers.parse_value("host", parsers.text(), host)
            own = agents["agent_type"] == agent_type, agents["host"] == host
            if not (found := self.core.store.find("agent", *own)):
                raise ServiceUnavailable(
                    f"The database is empty, and the {agent_type} on {host} has not yet reported "
                    "what it has. Ask again after a heartbeat."
                )
            # Neutron's may count what its host has only in a later heartbeat.
            if is_neutrons(found[0]) and _REFUSAL not in found[0] and (load := _load(found[0])):
                raise ServiceUnavailable(f"{load}, and the database is empty. {_CURE}")
        self.check()

    def listing(self, agent_type: str) -> RpcMethod:
        """For `Bus.intercept`, of a call that lists all that a host should have."""

        def guarded(usual: RpcMethod, context: RequestContext, **arguments: Any) -> Any:
            self.check_host(agent_type, arguments["host"])
            return usual(context, **arguments)

        return guarded

    def asking(self, kind: str, argument: str) -> RpcMethod:
        """For `Bus.intercept`, of a call that leaves out what the host should not have."""

        def guarded(usual: RpcMethod, context: RequestContext, **arguments: Any) -> Any:
            answer, ids = usual(context, **arguments), arguments[argument]
            if ids is None or (len(answer) < len(ids) and self._lacks(kind, ids)):
                self.check()
            return answer

        return guarded

    def devices(self, usual: RpcMethod, context: RequestContext, **arguments: Any) -> Any:
        """For `Bus.intercept`, of an L2 agent's call. It cuts off a device that has no details."""
        answer = usual(context, **arguments)
        if any(each.keys() == {"device"} for each in answer):
            self.check()
        return answer

    def _lacks(self, kind: str, ids: Sequence[str]) -> bool:
        return self.core.store.get(kind, ids).keys() != set(ids)

    def _is_empty(self) -> bool:
        kinds = ["network", *(["router"] if self.core.get_service_plugin("router") else [])]
        queries = (sa.select(self.core.store.columns(kind)["id"]).limit(1) for kind in kinds)
        return not any(map(self.core.store.select, queries))


def _load(agent: Document) -> str:
    """What the agent says that it has, in words. Empty if that is nothing."""
    things = _COUNTED.get(agent["agent_type"])
    count = things and agent["configurations"].get(things)
    if not isinstance(count, int) or count <= 0:
        return ""
    return f"The {agent['agent_type']} on {agent['host']} has {count} {things}"
