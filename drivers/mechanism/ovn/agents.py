"""List the chassis as agents, and tell the live ones from the dead.

A chassis sends no heartbeat, and its row remains after a crash. But it echoes NB_Global's nb_cfg.
So the servers raise that number now and then, and take each echo as a heartbeat.
"""

import logging
import time
from collections.abc import Iterable
from datetime import UTC, datetime

from ml2core.api import BadRequest, Core, RequestContext, ResourceDict

from .chassis import AGENT_TYPES
from .ovsdb import Database, Operation, encoded, select

LOG = logging.getLogger(__name__)

_ASKED_AT = "neutron:liveness_check_at"
_STATE = ("id", "agent_type", "host", "binary", "topic", "availability_zone", "configurations")


class RollCall:
    """Raises nb_cfg, unless another server has within `seconds`. It sets OVN's `options` too."""

    def __init__(self, northbound: Database, seconds: float, options: dict[str, str]) -> None:
        self._northbound, self._seconds, self._options = northbound, seconds, options
        self._highest = 0

    def ask(self) -> None:
        with self._northbound.session() as session:
            [rows] = session.read([select("NB_Global", ["nb_cfg", "external_ids"])])
            for row in rows:
                # A wiped database counts from 0, and a dead chassis would seem far ahead.
                self._highest = max(self._highest, *row["nb_cfg"])
                if _age(row["external_ids"].get(_ASKED_AT, "")) >= self._seconds:
                    session.write([self._raising(by=self._highest + 1 - row["nb_cfg"][0])])

    def _raising(self, by: int) -> Operation:
        mutations: list[list[object]] = [["nb_cfg", "+=", by]]
        asked = {_ASKED_AT: datetime.now(UTC).isoformat()}
        for column, keys in (("external_ids", asked), ("options", self._options)):
            mutations += [column, "delete", encoded(list(keys))], [column, "insert", encoded(keys)]
        return {"op": "mutate", "table": "NB_Global", "where": [], "mutations": mutations}


def _age(moment: str) -> float:
    try:
        return abs((datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds())
    except (TypeError, ValueError):
        return float("inf")


def remove_chassis(southbound: Database, agent: ResourceDict) -> None:
    """Deleting a dead controller's agent is how an operator retires its host."""
    name = ["name", "==", agent["configurations"].get("chassis_name", "")]
    with southbound.session() as session:
        latest, answered = session.read(
            [select("SB_Global", ["nb_cfg"]), select("Chassis_Private", ["nb_cfg"], name)]
        )
        # It may have come back since.
        if not any(own["nb_cfg"] >= asked["nb_cfg"] for own in answered for asked in latest):
            tables = ("Chassis_Private", "Chassis")
            session.write([{"op": "delete", "table": each, "where": [name]} for each in tables])


class Agents:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._rest = core.conf.agent_down_time / 8
        #: By id: what this process has last seen of an agent, and when it reported that.
        self._seen: dict[str, tuple[ResourceDict, float]] = {}

    def report(self, states: Iterable[tuple[ResourceDict, bool]]) -> None:
        """Each agent of every chassis, and whether it has echoed the latest nb_cfg."""
        # A host that was set up again may have left a dead chassis of the same hostname.
        in_order = sorted(states, key=lambda each: (each[1], each[0]["id"]))
        by_program = {(each[0]["host"], each[0]["binary"]): each for each in in_order}
        found = self._core.get_agents(RequestContext(), {"agent_type": AGENT_TYPES})
        listed = {_identity(agent): agent for agent in found if _identity(agent)[-1]}
        for state, is_current in by_program.values():
            known = listed.pop(_identity(state), None)
            last, reported_at = self._seen.get(state["id"], (None, 0.0))
            is_due = last != state or time.monotonic() > reported_at + self._rest
            predecessors = [] if known else [key for key in listed if _precedes(listed[key], state)]
            if is_current and (is_due or not (known and known["alive"])):
                for key in predecessors:
                    self._delete(listed.pop(key)["id"])
                self._report(state)
                reported_at = time.monotonic()
            elif not (is_current or known or last or predecessors):
                self._report(state | {"alive": False})
            self._seen[state["id"]] = state, reported_at
        # Their chassis are gone, as after a clean exit.
        for agent in listed.values():
            if agent["alive"]:
                self._report({key: agent[key] for key in _STATE} | {"alive": False})

    def _delete(self, agent_id: str) -> None:
        self._core.store.write(RequestContext(), lambda write: write.delete("agent", agent_id))

    def _report(self, state: ResourceDict) -> None:
        try:
            self._core.report_agent(RequestContext(), state)
        except BadRequest as error:
            LOG.warning("Ignoring the chassis on %r: %s", state["host"], error)


def _identity(agent: ResourceDict) -> tuple[str, ...]:
    return agent["host"], agent["agent_type"], agent["configurations"].get("chassis_name", "")


def _precedes(agent: ResourceDict, state: ResourceDict) -> bool:
    """Whether it is the same program, before its chassis got another role, name or hostname."""
    (host, _, chassis), (new_host, _, new_chassis) = _identity(agent), _identity(state)
    return agent["binary"] == state["binary"] and (host == new_host or chassis == new_chassis)
