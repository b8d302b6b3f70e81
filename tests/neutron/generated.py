"""Seeded random requests: any caller does anything to anything, with at most one odd value."""

import os
import random

from .pair import path_of

NOBODY = "00000000-0000-4000-8000-000000000000"
_ODD = [None, "", " ", "x", 0, -1, 1.5, True, [], {}, ["x"], [{}], [None], "x" * 256, NOBODY]
_NAMES = {"name": ["a", "b", "a b", "é"], "description": ["", "d"]}
_EITHER = [True, False]
_STEPS = 100


def _choices(pick, chance):
    """For each kind, the plausible values of each attribute. `pick` gives the id of a kind."""
    address = f"10.{chance.choice([0, 0, 1])}.0.{chance.choice([200, 201])}"
    return {
        "network": _NAMES
        | {
            "admin_state_up": _EITHER,
            "shared": _EITHER,
            "router:external": _EITHER,
            "mtu": [67, 68, 1279, 1400, 1451],
            "port_security_enabled": _EITHER,
            "qos_policy_id": [None, pick("policy")],
        },
        "subnet": _NAMES
        | {
            "enable_dhcp": _EITHER,
            "gateway_ip": [None, address, "10.0.0.20", "10.0.0.255", "192.0.2.1", "fd00::1"],
            "allocation_pools": [[], [{"start": "10.0.0.10", "end": "10.0.0.120"}]],
            "dns_nameservers": [[], ["192.0.2.53"], ["fd00::53"], ["192.0.2.53"] * 2],
            "host_routes": [[], [{"destination": "0.0.0.0/0", "nexthop": address}]],
            "service_types": [[], ["compute:nova"]],
            "ipv6_address_mode": ["slaac", "dhcpv6-stateful"],
            "subnetpool_id": [None, pick("subnetpool")],
        },
        "port": _NAMES
        | {
            "admin_state_up": _EITHER,
            "device_id": ["", "vm"],
            "device_owner": ["", "compute:nova", "network:dhcp", "other"],
            "mac_address": ["02:00:00:00:00:01", "02:00:00:00:00:02"],
            "fixed_ips": [[], [{"subnet_id": pick("subnet")}], [{"ip_address": address}]],
            "security_groups": [[], [pick("security_group")]],
            "port_security_enabled": _EITHER,
            "allowed_address_pairs": [[], [{"ip_address": "192.0.2.0/24"}]],
            "extra_dhcp_opts": [[], [{"opt_name": "mtu", "opt_value": "1400"}]],
            "binding:vnic_type": ["normal", "direct"],
            "binding:host_id": ["", "h1"],
            "qos_policy_id": [None, pick("policy")],
        },
        "subnetpool": _NAMES
        | {
            "prefixes": [["10.0.0.0/8"], ["10.0.0.0/14", "172.16.0.0/12"], ["fd00::/48"]],
            "min_prefixlen": [8, 20, 30],
            "default_prefixlen": [16, 24],
            "max_prefixlen": [16, 28, 33],
            "default_quota": [0, 256],
            "shared": _EITHER,
        },
        "security_group": _NAMES | {"name": ["a", "default"]},
        "security_group_rule": {
            "description": ["d"],
            "direction": ["ingress", "egress"],
            "ethertype": ["IPv4", "IPv6"],
            "protocol": [None, "tcp", "icmp", "gre", 17, "58"],
            "port_range_min": [None, 0, 1, 22],
            "port_range_max": [None, 22, 65535],
            "remote_ip_prefix": ["0.0.0.0/0", "192.0.2.1/24", "fd00::/8"],
            "remote_group_id": [pick("security_group")],
        },
    }


def _required(kind, pick, chance):
    # A network gets one subnet of each IP version, or Neutron would pick among them at random.
    version, start, cidr = chance.choice(
        [(4, "10.0.0.", "10.0.0.0/24"), (6, "fd00::", "fd00::/64")]
    )
    subnet = {
        "network_id": pick("network"),
        "ip_version": version,
        "cidr": cidr,
        # So that what Neutron draws at random is never what a request names.
        "allocation_pools": [{"start": f"{start}30", "end": f"{start}99"}],
    }
    return {
        "subnet": subnet,
        "port": {"network_id": pick("network")},
        "subnetpool": {"name": "p", "prefixes": ["10.0.0.0/14"]},
        "security_group_rule": {
            "security_group_id": pick("security_group"),
            "direction": "ingress",
        },
    }.get(kind, {})


def _step(pair, chance, made):
    caller = chance.choice([pair.admin, pair.red, pair.red, pair.blue])

    def pick(kind):
        own = [each for each in made[kind] if each["project_id"] == caller.project_id]
        among = own if own and chance.random() < 0.7 else made[kind]
        return chance.choice(among)["id"] if among else NOBODY

    choices = _choices(pick, chance)
    kind = chance.choice([*choices, "port", "port", "subnet"])
    names = chance.sample(sorted(choices[kind]), chance.randint(1, 2))
    attributes = {name: chance.choice(choices[kind][name]) for name in names}
    if chance.random() < 0.2:
        attributes = {names[0]: chance.choice(_ODD)}
    target = {"id": pick(kind)}
    action = chance.choices(["create", "update", "show", "list", "delete"], [8, 6, 1, 2, 2])[0]
    if action == "create":
        body = _required(kind, pick, chance) | attributes
        if kind == "subnet" and caller is pair.admin:
            # Neutron would give the owner's ports no address on a subnet of the admin's.
            on = (each for each in made["network"] if each["id"] == body["network_id"])
            body["project_id"] = next(on, {}).get("project_id", caller.project_id)
        if new := caller.create(kind, body):
            made[kind].append(new)
    elif action == "update":
        seen = len(pair.differences)
        caller.update(kind, target, attributes)
        # If only one server obeyed, they would disagree about this resource from now on.
        return not any("ours 200" in d or "Neutron 200" in d for d in pair.differences[seen:])
    elif action == "show":
        caller.show(kind, target)
    elif action == "list":
        caller.get(f"{path_of(kind)}?project_id={pair.red.project_id}")
    elif caller.delete(kind, target) is not None:
        made[kind] = [each for each in made[kind] if each["id"] != target["id"]]
    return True


def _walk(seed):
    def case(pair):
        chance, admin, red, blue = random.Random(seed), pair.admin, pair.red, pair.blue
        networks = [red.create("network"), blue.create("network"), admin.create("network")]
        pool = [{"start": "10.0.0.30", "end": "10.0.0.99"}]
        made = {
            "network": networks,
            "subnet": [
                owner.subnet(network, "10.0.0.0/24", allocation_pools=pool)
                for owner, network in zip((red, blue, admin), networks, strict=True)
            ],
            "port": [red.port(networks[0])],
            "subnetpool": [],
            "security_group": [red.create("security_group"), blue.create("security_group")],
            "security_group_rule": [],
            "policy": [admin.create("policy", name="q", shared=True)],
        }
        red.share("network", networks[0], blue)
        for _ in range(_STEPS):
            if not _step(pair, chance, made):
                break

    case.__name__ = f"seed_{seed}"
    return case


CASES = [_walk(seed) for seed in range(int(os.environ.get("NEUTRON_SEEDS", 6)))]
