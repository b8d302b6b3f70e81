import random
from ipaddress import collapse_addresses, ip_network

import pytest


@pytest.fixture
def pool(cloud):
    prefixes = ["10.0.1.0/24", "10.0.0.0/24", "10.9.0.0/26"]
    return cloud.create("subnetpool", prefixes=prefixes, min_prefixlen=24, max_prefixlen=28)


def draw(cloud, pool, **more):
    body = {"network_id": cloud.network()["id"], "ip_version": 4, "subnetpool_id": pool["id"]}
    return cloud.request("POST", "subnets", {"subnet": body | more})


def test_prefixes_are_aligned_distinct_and_returned(cloud, pool):
    assert (pool["prefixes"], pool["default_prefixlen"]) == (["10.0.0.0/23", "10.9.0.0/26"], "24")
    asked = [{"cidr": "10.0.0.16/28"}, {}, {"prefixlen": 25}, {"prefixlen": 28}]
    made = [draw(cloud, pool, **each).body["subnet"] for each in asked]
    assert [s["cidr"] for s in made] == [
        "10.0.0.16/28",
        "10.0.1.0/24",
        "10.0.0.128/25",
        "10.0.0.0/28",
    ]
    assert "prefixlen" not in made[2]
    assert draw(cloud, pool).error == (409, "SubnetAllocationError")
    assert cloud.request("DELETE", f"subnetpools/{pool['id']}").error == (
        400,
        "SubnetPoolDeleteError",
    )
    cloud.delete("subnet", made[1])
    assert draw(cloud, pool).body["subnet"]["cidr"] == "10.0.1.0/24"


@pytest.mark.parametrize(
    ("more", "error"),
    [
        ({"prefixlen": 23}, (400, "MinPrefixSubnetAllocationError")),
        ({"prefixlen": 29}, (400, "MaxPrefixSubnetAllocationError")),
        ({"cidr": "10.9.0.0/24"}, (409, "SubnetAllocationError")),
        ({"cidr": "10.0.0.0/24", "prefixlen": 24}, (400, "BadRequest")),
        ({"ip_version": 6}, (400, "BadRequest")),
    ],
)
def test_what_a_pool_cannot_give(cloud, pool, more, error):
    assert draw(cloud, pool, **more).error == error


def test_a_gateway_chooses_the_prefix(cloud, pool):
    assert draw(cloud, pool, gateway_ip="10.0.1.254").body["subnet"]["cidr"] == "10.0.1.0/24"
    short = draw(cloud, pool, gateway_ip="10.0.0.70", prefixlen=26)
    assert short.body["subnet"]["cidr"] == "10.0.0.64/26"
    for gateway in ("10.0.1.1", "192.0.2.1"):
        assert draw(cloud, pool, gateway_ip=gateway).error == (409, "SubnetAllocationError")
    assert draw(cloud, pool, gateway_ip="2001:db8::1").error == (400, "InvalidInput")


def test_the_smallest_gap_is_filled_first(cloud, pool):
    made = [draw(cloud, pool, prefixlen=27).body["subnet"]["cidr"] for _ in range(3)]
    assert made == ["10.9.0.0/27", "10.9.0.32/27", "10.0.0.0/27"]


def test_a_chosen_ipv6_prefix_has_its_gateway_at_1(cloud):
    pool = cloud.create("subnetpool", prefixes=["fd00::/48"])
    assert draw(cloud, pool, ip_version=6).body["subnet"]["gateway_ip"] == "fd00::1"


def test_a_quota_of_0_is_no_limit(cloud, pool):
    cloud.update("subnetpool", pool, default_quota=0)
    assert draw(cloud, pool).status == 201


def test_the_quota_is_for_each_project(cloud, pool):
    cloud.update("subnetpool", pool, default_quota=256)
    answers = [draw(cloud, pool, project_id=project).error for project in "aab"]
    assert answers == [(201, ""), (409, "SubnetPoolQuotaExceeded"), (201, "")]


@pytest.mark.parametrize(("prefix", "length"), [("10.0.0.0/22", 24), ("2001:db8::/62", 64)])
def test_a_full_pool_gives_again_just_what_was_deleted(cloud, prefix, length):
    pool = cloud.create("subnetpool", prefixes=[prefix], min_prefixlen=length)
    network, version = cloud.network(), {"ip_version": pool["ip_version"]}
    body = {"network_id": network["id"], "subnetpool_id": pool["id"], **version}
    made = cloud.call("POST", "subnets", {"subnets": [body] * 4})
    cloud.update("subnetpool", pool, name="renamed")
    for subnet in (made[1], made[3], made[0]):
        assert draw(cloud, pool, **version).error == (409, "SubnetAllocationError")
        cloud.delete("subnet", subnet)
        assert cloud.create("subnet", body)["cidr"] == subnet["cidr"]
    cloud.delete("network", network)
    cloud.update("subnetpool", pool, min_prefixlen=length - 2)
    assert draw(cloud, pool, prefixlen=length - 2, **version).body["subnet"]["cidr"] == prefix


def test_a_bulk_counts_against_the_quota_whole(cloud, pool):
    cloud.update("subnetpool", pool, default_quota=256)
    body = {"network_id": cloud.network()["id"], "ip_version": 4, "subnetpool_id": pool["id"]}
    refused = cloud.request("POST", "subnets", {"subnets": [body] * 2})
    assert refused.error == (409, "SubnetPoolQuotaExceeded")
    assert draw(cloud, pool).body["subnet"]["cidr"] == "10.0.0.0/24"


def test_a_network_draws_on_one_pool(cloud, pool):
    network = {"network_id": draw(cloud, pool).body["subnet"]["network_id"]}
    reply = draw(cloud, {"id": None}, cidr="192.0.2.0/24", **network)
    assert reply.error == (400, "NetworkSubnetPoolAffinityError")


def test_prefixes_only_grow(cloud, pool):
    def put(**changes):
        return cloud.request("PUT", f"subnetpools/{pool['id']}", {"subnetpool": changes})

    assert put(prefixes=["10.0.0.0/23"]).error == (400, "IllegalSubnetPoolPrefixUpdate")
    assert put(min_prefixlen=25).error == (400, "IllegalSubnetPoolPrefixBounds")
    assert put(prefixes=["10.0.0.0/8"]).body["subnetpool"]["prefixes"] == ["10.0.0.0/8"]


def test_each_ip_version_has_one_default_pool(cloud, pool):
    default = {"prefixes": ["2001:db8::/48"], "is_default": True}
    cloud.create("subnetpool", default)
    assert cloud.request("POST", "subnetpools", {"subnetpool": default}).status == 400
    assert draw(cloud, {"id": None}, use_default_subnetpool=True).status == 400
    made = draw(cloud, {"id": None}, use_default_subnetpool=True, ip_version=6)
    assert made.body["subnet"]["cidr"] == "2001:db8::/64"


def test_prefixes_merge_as_the_standard_library_merges_them(cloud):
    chance = random.Random(0)
    for _ in range(20):
        starts = ((chance.randrange(256), chance.randint(26, 32)) for _ in range(30))
        prefixes = [ip_network(each, strict=False) for each in starts]
        pool = cloud.create("subnetpool", prefixes=list(map(str, prefixes)))
        assert pool["prefixes"] == list(map(str, collapse_addresses(prefixes)))
