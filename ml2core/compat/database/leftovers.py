"""Account for each table that no conversion has read."""

from collections.abc import Callable
from typing import NamedTuple

from .report import Feature, Report
from .source import Row, Source

#: The tables that nothing is lost with.
_SAFE = {
    # The pools are rebuilt from the segments and the ports.
    *(f"ml2_{each}_allocations" for each in ("flat", "geneve", "gre", "vlan", "vxlan")),
    *("ipamallocationpools", "ipamallocations", "ipamsubnets"),
    # Agents report these again.
    *(f"ml2_{each}_endpoints" for each in ("geneve", "gre", "vxlan")),
    "segmenthostmappings",
    # Usage is counted when it is needed.
    *("quotausages", "reservations", "resourcedeltas"),
    # Neutron's own bookkeeping.
    *("network_subnet_lock", "providerresourceassociations", "ovn_hash_ring"),
    # What is in these belongs to resources that are imported or reported themselves.
    *("standardattributes", "tags", "dvr_host_macs", "dvr_fip_gateway_port_network"),
    *("ha_router_agent_port_bindings", "ha_router_networks", "ha_router_vrid_allocations"),
    *("ml2_distributed_port_bindings", "vlan_allocations", "vni_allocations", "vni_vlan_mapping"),
}


class _Unsupported(NamedTuple):
    table: str
    #: The column that names the resource.
    column: str = "id"
    #: Neutron also has rows that only say that a feature is not used.
    matters: Callable[[Row], object] = bool


def _setting(table: str, column: str, setting: str) -> _Unsupported:
    return _Unsupported(table, column, lambda row: row[setting])


ADDRESS_SCOPES = Feature(
    "address-scopes", "Routers use NAT even between networks of one scope, and pools may overlap."
)
FLAVORS = Feature("flavors", "Routers lose their flavor, and all run in the same way.")

_UNSUPPORTED = {
    ADDRESS_SCOPES: [_Unsupported("address_scopes"), _Unsupported("addressscoperbacs")],
    FLAVORS: [
        _Unsupported("flavors"),
        _Unsupported("serviceprofiles"),
        _Unsupported("flavorserviceprofilebindings", "flavor_id"),
    ],
    Feature("packet-rate-rules", "QoS policies no longer limit packets per second."): [
        _Unsupported("qos_packet_rate_limit_rules"),
    ],
    Feature("segment-ranges", "Segments come only from the ranges in the configuration."): [
        _Unsupported("network_segment_ranges", matters=lambda row: not row["default"])
    ],
    Feature("default-statefulness", "A new security group is stateful unless it asks not to be."): [
        _Unsupported("security_groups_default_statefulness", matters=lambda r: not r["stateful"])
    ],
    Feature("logging", "Firewalls' packets are no longer logged."): [_Unsupported("logs")],
    Feature("metering", "Routers' traffic is no longer counted."): [
        _Unsupported("meteringlabels"),
        _Unsupported("meteringlabelrules"),
    ],
    Feature("local-ips", "Local IPs stop answering."): [
        _Unsupported("local_ips"),
        _Unsupported("local_ip_associations", "local_ip_id"),
    ],
    Feature("conntrack-helpers", "Protocols such as FTP may stop passing these routers."): [
        _Unsupported("conntrack_helpers", "router_id")
    ],
    Feature(
        "ndp-proxies",
        "These routers let in IPv6 only for proxied addresses, and would let in all IPv6 after "
        "the import.",
        "Delete the proxies in Neutron, and turn enable_ndp_proxy off.",
        optional=False,
    ): [
        _Unsupported("ndp_proxies"),
        _setting("router_ndp_proxy_state", "router_id", "enable_ndp_proxy"),
    ],
    Feature(
        "private-vlans",
        "Ports that are kept apart would reach each other.",
        "Keep them apart with security groups, and turn pvlan off in Neutron.",
        optional=False,
    ): [
        _setting("networkpvlan", "network_id", "pvlan"),
        _Unsupported("portpvlan", "port_id", lambda row: row["pvlan_type"] != "promiscuous"),
    ],
    Feature("bgp", "Routes are no longer advertised."): [
        _Unsupported("bgp_speakers"),
        _Unsupported("bgp_peers"),
        _Unsupported("bgp_speaker_dragent_bindings", "bgp_speaker_id"),
        _Unsupported("bgp_speaker_network_bindings", "bgp_speaker_id"),
        _Unsupported("bgp_speaker_peer_bindings", "bgp_speaker_id"),
        _Unsupported("subnet_bgp_leak_routes", "subnet_id"),
    ],
    Feature("evpn", "Routers leave their EVPN instances."): [
        _Unsupported("evpn_l3_instances", "router_id"),
        _Unsupported("evpn_networks", "network_id"),
        _Unsupported("evpn_advertised_ports", "port_id"),
    ],
    Feature("port-hints", "Ports lose their hints for Open vSwitch."): [
        _Unsupported("porthints", "port_id", lambda row: row["hints"] not in ("", "{}"))
    ],
    Feature("numa-affinity", "Nova no longer sees the ports' NUMA policy."): [
        _setting("portnumaaffinitypolicies", "port_id", "numa_affinity_policy")
    ],
    Feature("device-profiles", "Nova no longer sees the ports' accelerator profile."): [
        _setting("portdeviceprofiles", "port_id", "device_profile")
    ],
    Feature("hardware-offload", "Ports lose their hardware_offload_type."): [
        _setting("porthardwareoffloadtype", "port_id", "hardware_offload_type")
    ],
    Feature("data-plane-status", "Ports lose their data_plane_status."): [
        _setting("portdataplanestatuses", "port_id", "data_plane_status")
    ],
    Feature("uplink-status", "A virtual function's link no longer follows its card's."): [
        _setting("portuplinkstatuspropagation", "port_id", "propagate_uplink_status")
    ],
    Feature("designate", "The records in Designate stay, but no longer follow changes."): [
        _setting("portdnses", "port_id", "current_dns_name"),
        _setting("floatingipdnses", "floatingip_id", "published_dns_name"),
    ],
}


def account_for(source: Source, report: Report) -> None:
    for feature, tables in _UNSUPPORTED.items():
        for each in tables:
            for rows in source.pages(each.table, each.column):
                for row in filter(each.matters, rows):
                    report.lose(feature, each.table, row[each.column])
    for table in sorted(source.unread - _SAFE):
        if "alembic_version" not in table:
            unknown = Feature(table, "This server does not know this table, or what it is for.")
            for key in source.keys(table):
                report.lose(unknown, table, key)
