"""Neutron's topics, and that of the feeds."""

from typing import Final

FEEDS: Final = "ml2core-feeds"
PLUGIN: Final = "q-plugin"
REPORTS: Final = "q-reports-plugin"
DHCP_AGENT: Final = "dhcp_agent"
PORT_UPDATE: Final = "q-agent-notifier-port-update"
PORT_DELETE: Final = "q-agent-notifier-port-delete"
NETWORK_UPDATE: Final = "q-agent-notifier-network-update"
BINDING_ACTIVATE: Final = "q-agent-notifier-binding-activate"
BINDING_DEACTIVATE: Final = "q-agent-notifier-binding-deactivate"
FIREWALL_PLUGIN: Final = "q-firewall-plugin"
L3_PLUGIN: Final = "q-l3-plugin"
L3_AGENT: Final = "l3_agent"
L2POP_UPDATE: Final = "q-agent-notifier-l2population-update"
L2POP_QUERY: Final = "q-plugin-l2population-query"


def resource_topic(resource_type: str, version: str = "") -> str:
    """Without a version, the prefix that all the type's topics share."""
    return f"neutron-vo-{resource_type}-{version}"
