"""Cases for the refusals and special cases in Neutron's code. Each is given a `Pair`.

Neutron draws addresses at random, so a case names only those that are outside the pools.
"""

import random

from .generated import NOBODY
from .pair import path_of

POOL = [{"start": "10.0.0.30", "end": "10.0.0.99"}]
POOL_6 = [{"start": "fd00::30", "end": "fd00::99"}]
SLAAC = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}


def _each(**values):
    """One set of attributes for each value of each attribute."""
    return [{name.replace("__", ":"): v} for name, some in values.items() for v in some]


def _try(caller, kind, required, variants):
    for variant in variants:
        if made := caller.create(kind, required | variant):
            caller.pair.admin.delete(kind, made)


def _change(caller, kind, make, variants):
    """Each update starts from a resource that no other has changed, on either server."""
    pair, resource = caller.pair, make()
    for variant in variants:
        seen = len(pair.differences)
        if caller.update(kind, resource, variant) or pair.differences[seen:]:
            pair.admin.delete(kind, resource)
            resource = make()
    pair.admin.delete(kind, resource)


def _network(caller, **more):
    network = caller.create("network", **more)
    return network, caller.subnet(network, "10.0.0.0/24", allocation_pools=POOL)


def urls(pair):
    red = pair.red
    group = red.create("security_group")
    network = red.create("network")
    one = f"networks/{network['id']}"
    for path in (
        *("security_groups", "security_group_rules", "security-group_rules", "rbac_policies"),
        *(f"security_groups/{group['id']}", f"security_groups/{group['id']}/tags"),
        *("qos/rule_types?fields=none", "qos/policies", "policies", "subnet-pools", "nothing"),
        *("networks/", "networks.json", f"{one}.json", f"{one}/", f"{one}/nothing", "Networks"),
        *(f"{one}/tags.json", f"networks/{network['id'].upper()}", "networks/x", "networks.xml"),
        *("extensions/provider?fields=name", "extensions/nothing", f"{one}?nothing=1"),
        *("quotas/tenant", "quotas/project"),
    ):
        red.get(path)
    red.request("POST", "security_groups", {"security_group": {}})
    for method, path in (
        *((method, "networks") for method in ("PUT", "DELETE", "PATCH", "POST")),
        *((method, one) for method in ("POST", "PATCH", "PUT")),
        ("POST", "extensions"),
    ):
        red.request(method, path)
    for body in (
        *([], {}, "x", {"network": None}, {"network": []}, {"port": {}}, {"networks": {}}),
        *({"networks": []}, {"networks": [{"network": {}}]}, {"network": {}, "more": 1}),
    ):
        red.request("POST", "networks", body)
        red.request("PUT", one, body)


def extensions(pair):
    for alias in pair.aliases():
        pair.red.get(f"extensions/{alias}")


def revisions(pair):
    red = pair.red
    one = f"networks/{red.create('network')['id']}"
    for tag in ("revision_number=99", "revision_number=x", "*", '"revision_number=99"', "other"):
        stale = {"If-Match": tag}
        red.request("PUT", one, {"network": {"name": tag}}, stale)
        red.request("PUT", f"{one}/tags", {"tags": [tag]}, stale)
    stale = {"If-Match": "revision_number=99"}
    policy = red.share("network", red.create("network"), pair.blue)
    red.request("DELETE", f"rbac-policies/{policy['id']}", None, stale)
    red.request("DELETE", one, None, stale)


def filters(pair):
    admin = pair.admin
    network, subnet = _network(admin)
    group = admin.create("security_group")
    made = {
        "network": network,
        "subnet": subnet,
        "port": admin.port(network),
        "subnetpool": admin.create("subnetpool", name="p", prefixes=["10.0.0.0/16"]),
        "security_group": group,
        "security_group_rule": admin.create(
            "security_group_rule", security_group_id=group["id"], direction="ingress"
        ),
    }
    for kind, resource in made.items():
        listed = f"{path_of(kind)}?id={resource['id']}&fields=id"
        for name, value in resource.items():
            if name not in ("id", "created_at", "updated_at", "revision_number"):
                admin.get(f"{listed}&{name}=")
                if isinstance(value, str | int):
                    admin.get(f"{listed}&{name}={value}")
        admin.get(f"{path_of(kind)}?id=")
    listed = f"networks?id={network['id']}&fields=id"
    for query in (
        *("tags-any=", "not-tags=", "not-tags-any=", "mtu=x", "shared=x", "nothing=", "fields="),
        *("limit=", "limit=-1", "marker=x", "page_reverse=x&limit=5", "sort_key=&sort_dir="),
        *("sort_key=name", "sort_key=x&sort_dir=asc", "sort_key=name&sort_dir=ASC"),
        *("changed_since=2000-01-01T00:00:00Z", "changed_since=2999-01-01", "changed_since=x"),
    ):
        admin.get(f"{listed}&{query}")


def networks(pair):
    variants = _each(
        name=[None, 1, " a ", "x" * 256],
        description=[None, "x" * 256],
        admin_state_up=[None, "no", 2, 1.0],
        mtu=[None, 0, -1, "1400", 1400.5, True, 67, 1451],
        shared=[False, True],
        router__external=[False, True],
        is_default=[False, True],
        port_security_enabled=[None],
        availability_zone_hints=[None, [], ["a"]],
        qos_policy_id=["", NOBODY],
        project_id=["", None, pair.blue.project_id],
        status=["ACTIVE"],
        id=[NOBODY],
        tags=[["a"]],
    )
    _try(pair.red, "network", {}, variants)
    _change(pair.red, "network", lambda: pair.red.create("network"), variants)
    network = pair.red.create("network")
    vlan = random.randrange(200, 4000)
    keys = ("provider:network_type", "provider:physical_network", "provider:segmentation_id")
    segments = [
        {key: value for key, value in zip(keys, values, strict=True) if value is not ...}
        for values in (
            *(("vlan", "physnet1", each) for each in (vlan, ..., 0, 4095, "x", None, "")),
            *(("vlan", ..., each) for each in (vlan, ...)),
            *((kind, "other", ...) for kind in ("vlan", "vxlan", "local", "nothing")),
            *((kind, ..., ...) for kind in ("flat", "local", "gre", "VXLAN", "", None)),
            *(
                ("flat", "other", 4001),
                ("local", ..., 4001),
                ("vxlan", ..., 2**24),
                ("vxlan", "", ...),
            ),
            *((..., "physnet1", ...), (..., ..., 4001)),
        )
    ]
    lists = _each(segments=[[], [{}], segments[:1], segments[:1] * 2, [segments[0], segments[1]]])
    _try(pair.admin, "network", {}, [*segments, *lists, lists[2] | segments[0]])
    for variant in (*segments[:2], {keys[0]: "vxlan"}, lists[2]):
        pair.admin.update("network", network, variant)


def shared_networks(pair):
    admin, red, blue = pair.admin, pair.red, pair.blue
    network, subnet = _network(admin, shared=True)
    port = red.port(network)
    for caller in (blue, red):
        caller.update("network", network, name="x")
        caller.update("subnet", subnet, name="x")
        caller.subnet(network, "10.1.0.0/24")
        caller.delete("subnet", subnet)
        caller.delete("network", network)
    variants = _each(
        fixed_ips=[[], [{"subnet_id": subnet["id"]}], [{"ip_address": "10.0.0.200"}]],
        mac_address=["02:00:00:00:00:01"],
        device_owner=["network:dhcp", "compute:nova"],
        allowed_address_pairs=[[], [{"ip_address": "10.0.0.201"}]],
        port_security_enabled=[True],
        binding__host_id=["", "h"],
        binding__profile=[{}],
        binding__vnic_type=["direct"],
    )
    _try(red, "port", {"network_id": network["id"]}, variants)
    for variant in variants:
        red.update("port", port, variant)
    own = red.create("network")
    admin.subnet(own, "10.5.0.0/24")
    red.port(own, name="on the admin's subnet")
    admin.update("network", network, shared=False)
    admin.delete("network", network)
    admin.delete("port", port)
    red.delete("port", red.port(_network(red)[0], device_owner="compute:nova"))
    admin.update("network", network, {"shared": False, "router:external": True})
    red.show("subnet", subnet)
    red.port(network)
    admin.delete("network", network)


def subnets(pair):
    red = pair.red
    network = red.create("network")

    def pools(*spans):
        return [{"start": f"10.0.0.{low}", "end": f"10.0.0.{high}"} for low, high in spans]

    route = {"destination": "10.9.0.0/24", "nexthop": "10.0.0.9"}
    changes = _each(
        gateway_ip=[None, "", "10.0.0.0", "10.0.0.255", "10.9.0.1", "10.0.0.9", "::1", "010.0.0.1"],
        allocation_pools=[
            *(None, [], "x", [{}], ["x"], [{"start": "x", "end": "y"}], pools((9, 2))),
            *(pools((0, 9)), pools((2, 9), (9, 12)), pools((1, 9)), pools((2, 2), (3, 9))),
        ],
        dns_nameservers=[None, "x", ["x"], ["::1"], ["1.1.1.1"] * 2, ["0.0.0.0"]],
        host_routes=[
            *(None, "x", [{}], [route] * 2, [route | {"destination": "10.9.0.1/24"}]),
            *(
                [route | {"destination": "10.9.0.1"}],
                [route | {"nexthop": "::1"}],
                [route | {"destination": "127.0.0.0/8"}],
            ),
        ],
        service_types=[None, "x", [1], ["x"], ["network:x"], ["compute:"]],
        ipv6_ra_mode=[None, "slaac"],
        enable_dhcp=[None, False],
    )
    cidrs = [
        *(None, "", "10.0.0.1", "10.0.0.7/24", "10.0.0.0/255.255.255.0", "10/8", "10.0.0.0/33"),
        *("0.0.0.0/0", "0.0.0.0/8", "10.0.0.0/30", "10.0.0.0/31", "10.0.0.0/32", "224.0.0.0/24"),
        *("127.0.0.0/24", "fd00::/64", " 10.0.0.0/24"),
    ]
    required = {"network_id": network["id"], "ip_version": 4, "cidr": "10.0.0.0/24"}
    others = _each(cidr=cidrs, ip_version=[None, 5, "4"], prefixlen=[24], network_id=["x", NOBODY])
    _try(red, "subnet", required, [*changes, *others])
    _try(red, "subnet", required | {"enable_dhcp": False}, _each(cidr=cidrs[7:14]))
    _change(
        red, "subnet", lambda: red.subnet(network, "10.0.0.0/24", allocation_pools=POOL), changes
    )
    variants = _each(
        cidr=["::/64", "::/0", "FD00:0::1/64", "fd00::/126", "fd00::/127", "ff00::/64"],
        gateway_ip=["fd00::", "fd00::1", "fe80::1", "FD00::FFFF:FFFF:FFFF:FFFF"],
        allocation_pools=[[{"start": "fd00::", "end": "fd00::9"}]],
        ipv6_address_mode=["slaac", "SLAAC", ""],
    )
    required |= {"ip_version": 6, "cidr": "fd00::/64"}
    _try(red, "subnet", required, variants)
    _try(red, "subnet", required | {"enable_dhcp": False}, variants[:6])
    variants = _each(cidr=["fd00::/80"], enable_dhcp=[False], ipv6_ra_mode=["dhcpv6-stateful"])
    _try(red, "subnet", required | SLAAC, variants)


def subnet_pools(pair):
    admin, red = pair.admin, pair.red
    variants = _each(
        name=["", " ", None],
        prefixes=[None, [], "x", ["x"], ["10.0.0.1"], ["10.0.0.1/22"], ["10.0.0.0/22"] * 2],
        min_prefixlen=[0, -1, 33, "x", None],
        max_prefixlen=[0, 7, 33],
        default_prefixlen=[0, 7, 33],
        default_quota=[0, -1, None, "5"],
        ip_version=[4],
        shared=[True],
        is_default=[True],
        address_scope_id=[None, NOBODY],
    )
    variants += _each(prefixes=[["10.0.0.0/22", "fd00::/48"], ["10.0.0.0/22", "10.0.4.0/22"]])
    required = {"name": "p", "prefixes": ["10.0.0.0/22"]}
    _try(red, "subnetpool", required, variants)
    _try(red, "subnetpool", {"prefixes": ["fd00::/48"]}, [{}, {"name": "p"}])
    _change(red, "subnetpool", lambda: red.create("subnetpool", required), variants)
    pool = red.create("subnetpool", required, default_prefixlen=24, max_prefixlen=31)
    network = red.create("network")
    drawing = {"network_id": network["id"], "ip_version": 4, "subnetpool_id": pool["id"]}
    variants = _each(
        gateway_ip=[None, "10.0.2.254", "10.0.2.0", "10.9.0.1", "fd00::1"],
        prefixlen=[7, 21, 26, 31, 32, 129, None, -1],
        cidr=[None, "10.0.3.0/24", "10.9.0.0/24"],
        ip_version=[6],
        allocation_pools=[POOL, []],
        use_default_subnetpool=[True, False],
        subnetpool_id=[NOBODY, "x", "", "prefix_delegation"],
    )
    _try(red, "subnet", drawing, [*variants, {"gateway_ip": "10.0.2.254", "prefixlen": 26}])
    # The smallest gap that fits is filled first.
    red.create("subnet", drawing, cidr="10.0.2.0/24")
    red.create("subnet", drawing)
    red.create("subnet", drawing, gateway_ip="10.0.2.1")
    red.subnet(network, "10.9.0.0/24")
    red.delete("subnetpool", pool)
    pair.blue.create("subnet", drawing, network_id=pair.blue.create("network")["id"])
    for quota in (0, 256):
        pool = red.create("subnetpool", required, default_prefixlen=24, default_quota=quota)
        drawing |= {"network_id": red.create("network")["id"], "subnetpool_id": pool["id"]}
        red.create("subnet", drawing)
        red.create("subnet", drawing)
    pool = admin.create("subnetpool", name="p", prefixes=["fd00::/48"], is_default=True)
    admin.create("subnetpool", name="p", prefixes=["fd01::/48"], is_default=True)
    drawing = {"network_id": network["id"], "ip_version": 6, "use_default_subnetpool": True}
    red.create("subnet", drawing)
    _try(admin, "subnet", drawing, [{}, SLAAC, {"gateway_ip": "fd00:0:0:5::9"}])
    admin.delete("subnetpool", pool)


def ports(pair):
    admin, red = pair.admin, pair.red
    network, subnet = _network(red)
    bare = red.create("network")
    address, on = {"ip_address": "10.0.0.200"}, {"subnet_id": subnet["id"]}
    option = {"opt_name": "mtu", "opt_value": "1400"}
    variants = _each(
        mac_address=[None, "", "x", "00:00:00:00:00:00", "02-00-00-00-00-0A", "2:0:0:0:0:b"],
        fixed_ips=[
            *(None, "x", [{}], ["x"], [on, on], [address] * 2, [address | on], [on | {"x": 1}]),
            *([{"subnet_id": each}] for each in (NOBODY, "x", None)),
            *([{"ip_address": a}] for a in ("10.0.0.0", "10.0.0.255", "10.0.0.1", "x", None)),
            [on | {"ip_address": "10.9.0.9"}],
        ],
        allowed_address_pairs=[
            *(None, "x", ["x"], [{}], [address] * 2, [address | {"x": 1}]),
            *([address | {"mac_address": each}] for each in ("x", "", None, "01:00:5e:00:00:01")),
            *([{"ip_address": a}] for a in ("0.0.0.0/0", "224.0.0.1", "10.0.0.7/24", "FD00::1")),
            [{"ip_address": f"10.9.0.{n}"} for n in range(11)],
        ],
        extra_dhcp_opts=[
            *(None, "x", ["x"], [{}], [option] * 2, [option | {"ip_version": 5}]),
            *([option | {"opt_value": each}] for each in ("", None, "a\nb", 1, "x" * 256)),
            *([option | {"opt_name": each}] for each in ("", "x" * 65)),
            [{"opt_name": "router", "opt_value": ""}],
        ],
        security_groups=[None, "x", ["x"], [NOBODY], [None]],
        device_id=[None, "x" * 256],
        device_owner=[None, "network:dhcp", "network:router_interface", "network:floatingip"],
        binding__vnic_type=["x", None],
        port_security_enabled=[False],
        tags=[["a"]],
    )
    _try(red, "port", {"network_id": network["id"]}, variants)
    _change(red, "port", lambda: red.port(network), variants)
    _try(red, "port", {"network_id": bare["id"]}, _each(fixed_ips=[[address], [on], [{}]]))
    for owner in ("network:dhcp", "network:other", "compute:nova"):
        port = admin.port(network, device_owner=owner)
        admin.update("port", port, mac_address="02:00:00:00:00:01")
        admin.update("port", port, {"binding:host_id": "h"})
        admin.update("port", port, {"binding:host_id": None})
        admin.delete("port", port)
    red.port(network, fixed_ips=[address], mac_address="02:00:00:00:00:01")
    red.port(network, fixed_ips=[address])
    red.port(network, mac_address="02:00:00:00:00:01")
    for owner in ("network:distributed", "network:floatingip_agent_gateway", "network:other"):
        other, its_subnet = _network(red)
        red.port(other, device_owner=owner)
        red.delete("subnet", its_subnet)
        red.delete("network", other)
    red.delete("subnet", subnet)
    red.update("subnet", subnet, gateway_ip="10.0.0.200")


def addresses(pair):
    red = pair.red
    network, subnet = _network(red)
    port = red.port(network)
    stateful = red.subnet(network, "fd00::/64", allocation_pools=POOL_6)
    slaac = red.subnet(network, "fd01::/64", **SLAAC)
    red.show("port", port)
    variants = _each(
        fixed_ips=[
            [],
            *([{"subnet_id": each["id"]}] for each in (subnet, stateful, slaac)),
            *([{"ip_address": each}] for each in ("fd00::", "fd01::", "fd01::9", "FD00::200")),
        ]
    )
    for owner in ("", "network:dhcp", "network:router_interface", "network:router_gateway"):
        required = {"network_id": network["id"], "device_owner": owner}
        _try(red, "port", required, [{}, *variants])
    for variant in variants:
        red.update("port", port, variant)
    red.update("subnet", slaac, enable_dhcp=False)
    red.delete("subnet", slaac)
    red.show("port", port)

    network = red.create("network")
    required = {"network_id": network["id"]}
    kept = red.subnet(network, "10.0.0.0/24", allocation_pools=POOL, service_types=["compute:a"])
    owners = _each(device_owner=["", "compute:a", "compute:b", "network:dhcp"])
    for _ in range(2):
        for fixed_ips in ([], [{"subnet_id": kept["id"]}], [{"ip_address": "10.0.0.200"}]):
            _try(red, "port", required | {"fixed_ips": fixed_ips}, owners)
        _try(red, "port", required, owners)
        red.subnet(network, "10.1.0.0/30")
    red.port(network)
    red.port(network)


def security_groups(pair):
    admin, red, blue = pair.admin, pair.red, pair.blue
    group, foreign = red.create("security_group"), blue.create("security_group")
    [default] = red.get("security-groups?name=default")["security_groups"]
    variants = _each(name=["default", "Default", None], description=["d", None], shared=[True])
    _try(red, "security_group", {}, [*variants, {"stateful": True}, {"stateful": False}])
    for variant in variants:
        red.update("security_group", group, variant)
        red.update("security_group", default, variant)
    variants = _each(
        protocol=["", "any", "TCP", 0, "0", "06", 255, 256, -1, "x", "icmpv6", "ip", "ipip", 6],
        ethertype=["ipv6", "", None],
        direction=["INGRESS", None],
        remote_ip_prefix=["", "10.0.0.1", "10.0.0.1/8", "::/0", "x", "10.0.0.0/255.0.0.0"],
        remote_group_id=["", "x", NOBODY, group["id"], foreign["id"]],
        security_group_id=["x", NOBODY, foreign["id"]],
    )
    spans = [(1, 65535), (0, 0), (None, 8), (8, None), (9, 8), (8, 256), ("8", "9"), ("", "")]
    variants += [
        {"protocol": protocol, "port_range_min": low, "port_range_max": high}
        for protocol in (None, "tcp", "icmp", "gre", "0")
        for low, high in spans
    ]
    required = {"security_group_id": group["id"], "direction": "ingress"}
    _try(red, "security_group_rule", required, variants)
    for variant in _each(protocol=[None, "0", "ip", "tcp", 6], remote_ip_prefix=["0.0.0.0/0"]):
        rule = red.create("security_group_rule", required | variant) or {"id": NOBODY}
    red.update("security_group_rule", rule, description="d")
    for second in ({}, {"security_group_id": default["id"]}):
        rule = required | {"protocol": "udp"}
        red.request("POST", "security-group-rules", {"security_group_rules": [rule, rule | second]})
    network = red.create("network")
    red.port(network, security_groups=[foreign["id"]])
    red.port(network, security_groups=[group["id"]] * 2)
    red.port(network, security_groups=[group["id"]], device_owner="network:dhcp")
    _try(admin, "port", {"network_id": network["id"]}, [{"security_groups": [foreign["id"]]}])
    red.port(network, security_groups=[group["id"]])
    blue.share("security_group", foreign, red)
    red.create("security_group_rule", required, remote_group_id=foreign["id"])
    red.create("security_group_rule", required, security_group_id=foreign["id"])
    red.update("security_group", foreign, name="x")
    red.get("security-group-rules")
    for caller, each in ((red, group), (red, default), (red, foreign), (blue, foreign)):
        caller.delete("security_group", each)
    red.show("security_group", group)
    _try(admin, "security_group_rule", required, _each(protocol=["gre"]))


def tags(pair):
    red = pair.red
    one = f"networks/{red.create('network')['id']}/tags"
    for sent in (["a", "b"], ["a", "a"], [], [""], ["x" * 256], [1], "a", None, ["a,b"]):
        red.request("PUT", one, {"tags": sent})
    red.request("PUT", one, {"tags": [str(n) for n in range(51)]})
    red.request("POST", one, {"tags": ["c"]})
    for caller in (pair.blue, red):
        for method in ("GET", "PUT", "PUT", "GET", "DELETE", "DELETE"):
            caller.request(method, f"{one}/t")
        caller.get(one)
        caller.request("DELETE", one)


def sharing(pair):
    admin, red, blue = pair.admin, pair.red, pair.blue
    network = red.create("network")
    required = {"object_type": "network", "object_id": network["id"]}
    required |= {"action": "access_as_shared", "target_tenant": blue.project_id}
    variants = _each(
        object_type=["x", "port", "security_group"],
        object_id=["x", NOBODY],
        action=["x", "access_as_external"],
        target_tenant=["*", red.project_id],
    )
    _try(red, "rbac_policy", required, variants)
    blue.create("rbac_policy", required)
    policy = red.create("rbac_policy", required)
    red.create("rbac_policy", required)
    blue.create("rbac_policy", required, target_tenant=admin.project_id)
    blue.get("rbac-policies")
    blue.show("network", network)
    port = blue.port(network)
    for caller in (blue, red):
        caller.update("rbac_policy", policy, target_tenant="other")
        caller.delete("rbac_policy", policy)
    blue.delete("port", port)
    red.delete("rbac_policy", policy)


def qos(pair):
    admin, red = pair.admin, pair.red
    _try(admin, "policy", {}, _each(name=["", None], shared=[True], is_default=[True]))
    red.create("policy", name="q")
    policy = admin.create("policy", name="q", project_id=red.project_id)
    for kind, key, values in (
        ("bandwidth_limit_rule", "max_kbps", [-1, "x", None, 2**31, 100, 100]),
        ("dscp_marking_rule", "dscp_mark", [1, None, "8", 8]),
        ("minimum_bandwidth_rule", "min_kbps", [-1, 200, 50]),
    ):
        rules = f"qos/policies/{policy['id']}/{kind}s"
        for value in values:
            admin.request("POST", rules, {kind: {key: value}})
        red.request("POST", rules, {kind: {key: 8}})
        red.get(rules)
        red.get(f"{rules}/{NOBODY}")
    red.show("policy", policy)
    pair.blue.create("network", qos_policy_id=policy["id"])
    red.port(red.create("network", qos_policy_id=policy["id"]))
    admin.delete("policy", policy)


CASES = [
    *(urls, extensions, revisions, filters, networks, shared_networks, subnets, subnet_pools),
    *(ports, addresses, security_groups, tags, sharing, qos),
]
