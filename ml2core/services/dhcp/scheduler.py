"""Give each network that needs DHCP to the agents with the fewest networks."""

import time
from collections import Counter
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from ml2core.api import RequestContext, constants
from ml2core.db import tables
from ml2core.db.transaction import chunks
from ml2core.plugin.ml2 import Ml2Plugin
from ml2core.plugin.resource import Document
from ml2core.plugin.write import Write

from . import hosting

#: Set on a network that an operator took from an agent, perhaps to give it to another.
PAUSED = "_dhcp_paused"

_hosts = hosting.table.c
_LOADS = sa.select(_hosts.host, sa.func.count()).group_by(_hosts.host)


class Scheduler:
    def __init__(self, plugin: Ml2Plugin) -> None:
        self._plugin = plugin
        self._copies: int = plugin.conf.dhcp_agents_per_network
        self._hearing_since: float | None = None

    def schedule(self, write: Write, networks: Iterable[Document], failover: bool = False) -> None:
        """Top up the hosts of locked networks. With `failover`, replace those that cannot serve."""
        agents = self._agents()
        usable = {host for host, works in agents.items() if works}
        loads: Counter[str] | None = None
        for network in networks:
            known = [host for host in hosting.hosts_of(network) if host in agents]
            good = [host for host in known if host in usable or not failover]
            new: list[str] = []
            if (
                len(good) < self._copies
                and (spare := usable - set(known))
                and hosting.served_subnets(write, network)
            ):
                if loads is None:
                    loads = Counter(dict(write.connection.execute(_LOADS).all()))
                new = sorted(sorted(spare), key=loads.__getitem__)[: self._copies - len(good)]
                loads.update(new)
            # A host that nobody can replace keeps the network: its dnsmasq may well be running.
            hosts = good + new + [host for host in known if host not in good]
            self.give(write, network, hosts[: max(self._copies, len(good))], paused=False)

    def give(self, write: Write, network: Document, hosts: list[str], *, paused: bool) -> None:
        changed = network | {PAUSED: paused} if paused != network.get(PAUSED, False) else network
        write.amend("network", changed)
        hosting.set_hosts(write, changed, hosts)
        if hosting.hosts_of(network) and not hosts:
            # No agent is left to wait for.
            on_it = write.find("port", tables.ports.c.network_id == network["id"])
            waiting = [port["id"] for port in on_it if constants.DHCP_ENTITY in port["_blocks"]]
            self._plugin.provisioning.edit(write.context, waiting, hosting.unblocked)

    def balance(self) -> None:
        """Find hosts for the networks that lack one, or whose agent is dead, disabled or gone."""
        since, self._hearing_since = self._hearing_since, None
        agents = self._agents()
        if any(agents.values()):
            self._hearing_since = since = since or time.monotonic()
        else:
            since = None
        # After an outage of the server or the broker all agents look dead, and the first to
        # report must not be given every network.
        settled = since and time.monotonic() - since >= self._plugin.agents.down_seconds / 2
        self.fill(failover=bool(settled and self._plugin.conf.allow_automatic_dhcp_failover))

    def fill(self, failover: bool = False) -> None:
        for ids in chunks(self._lacking(self._agents(), failover), 50):

            def work(write: Write, ids: list[str] = ids) -> None:
                networks = write.lock("network", ids).values()
                self.schedule(write, [n for n in networks if self._is_free(n)], failover)

            self._plugin.write(RequestContext(), work)

    def _is_free(self, network: Document) -> bool:
        """Whether the operator has not just taken the network from its last agent."""
        return bool(hosting.hosts_of(network)) or not network.get(PAUSED)

    def _agents(self) -> dict[str, bool]:
        """Whether each host's DHCP agent can be given networks."""
        plugin, ours = self._plugin, tables.agents.c.agent_type == constants.AGENT_TYPE_DHCP
        found = plugin.read(lambda tx: plugin.stores["agent"].find(tx.connection, ours))
        return {a["host"]: a["admin_state_up"] and plugin.agents.is_alive(a) for a in found}

    def _lacking(self, agents: dict[str, bool], failover: bool) -> Collection[str]:
        counted = [host for host, works in agents.items() if works or not failover]
        queries = [sa.select(_hosts.network_id).where(_hosts.host.not_in(agents))]
        if any(agents.values()):
            subnets = tables.subnets.c
            present = sa.select(sa.func.count()).where(
                _hosts.network_id == subnets.network_id, _hosts.host.in_(counted)
            )
            short = present.scalar_subquery() < min(self._copies, sum(agents.values()))
            queries.append(sa.select(subnets.network_id).where(hosting.IS_SERVED, short))
        ids = self._plugin.read(lambda tx: {i for q in queries for i in tx.connection.scalars(q)})
        found = self._plugin.documents("network", ids) if ids else {}
        return [each for each, network in found.items() if self._is_free(network)]
