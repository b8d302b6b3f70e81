"""The names of the resource types that ml2core ships. A type's name is that of its class."""

from typing import Final

FIREWALL_GROUP: Final = "FirewallGroup"
NETWORK: Final = "Network"
PORT: Final = "Port"
QOS_POLICY: Final = "QosPolicy"
SEC_GROUP: Final = "SecurityGroup"
SUBNET: Final = "Subnet"
