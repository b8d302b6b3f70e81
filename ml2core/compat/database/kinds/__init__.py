"""How each kind of resource is read from Neutron's tables."""

from . import agents, firewall, networks, ports, qos, routers, security_groups, sharing

#: Each comes after those that its documents refer to.
CONVERSIONS = (
    *agents.CONVERSIONS,
    *qos.CONVERSIONS,
    *security_groups.CONVERSIONS,
    *networks.CONVERSIONS,
    *ports.CONVERSIONS,
    *routers.CONVERSIONS,
    *firewall.CONVERSIONS,
    *sharing.CONVERSIONS,
)
