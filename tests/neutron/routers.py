"""Cases for routers and floating IPs. Requests name only addresses outside the pools."""

import os
import random

from .generated import NOBODY

INFO = "external_gateway_info"
_ODD = [None, "", "x", 0, True, [], {}, ["x"], [{}], NOBODY]


def _subnet(who, network, prefix, first=30, **more):
    """`prefix` is the address but for its last part."""
    pools = [{"start": f"{prefix}{first}", "end": f"{prefix}{first + 29}"}]
    cidr = f"{prefix}/64" if ":" in prefix else f"{prefix}0/24"
    return who.subnet(network, cidr, allocation_pools=pools, **more)


def _public(pair, prefix="203.0.113."):
    """It is external for red and blue alone, so that other cases' lists do not show it."""
    network = pair.admin.create("network")
    for member in (pair.red, pair.blue):
        pair.admin.share("network", network, member, "access_as_external")
    return network, _subnet(pair.admin, network, prefix)


def _private(who, prefix="10.0.0.", first=30, **more):
    network = who.create("network")
    return network, _subnet(who, network, prefix, first, **more)


def _router(who, public, *subnets):
    router = who.create("router", {INFO: {"network_id": public["id"]}})
    for subnet in subnets:
        _add(who, router, subnet_id=subnet["id"])
    return router


def _act(who, router, action, body):
    return who.request("PUT", f"routers/{router['id']}/{action}", body)


def _add(who, router, **body):
    return _act(who, router, "add_router_interface", body)


def _remove(who, router, **body):
    return _act(who, router, "remove_router_interface", body)


def _floating(who, public, **more):
    return who.create("floatingip", floating_network_id=public["id"], **more)


def _route(nexthop, destination="198.51.100.0/24"):
    return {"destination": destination, "nexthop": nexthop}


def router_attributes(pair):
    for who in (pair.admin, pair.red):
        router = who.create("router")
        for name, values in {
            "name": [None, "x" * 256],
            "admin_state_up": ["false", None],
            "distributed": [False, None],
            "ha": [False, None],
            "availability_zone_hints": [[]],
            "routes": [None, []],
            "status": ["DOWN"],
            "tags": [["a"]],
            "qos_policy_id": [None],
            INFO: [None, {}, "", [], "x", {"network_id": None}, {"enable_snat": True}],
        }.items():
            for value in values:
                if made := who.create("router", {name: value}):
                    who.delete("router", made)
                who.update("router", router, {name: value})
    pair.red.create("router", project_id=pair.blue.project_id)
    pair.blue.show("router", router)
    pair.blue.update("router", router, name="a")
    pair.blue.delete("router", router)
    for query in ("name=", "admin_state_up=false", "fields=routes", "nothing=1"):
        pair.red.get(f"routers?{query}")
    for query in ("service_type=VPN", "name=single_node", "name=x", "name=single_node&fields=name"):
        pair.red.get(f"service-providers?{query}")
    for who in (pair.admin, pair.red):
        who.get(f"routers/{router['id']}/l3-agents")
    admin, hosted = pair.admin, f"agents/{NOBODY}/l3-routers"
    admin.get(hosted)
    admin.request("POST", hosted, {"router_id": router["id"]})
    admin.request("DELETE", f"{hosted}/{router['id']}")


def router_gateways(pair):
    admin, red = pair.admin, pair.red
    (public, outer), (other, far) = _public(pair), _public(pair, "192.0.2.")
    private, subnet = _private(red)
    router, base = _router(red, public, subnet), {"network_id": public["id"]}
    for who in (red, admin):
        for more in (
            {"network_id": private["id"]},
            {"network_id": NOBODY},
            {"network_id": other["id"]},
            {"qos_policy_id": None},
            {"unknown": 1},
            {"external_fixed_ips": []},
            *(
                {"external_fixed_ips": [ip]}
                for ip in (
                    {"ip_address": "203.0.113.1"},
                    {"ip_address": "203.0.113.255"},
                    {"ip_address": "203.0.113.200"},
                    {"ip_address": "10.9.9.9"},
                    {"subnet_id": outer["id"], "ip_address": "203.0.113.201"},
                    {"subnet_id": far["id"]},
                    {"subnet_id": NOBODY},
                )
            ),
            {"enable_snat": None},
            {"enable_snat": "false"},
            {},
        ):
            if made := who.create("router", {INFO: base | more}):
                who.delete("router", made)
            who.update("router", router, {INFO: base | more})
    (port,) = admin.get(f"ports?device_id={router['id']}&network_id={public['id']}")["ports"]
    red.show("port", port)
    admin.update("port", port, fixed_ips=[{"ip_address": "203.0.113.202"}])
    admin.delete("port", port)
    admin.delete("subnet", outer)
    admin.delete("network", public)
    admin.update("network", public, {"router:external": False})
    for policy in admin.get(f"rbac-policies?object_id={public['id']}")["rbac_policies"]:
        admin.delete("rbac_policy", policy)
    _subnet(admin, public, "2001:db8::")
    admin.subnet(public, "2001:db8:1::/64", ipv6_ra_mode="slaac", ipv6_address_mode="slaac")
    _subnet(admin, public, "10.5.0.")
    _subnet(admin, public, "10.0.0.", 90)
    admin.show("router", router)
    _add(red, router, subnet_id=_private(red, "10.5.0.", 60)[1]["id"])
    _router(red, _public(pair, "10.6.0.")[0], _private(red, "10.6.0.", 60)[1])
    red.update("router", router, {INFO: {"network_id": _public(pair, "10.0.0.")[0]["id"]}})


def router_interfaces(pair):
    admin, red, blue = pair.admin, pair.red, pair.blue
    network, subnet = _private(red)
    first, second = (_subnet(red, network, f"fd00:{n}::") for n in (1, 2))
    router, other, blues = red.create("router"), red.create("router"), blue.create("router")
    for action in ("add_router_interface", "remove_router_interface"):
        for body in ({}, {"subnet_id": subnet["id"], "port_id": NOBODY}):
            _act(red, router, action, body)
        for key in ("subnet_id", "port_id"):
            for value in (None, "x", 1, NOBODY):
                _act(red, router, action, {key: value})
        for who, target in ((blue, router), (blue, blues), (red, {"id": NOBODY})):
            _act(who, target, action, {"subnet_id": subnet["id"]})

    def port_on(*subnets):
        return red.port(network, fixed_ips=[{"subnet_id": each["id"]} for each in subnets])

    for subnets in ((), (subnet, subnet), (first,)):
        port = port_on(*subnets)
        _add(red, router, port_id=port["id"])
        _add(red, other, port_id=port["id"])
        _remove(red, router, port_id=port["id"], subnet_id=NOBODY)
        _remove(red, router, port_id=port["id"])
    for each in (subnet, subnet, first, second):
        added = _add(red, router, subnet_id=each["id"])
    _add(red, other, subnet_id=subnet["id"])
    _remove(red, router, subnet_id=second["id"])
    _add(red, router, port_id=port_on(second)["id"])
    red.update("port", {"id": added["port_id"]}, fixed_ips=[{"ip_address": "fd00:1::200"}])
    query = f"ports?device_id={router['id']}&fixed_ips=subnet_id%3D{subnet['id']}"
    (port,) = red.get(query)["ports"]
    for ips in ([], [{"ip_address": "10.0.0.200"}], port["fixed_ips"]):
        red.update("port", port, fixed_ips=ips)
    red.update("subnet", subnet, gateway_ip="10.0.0.2")
    for kind, each in {
        "port": port,
        "subnet": subnet,
        "network": network,
        "router": router,
    }.items():
        red.delete(kind, each)
    _add(red, router, subnet_id=_private(red, "10.0.0.", 60)[1]["id"])
    for gateway in (None, "10.9.0.1"):
        _add(red, other, subnet_id=_private(red, "10.1.0.", gateway_ip=gateway)[1]["id"])
    outside = red.subnet(red.create("network"), "fd00:3::/64", ipv6_address_mode="slaac")
    _add(red, other, subnet_id=outside["id"])

    lent, lent_subnet = _private(red, "10.2.0.")
    red.share("network", lent, blue)
    _add(red, other, port_id=blue.port(lent)["id"])
    for address in ("10.2.0.1", "10.2.0.200"):
        port = admin.port(lent, project_id=blue.project_id, fixed_ips=[{"ip_address": address}])
        _add(blue, blues, port_id=port["id"])
        admin.delete("port", port)
    _add(blue, blues, subnet_id=lent_subnet["id"])
    _remove(blue, blues, subnet_id=lent_subnet["id"])
    _add(blue, blues, port_id=blue.port(lent)["id"])
    _add(admin, blues, subnet_id=_private(red, "10.3.0.")[1]["id"])
    for device_id in (NOBODY, blues["id"], other["id"]):
        red.port(lent, device_id=device_id, device_owner="network:router_interface")


def router_routes(pair):
    admin, red = pair.admin, pair.red
    public, subnet = _public(pair)[0], _private(red)[1]
    router, good, outer = _router(red, public, subnet), _route("10.0.0.9"), _route("203.0.113.9")
    for routes in (
        [good, good],
        [{"nexthop": "10.0.0.9"}],
        *([_route(each)] for each in ("10.0.0.1", "10.0.0.0", "10.0.0.255", "10.9.9.9", "x", None)),
        *(
            [_route("10.0.0.9", each)]
            for each in ("0.0.0.0/0", "10.0.0.0/24", "10.1.0.1/24", "10.1.0.1", "127.0.0.0/8")
        ),
        [good, outer],
    ):
        red.update("router", router, routes=routes)
    for action in ("remove_extraroutes", "add_extraroutes"):
        for routes in ([], [good, good], [_route("10.9.9.9")]):
            _act(red, router, action, {"router": {"routes": routes}})
        _act(pair.blue, router, action, {"router": {"routes": []}})
    _remove(red, router, subnet_id=subnet["id"])
    red.update("router", router, {INFO: None})
    many = [_route("10.0.0.9", f"10.8.{n}.0/24") for n in range(31)]
    for routes in (many, many[:30]):
        red.update("router", router, routes=routes)
    _act(red, router, "add_extraroutes", {"router": {"routes": many}})
    admin.request("PUT", f"quotas/{red.project_id}", {"quota": {"router_route": 2}})
    for routes in (many[:2], many[:3]):
        admin.update("router", router, routes=routes)


def floating_ips(pair):
    admin, red, blue = pair.admin, pair.red, pair.blue
    (public, outer), (network, subnet) = _public(pair), _private(red)
    port = red.port(network, fixed_ips=[{"ip_address": "10.0.0.200"}])
    _floating(red, public, port_id=port["id"])
    router, bare, far = _router(red, public, subnet), red.create("router"), _router(red, public)
    double = red.port(network, fixed_ips=[{"ip_address": f"10.0.0.{n}"} for n in (201, 202)])
    others = red.port(network, device_owner="network:dhcp"), red.port(network, fixed_ips=[]), double
    spare = red.port(network)
    idle = _floating(red, public, port_id=spare["id"])
    _floating(blue, public, port_id=port["id"])
    blue.update("floatingip", idle, port_id=None)
    for who in (red, admin):
        for body in (
            *({"floating_network_id": each} for each in (network["id"], NOBODY)),
            *({"subnet_id": each} for each in (outer["id"], subnet["id"], NOBODY, None)),
            *({"floating_ip_address": a} for a in ("203.0.113.1", "10.9.9.9", "::1", None)),
            *({"port_id": each["id"]} for each in (*others, {"id": NOBODY}, port)),
            *({"fixed_ip_address": each} for each in ("10.0.0.200", None)),
            *({"router_id": each} for each in (far["id"], bare["id"], NOBODY, None)),
            *({"port_id": port["id"], "router_id": each["id"]} for each in (bare, far, router)),
            *({"port_id": double["id"], "fixed_ip_address": a} for a in ("10.0.0.201", "::1")),
            {"port_id": None},
            {"qos_policy_id": None},
            {"tags": ["a"]},
            {},
        ):
            if made := who.create("floatingip", {"floating_network_id": public["id"]} | body):
                who.delete("floatingip", made)
            if who is red and red.update("floatingip", idle, body):
                red.update("floatingip", idle, port_id=spare["id"])
    floating = _floating(red, public, port_id=port["id"])
    _floating(red, public, port_id=port["id"])
    for query in ("port_id=", f"router_id={router['id']}", "status=DOWN", "fields=port_details"):
        red.get(f"floatingips?{query}")
    (holder,) = admin.get(f"ports?device_id={floating['id']}")["ports"]
    admin.delete("port", holder)
    red.update("port", port, fixed_ips=[{"ip_address": "10.0.0.203"}])
    red.update("router", router, {INFO: None})
    _remove(red, router, subnet_id=subnet["id"])
    red.delete("port", port)
    red.show("floatingip", floating)
    _floating(admin, public, port_id=double["id"], fixed_ip_address="10.0.0.201")
    red.delete("port", double)
    admin.delete("port", double)
    _floating(red, public, subnet_id=_subnet(admin, public, "2001:db8::")["id"])
    _floating(red, _public(pair, "2001:db8:1::")[0])


def generated_routing(pair):
    """ROUTING_SEED chooses another walk."""
    chance = random.Random(int(os.environ.get("ROUTING_SEED", "1")))
    publics = [_public(pair, prefix)[0] for prefix in ("203.0.113.", "192.0.2.")]
    owned = {who: _furnish(who, publics, n) for n, who in enumerate((pair.red, pair.blue))}
    pair.red.share("network", {"id": owned[pair.red]["network"][0]}, pair.blue)
    for _ in range(150):
        owner = chance.choice([*owned])
        _step(chance.choice([owner] * 3 + [pair.admin]), owner, owned, publics, chance)


def _furnish(who, publics, number):
    places = [_private(who, f"10.{number}.{n}.") for n in range(2)]
    return {
        "network": [network["id"] for network, _ in places],
        "subnet": [subnet["id"] for _, subnet in places],
        "port": [who.port(network)["id"] for network, _ in places * 2],
        "router": [_router(who, publics[0], places[0][1])["id"], who.create("router")["id"]],
        "floatingip": [_floating(who, public)["id"] for public in publics],
    }


def _step(who, owner, owned, publics, chance):
    def pick(kind):
        return chance.choice(owned[chance.choice([owner] * 7 + [*owned])][kind])

    def value(kind):
        return chance.choice(_ODD) if chance.random() < 0.05 else pick(kind)

    router, public = {"id": pick("router")}, chance.choice(publics)
    part = chance.choice(["subnet", "port"])
    nexthop = chance.choice(["10.0.0.9", "10.0.1.9", "10.1.0.9", "10.1.1.9", "203.0.113.9"])
    match chance.randrange(10):
        case 0 | 1:
            if added := _add(who, router, **{f"{part}_id": value(part)}):
                owned[owner]["port"].append(added["port_id"])
        case 2:
            _remove(who, router, **{f"{part}_id": value(part)})
        case 3:
            who.update(
                "router", router, {INFO: chance.choice([None, {"network_id": public["id"]}])}
            )
        case 4:
            action = chance.choice(["add_extraroutes", "remove_extraroutes"])
            _act(who, router, action, {"router": {"routes": [_route(nexthop)]}})
        case 5:
            if made := _floating(who, public, port_id=value("port")):
                owned[owner]["floatingip"].append(made["id"])
        case 6 | 7:
            port_id = chance.choice([None, value("port"), value("port")])
            who.update("floatingip", {"id": pick("floatingip")}, port_id=port_id)
        case 8:
            if made := who.port({"id": pick("network")}):
                owned[owner]["port"].append(made["id"])
        case 9:
            kind = chance.choice(["port", "port", "floatingip", "floatingip", "router", "subnet"])
            who.delete(kind, {"id": pick(kind)})


DELIBERATE = {
    "keeps `tenant_id`": r"_router_interface .*=> tenant_id: ",
    "must name a router": r"POST floatingips .*ours 404 RouterNotFound, Neutron 201",
    "has `qos_network_policy_id`": r'qos_network_policy_id: ours null, Neutron "absent"',
    "show the router as GET does": r'_extraroutes .*=> router\.\w+: ours "absent"',
    "keeps its `enable_snat`": r"routers/.*enable_snat: ours false, Neutron true",
    "keeps its router until": r"PUT floatingips/.*=> floatingip\.router_id",
    "may claim any router": r"POST ports .*ours 201, Neutron 409 DeviceIDNotOwnedByTenant",
    "`distributed` and `ha` as false": r'"(distributed|ha)": (false|null).*ours 201, Neutron 403',
    "is the default service provider": r"service_providers\.default: ours true",
}
CASES = [
    router_attributes,
    router_gateways,
    router_interfaces,
    router_routes,
    floating_ips,
    generated_routing,
]
