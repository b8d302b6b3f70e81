"""Which of Neutron's agents have reported, so that no work is done for those that have not.

Each process counts for itself, and trusts its count for a moment. An agent must not miss a change
because another process has yet to count it, so its first answers wait until that moment is over.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Final

import sqlalchemy as sa

from ml2core.api import Core, Document, constants

OPEN_VSWITCH: Final = constants.AGENT_TYPE_OVS
DHCP: Final = constants.AGENT_TYPE_DHCP
L3: Final = constants.AGENT_TYPE_L3
HYPER_V: Final = "HyperV agent"
#: The L2 agents that get a cast and then ask for details. The Open vSwitch agent keeps a cache of
#: objects instead.
ASKING: Final = (constants.AGENT_TYPE_LINUXBRIDGE, "Macvtap agent", HYPER_V)
L2: Final = (OPEN_VSWITCH, "NIC Switch agent", *ASKING)

_PREFIX = "neutron-"
_TRUSTED_SECONDS = 2.0
# A second more for the rounding of `started_at`, and one for a write that is about to commit.
_SETTLING_SECONDS = _TRUSTED_SECONDS + 2


def is_neutrons(agent: Document) -> bool:
    return bool(agent["binary"].startswith(_PREFIX))


@dataclass(frozen=True)
class Cohort:
    """The agents of one type that have the same versions. Dead ones count: they may be back."""

    agent_type: str
    versions: dict[str, str]
    #: When the first of them started, in seconds since the epoch.
    since: float


class Census:
    def __init__(self, core: Core) -> None:
        self._core = core
        # With no broker, only this process can get an agent's messages.
        self._is_alone = not core.conf.transport_url
        self._count: tuple[float, list[Cohort]] = (float("-inf"), [])
        self._outdated_at = 0.0

    def is_empty(self) -> bool:
        """It takes no statement, so a write can ask. In doubt it says no."""
        return not self._count[1] and not self._is_outdated()

    def may_include(self, agent_types: Collection[str]) -> bool:
        """It takes no statement either. In doubt it says yes."""
        return self._is_outdated() or bool(self._counted(agent_types))

    def cohorts(self, agent_types: Collection[str]) -> list[Cohort]:
        if self._is_outdated():
            self.recount()
        return self._counted(agent_types)

    def agents(self, agent_types: Collection[str], hosts: Collection[str]) -> list[Document]:
        """Those on these hosts."""
        if not hosts or not self.cohorts(agent_types):
            return []
        columns = self._core.store.columns("agent")
        where = columns["agent_type"].in_(agent_types), columns["host"].in_(hosts)
        return list(filter(is_neutrons, self._core.store.find("agent", *where)))

    def has(self, agent_type: str, host: str) -> bool:
        """Whether this agent is Neutron's. It does not go by the count, which may be behind."""
        columns = self._core.store.columns("agent")
        where = columns["agent_type"] == agent_type, columns["host"] == host
        return any(map(is_neutrons, self._core.store.find("agent", *where)))

    def hosts(self, agent_type: str) -> set[str]:
        if not self.cohorts([agent_type]):
            return set()
        columns = self._core.store.columns("agent")
        where = columns["agent_type"] == agent_type, columns["binary"].startswith(_PREFIX)
        return {row[0] for row in self._core.store.select(sa.select(columns["host"]).where(*where))}

    def note(self, agent: Document, started: bool) -> None:
        """An agent has reported to this process. One of ours may have replaced Neutron's."""
        known = [each.versions for each in self._counted([agent["agent_type"]])]
        is_new = is_neutrons(agent) and agent.get("resource_versions", {}) not in known
        if is_new or (started and known):
            self._outdated_at = time.monotonic()

    def settle(self, agent_types: Collection[str], **versions: str) -> None:
        """Wait until every process knows of such agents. Call it before reading an answer."""

        def matching() -> list[Cohort]:
            return [
                each
                for each in self._counted(agent_types)
                if all(each.versions.get(name, one) == one for name, one in versions.items())
            ]

        if self._is_alone:
            return
        if self._is_outdated() or not matching():
            self.recount()
        if found := matching():
            age = time.time() - min(each.since for each in found)
            time.sleep(max(0, _SETTLING_SECONDS - max(0, age)))

    def keep_current(self) -> None:
        if not self._is_alone:
            self.recount()

    def recount(self) -> None:
        store, began = self._core.store, time.monotonic()
        columns = store.columns("agent")
        query = (
            sa.select(sa.func.min(columns["id"]), sa.func.min(columns["started_at"]))
            .where(columns["binary"].startswith(_PREFIX))
            .group_by(columns["agent_type"], columns["_versions_digest"])
        )
        started = dict(store.select(query))
        samples = store.get("agent", started) if started else {}
        if samples.keys() != started.keys():
            # One has just been deleted, and it may have stood for others.
            self.recount()
            return
        cohorts = [
            Cohort(agent["agent_type"], agent.get("resource_versions", {}), _seconds(started[key]))
            for key, agent in samples.items()
        ]
        self._count = began, cohorts

    def _counted(self, agent_types: Collection[str]) -> list[Cohort]:
        return [each for each in self._count[1] if each.agent_type in agent_types]

    def _is_outdated(self) -> bool:
        counted_at = self._count[0]
        has_aged = not self._is_alone and time.monotonic() - counted_at > _TRUSTED_SECONDS
        return has_aged or counted_at <= self._outdated_at


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).replace(tzinfo=UTC).timestamp()
