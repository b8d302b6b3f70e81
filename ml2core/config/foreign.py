"""The options of Neutron and its libraries that ml2core lacks. A declared one overrides these.

An option is written `section.name`, or `name` for any section, and may hold a `*`. After `=` come
the values, separated by `|`, that ask for nothing but what ml2core does anyway.
"""

import fnmatch
from collections.abc import Iterator

from oslo_config import types

from .ini import Setting

#: Sections that a library reads for itself.
LIBRARY_SECTIONS = ("keystone_authtoken", "oslo_messaging_rabbit")

#: What happens on the wire instead, and the options that ask for something else.
_CHANGE_TRAFFIC = {
    "the core plugin is ML2": "core_plugin=ml2|neutron.plugins.ml2.plugin.ml2plugin",
    "routers are not distributed": """
        agent_mode=legacy router_distributed=false enable_distributed_routing=false""",
    "routers have no standby, and do not fail over": "l3_ha=false ha_conntrackd_enabled=false",
    "a router has one gateway, and one default route": "enable_default_route_*=false",
    "any L3 agent may be given any router": """
        handle_internal_only_routers=true gateway_external_network_id""",
    "a router's gateway is plugged like any other port": "external_network_bridge",
    "a router's IPv6 default route is its external subnet's gateway_ip": "ipv6_gateway",
    "routers advertise themselves at a pace of their own": "m*_rtr_adv_interval",
    "routers go on forwarding when their agent stops": "cleanup_on_shutdown=false",
    "no IPv6 prefix is delegated": "ipv6_pd_enabled=false",
    "metadata is served only by routers and DHCP agents, to their own networks": """
        enable_metadata_network=false""",
    "OVN has one switch for a network, whatever its segments": """
        ovn.logical_switch_per_vlan_segment=false""",
    "OVN passes on the DNS queries that it cannot answer": "ovn.dns_records_ovn_owned=false",
    "DHCP agents serve every subnet that has enable_dhcp": """
        enable_traditional_dhcp=true dhcp_agent_notification=true dhcp.enable_ipv6=true""",
    "DHCP is served by dnsmasq": "dhcp_driver=neutron.agent.linux.dhcp.dnsmasq",
    "dnsmasq forwards queries only to dnsmasq_dns_servers": "dnsmasq_local_resolv=false",
    "dnsmasq keeps its own default, unless dnsmasq_config_file changes it": """
        dhcp_broadcast_reply=false dhcp_renewal_time=0 dhcp_rebinding_time=0 dnsmasq_txt_record
        dnsmasq_enable_addr6_list=false""",
    "a network may have a lease for each of its ports": "dnsmasq_lease_max=16777216",
    "no firewall driver is loaded, and [securitygroup] enable_security_group alone decides "
    "whether ports are filtered": "firewall_driver",
    "a port with port security sends only IPv4, IPv6 and ARP": "permitted_ethertypes",
    "each port's port_security_enabled decides": "prevent_arp_spoofing=true",
    "the firewall is enforced wherever the L3 agent lists it as an extension": "fwaas.enabled=true",
    "firewall groups filter only at routers": "firewall_l2_driver=noop",
    "tunnel packets are not marked": "dscp dscp_inherit=false vxlan.tos",
    "tunnels always rely on the l2population driver": "l2_population=true",
    "VXLAN floods by unicast, not to a multicast group": "vxlan_group vxlan.multicast_ranges",
    "the kernel chooses VXLAN's source ports": "udp_srcport_m*=0",
    "multicast is flooded": "igmp_snooping_enable=false",
    "networks do not carry QinQ": "vlan_qinq=false",
    "networks do not carry their ports' own VLAN tags": "vlan_transparent=false",
    "ports on a SmartNIC are not wired": "baremetal_smartnic=false",
    "no macvtap agent comes with ml2core": "macvtap.*",
}

#: The same for security, and for all else that an operator or a client would notice.
_CHANGE_BEHAVIOUR = {
    "only the defaults of `ml2 policy sample` apply: a user needs the role reader or member, and "
    "admins are bound by your rules too": "enforce_new_defaults=true",
    "a token must always be scoped to a project": "enforce_scope=true",
    "an attribute with no rule of its own needs only the rule of its operation": """
        policy_default_rule=default""",
    "no middleware or API extension is loaded from there, such as for audit or rate limits": """
        api_paste_config api_extensions_path audit_middleware_notifications.*""",
    "HTTPS offers TLS 1.2 and later, with Python's default ciphers": "ssl.version ssl.ciphers",
    "the agent has no certificate for ovsdb-server": "ovs.ssl_*_file",
    "agents run their commands themselves, and must be started as root": "root_helper*",
    "only metadata_proxy_user may use the metadata agent's socket, and the proxies have that "
    "user's group": "metadata_proxy_group metadata_proxy_socket_mode=deduce|user",
    "Nova has 30 s to answer a request for metadata": "metadata_haproxy.timeout_*",
    "an agent's helper programs do not run as this user": "radvd_user",
    "browsers get no CORS headers, and refuse calls from other origins": "cors.allowed_origin",
    "/healthcheck answers with one line of text": "healthcheck.detailed=false",
    "a request's body may be up to 8 MiB": "max_request_body_size",
    "bulk requests are always allowed": "allow_bulk=true",
    "a list with no limit is answered whole": "pagination_max_limit=-1|infinite",
    "an unknown filter is always refused": "filter_validation=true",
    "links are made from the request's address": "network_link_prefix",
    "subnets of different networks may always overlap": "allow_overlapping_ips=true",
    "addresses are allocated by ml2core alone": "ipam_driver=internal",
    "no DNS records are published": "external_dns_driver",
    "a router's routes are limited by [quotas] quota_router_route": "max_routes=30",
    "quotas are always enforced, and a limit of -1 turns one off": """
        quota_driver=*.dbquota*driver""",
    "only the built-in routers and firewall are offered": "service_provider",
    "there are no availability zones": "default_availability_zones availability_zone=nova",
    "networks and routers are always scheduled, each to the agent that has the fewest": """
        network_auto_schedule=true router_auto_schedule=true dhcp_load_type=networks
        network_scheduler_driver=*.weightscheduler
        router_scheduler_driver=*.leastroutersscheduler""",
    "nothing is scheduled to a disabled agent": "enable_services_on_agents_with_*=false",
    "OpenDaylight's ports are bound by their hosts' configurations": """
        ml2_odl.port_binding_controller=pseudo-agentdb-binding""",
    "no ports are made for OpenDaylight's DHCP service": "ml2_odl.enable_dhcp_service=false",
    "every change is sent to [ml2_odl] url": "ml2_odl.enable_lightweight_testing=false",
    "OVN's northbound database is repaired every [ovn] audit_interval": """
        ovn.neutron_sync_mode=repair""",
    "a gateway goes to the chassis that has the fewest": "ovn.ovn_l3_scheduler=leastloaded",
    "Ironic is sent no events": "ironic.enable_notifications=false",
    "errors are logged, and not sent as notifications": "publish_errors=false",
    "packet rates are not reported to Placement": "resource_provider_packet_processing_with*",
    "logs go only to log_file, or else to standard error": """
        use_syslog=false use_journal=false log_config_append per_router_log_files=false
        dnsmasq_base_log_dir""",
    "log lines have one format, in plain text": """
        use_json=false logging_*_format_string logging_user_identity_format log_date_format""",
    "`debug` alone decides what is logged": "default_log_levels rate_limit_interval=0",
    "log_file grows until something else rotates it": "log_rotation_type=none",
    "no traces or statements are recorded, and metrics are at /metrics": """
        profiler.enabled=false oslo_middleware_tracing.enabled=false connection_debug=0
        connection_trace=false""",
    "there is no debugging console": "backdoor_*",
    "a server ends within 30 s of SIGTERM": "graceful_shutdown_timeout",
    "a silent client is dropped within 30 s": "client_socket_timeout",
    "all reads go to [database] connection": "database.*slave_connection asyncio_connection",
    "MySQL always runs in TRADITIONAL mode": "mysql_sql_mode=traditional",
    "`ml2 serve` exits if the database is down at its start": """
        database.max_retries database.retry_interval""",
}

_ACCOUNT = "auth_url *domain_* password project_* system_scope tenant_* trust_id user_* username"

#: By section, the options that tune what ml2core does not have, or matter only with one above.
_HARMLESS = {
    "DEFAULT": """
        agent_boot_time allowed_conntrack_helpers backlog bulk_reload_interval
        dhcp_confs driver dvr_base_mac enable_dvr executor_thread_pool_size external_ingress_mark
        fatal_deprecations granular_traffic_data ha_* host_dvr_for_dhcp http_retries
        instance_*format interface_driver l3_ha_* log_color log_options log_rotate_* logging_*
        max_header_line max_l3_agents_per_router max_logfile_* measure_interval
        metadata_access_mark metadata_backlog metadata_port metadata_workers my_ip* nova_admin_*
        nova_api_insecure nova_ca_certificates_file nova_region_name nova_url
        num_sync_threads ovs_use_veth periodic_* ra_confs rate_limit_* resync_*
        retry_until_window router_log_files_in_ha_confs rpc_*workers rpc_conn_pool_size
        rpc_ping_enabled rpc_resources_processing_step rpc_response_max_timeout rpc_thread_pool_size
        run_external_periodic_tasks send_events_interval setproctitle syslog_log_facility
        tcp_keepidle use_stderr watch_log_file wsgi_*""",
    "agent": """
        check_child_processes_* *_iptables_rules drop_flows_on_start explicitly_egress_direct
        kill_scripts_path log_agent_heartbeats minimize_polling ovsdb_monitor_respawn_interval
        quitting_rpc_timeout use_helper_for_ns_read use_random_fully veth_mtu""",
    "database": "backend db_*retr* engine synchronous_reader use_db_reconnect",
    "eswitch": "backoff_rate daemon_endpoint request_timeout retries",
    "fwaas": "agent_version driver",
    "ml2_odl": """
        completed_rows_retention enable_websocket_pseudo_agentdb maintenance_interval
        odl_features_retry_interval processing_timeout retry_count session_timeout sync_timeout""",
    "oslo_concurrency": "disable_process_locking",
    "oslo_messaging_notifications": "retry",
    "oslo_policy": "remote_*",
    "ovn": "ovsdb_log_level ovsdb_retry_max_interval segment_bridge_*",
    "ovs": """
        *_peer_patch_port bridge_mac_table_size igmp_flood* of_* openflow_processed_per_port
        ovsdb_debug ovsdb_*timeout qos_meter_bandwidth resource_provider_packet_* trunk_enabled
        tunnel_bridge vhostuser_socket_dir""",
    "nova": f"""{_ACCOUNT}
        *file collect_timing endpoint_type insecure region_name split_* timeout tls_*""",
    "placement": _ACCOUNT,
    "quotas": "track_quota_usage",
    "securitygroup": "enable_ipset",
}

#: Sections that are no misspelling, however like one of ours they look.
_SECTIONS = """
    audit_middleware_notifications cache cors designate dhcp experimental ironic
    linux_bridge macvtap metadata* ml2_sriov network_log os_vif_* oslo_messaging_amqp
    oslo_messaging_kafka oslo_messaging_metrics oslo_*_tracing
    oslo_reports oslo_versionedobjects ovn* privsep* profiler* service_providers sriov_*"""


def is_section(section: str) -> bool:
    return section in _HARMLESS or _fits(section, _SECTIONS.split())


def is_option(setting: Setting) -> bool:
    """Whether it is spelt right, though we lack it."""
    listed = _HARMLESS.get(setting.section, "").split()
    return _fits(setting.name, listed) or any(_entries(setting))


def consequence(setting: Setting) -> str | None:
    """The end of a sentence that begins "It is ignored", if that makes a difference."""
    value = setting.value.lower()
    spellings = {value}
    if value in types.Boolean.TRUE_VALUES + types.Boolean.FALSE_VALUES:
        spellings.add("true" if value in types.Boolean.TRUE_VALUES else "false")
    for harmless, effect in _entries(setting):
        if value and not any(_fits(each, harmless) for each in spellings):
            return effect
    return None


def _entries(setting: Setting) -> Iterator[tuple[list[str], str]]:
    for table, lead in ((_CHANGE_TRAFFIC, ", which changes traffic"), (_CHANGE_BEHAVIOUR, "")):
        for effect, entries in table.items():
            for entry in entries.split():
                pattern, _, harmless = entry.partition("=")
                name = f"{setting.section}.{setting.name}" if "." in pattern else setting.name
                if fnmatch.fnmatchcase(name, pattern):
                    yield harmless.split("|"), f"{lead}: {effect}."


def _fits(word: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(word, pattern) for pattern in patterns)
