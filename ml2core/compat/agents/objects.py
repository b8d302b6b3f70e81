"""Our resources as Neutron's versioned objects, in the form in which they cross the bus.

An agent fails on reading a field that is unset, so what we lack is sent as null or empty.
"""

import json
import uuid
from collections.abc import Mapping
from typing import Any

from ml2core.api import Document, ResourceDict, Segment, stored

Primitive = dict[str, Any]

#: The versions of each type from 2023.1 on, oldest first, each with the fields that it added.
VERSIONS: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    "Port": {
        "1.7": (),
        "1.8": ("hints",),
        "1.9": ("hardware_offload_type",),
        "1.10": ("trusted",),
        "1.11": ("pvlan_type", "pvlan_community"),
    },
    "Network": {"1.1": (), "1.2": ("qinq",), "1.3": ("pvlan",)},
    "Subnet": {"1.1": (), "1.2": ("external",)},
    "SecurityGroup": {"1.5": (), "1.6": ()},
    "SecurityGroupRule": {"1.2": (), "1.3": ("belongs_to_default_sg",)},
    "AddressGroup": {"1.2": ()},
    "QosPolicy": {"1.10": ()},
    "Trunk": {"1.1": ()},
    "SubPort": {"1.0": ()},
    "PortForwarding": {"1.3": ()},
}

_DATA = "versioned_object.data"
_STANDARD = "id project_id revision_number description created_at updated_at"


def primitive(name: str, version: str, fields: Mapping[str, Any]) -> Primitive:
    """An object of one of `VERSIONS`, from the fields of its latest version."""
    history = list(VERSIONS[name])
    later = {key for each in history[history.index(version) + 1 :] for key in VERSIONS[name][each]}
    kept = {key: value for key, value in fields.items() if key not in later}
    if (name, version) == ("SecurityGroup", "1.5") and "rules" in kept:
        kept["rules"] = [primitive("SecurityGroupRule", "1.2", r[_DATA]) for r in kept["rules"]]
    return _wrap(name, version, kept)


def port(view: ResourceDict, document: Document) -> ResourceDict:
    own = {"port_id": view["id"]}
    active, *inactive = stored.bindings_of(document)
    return {
        **_pick(view, f"{_STANDARD} name network_id mac_address admin_state_up status"),
        **_pick(view, "device_id device_owner qos_policy_id qos_network_policy_id"),
        **dict.fromkeys(("dns", "data_plane_status", "numa_affinity_policy", "device_profile")),
        **{key: None for added in VERSIONS["Port"].values() for key in added},
        "fixed_ips": [
            _wrap("IPAllocation", "1.0", own | ip | {"network_id": view["network_id"]})
            for ip in view["fixed_ips"]
        ],
        "allowed_address_pairs": [
            _wrap("AllowedAddressPair", "1.0", own | pair) for pair in view["allowed_address_pairs"]
        ],
        "dhcp_options": [
            _wrap("ExtraDhcpOpt", "1.1", own | option | _part_id(view, option))
            for option in view["extra_dhcp_opts"]
        ],
        "security": _security("PortSecurity", view),
        "security_group_ids": view.get("security_groups", []),
        "bindings": [
            _binding(own, active, "ACTIVE"),
            *(_binding(own, each, "INACTIVE") for each in inactive),
        ],
        # An agent wires the last level, whatever its host, so only the active binding's are sent.
        "binding_levels": [
            _level(view, depth, level) for depth, level in enumerate(active["_levels"])
        ],
        "distributed_bindings": [],
    }


def network(view: ResourceDict, document: Document) -> ResourceDict:
    segments = enumerate(stored.segments_of(document))
    return {
        **_pick(view, f"{_STANDARD} name status admin_state_up shared mtu qos_policy_id"),
        **_pick(view, "vlan_transparent availability_zone_hints qinq"),
        "dns_domain": view.get("dns_domain") or None,
        "pvlan": False,
        "security": _security("NetworkPortSecurity", view),
        "segments": [_segment(view["id"], each, index) for index, each in segments],
    }


def subnet(view: ResourceDict, document: Document) -> ResourceDict:
    own = {"subnet_id": view["id"]}
    return {
        **_pick(view, f"{_STANDARD} name network_id segment_id subnetpool_id ip_version cidr"),
        **_pick(view, "gateway_ip enable_dhcp ipv6_ra_mode ipv6_address_mode"),
        "shared": view.get("shared", False),
        "external": view.get("router:external", False),
        "dns_publish_fixed_ip": view.get("dns_publish_fixed_ip", False),
        "service_types": view.get("service_types", []),
        "allocation_pools": [
            _wrap("IPAllocationPool", "1.0", own | pool | _part_id(view, pool))
            for pool in view["allocation_pools"]
        ],
        "dns_nameservers": [
            _wrap("DNSNameServer", "1.0", own | {"address": address, "order": order})
            for order, address in enumerate(view["dns_nameservers"])
        ],
        "host_routes": [_wrap("Route", "1.0", own | route) for route in view["host_routes"]],
    }


def security_group(view: ResourceDict, document: Document) -> ResourceDict:
    rules = (security_group_rule(each, each) for each in view["security_group_rules"])
    return {
        **_pick(view, f"{_STANDARD} name shared stateful"),
        "is_default": view["name"] == "default",
        "rules": [_wrap("SecurityGroupRule", "1.3", each) for each in rules],
    }


def security_group_rule(view: ResourceDict, document: Document) -> ResourceDict:
    return {
        **_pick(view, f"{_STANDARD} security_group_id direction ethertype protocol"),
        **_pick(view, "port_range_min port_range_max remote_ip_prefix normalized_cidr"),
        **_pick(view, "remote_group_id remote_address_group_id belongs_to_default_sg"),
    }


def address_group(view: ResourceDict, document: Document) -> ResourceDict:
    addresses = [
        _wrap("AddressAssociation", "1.0", {"address_group_id": view["id"], "address": each})
        for each in view["addresses"]
    ]
    return _pick(view, f"{_STANDARD} name shared") | {"addresses": addresses}


def qos_policy(view: ResourceDict, document: Document) -> ResourceDict:
    rules = [
        _wrap(
            f"Qos{rule['type'].title().replace('_', '')}Rule",
            "1.5",
            {key: rule[key] for key in rule if key != "type"} | {"qos_policy_id": view["id"]},
        )
        for rule in view["rules"]
    ]
    return _pick(view, f"{_STANDARD} name shared is_default") | {"rules": rules}


def trunk(view: ResourceDict, document: Document) -> ResourceDict:
    return {
        **_pick(view, f"{_STANDARD} name port_id admin_state_up status"),
        "sub_ports": [_wrap("SubPort", "1.0", each) for each in sub_ports(view).values()],
    }


def sub_ports(trunk: ResourceDict) -> dict[str, ResourceDict]:
    """By port."""
    return {
        each["port_id"]: _pick(each, "port_id segmentation_type segmentation_id")
        | {"trunk_id": trunk["id"]}
        for each in trunk["sub_ports"]
    }


def port_forwardings(floating_ip: ResourceDict) -> dict[str, ResourceDict]:
    """By id."""
    shared = _pick(floating_ip, "floating_ip_address router_id")
    shared |= {"floatingip_id": floating_ip["id"], "description": ""}
    found = {}
    for each in floating_ip.get("port_forwardings", ()):
        fields = shared | _pick(each, "id protocol internal_port_id internal_ip_address")
        for key in ("external_port", "internal_port"):
            number = fields[key] = each.get(key)
            fields[f"{key}_range"] = each.get(f"{key}_range") or f"{number}:{number}"
        found[each["id"]] = fields
    return found


def _binding(own: Mapping[str, str], binding: Document, status: str) -> Primitive:
    fields = {
        "host": binding["binding:host_id"],
        "status": status,
        "vnic_type": binding["binding:vnic_type"],
        "vif_type": binding["binding:vif_type"],
        "profile": json.dumps(binding["binding:profile"]),
        "vif_details": json.dumps(binding["binding:vif_details"]),
    }
    return _wrap("PortBinding", "1.0", {**own, **fields})


def _level(port: ResourceDict, depth: int, level: Document) -> Primitive:
    fields = {
        "port_id": port["id"],
        "host": port["binding:host_id"],
        "level": depth,
        "driver": level["bound_driver"],
        "segment_id": level["bound_segment"]["id"],
        "segment": _segment(port["network_id"], level["bound_segment"], 0, is_dynamic=depth > 0),
    }
    return _wrap("PortBindingLevel", "1.1", fields)


def _segment(network_id: str, segment: Segment, index: int, is_dynamic: bool = False) -> Primitive:
    fields = _pick(segment, "id name network_type physical_network segmentation_id")
    fields |= {"network_id": network_id, "segment_index": index, "is_dynamic": is_dynamic}
    return _wrap("NetworkSegment", "1.0", fields | {"hosts": []})


def _security(name: str, view: ResourceDict) -> Primitive | None:
    if "port_security_enabled" not in view:
        return None
    return _wrap(name, "1.0", _pick(view, "id port_security_enabled"))


def _part_id(owner: ResourceDict, part: Mapping[str, Any]) -> dict[str, str]:
    """For what has an id only in Neutron. It is stable, or each push would look like a change."""
    return {"id": str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([owner["id"], part])))}


def _pick(view: Mapping[str, Any], keys: str) -> ResourceDict:
    return {key: view.get(key) for key in keys.split()}


def _wrap(name: str, version: str, fields: Mapping[str, Any]) -> Primitive:
    return {
        "versioned_object.name": name,
        "versioned_object.namespace": "versionedobjects",
        "versioned_object.version": version,
        _DATA: fields,
    }
