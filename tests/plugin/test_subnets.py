import pytest

SLAAC = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}


def pool(start, end):
    return [{"start": start, "end": end}]


def post(cloud, network, cidr, **more):
    body = {
        "network_id": network["id"],
        "cidr": cidr,
        "ip_version": 6 if ":" in cidr else 4,
        **more,
    }
    return cloud.request("POST", "subnets", {"subnet": body})


def put(cloud, subnet, **changes):
    return cloud.request("PUT", f"subnets/{subnet['id']}", {"subnet": changes})


@pytest.mark.parametrize(
    ("cidr", "more", "gateway", "pools"),
    [
        ("192.0.2.0/24", {}, "192.0.2.1", pool("192.0.2.2", "192.0.2.254")),
        ("192.0.2.0/24", {"gateway_ip": None}, None, pool("192.0.2.1", "192.0.2.254")),
        ("192.0.2.0/30", {"gateway_ip": "10.0.0.1"}, "10.0.0.1", pool("192.0.2.1", "192.0.2.2")),
        (
            "192.0.2.0/29",
            {"gateway_ip": "192.0.2.3"},
            "192.0.2.3",
            pool("192.0.2.1", "192.0.2.2") + pool("192.0.2.4", "192.0.2.6"),
        ),
        ("192.0.2.9/32", {"enable_dhcp": False}, None, pool("192.0.2.9", "192.0.2.9")),
        ("2001:db8::/64", {}, "2001:db8::", pool("2001:db8::1", "2001:db8::ffff:ffff:ffff:ffff")),
    ],
)
def test_default_gateway_and_pools(cloud, cidr, more, gateway, pools):
    subnet = cloud.subnet(cloud.network(), cidr, **more)
    assert (subnet["gateway_ip"], subnet["allocation_pools"]) == (gateway, pools)


def test_host_bits_are_cleared(cloud):
    assert cloud.subnet(cloud.network(), "192.0.2.5/24")["cidr"] == "192.0.2.0/24"


@pytest.mark.parametrize(
    ("cidr", "more", "error", "named"),
    [
        ("10/24", {}, (400, "InvalidInput"), "cidr"),
        ("0.0.0.0/0", {"enable_dhcp": False}, (400, "InvalidInput"), "cidr"),
        ("::/64", {}, (400, "InvalidInput"), "cidr"),
        ("224.0.0.0/16", {}, (400, "InvalidInput"), "multicast"),
        ("192.0.2.0/31", {}, (400, "InvalidInput"), "enable_dhcp"),
        ("192.0.2.0/24", {"ip_version": 6}, (400, "InvalidInput"), "ip_version"),
        ("192.0.2.0/24", {"gateway_ip": "192.0.2.255"}, (400, "InvalidInput"), "gateway_ip"),
        ("192.0.2.0/24", {"gateway_ip": "::1"}, (400, "InvalidInput"), "gateway_ip"),
        ("192.0.2.0/24", {"dns_nameservers": ["::1"]}, (400, "InvalidInput"), "dns_nameservers"),
        ("192.0.2.0/24", {"ipv6_ra_mode": "slaac"}, (400, "InvalidInput"), "ipv6_ra_mode"),
        ("2001:db8::/80", SLAAC, (400, "InvalidInput"), "/64"),
        (
            "192.0.2.0/24",
            {"dns_nameservers": [f"192.0.2.{n}" for n in range(1, 7)]},
            (400, "DNSNameServersExhausted"),
            "max_dns_nameservers",
        ),
        (
            "192.0.2.0/24",
            {"allocation_pools": pool("192.0.2.9", "192.0.2.2")},
            (400, "InvalidAllocationPool"),
            "allocation_pools",
        ),
        (
            "192.0.2.0/24",
            {"allocation_pools": pool("192.0.2.9", "192.0.2.255")},
            (400, "OutOfBoundsAllocationPool"),
            "allocation_pools",
        ),
        (
            "192.0.2.0/24",
            {"allocation_pools": pool("192.0.2.2", "192.0.2.9") + pool("192.0.2.9", "192.0.2.20")},
            (409, "OverlappingAllocationPools"),
            "allocation_pools",
        ),
    ],
)
def test_a_bad_subnet_is_named_and_not_stored(cloud, cidr, more, error, named):
    network = cloud.network()
    reply = post(cloud, network, cidr, **more)
    assert reply.error == error
    assert named in reply.message
    assert cloud.show("network", network) == network


def test_subnets_of_one_network_may_not_overlap(cloud):
    network = cloud.network()
    cloud.subnet(network, "192.0.2.0/24")
    assert post(cloud, network, "192.0.2.128/25").error == (400, "InvalidInput")
    assert post(cloud, network, "192.0.0.0/16").error == (400, "InvalidInput")
    assert post(cloud, cloud.network(), "192.0.2.0/24").status == 201
    twins = [{"network_id": network["id"], "cidr": "198.51.100.0/24", "ip_version": 4}] * 2
    assert cloud.request("POST", "subnets", {"subnets": twins}).status == 400


def test_a_new_gateway_is_checked_against_the_new_pools(cloud):
    subnet = cloud.subnet(cloud.network())
    low = pool("192.0.2.1", "192.0.2.50")
    assert put(cloud, subnet, allocation_pools=low).error == (
        409,
        "GatewayConflictWithAllocationPools",
    )
    moved = cloud.update("subnet", subnet, allocation_pools=low, gateway_ip="192.0.2.254")
    assert moved["allocation_pools"] == low
    assert cloud.update("subnet", subnet, allocation_pools=[])["allocation_pools"] == []
    assert cloud.show("subnet", subnet)["allocation_pools"] == []


def test_a_huge_pool_can_be_replaced(cloud):
    subnet = cloud.subnet(network := cloud.network(), "2001:db8::/64")
    upper_half = pool("2001:db8:0:0:8000::", "2001:db8::ffff:ffff:ffff:ffff")
    assert (
        cloud.update("subnet", subnet, allocation_pools=upper_half)["allocation_pools"]
        == upper_half
    )
    assert cloud.port(network)["fixed_ips"][0]["ip_address"] == "2001:db8:0:0:8000::"


def test_a_gateway_that_a_router_holds_cannot_move(cloud):
    subnet = cloud.subnet(network := cloud.network())
    cloud.port(
        network, device_owner="network:router_interface", fixed_ips=[{"ip_address": "192.0.2.1"}]
    )
    assert put(cloud, subnet, gateway_ip=None).error == (409, "GatewayIpInUse")


def test_ports_gain_and_lose_their_slaac_address_with_the_subnet(cloud):
    cloud.subnet(network := cloud.network())
    port = cloud.port(network, mac_address="fa:16:3e:00:00:01")
    subnet = cloud.subnet(network, "2001:db8:1::/64", **SLAAC)
    gained = {"subnet_id": subnet["id"], "ip_address": "2001:db8:1:0:f816:3eff:fe00:1"}
    assert cloud.show("port", port)["fixed_ips"] == [*port["fixed_ips"], gained]
    cloud.delete("subnet", subnet)
    assert cloud.show("port", port)["fixed_ips"] == port["fixed_ips"]


def test_only_ports_of_the_dhcp_service_give_way_to_a_delete(cloud):
    subnet = cloud.subnet(network := cloud.network())
    dhcp, user = cloud.port(network, device_owner="network:dhcp"), cloud.port(network)
    assert cloud.request("DELETE", f"subnets/{subnet['id']}").error == (409, "SubnetInUse")
    assert cloud.request("DELETE", f"networks/{network['id']}").error == (409, "NetworkInUse")
    cloud.delete("port", user)
    cloud.delete("subnet", subnet)
    assert cloud.show("port", dhcp)["fixed_ips"] == []
    assert cloud.show("network", network)["subnets"] == []
    cloud.subnet(network)
    cloud.delete("network", network)
    assert cloud.search("port") == cloud.search("subnet") == []


def test_a_subnet_shows_whether_its_network_is_external(cloud):
    network = cloud.network({"router:external": True})
    subnet = cloud.subnet(network, "203.0.113.0/24")
    assert subnet["router:external"] is True
    cloud.update("network", network, **{"router:external": False})
    assert cloud.show("subnet", subnet) == subnet | {"router:external": False}


@pytest.mark.parametrize(
    ("attributes", "error"),
    [
        ({"cidr": "::/64", "ip_version": 6, "enable_dhcp": False}, "InvalidInput"),
        ({"cidr": "10.0.0.0/33"}, "InvalidInput"),
        ({"allocation_pools": ["x"]}, "InvalidInput"),
        (
            {"host_routes": [{"destination": "127.0.0.0/8", "nexthop": "10.0.0.9"}]},
            "HTTPBadRequest",
        ),
        ({"service_types": [1]}, "InvalidInputSubnetServiceType"),
    ],
)
def test_a_refusal_has_neutrons_type(cloud, attributes, error):
    subnet = {"network_id": cloud.network()["id"], "ip_version": 4, "cidr": "10.0.0.0/24"}
    assert cloud.request("POST", "subnets", {"subnet": subnet | attributes}).error == (400, error)
