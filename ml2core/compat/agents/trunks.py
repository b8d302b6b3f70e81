"""What Neutron's L2 agents ask about trunks, once they have pulled one."""

from typing import Any, Literal

from ml2core.api import Core, RequestContext, ResourceDict
from ml2core.rpc import as_service, checked

#: Of the calls; it is their namespace too.
TOPIC = "trunk"

_STATUS = Literal["ACTIVE", "BUILD", "DEGRADED", "DOWN", "ERROR"]


class TrunkCalls:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.methods = (self.update_subport_bindings, self.update_trunk_status)

    def update_subport_bindings(
        self, context: RequestContext, subports: Any, **_: Any
    ) -> dict[str, list[ResourceDict]]:
        """The ports, by trunk. The server has bound them already, where their parent is."""
        listed = checked("subports", subports, list[dict[str, Any]])
        pairs = [(each.get("trunk_id"), each.get("port_id")) for each in listed]
        asked = set(checked("subports", pairs, list[tuple[str, str]]))
        trunks = self._core.store.get("trunk", {trunk_id for trunk_id, _ in asked})
        answer = {}
        for trunk_id, trunk in trunks.items():
            ids = [s["port_id"] for s in trunk["sub_ports"] if (trunk_id, s["port_id"]) in asked]
            answer[trunk_id] = self._core.get_resources(as_service(context), "port", {"id": ids})
        return answer

    def update_trunk_status(
        self, context: RequestContext, trunk_id: Any, status: Any, **_: Any
    ) -> None:
        """It stands until one of the trunk's ports changes, from which the server derives it."""
        trunk_id, status = checked("trunk_id", trunk_id, str), checked("status", status, _STATUS)
        self._core.update_status(as_service(context), "trunk", trunk_id, status)
