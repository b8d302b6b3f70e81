"""What real Neutron files hold besides ml2core's options. A declared option overrides these."""

#: Sections that a library reads for itself.
LIBRARY_SECTIONS = ("keystone_authtoken", "oslo_messaging_rabbit")

#: Sections that are no misspelling, however like one of ours they look.
SECTIONS = (
    *("agent", "designate", "dhcp", "fwaas", "ironic", "linux_bridge", "macvtap", "metadata"),
    *("ml2_sriov", "nova", "ovn", "ovs", "ovs_driver", "placement", "sriov_driver"),
)

#: Likewise options.
OPTIONS = (
    *("agent_boot_time", "connection_debug", "connection_trace", "dvr_base_mac", "rpc_workers"),
    *("resync_interval", "rpc_response_max_timeout", "slave_connection"),
    "resource_provider_packet_processing_inventory_defaults",
)

#: Options whose loss an operator would notice on the wire: the values that ask for nothing
#: special, and what happens instead.
CHANGE_TRAFFIC: dict[str, tuple[tuple[str, ...], str]] = {
    "agent_mode": (("legacy",), "routers are not distributed"),
    "core_plugin": (("ml2", "neutron.plugins.ml2.plugin.ml2plugin"), "the core plugin is ML2"),
    "dscp": ((), "tunnel packets are not marked"),
    "dscp_inherit": (("false",), "tunnel packets are not marked"),
    "enable_distributed_routing": (("false",), "routers are not distributed"),
    "enable_isolated_metadata": (("false",), "no metadata service is offered"),
    "firewall_driver": (
        (),
        "no firewall driver is loaded, and [securitygroup] enable_security_group alone decides "
        "whether ports are filtered",
    ),
    "force_metadata": (("false",), "no metadata service is offered"),
    "igmp_snooping_enable": (("false",), "multicast is flooded"),
    "l2_population": (("true",), "tunnels always rely on the l2population driver"),
    "l3_ha": (("false",), "routers have no standby, and do not fail over"),
    "prevent_arp_spoofing": (("true",), "each port's port_security_enabled decides"),
    "router_distributed": (("false",), "routers are not distributed"),
    "vlan_qinq": (("false",), "networks do not carry QinQ"),
    "vxlan_group": ((), "VXLAN floods by unicast, not to a multicast group"),
}
