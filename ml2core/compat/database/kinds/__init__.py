"""How each kind of resource is read from Neutron's tables."""

from . import (
    agents,
    firewall,
    floating_ips,
    networks,
    ports,
    qos,
    routers,
    security_groups,
    sharing,
    trunks,
)

#: Each comes after those that its documents refer to.
CONVERSIONS = (
    *agents.CONVERSIONS,
    *qos.CONVERSIONS,
    *security_groups.CONVERSIONS,
    *networks.CONVERSIONS,
    *ports.CONVERSIONS,
    *trunks.CONVERSIONS,
    *routers.CONVERSIONS,
    *floating_ips.CONVERSIONS,
    *firewall.CONVERSIONS,
    *sharing.CONVERSIONS,
)
