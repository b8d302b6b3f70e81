"""Let operators see and choose the chassis of a router's gateway, as if they were L3 agents."""

from ml2core.api import Driver, NotFound, RequestContext, ResourceDict

from .chassis import GATEWAY, agent_id_of, mapped_networks
from .gateways import read_groups
from .ovsdb import Database, Operation, by_uuid, references, select
from .rows import CHASSIS, CHASSIS_GROUP, name_of
from .translation.switches import physical_network


class Placement:
    """A `RouterPlacement`."""

    def __init__(self, driver: Driver, northbound: Database) -> None:
        # Not its core, which it gets only after the API has been built.
        self._driver, self._northbound = driver, northbound

    def priorities(self) -> dict[str, dict[str, int]]:
        with self._northbound.session(locked=False) as session:
            groups = read_groups(session)
        return {
            name.removeprefix("neutron-"): {agent_id_of(c): rank for c, rank in members.items()}
            for name, members in groups.items()
        }

    def place(self, router_id: str, agent: ResourceDict, priority: int | None) -> None:
        if priority is not None:
            self._check_fit(router_id, agent)
        name = agent["configurations"].get("chassis_name", "")
        with self._northbound.session() as session:
            groups, rows = session.read(
                [
                    select(CHASSIS_GROUP, ["ha_chassis"], ["name", "==", name_of(router_id)]),
                    select(CHASSIS, [], ["chassis_name", "==", name]),
                ]
            )
            if not groups:
                raise _unfit(agent, f"OVN has no gateway for router {router_id}")
            own = {row["_uuid"] for row in rows} & set(groups[0]["ha_chassis"])
            where = [by_uuid(groups[0]["_uuid"])]
            group: Operation = {"op": "mutate", "table": CHASSIS_GROUP, "where": where}
            row = {"table": CHASSIS, "row": {"chassis_name": name, "priority": priority}}
            if priority is None:
                session.write([group | {"mutations": [["ha_chassis", "delete", references(own)]]}])
            elif own:
                session.write([row | {"op": "update", "where": [by_uuid(each)]} for each in own])
            else:
                joining = {"mutations": [["ha_chassis", "insert", ["named-uuid", "new"]]]}
                session.write([row | {"op": "insert", "uuid-name": "new"}, group | joining])

    def _check_fit(self, router_id: str, agent: ResourceDict) -> None:
        core = self._driver.core
        if agent["agent_type"] != GATEWAY:
            raise _unfit(agent, "its chassis lacks enable-chassis-as-gw")
        outside = core.get_resource(RequestContext(), "router", router_id)["external_gateway_info"]
        mapped = mapped_networks(agent["configurations"].get("bridge-mappings", ""))
        for network in core.store.get(
            "network", [outside["network_id"]] if outside else []
        ).values():
            if (physical := physical_network(network)) and physical not in mapped:
                raise _unfit(agent, f"its chassis lacks {physical} in its ovn-bridge-mappings")


def _unfit(agent: ResourceDict, cause: str) -> NotFound:
    return NotFound(
        f"Agent {agent['id']} cannot be used, since {cause}.", error_type="InvalidL3Agent"
    )
