import pytest

from tests.processes import eventually

from .routing import MISSING, Site

PLUGIN = "[DEFAULT]\nservice_plugins = router\n"


@pytest.fixture
def cloud(start):
    return start(PLUGIN)


@pytest.fixture
def site(cloud):
    return Site(cloud)


def route(nexthop, destination="198.51.100.0/24"):
    return {"destination": destination, "nexthop": nexthop}


def test_a_gateway_is_a_port_that_comes_and_goes_with_it(cloud, site):
    router, public = cloud.create("router"), {"network_id": site.public["id"]}
    info = cloud.update("router", router, external_gateway_info=public)["external_gateway_info"]
    port = site.ports(router)["gateway"]
    assert info == public | {"enable_snat": True, "external_fixed_ips": port["fixed_ips"]}
    assert (port["project_id"], port["port_security_enabled"]) == ("", False)

    wanted = public | {"enable_snat": False, "external_fixed_ips": [{"ip_address": "203.0.113.9"}]}
    info = cloud.update("router", router, external_gateway_info=wanted)["external_gateway_info"]
    assert (info["enable_snat"], info["external_fixed_ips"][0]["ip_address"]) == (
        False,
        "203.0.113.9",
    )
    assert site.ports(router)["gateway"]["id"] == port["id"]

    cloud.subnet(site.public, "2001:db8::/64")
    assert len(cloud.show("router", router)["external_gateway_info"]["external_fixed_ips"]) == 2
    off = site.put("network", site.public, **{"router:external": False})
    assert off.error == (409, "ExternalNetworkInUse")

    assert cloud.update("router", router, external_gateway_info={})["external_gateway_info"] is None
    assert site.ports(router) == {}
    cloud.update("router", router, external_gateway_info=public)
    cloud.delete("router", router)
    assert site.ports(router) == {}


def test_a_refused_gateway_leaves_no_router_and_no_port(cloud, site):
    taken = cloud.port(site.public)["fixed_ips"]
    for info, error in [
        ({"network_id": MISSING}, (404, "NetworkNotFound")),
        ({"network_id": site.private["id"]}, (400, "BadRequest")),
        ({"enable_snat": False}, (400, "HTTPBadRequest")),
        (
            {"network_id": site.public["id"], "external_fixed_ips": taken},
            (409, "IpAddressAlreadyAllocated"),
        ),
    ]:
        body = {"router": {"external_gateway_info": info}}
        assert cloud.request("POST", "routers", body).error == error
    assert cloud.request("POST", "routers", {"router": {"ha": True}}).status == 400
    assert (cloud.search("router"), len(cloud.search("port"))) == ([], 1)


def test_a_gateway_cannot_take_the_address_of_the_upstream_router(cloud, site):
    upstream = [{"ip_address": site.public_subnet["gateway_ip"]}]
    info = {"network_id": site.public["id"], "external_fixed_ips": upstream}
    body = {"router": {"external_gateway_info": info}}
    assert cloud.request("POST", "routers", body).error == (400, "BadRequest")
    assert site.put("router", site.router(), external_gateway_info=info).error == (
        400,
        "BadRequest",
    )


def test_a_gateway_joins_a_new_subnet_that_is_kept_for_gateways(cloud, site):
    router = site.router()
    cloud.subnet(site.public, "2001:db8:1::/64", service_types=["compute:nova"])
    kept = cloud.subnet(site.public, "2001:db8:2::/64", service_types=["network:router_gateway"])
    joined = {ip["subnet_id"] for ip in site.ports(router)["gateway"]["fixed_ips"]}
    assert joined == {site.public_subnet["id"], kept["id"]}


def test_without_qos_a_policy_id_may_be_null_and_nothing_else(cloud, site):
    info = {"network_id": site.public["id"], "qos_policy_id": None}
    router = cloud.create("router", external_gateway_info=info)
    floating = site.floating(qos_policy_id=None).body["floatingip"]
    assert cloud.update("floatingip", floating, qos_policy_id=None)["qos_policy_id"] is None
    info["qos_policy_id"] = MISSING
    assert site.put("router", router, external_gateway_info=info).status == 400
    assert site.floating(qos_policy_id=MISSING).status == 400


def test_interfaces_are_added_and_removed_by_subnet_or_by_port(cloud, site):
    router, other = site.router(), cloud.create("router")
    assert site.ports(router)["interface"]["fixed_ips"][0]["ip_address"] == "10.0.0.1"
    port = cloud.port(site.private)
    assert site.add(other, port_id=port["id"]).body["subnet_ids"] == [site.subnet["id"]]
    assert cloud.request("DELETE", f"routers/{other['id']}").error == (409, "RouterInUse")
    assert site.remove(other, port_id=port["id"]).body["port_id"] == port["id"]
    assert site.remove(router, subnet_id=site.subnet["id"]).status == 200
    assert cloud.search("port", f"network_id={site.private['id']}") == []


def test_a_networks_ipv6_subnets_share_one_interface(cloud, site):
    router = cloud.create("router")
    first, second = (cloud.subnet(site.private, f"2001:db8:{n}::/64")["id"] for n in (1, 2))
    assert len({site.add(router, subnet_id=s).body["port_id"] for s in (first, second)}) == 1
    site.remove(router, subnet_id=first)
    assert [ip["subnet_id"] for ip in site.ports(router)["interface"]["fixed_ips"]] == [second]


def test_a_router_takes_no_second_ipv6_port_on_a_network(cloud, site):
    router = cloud.create("router")
    first, second = (cloud.subnet(site.private, f"2001:db8:{n}::/64")["id"] for n in (1, 2))
    site.add(router, subnet_id=first)
    port = cloud.port(site.private, fixed_ips=[{"subnet_id": second}])
    assert site.add(router, port_id=port["id"]).error == (400, "BadRequest")


def test_an_interface_has_one_ipv4_address_which_no_put_changes(cloud, site):
    router, ipv4 = cloud.create("router"), {"subnet_id": site.subnet["id"]}
    twice = cloud.port(site.private, fixed_ips=[ipv4, ipv4])
    assert site.add(router, port_id=twice["id"]).error == (400, "BadRequest")
    cloud.subnet(site.private, "2001:db8::/64")
    port = cloud.port(site.private)
    site.add(router, port_id=port["id"])
    old, ipv6 = sorted(port["fixed_ips"], key=lambda ip: ":" in ip["ip_address"])
    new = {"ip_address": "10.0.0.77"}
    for ips in ([new, ipv6], [old, new, ipv6], [ipv6]):
        assert site.put("port", port, fixed_ips=ips).error == (400, "BadRequest")
    assert site.put("port", port, fixed_ips=[old, {"ip_address": "2001:db8::77"}]).status == 200
    assert site.remove(router, **ipv4).status == 200
    assert [ip["ip_address"] for ip in cloud.show("port", port)["fixed_ips"]] == ["2001:db8::77"]
    cloud.port(site.private, fixed_ips=[old])


def test_an_interface_may_overlap_no_subnet_of_the_gateways_network(cloud, site):
    router = site.router()
    cloud.subnet(site.public, "198.51.100.0/24")
    inner = cloud.subnet(cloud.network(), "198.51.100.0/25")
    assert site.add(router, subnet_id=inner["id"]).error == (400, "BadRequest")


def test_interfaces_that_cannot_work_are_refused(cloud, site):
    router, subnet_id = site.router(), site.subnet["id"]
    overlapping = cloud.subnet(cloud.network(), "10.0.0.0/16")
    no_gateway = cloud.subnet(cloud.network(), "10.1.0.0/24", gateway_ip=None)
    foreign_ra = cloud.subnet(cloud.network(), "2001:db8::/64", ipv6_address_mode="slaac")
    for subnet in (site.subnet, site.public_subnet, overlapping, no_gateway, foreign_ra):
        assert site.add(router, subnet_id=subnet["id"]).error == (400, "BadRequest")
    outside = cloud.subnet(cloud.network(), "10.2.0.0/24", gateway_ip="10.9.0.1")
    assert site.add(router, subnet_id=outside["id"]).error == (400, "InvalidIpForSubnet")
    used = cloud.port(device_id="vm")["id"]
    assert [
        reply.error
        for reply in (
            site.add(router),
            site.add(router, subnet_id=subnet_id, port_id=used),
            site.add(router, port_id=cloud.port(cloud.network())["id"]),
            site.add(router, port_id=used),
            site.add(router, port_id=[]),
            site.add(router, subnet_id=MISSING),
            site.add({"id": MISSING}, subnet_id=subnet_id),
            site.add(cloud.create("router"), subnet_id=subnet_id),
            site.remove(router, port_id=site.ports(router)["gateway"]["id"]),
            site.remove(router, subnet_id=overlapping["id"]),
        )
    ] == [
        *[(400, "BadRequest")] * 3,
        (409, "PortInUse"),
        (400, "BadRequest"),
        (404, "SubnetNotFound"),
        (404, "RouterNotFound"),
        (409, "IpAddressAlreadyAllocated"),
        (404, "RouterInterfaceNotFound"),
        (404, "RouterInterfaceNotFoundForSubnet"),
    ]


def test_the_port_api_cannot_delete_repurpose_or_forge_a_routers_port(cloud, site):
    router = site.router()
    owned = site.ports(router) | site.ports(site.floating().body["floatingip"])
    assert len(owned) == 3
    for port in owned.values():
        assert cloud.request("DELETE", f"ports/{port['id']}").error == (409, "ServicePortInUse")
        for change in ({"device_id": ""}, {"device_owner": "compute:nova"}):
            assert site.put("port", port, **change).error == (409, "ServicePortInUse")
        assert site.put("port", port, name="mine").status == 200
    assert site.put("port", owned["floatingip"], fixed_ips=[]).status == 409
    assert site.put("port", owned["interface"], fixed_ips=[]).status == 400
    forged = cloud.port(device_id=router["id"], device_owner="network:router_interface")
    assert site.remove(router, port_id=forged["id"]).status == 404
    cloud.delete("port", forged)


def test_routes_need_a_neighbour_as_their_nexthop(cloud, site):
    router, good, outer = site.router(), route("10.0.0.9"), route("203.0.113.250")
    for bad in (route("10.9.9.9"), route("10.0.0.1"), route("10.0.0.9", "::/0")):
        assert site.put("router", router, routes=[bad]).error == (400, "InvalidRoutes")
    assert site.put("router", router, routes=[good, good]).status == 400

    def edit(verb, *routes):
        path = f"routers/{router['id']}/{verb}_extraroutes"
        return cloud.call("PUT", path, {"router": {"routes": routes}})["routes"]

    assert edit("add", good) == [good]
    assert edit("add", good, outer) == [good, outer]
    in_use = (409, "RouterInterfaceInUseByRoute")
    assert site.remove(router, subnet_id=site.subnet["id"]).error == in_use
    assert site.put("router", router, external_gateway_info=None).error == (400, "InvalidRoutes")
    assert edit("remove", good, route("10.0.0.77")) == [outer]
    assert cloud.update("router", router, routes=None, external_gateway_info=None)["routes"] == []


def test_the_quota_of_routes_is_for_each_router_and_never_stops_a_removal(cloud, site):
    router, routes = site.router(), [route(f"10.0.0.{n}") for n in (7, 8, 9)]
    quota, path = f"quotas/{router['project_id']}", f"routers/{router['id']}/add_extraroutes"
    cloud.call("PUT", quota, {"quota": {"router_route": 2}})
    assert site.put("router", router, routes=routes).error == (409, "OverQuota")
    cloud.update("router", router, routes=routes[:2])
    assert cloud.request("PUT", path, {"router": {"routes": routes[2:]}}).error == (
        409,
        "OverQuota",
    )
    other = cloud.create("router", external_gateway_info={"network_id": site.public["id"]})
    cloud.update("router", other, routes=[route("203.0.113.9")])
    cloud.call("PUT", quota, {"quota": {"router_route": 0}})
    assert cloud.update("router", router, routes=routes[:1])["routes"] == routes[:1]


def test_a_floating_ip_follows_its_port(cloud, site):
    router, port = site.router(), cloud.port(site.private, name="vm")
    cloud.subnet(site.public, "2001:db8::/64")
    floating = site.floating(port_id=port["id"]).body["floatingip"]
    assert (floating["router_id"], floating["port_details"]["name"]) == (router["id"], "vm")
    assert floating["fixed_ip_address"] == port["fixed_ips"][0]["ip_address"]
    assert len(site.ports(floating)["floatingip"]["fixed_ips"]) == 1
    assert site.ports(floating)["floatingip"]["status"] == "N/A"
    for change in ({"description": "x"}, {"fixed_ip_address": None}, {"router_id": None}):
        kept = cloud.update("floatingip", floating, **change)
        assert (kept["fixed_ip_address"], kept["router_id"]) == ("10.0.0.2", router["id"])
    cloud.update("router", router, routes=[route("10.0.0.9")])
    assert [
        site.floating(port_id=port["id"]).error,
        site.remove(router, subnet_id=site.subnet["id"]).error,
        site.put("router", router, external_gateway_info=None).error,
        site.put("port", port, fixed_ips=[]).error,
    ] == [
        (409, "FloatingIPPortAlreadyAssociated"),
        (409, "RouterInterfaceInUseByFloatingIP"),
        (409, "RouterExternalGatewayInUseByFloatingIp"),
        (400, "BadRequest"),
    ]
    cloud.delete("port", port)
    left = cloud.show("floatingip", floating)
    assert [left[key] for key in ("port_id", "router_id", "fixed_ip_address")] == [None] * 3
    cloud.delete("floatingip", floating)
    assert site.ports(floating) == {}


def test_a_floating_ip_goes_through_the_router_that_it_names(cloud, site):
    near, port = site.router(), cloud.port(site.private)
    far = cloud.create("router", external_gateway_info={"network_id": site.public["id"]})
    for router_id, status in ((cloud.create("router")["id"], 409), (MISSING, 404)):
        assert site.floating(port_id=port["id"], router_id=router_id).status == status
    assert site.floating(router_id=far["id"]).body["floatingip"]["router_id"] is None
    floating = site.floating(port_id=port["id"], router_id=far["id"]).body["floatingip"]
    assert cloud.update("floatingip", floating, description="x")["router_id"] == far["id"]
    assert site.add(far, subnet_id=cloud.subnet(cloud.network(), "10.1.0.0/24")["id"]).status == 200
    site.remove(far, port_id=site.ports(far)["interface"]["id"])
    in_use = (409, "RouterExternalGatewayInUseByFloatingIp")
    assert cloud.request("DELETE", f"routers/{far['id']}").error == in_use
    assert cloud.update("floatingip", floating, router_id=near["id"])["router_id"] == near["id"]
    assert site.remove(near, subnet_id=site.subnet["id"]).status == 409
    cloud.delete("router", far)


def test_floating_ips_that_cannot_work_are_refused_whole(cloud, site):
    port = cloud.port(site.private, fixed_ips=[{"subnet_id": site.subnet["id"]}] * 2)
    address = port["fixed_ips"][0]["ip_address"]
    ipv6 = cloud.subnet(site.public, "2001:db8::/64")
    unreachable = site.floating(port_id=port["id"], fixed_ip_address=address)
    assert unreachable.error == (404, "ExternalGatewayForFloatingIPNotFound")
    for body in (
        {"floating_network_id": site.private["id"]},
        {"fixed_ip_address": address},
        {"port_id": port["id"]},
        {"port_id": port["id"], "fixed_ip_address": "10.0.0.200"},
        {"port_id": cloud.port(site.private, device_owner="network:dhcp")["id"]},
    ):
        assert site.floating(**body).error == (400, "BadRequest")
    assert site.floating(subnet_id=ipv6["id"]).error == (400, "ExternalIpAddressExhausted")
    assert cloud.request("GET", f"floatingips/{MISSING}").error == (404, "FloatingIPNotFound")
    assert len(cloud.search("port")) == 2


def test_an_empty_filter_finds_no_floating_ip(cloud, site):
    free = site.floating().body["floatingip"]
    assert [each["id"] for each in cloud.search("floatingip")] == [free["id"]]
    for name in ("port_id", "router_id", "fixed_ip_address"):
        assert cloud.search("floatingip", f"{name}=") == []


def test_a_stale_if_match_adds_no_interface(cloud, site):
    router = cloud.create("router")
    path, body = f"routers/{router['id']}/add_router_interface", {"subnet_id": site.subnet["id"]}
    assert cloud.request("PUT", path, body, {"If-Match": "revision_number=99"}).status == 412
    assert site.ports(router) == {}


def test_idle_floating_ips_go_with_their_network(cloud, site):
    assert site.floating(floating_ip_address="203.0.113.77").status == 201
    cloud.delete("network", site.public)
    assert cloud.search("floatingip") == []


def test_routers_are_spread_over_agents_and_operators_move_them(cloud, site):
    agents = {host: site.agent(host) for host in ("a", "b")}
    router, second = site.router(), cloud.create("router")
    assert (site.hosts(router), site.hosts(second)) == (["a"], ["b"])
    a, b = (f"agents/{agents[host].id}/l3-routers" for host in "ab")
    body = {"router_id": router["id"]}
    assert cloud.request("POST", b, body).error == (409, "RouterHostedByL3Agent")
    assert cloud.request("DELETE", f"{b}/{router['id']}").status == 204
    assert cloud.request("DELETE", f"{a}/{router['id']}").status == 204
    cloud.driver("router").scheduler.fill()
    assert site.hosts(router) == []
    assert cloud.request("POST", b, body).status == 201
    assert {each["id"] for each in cloud.call("GET", b)} == {router["id"], second["id"]}
    assert {port["binding:host_id"] for port in site.ports(router).values()} == {"b"}


def test_routers_wait_for_an_agent_and_leave_a_dead_one(start):
    site = Site(start(PLUGIN + "agent_down_time = 1", background=True))
    router = site.router()
    first = site.agent("a")
    eventually(lambda: first.heartbeat() and site.hosts(router) == ["a"])
    second = site.agent("b")
    eventually(lambda: second.heartbeat() and site.hosts(router) == ["b"])
    assert {port["binding:host_id"] for port in site.ports(router).values()} == {"b"}


def test_routers_have_one_service_provider(cloud):
    provider = {"service_type": "L3_ROUTER_NAT", "name": "single_node", "default": True}
    assert cloud.request("GET", "/v2.0/service-providers").body == {"service_providers": [provider]}
    for query, found in {
        "service_type=VPN": [],
        "name=other": [],
        "service_type=L3_ROUTER_NAT&default=true": [provider],
        "fields=name": [{"name": "single_node"}],
    }.items():
        assert cloud.call("GET", f"service-providers?{query}") == found
