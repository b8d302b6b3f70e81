"""The other drivers of a cloud. A port's description tells them what to do with it."""

from ml2core.api import ApiError, MechanismDriver, PortContext

#: Bound by another driver before the one under test is asked.
FOREIGN = "foreign"
#: Offered to the driver under test at the second level, on a dynamic VLAN.
BELOW = "below"
#: Bound by the driver under test, or not at all.
NO_FALLBACK = "no fallback"


class Fallback(MechanismDriver):
    """Binds what is left, at any level, so that every driver gets to see bound ports."""

    connectivity = "l2"
    #: For a port that it binds alone.
    vif_type = "other"

    def bind_port(self, context: PortContext) -> None:
        if context.binding_levels or context.current["description"] != NO_FALLBACK:
            vif_type = "other" if context.binding_levels else self.vif_type
            context.set_binding(context.segments_to_bind[0]["id"], vif_type, {})


class Rival(Fallback):
    def __init__(self) -> None:
        #: The dynamic segments that are this driver's to release.
        self.allocated: set[str] = set()

    def bind_port(self, context: PortContext) -> None:
        role = context.current["description"]
        if role == FOREIGN:
            super().bind_port(context)
        elif role == BELOW and not context.binding_levels:
            try:
                vlan = context.allocate_dynamic_segment({"network_type": "vlan"})
            except ApiError:
                return
            self.allocated.add(vlan["id"])
            context.continue_binding(context.segments_to_bind[0]["id"], [vlan])
