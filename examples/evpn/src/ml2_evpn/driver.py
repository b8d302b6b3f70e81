"""The way back: add the routes that the agents have learnt to l2population's table."""

from collections.abc import Collection, Iterable

from oslo_config import cfg

from ml2core.api import (
    ConfigError,
    Filters,
    MechanismDriver,
    RequestContext,
    ResourceContext,
    ResourceDict,
)
from ml2core.rpc import topics
from ml2core.rpc.l2pop import FdbEntries, PortInfo

from .routes import AGENT_TYPE, Route


class EvpnMechanismDriver(MechanismDriver):
    """It stores nothing: the routes are in the agents' heartbeats."""

    deferred = True

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        names = conf.ml2.mechanism_drivers
        if not {"l2population", "l2pop"} & set(names[: names.index("evpn")]):
            raise ConfigError("[ml2] mechanism_drivers must have l2population before evpn.")

    def initialize(self) -> None:
        if driver := self.core.get_mechanism_driver("l2population"):
            driver.register_fdb_extend_func("evpn", self._extend)

    def order_key(self, context: ResourceContext) -> str:
        """Two agents may report the same route, so their changes take turns."""
        return "evpn"

    def wants_postcommit(self, context: ResourceContext) -> bool:
        return bool(context.current["agent_type"] == AGENT_TYPE)

    def create_agent_postcommit(self, context: ResourceContext) -> None:
        concerned = _routes_of(each for each in (context.original, context.current) if each)
        learnt = self._learnt()
        self._tell_hosts("remove_fdb_entries", concerned - learnt)
        self._tell_hosts("add_fdb_entries", concerned & learnt)

    update_agent_postcommit = delete_agent_postcommit = create_agent_postcommit

    def _learnt(self) -> set[Route]:
        return _routes_of(self.core.get_agents(RequestContext(), {"agent_type": [AGENT_TYPE]}))

    def _extend(
        self,
        context: RequestContext,
        network_id: str,
        fdb_entries: FdbEntries,
        exclude_host: str | None = None,
    ) -> FdbEntries:
        if fdb_entries[network_id]["network_type"] == "vxlan":
            _add_to(fdb_entries[network_id], self._learnt())
        return fdb_entries

    def _tell_hosts(self, method: str, routes: Collection[Route]) -> None:
        if not routes:
            return
        request, tables = RequestContext(), {}
        for vni in {route.vni for route in routes}:
            segment: Filters = {
                "provider:network_type": ["vxlan"],
                "provider:segmentation_id": [vni],
            }
            for network in self.core.get_networks(request, segment):
                tables[network["id"]] = {"network_type": "vxlan", "segment_id": vni, "ports": {}}
                _add_to(tables[network["id"]], routes)
        arguments = {"fdb_entries": tables}
        self.core.bus.cast(request, topics.L2POP_UPDATE, method, arguments, fanout=True)


def _routes_of(agents: Iterable[ResourceDict]) -> set[Route]:
    return {
        Route(vni, endpoint, PortInfo(*entry))
        for agent in agents
        for vni, endpoint, entry in agent["configurations"].get("routes", ())
    }


def _add_to(table: ResourceDict, routes: Iterable[Route]) -> None:
    for route in sorted(routes):
        if route.vni == table["segment_id"]:
            table["ports"].setdefault(route.endpoint, []).append(route.entry)
