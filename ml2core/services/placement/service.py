"""Decide when an agent is synced, and keep the outcome in its document."""

import copy
import hashlib
import logging
from collections.abc import Sequence
from uuid import UUID

import sqlalchemy as sa
from oslo_config import cfg

from ml2core.api import (
    Attribute,
    Change,
    ConfigError,
    Document,
    MechanismDriver,
    Recipient,
    RequestContext,
    ResourceExtension,
    ServicePlugin,
    ServiceUnavailable,
    Write,
)
from ml2core.api.placement import BANDWIDTHS, tunnel_option

from ..endpoint import OPTIONS
from ..placement_client import Client
from .providers import Naming, Provider, wanted_providers
from .reconcile import Goal, Reconciler

LOG = logging.getLogger(__name__)

# The keys of an agent's document.
SYNCED, ERROR = "resources_synced", "resources_sync_error"
# A hash of the providers that it should have, and the hypervisors that may have some of them.
_DIGEST, _HYPERVISORS = "_placement_digest", "_placement_hypervisors"
# Raised by each new reason to sync, so that a sync which began earlier cannot claim success.
_ROUND = "_placement_round"


class _SyncError(ResourceExtension):
    name = "agent"
    attributes = (Attribute(ERROR, default=None),)


class PlacementService(ServicePlugin, Recipient):
    """Copies the agents' bandwidth to Placement."""

    # Syncs are calls in the journal, which runs them in the background and one at a time.
    name = "placement"
    options = {"placement": OPTIONS, "ml2": [tunnel_option()]}
    extension_aliases = ("agent-resources-synced",)

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        self._client = Client(conf)

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        return [_SyncError()]

    def get_recipients(self) -> Sequence[Recipient]:
        return [self]

    def initialize(self) -> None:
        if not self._client.is_configured:
            LOG.warning("[placement] auth_type is not set, so no agent's bandwidth can be synced")
        for name, driver in self.drivers().items():
            if not (
                isinstance(driver.resource_provider_uuid5_namespace, UUID) and driver.agent_type
            ):
                raise ConfigError(
                    f"mechanism driver {name} has a resource_provider_uuid5_namespace. That must "
                    "be a uuid.UUID, and the driver needs an agent_type too."
                )

    def drivers(self) -> dict[str, MechanismDriver]:
        """Those that take part."""
        drivers = self.core.mechanism_drivers
        return {name: d for name, d in drivers.items() if d.resource_provider_uuid5_namespace}

    def agents(self, *where: sa.ColumnElement[bool]) -> list[Document]:
        """Those that have something to sync."""
        found = self.core.store.find("agent", *where)
        return sorted(filter(self._takes_part, found), key=lambda a: (a["host"], a["agent_type"]))

    def compare(self, agent: Document, *, write: bool = False) -> Reconciler:
        reconciler = Reconciler(self._client, write=write)
        providers, malformed = self._wanted(agent)
        if malformed:
            reconciler.errors.append(malformed)
            return reconciler
        goal = Goal(
            Naming.of(self._driver(agent)),
            providers,
            _hypervisors(agent, providers),
            others=lambda: self._wanted_by_others(agent),
        )
        try:
            reconciler.run(goal)
        except ServiceUnavailable:
            raise
        except Exception as error:
            LOG.exception("the sync of host %s failed", agent["host"])
            reconciler.errors.append(f"{type(error).__name__}: {error}")
        return reconciler

    def sync(self, agent: Document) -> Reconciler:
        """Repeats itself if the agent's report changes meanwhile, so the last write is right."""
        while True:
            outcome = self.compare(agent, write=True)
            if (newer := self._store(agent, outcome.errors)) is None:
                return outcome
            agent = newer

    def wants(self, change: Change) -> bool:
        return (change.kind, change.operation) == ("agent", "refresh")

    def order_key(self, change: Change) -> str:
        # Not the id, which changes when the agent is deleted and comes back.
        return f"{change.current['host']}/{change.current['agent_type']}"

    def deliver(self, changes: Sequence[Change]) -> None:
        """A failed sync is no failed call: the agent's next heartbeat brings another."""
        ids = [change.current["id"] for change in changes]
        for agent in self.core.store.write(
            RequestContext(), lambda w: w.lock("agent", ids)
        ).values():
            if not agent.get(SYNCED) and self._takes_part(agent):
                self.sync(agent)

    def _driver(self, agent: Document) -> MechanismDriver:
        return next(d for d in self.drivers().values() if d.agent_type == agent["agent_type"])

    def _takes_part(self, agent: Document) -> bool:
        served = any(d.agent_type == agent["agent_type"] for d in self.drivers().values())
        if not served or agent["configurations"].get(BANDWIDTHS) is None:
            return False
        # One that reports no device matters only until its former devices are withdrawn.
        return any(self._wanted(agent)) or bool(agent.get(_HYPERVISORS) or agent.get(ERROR))

    def _wanted(self, agent: Document) -> tuple[list[Provider], str]:
        """The agent's providers, or what is wrong with its report."""
        view = copy.deepcopy(self.core.store.show("agent", agent))
        tunnel = self.core.conf.ml2.tunnelled_network_rp_name
        try:
            return wanted_providers(self._driver(agent), view, tunnel), ""
        except ValueError as error:
            return [], f"the agent's report is malformed: {error}"

    def _wanted_by_others(self, agent: Document) -> set[str]:
        """Several agents may serve one hypervisor, as those of its smart NICs do."""
        row = self.core.store.columns("agent")
        others = self.agents(row["agent_type"] == agent["agent_type"], row["host"] != agent["host"])
        return {provider.id for other in others for provider in self._wanted(other)[0]}

    def on_heartbeat(self, agent: Document, started: bool) -> None:
        if self._takes_part(agent) and (
            started or not agent.get(SYNCED) or agent.get(_DIGEST) != self._digest(agent)
        ):
            self.core.store.write(
                RequestContext(), lambda write: self._ask(write, agent["id"], started)
            )

    def _digest(self, agent: Document) -> str:
        return hashlib.sha256(repr(self._wanted(agent)).encode()).hexdigest()

    def _ask(self, write: Write, agent_id: str, started: bool) -> None:
        for agent in write.lock("agent", [agent_id]).values():
            digest = self._digest(agent)
            if started or digest != agent.get(_DIGEST):
                pending = {
                    SYNCED: None if agent.get(SYNCED) else agent.get(SYNCED),
                    _DIGEST: digest,
                    _HYPERVISORS: _hypervisors(agent, self._wanted(agent)[0]),
                    _ROUND: agent.get(_ROUND, 0) + 1,
                }
                write.amend("agent", agent | pending)
            # However slow Placement is, one call that waits is enough.
            if not write.is_waiting(self.name, agent["id"]):
                view, request = write.view("agent", agent["id"]), write.context.to_dict()
                write.announce(
                    Change(kind="agent", operation="refresh", current=view, request=request)
                )

    def _store(self, synced: Document, errors: Sequence[str]) -> Document | None:
        """Returns the agent's present document if the sync was of an outdated one."""
        error = "; ".join(errors)[:2000].encode(errors="replace").decode() or None
        if error and error != synced.get(ERROR):
            LOG.warning("host %s is out of step with Placement: %s", synced["host"], error)

        def work(write: Write) -> Document | None:
            for agent in write.lock("agent", [synced["id"]]).values():
                if agent.get(_ROUND) != synced.get(_ROUND) and self._takes_part(agent):
                    write.amend("agent", agent | {SYNCED: False if error else None, ERROR: error})
                    return agent
                outcome: Document = {SYNCED: not error, ERROR: error}
                if not error:
                    outcome[_HYPERVISORS] = _hypervisors({}, self._wanted(synced)[0])
                write.amend("agent", agent | outcome)
            return None

        return self.core.store.write(RequestContext(), work)


def _hypervisors(agent: Document, providers: Sequence[Provider]) -> list[str]:
    return sorted({*agent.get(_HYPERVISORS, ()), *(each.hypervisor for each in providers)})
