"""Values that appear on the wire, with Neutron's spelling."""

from typing import Final

__all__ = [
    "AGENT_TYPE_DHCP",
    "AGENT_TYPE_L3",
    "AGENT_TYPE_LINUXBRIDGE",
    "AGENT_TYPE_METADATA",
    "AGENT_TYPE_OVN_METADATA",
    "AGENT_TYPE_OVS",
    "DEVICE_OWNER_DHCP",
    "DEVICE_OWNER_FLOATING_IP",
    "DEVICE_OWNER_ROUTER_GATEWAY",
    "DEVICE_OWNER_ROUTER_INTERFACE",
    "DHCP_ENTITY",
    "IP_PROTOCOL_MAP",
    "L2_AGENT_ENTITY",
    "MAX_BINDING_JSON",
    "MAX_BINDING_LEVELS",
    "PORT_STATUSES",
    "PORT_STATUS_ACTIVE",
    "PORT_STATUS_BUILD",
    "PORT_STATUS_DOWN",
    "PORT_STATUS_ERROR",
    "UNBOUND_VIF_TYPES",
    "VIF_TYPE_BINDING_FAILED",
    "VIF_TYPE_UNBOUND",
    "VNIC_NORMAL",
    "VNIC_TYPES",
]

PORT_STATUS_ACTIVE: Final = "ACTIVE"
PORT_STATUS_BUILD: Final = "BUILD"
PORT_STATUS_DOWN: Final = "DOWN"
PORT_STATUS_ERROR: Final = "ERROR"
PORT_STATUSES: Final = (PORT_STATUS_ACTIVE, PORT_STATUS_BUILD, PORT_STATUS_DOWN, PORT_STATUS_ERROR)

VIF_TYPE_UNBOUND: Final = "unbound"
VIF_TYPE_BINDING_FAILED: Final = "binding_failed"
UNBOUND_VIF_TYPES: Final = (VIF_TYPE_UNBOUND, VIF_TYPE_BINDING_FAILED)

VNIC_NORMAL: Final = "normal"
VNIC_TYPES: Final = (
    VNIC_NORMAL,
    "accelerator-direct",
    "accelerator-direct-physical",
    "baremetal",
    "direct",
    "direct-physical",
    "macvtap",
    "remote-managed",
    "smart-nic",
    "vdpa",
    "virtio-forwarder",
)

AGENT_TYPE_DHCP: Final = "DHCP agent"
AGENT_TYPE_L3: Final = "L3 agent"
AGENT_TYPE_LINUXBRIDGE: Final = "Linux bridge agent"
AGENT_TYPE_METADATA: Final = "Metadata agent"
AGENT_TYPE_OVN_METADATA: Final = "OVN Metadata agent"
AGENT_TYPE_OVS: Final = "Open vSwitch agent"

DEVICE_OWNER_DHCP: Final = "network:dhcp"
DEVICE_OWNER_FLOATING_IP: Final = "network:floatingip"
DEVICE_OWNER_ROUTER_GATEWAY: Final = "network:router_gateway"
DEVICE_OWNER_ROUTER_INTERFACE: Final = "network:router_interface"

# The provisioning block that a host's L2 agent completes.
L2_AGENT_ENTITY: Final = "L2"
# The one that a DHCP agent of the port's network completes.
DHCP_ENTITY: Final = "DHCP"

MAX_BINDING_LEVELS: Final = 10
# The longest binding profile or vif details, in characters of JSON.
MAX_BINDING_JSON: Final = 4095

# The protocols that a security group's rule may name, and their numbers.
IP_PROTOCOL_MAP: Final = {
    "ah": 51,
    "dccp": 33,
    "egp": 8,
    "esp": 50,
    "gre": 47,
    "hopopt": 0,
    "icmp": 1,
    "icmpv6": 58,
    "igmp": 2,
    "ip": 0,
    "ipip": 4,
    "ipv6-encap": 41,
    "ipv6-frag": 44,
    "ipv6-icmp": 58,
    "ipv6-nonxt": 59,
    "ipv6-opts": 60,
    "ipv6-route": 43,
    "ospf": 89,
    "pgm": 113,
    "rsvp": 46,
    "sctp": 132,
    "tcp": 6,
    "udp": 17,
    "udplite": 136,
    "vrrp": 112,
}
