"""What the stand-in holds, and what the database says that it should, in one form."""

import json

from ml2core.api import RequestContext

from .stand_in import MARKER

#: Each kind's path, and the attributes that the controller acts on.
KINDS = {
    "network": (
        "networks",
        "name admin_state_up shared router:external mtu qos_policy_id segments tenant_id "
        "provider:network_type provider:physical_network provider:segmentation_id",
    ),
    "subnet": (
        "subnets",
        "name network_id cidr gateway_ip enable_dhcp allocation_pools dns_nameservers host_routes",
    ),
    "port": (
        "ports",
        "name network_id admin_state_up mac_address fixed_ips device_id device_owner "
        "security_groups port_security_enabled allowed_address_pairs extra_dhcp_opts qos_policy_id "
        "binding:host_id binding:vif_type binding:vnic_type binding:profile",
    ),
    "security_group": ("security-groups", "name"),
    "security_group_rule": (
        "security-group-rules",
        "security_group_id direction ethertype port_range_min port_range_max remote_ip_prefix "
        "remote_group_id",
    ),
    "router": ("routers", "name admin_state_up external_gateway_info routes"),
    "floatingip": ("floatingips", "floating_ip_address fixed_ip_address port_id router_id"),
    "qos_policy": ("qos/policies", "name shared rules"),
    "trunk": ("trunks", "name port_id sub_ports"),
}


def held(odl):
    with odl.lock:
        tables = {kind: dict(odl.store[path]) for kind, (path, _) in KINDS.items()}
    tables["network"].pop(MARKER, None)
    tables["port"] = {key: _as_in_the_api(port) for key, port in tables["port"].items()}
    return {kind: _rows(kind, table.values()) for kind, table in tables.items()}


def wanted(cloud):
    return {kind: _rows(kind, cloud.core.get_resources(RequestContext(), kind)) for kind in KINDS}


def _as_in_the_api(port):
    groups = [each["id"] for each in port["security_groups"]]
    return port | {
        "security_groups": groups,
        "binding:profile": json.loads(port["binding:profile"]),
    }


def _rows(kind, resources):
    names = KINDS[kind][1].split()
    return {each["id"]: {name: each.get(name) for name in names} for each in resources}
