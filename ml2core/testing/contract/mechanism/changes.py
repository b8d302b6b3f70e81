"""The values that each attribute goes through, in the tour and in the random operations.

A series is a list of updates. It sets an attribute, alters it and, where it can, takes it back.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from ml2core.api import ResourceDict, constants

from .. import values
from .neighbours import FOREIGN, NO_FALLBACK
from .stage import HOST, Stage

Series = list[dict[str, Any]]

INSIDE, INSIDE_V6, OUTSIDE = "192.0.2.0/24", "2001:db8:1::/64", "203.0.113.0/24"
STRANGER = "another-project"
_PROFILE, _VNIC = "binding:profile", "binding:vnic_type"
PAIRS = [
    {"ip_address": "198.51.100.7"},
    {"ip_address": "198.51.100.64/26", "mac_address": "fa:16:3e:00:53:02"},
]
#: Some share their next hop, and some their destination.
ROUTES = [
    {"destination": f"10.{network}.0.0/16", "nexthop": f"192.0.2.{hop}"}
    for network, hop in ((1, 9), (2, 9), (1, 8))
]

_FURTHER_ROUTES = [
    {"destination": "0.0.0.0/0", "nexthop": "192.0.2.9"},
    {"destination": "2001:db8:8::/48", "nexthop": "2001:db8:1::9"},
]

#: Rules of every shape. `remote_group_id` is left to the caller.
GROUP_RULES: Sequence[dict[str, Any]] = (
    {"direction": "ingress", "protocol": "tcp", "port_range_min": 22, "port_range_max": 22},
    {"direction": "ingress", "protocol": "udp", "port_range_min": 53, "port_range_max": 67},
    {"direction": "egress", "protocol": "icmp", "port_range_min": 0},
    {"direction": "ingress", "ethertype": "IPv6", "remote_ip_prefix": "2001:db8:9::/48"},
    {"direction": "egress", "protocol": "112", "remote_ip_prefix": "10.0.0.0/8"},
    {"direction": "ingress", "protocol": "icmp", "port_range_min": 8, "port_range_max": 0},
    {"direction": "ingress", "protocol": "tcp", "remote_ip_prefix": "0.0.0.0/0"},
    {"direction": "ingress", "ethertype": "IPv6", "protocol": "ipv6-icmp", "port_range_min": 128},
)
#: Each makes a rule that differs from the first of those in one attribute.
RULE_VARIANTS: Sequence[dict[str, Any]] = (
    {"remote_ip_prefix": "198.51.100.7/32"},
    {"direction": "egress"},
    {"ethertype": "IPv6"},
    {"protocol": "sctp"},
    {"port_range_max": 23},
)
#: By kind: a rule's attributes, and an update of them.
QOS_RULES: dict[str, tuple[dict[str, Any], Series]] = {
    "bandwidth_limit_rule": (
        {"max_kbps": 2000},
        [{"max_kbps": 3000}, {"max_burst_kbps": 300}, {"max_burst_kbps": 0}],
    ),
    "dscp_marking_rule": ({"dscp_mark": 26}, [{"dscp_mark": 0}]),
    "minimum_bandwidth_rule": ({"min_kbps": 100}, [{"min_kbps": 200}]),
}


def _series(name: str, *each: object) -> Series:
    return [{name: value} for value in each]


def addresses(*each: str) -> list[dict[str, str]]:
    return [{"ip_address": address} for address in each]


def _labels() -> list[Series]:
    names = _series("name", 'Café "2"; b'.ljust(255, "x"), "")
    return [names, _series("description", "Described by the kit")]


def at_once(every: list[Series]) -> list[Series]:
    """The series, and one more that sets all their attributes in one update."""
    first: dict[str, Any] = {}
    last: dict[str, Any] = {}
    for series in every:
        first, last = first | series[0], last | series[-1]
    return [*every, [first, last]]


def of_network(network: ResourceDict, policies: Sequence[str]) -> list[Series]:
    return [
        *_labels(),
        _series("admin_state_up", False, True),
        _series("mtu", 1300, network["mtu"]),
        _series("shared", True, False),
        _series("router:external", True)
        + _series("is_default", True, False)
        + _series("router:external", network["router:external"]),
        _series("port_security_enabled", False, True),
        _series("qos_policy_id", *policies, None),
    ]


def of_segment(network: ResourceDict) -> list[Series]:
    """For a network that has no bound port."""
    if "segments" in network or network["provider:network_type"] != "vlan":
        return []
    number = network["provider:segmentation_id"]
    return [_series("provider:segmentation_id", number + 50, number)]


def of_subnet() -> list[Series]:
    """For the subnet `INSIDE`."""
    return [
        *_labels(),
        _series("enable_dhcp", False, True),
        _series("dns_nameservers", ["10.0.0.2", "10.0.0.1"], ["10.0.0.1", "10.0.0.2"], []),
        _series("host_routes", ROUTES, ROUTES[1:], []),
        _series("allocation_pools", [{"start": "192.0.2.2", "end": "192.0.2.200"}])
        + _series("gateway_ip", "192.0.2.254", None, "192.0.2.1"),
        _series("service_types", ["compute:nova"], []),
    ]


def of_port(port: ResourceDict, groups: Sequence[str], policies: Sequence[str]) -> list[Series]:
    """For a port on a network with the subnets `INSIDE` and `INSIDE_V6`."""
    option = {"opt_name": "bootfile-name"}
    return [
        *_labels(),
        _series("admin_state_up", False, True),
        _series("device_id", "vm-2", "", port["device_id"]),
        _series("device_owner", "compute:other", "", port["device_owner"]),
        _series(
            "fixed_ips",
            addresses("192.0.2.77"),
            addresses("192.0.2.77", "192.0.2.78", "2001:db8:1::77"),
            addresses("2001:db8:1::77"),
            [],
            port["fixed_ips"],
        ),
        _series("allowed_address_pairs", PAIRS, PAIRS[1:], []),
        _series("extra_dhcp_opts", *([option | {"opt_value": v}] for v in ("a.efi", "b", None))),
        _series("security_groups", groups[:1], groups, groups[1:], [])
        + _series("port_security_enabled", False, True)
        + _series("security_groups", groups[:1]),
        _series("qos_policy_id", *policies, None),
    ]


def of_binding(stage: Stage, port: ResourceDict) -> list[Series]:
    here, profile, vnic = port[HOST], port[_PROFILE], port[_VNIC]
    there = stage.hosts[0] if here == stage.hosts[1] else stage.hosts[1]
    described = [p[_PROFILE] for p in stage.contract.ports if p.get(_PROFILE, profile) != profile]
    other_vnic = "direct" if vnic == constants.VNIC_NORMAL else constants.VNIC_NORMAL
    return [
        _series(HOST, there, "", here),
        _series(_PROFILE, profile | {"kit": "1"}, *described, profile),
        [{HOST: ""}, {"mac_address": None}, {HOST: here}],
        [{HOST: ""}, {_VNIC: other_vnic, HOST: here}, {HOST: ""}, {_VNIC: vnic, HOST: here}],
        # Another driver takes the port over, and then perhaps none does.
        [
            {"description": FOREIGN, HOST: there},
            {"description": NO_FALLBACK, HOST: "unknown-host"},
            {"description": "", HOST: here},
        ],
    ]


def of_extensions(stage: Stage, kind: str) -> list[Series]:
    """For the attributes that the extension drivers in the author's `config` add."""
    names = set(stage.bench.core.conf.ml2.extension_drivers) - {"port_security", "qos"}
    return [
        _series(attribute.name, *itertools.islice(values.guesses(attribute), 2))
        for name in sorted(names)
        for attribute in stage.bench.driver(name).attributes.get(kind, ())
        if attribute.allow_put
    ]


def of_group() -> list[Series]:
    return _labels()


def of_policy() -> list[Series]:
    return [*_labels(), _series("shared", True, False), _series("is_default", True, False)]


def of_router(outside: str, policies: Sequence[str]) -> list[Series]:
    """For a router with interfaces on both inside subnets. `outside` has `OUTSIDE`."""
    gateway = {"network_id": outside}
    gateways = [
        gateway,
        gateway | {"enable_snat": False},
        gateway | {"enable_snat": False, "external_fixed_ips": addresses("203.0.113.98")},
        gateway | {"external_fixed_ips": addresses("203.0.113.99")},
        *(gateway | {"qos_policy_id": policy} for policy in policies[:1]),
    ]
    return [
        *_labels(),
        _series("admin_state_up", False, True),
        _series("routes", ROUTES, ROUTES[1:] + _FURTHER_ROUTES, []),
        _series("external_gateway_info", *gateways, None),
    ]


def of_floating_ip(policies: Sequence[str]) -> list[Series]:
    return [
        _series("description", "Described by the kit"),
        _series("qos_policy_id", *policies, None),
    ]


def unusual_port(groups: Sequence[str], policies: Sequence[str]) -> dict[str, Any]:
    """A port that is created with all that others only get later."""
    return {
        "name": "",
        "admin_state_up": False,
        "fixed_ips": addresses("192.0.2.88", "192.0.2.89", "2001:db8:1::88"),
        "allowed_address_pairs": PAIRS,
        "extra_dhcp_opts": [{"opt_name": "bootfile-name", "opt_value": "a.efi"}],
        "security_groups": groups,
        "qos_policy_id": policies[0] if policies else None,
        "tags": ["kit"],
    }


def unusual_subnet() -> dict[str, Any]:
    return {
        "cidr": "198.18.0.0/25",
        "ip_version": 4,
        "gateway_ip": None,
        "enable_dhcp": False,
        "dns_nameservers": ["10.0.0.1"],
        "host_routes": [{"destination": "10.1.0.0/16", "nexthop": "198.18.0.9"}],
        "allocation_pools": [
            {"start": f"198.18.0.{n}", "end": f"198.18.0.{n + 9}"} for n in (10, 30)
        ],
    }
