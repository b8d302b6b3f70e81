"""Why a host or a backend may not be doing what the database says."""

from collections.abc import Iterable, Sequence

from ml2core.api import Dataplane, Document, FirewallNotificationDriver
from ml2core.inventory import Inventory, agents_of, router_agents
from ml2core.journal.backlog import Backlog, OwedCall, Selection
from ml2core.plugin.binding.model import Binding

from .trail import Trail

# The recipients of the journal that carry changes to the agents.
_MESSENGERS = (
    *("agent-notices", "agent-pushes", "agent-feeds", "l3-notices", "firewall-message_queue"),
    *("l2population", "neutron-agents"),
)
_MOST_CALLS = 200


def owed_calls(cloud: Inventory, resources: Iterable[Document]) -> list[OwedCall]:
    backlog, ids = Backlog(cloud.plugin.engine.database), sorted({r["id"] for r in resources})
    return [
        call
        for start in range(0, len(ids), 500)
        for call in backlog.calls(Selection(resource_ids=ids[start : start + 500]), _MOST_CALLS)
    ]


def drivers_of(port: Document) -> list[str]:
    """Those that bound it. The last one has its device."""
    return [level["bound_driver"] for level in Binding.of(port).levels]


def dataplane_of(cloud: Inventory, drivers: Sequence[str | None]) -> Dataplane:
    """What the last of these drivers declares, or else the API's meaning."""
    driver = cloud.drivers.get(drivers[-1] or "") if drivers else None
    return (driver and driver.dataplane) or Dataplane()


def firewall_backends(cloud: Inventory) -> list[str]:
    """Their names, if none of them gives the groups to the L3 agents."""
    drivers = {
        name: driver
        for manager in cloud.plugin.drivers.managers
        for name, driver in manager.drivers.items()
        if isinstance(driver, FirewallNotificationDriver)
    }
    return (
        [] if any(each.informs_agents for each in drivers.values()) else list(drivers) or ["none"]
    )


class Doubts:
    """Each method takes the resources that a hop was checked against, and returns a reason
    or None.
    """

    def __init__(self, cloud: Inventory, trail: Trail) -> None:
        self._cloud, self._trail = cloud, trail
        self._is_anything_owed = bool(Backlog(cloud.plugin.engine.database).calls(Selection(), 1))

    def about_wiring(self, port: Document, resources: Sequence[Document]) -> str | None:
        return self._about(drivers_of(port), agents_of(self._cloud, port), resources)

    def about_filter(self, port: Document, resources: Sequence[Document]) -> str | None:
        return self._about(drivers_of(port)[-1:], agents_of(self._cloud, port), resources)

    def about_router(self, router: Document, resources: Sequence[Document]) -> str | None:
        driver = self._cloud.routing_driver
        return self._about(
            [driver] if driver else [], router_agents(self._cloud, router), resources
        )

    def _about(
        self, drivers: Sequence[str], agents: Sequence[Document], resources: Sequence[Document]
    ) -> str | None:
        reasons = [
            *map(self._undeclared, drivers),
            *(self._missed(agent, resources) for agent in agents),
            self._owed(drivers, resources),
        ]
        return next(filter(None, reasons), None)

    def _undeclared(self, name: str) -> str | None:
        if name not in self._cloud.drivers:
            return f"the driver {name} is not in this command's configuration"
        if self._cloud.drivers[name].dataplane is None:
            return f"the driver {name} does not declare how its backend treats packets"
        return None

    def _missed(self, agent: Document, resources: Sequence[Document]) -> str | None:
        who, heard = f"{agent['agent_type']} on {agent['host']}", agent["heartbeat_timestamp"]
        if agent["binary"].startswith("neutron-"):
            self._trail.note(f"The {who} is Neutron's. Its firewall driver is taken to be on.")
        if agent["alive"]:
            return None
        self._trail.note(
            f"The {who} is dead; last heartbeat at {heard} UTC. What it has wired keeps working "
            "as long as its host is up, but no later change is applied."
        )
        last = heard.replace(" ", "T")
        for each in resources:
            if each.get("updated_at", "")[: len(last)] > last:
                return f"the {who} is dead, and {each['id']} has changed since its last heartbeat"
        return None

    def _owed(self, drivers: Sequence[str], resources: Sequence[Document]) -> str | None:
        reason = None
        for call in owed_calls(self._cloud, resources) if self._is_anything_owed else ():
            owed = f"{call.driver} has not yet received {call.hook} for {call.resource_id}"
            self._trail.note(f"Call {call.id}: {owed} ({call.state}).")
            # A message to the agents that has not failed is on its way, like one that has left.
            if call.driver in drivers or (call.driver in _MESSENGERS and call.attempts):
                reason = reason or f"{owed}; see `ml2 journal list`"
        return reason
